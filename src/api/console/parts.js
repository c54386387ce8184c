// Components that several pages share.

import { has } from "./caller.js";
import { h } from "./dom.js";
import { count, id, prose, someOf, spoken } from "./text.js";

export const PAGE_SIZE = 100;
const TYPING_PAUSE_MS = 200;

/** @type {[string, RegExp][]} */
const TONES = [
  ["bad", /fail|unavailable|unreachable|down(?!\w)|timeout|out of memory|deadline|refused|lost|not responding|fenced/],
  [
    "warn",
    /drain|degraded|cancel|undo|interrupted|preempted|suspended|cordoned|disabled|stopping|partly|refusing|unknown|maintenance/,
  ],
  ["good", /healthy|succeeded|done|completed|ready|idle|placed/],
  ["busy", /running|allocated|mixed|starting|joined|configuring|completing|changing|preparing|active/],
];

/**
 * Gives `draw` the type of what `load` returns.
 * @template Data
 * @param {Page<Data>} definition
 */
export const page = (definition) => definition;

/** @param {string} word */
export const tone = (word) => TONES.find(([, words]) => words.test(spoken(word)))?.[0] ?? "plain";
/** @param {string} word */
export const badge = (word, times = 0) =>
  h("span", { class: `badge ${tone(word)}` }, times > 0 && `${times.toLocaleString()} `, spoken(word));
/** @param {Content[]} text */
export const quiet = (...text) => h("span", { class: "quiet" }, text);
/** @param {Content[]} children */
export const row = (...children) => h("div", { class: "row" }, children);
/** What stands at the far end of a row. @param {Content[]} children */
export const tools = (...children) => h("div", { class: "tools" }, children);

/**
 * @param {string} label
 * @param {() => unknown} onclick
 */
export const button = (label, onclick, kind = "") => h("button", { type: "button", class: kind, onclick }, label);

/**
 * @param {string} kind
 * @param {Content} title
 * @param {string} [details]
 */
export const notice = (kind, title, details) =>
  h("div", { class: `card ${kind}` }, h("b", null, title), details && h("pre", { class: "message" }, prose(details)));

/**
 * @param {string} place
 * @param {Record<string, string>} [query]
 */
export function href(place, query) {
  const search = new URLSearchParams(query).toString();
  return `#/${place}${search && `?${search.replaceAll("%2F", "/")}`}`;
}

/**
 * @param {string} place
 * @param {string} name
 * @param {Content} [text]
 */
export const link = (place, name, text = id(name)) => h("a", { href: href(place, { name }) }, text);

/**
 * @param {string} place
 * @param {string} name
 */
export const go = (place, name) => location.assign(href(place, { name }));

/** Only administrators may see the fleet. @param {string} host */
export const hostLink = (host) => (has("ADMIN") ? h("a", { href: href("fleet", { host }) }, host) : host);

/**
 * Links that set one key of the page's address. The first choice is the default.
 * @param {View} view
 * @param {string} key
 * @param {Record<string, string>} choices Each value's label.
 */
export function tabs({ query }, key, choices) {
  const [place, chosen] = [location.hash.slice(2).split("?")[0], choice(query, key, choices)];
  const tab = (/** @type {[string, string]} */ [value, label]) =>
    h("a", { href: href(place, { ...query, [key]: value }), "aria-current": value === chosen && "true" }, label);
  return h("nav", { "aria-label": `Choose the ${key}` }, Object.entries(choices).map(tab));
}

/**
 * @template {string} Value
 * @param {Record<string, string>} query
 * @param {string} key
 * @param {Record<Value, unknown>} choices
 */
export const choice = (query, key, choices) =>
  /** @type {Value} */ (Object.hasOwn(choices, query[key]) ? query[key] : Object.keys(choices)[0]);

/** A badge for each distinct word, with how often it occurs. @param {string[]} words */
export const tally = (words) =>
  h(
    "span",
    { class: "badges" },
    [...Map.groupBy(words.toSorted(), String)].map(([word, all]) => badge(word, all.length)),
  );

/**
 * On a narrow screen, each row becomes a card of its cells that are not empty.
 * @template Item
 * @param {Item[]} items
 * @param {Record<string, (item: Item) => Content>} columns Each heading's cell.
 * @param {string} whenEmpty
 */
export function table(items, columns, whenEmpty) {
  if (items.length === 0) return h("p", { class: "card quiet" }, prose(whenEmpty));
  const head = h(
    "tr",
    null,
    Object.keys(columns).map((heading) => h("th", { scope: "col" }, heading)),
  );
  const line = (/** @type {Item} */ item) =>
    h(
      "tr",
      null,
      Object.entries(columns).map(([heading, cell]) => h("td", { "data-heading": heading }, cell(item))),
    );
  return h("div", { class: "scroll" }, h("table", null, h("thead", null, head), h("tbody", null, items.map(line))));
}

/**
 * A table of a list that the server has searched and cut.
 * @template Item
 * @param {View} view
 * @param {Listing<Item>} listing
 * @param {Record<string, (item: Item) => Content>} columns
 * @param {string} whenEmpty What to say if there is nothing even without a search.
 */
export function listed(view, { items, hasMore, unreachable }, columns, whenEmpty) {
  const silent = `${count(unreachable.length, "cluster")} did not answer, and so ${unreachable.length > 1 ? "are" : "is"} left out`;
  return [
    h("div", null, unreachable.length > 0 && notice("warn", `${silent}: ${someOf(unreachable.map(id))}.`)),
    table(items, columns, view.state.search ? "Nothing matches the search." : whenEmpty),
    more(view, hasMore),
  ];
}

/**
 * @param {View} view
 * @param {boolean} hasMore
 */
export function more(view, hasMore) {
  const onclick = () => {
    view.state.limit *= 2;
    view.reload();
  };
  return hasMore && button("Show more", onclick, "more");
}

/** @type {number | undefined} */
let typing;

/**
 * @param {View} view
 * @param {string} label
 */
export function search(view, label) {
  const oninput = (/** @type {Event & { target: HTMLInputElement }} */ event) => {
    view.state.search = event.target.value.trim();
    clearTimeout(typing);
    typing = setTimeout(view.reload, TYPING_PAUSE_MS);
  };
  return h("input", { type: "search", "aria-label": label, placeholder: `${label}  ( / )`, maxlength: 200, oninput });
}

/** @param {Record<string, Content>} entries */
export const facts = (entries) =>
  h(
    "dl",
    null,
    Object.entries(entries).map(([term, value]) => value && [h("dt", null, term), h("dd", null, value)]),
  );

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [hint]
 */
export const field = (label, control, hint) =>
  h("label", null, h("span", null, label), control, hint && h("small", null, prose(hint)));

/**
 * @param {string} name
 * @param {Record<string, string>} options Each value's label.
 * @param {string} [chosen]
 */
export const select = (name, options, chosen) =>
  h(
    "select",
    { name },
    Object.entries(options).map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
