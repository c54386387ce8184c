// Calls to Muster's REST API. The token is kept until the tab closes.

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
  forget: () => sessionStorage.removeItem("token"),
};

export class Refusal extends Error {
  constructor({ message, status }) {
    super(message);
    this.status = status;
  }
}

/** Sends a request. `name` may come from the address bar, so it is escaped: only `verb` can pick the method. */
async function send(name, { verb = "", query = {}, ...options }) {
  const parts = name.split("/").map((part) => (/^\.*$/.test(part) ? "-" : encodeURIComponent(part)));
  const url = `../v1/${parts.join("/")}${verb}?${new URLSearchParams(query)}`;
  const response = await fetch(url, { ...options, headers: { authorization: `Bearer ${token.get()}` } });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Refusal(body.error ?? { message: `The server answered ${response.status}.` });
}

/** Fetches a resource, with a timeout so that a hung server is not mistaken for an idle one. */
export async function get(name, { signal, ...options } = {}) {
  const ends = [AbortSignal.timeout(30_000), signal].filter(Boolean);
  return (await send(name, { ...options, signal: AbortSignal.any(ends) })).json();
}
export const post = (name, verb) => send(name, { verb, method: "POST", body: "{}" });

/** Fetches up to `limit` items, and says whether there are more. */
export async function list(name, field, { limit = Infinity, query = {}, signal } = {}) {
  const items = [];
  let pageToken = "";
  do {
    const pageSize = Math.min(1000, limit - items.length);
    const page = await get(name, { query: { ...query, pageSize, pageToken }, signal });
    items.push(...(page[field] ?? []));
    pageToken = page.nextPageToken;
  } while (pageToken && items.length < limit);
  return { items, hasMore: Boolean(pageToken) };
}

/** Yields the newest message of a stream whenever messages arrive. */
export async function* watch(name, signal) {
  const response = await send(name, { verb: ":watch", signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    if (lines.length === 0) continue;
    const message = JSON.parse(lines.at(-1));
    if (!message.name) throw new Refusal(message.error);
    yield message;
  }
}
