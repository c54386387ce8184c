// What a page is, and what the router gives it.

/** What an element may hold. Anything false but 0 is left out. */
type Content = Node | string | number | false | null | undefined | Content[];

/** What a visit to a page remembers, apart from its address. */
interface ViewState {
  limit: number;
  search: string;
  /** The host that is the fleet map's one tab stop. */
  stop?: string;
  isLearningHealth?: boolean;
  isBusy?: boolean;
  refusal?: string;
  /** The spec that is being edited, and its plan. */
  draft?: { name: string; yaml: string };
  plan?: Plan;
  isYaml?: boolean;
  /** By revision, how its spec differs from the one before. */
  differences?: Record<number, Difference[]>;
  output?: { text: string; isCut: boolean; failure?: string };
}

interface View {
  query: Record<string, string>;
  state: ViewState;
  /** Ends when this load is given up. */
  signal: AbortSignal;
  /** Ends when the user leaves the page. */
  lifetime: AbortSignal;
  /** Changes the state, and draws the page again. */
  change(changes?: Partial<ViewState>): void;
  /** Loads the page again now. */
  reload(): void;
}

interface Page<Data> {
  /** The entry of the menu that the page belongs to. */
  section: string;
  /** A form is loaded only once. */
  isForm?: boolean;
  load(view: View): Promise<Data> | AsyncIterable<Data>;
  draw(data: Data, view: View): Content;
}

interface Listing<Item> {
  items: Item[];
  hasMore: boolean;
  /** The clusters that could not be read. */
  unreachable: string[];
}
