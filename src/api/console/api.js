// Calls to Muster's REST API. The token lasts as long as the tab.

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

/** `name` may come from the address bar, so it cannot lead to another method than `verb`. */
async function send(name, { verb = "", query = {}, ...options }) {
  const parts = name.split("/").map((part) => (/^\.*$/.test(part) ? "-" : encodeURIComponent(part)));
  const url = `../v1/${parts.join("/")}${verb}?${new URLSearchParams(query)}`;
  const response = await fetch(url, { ...options, headers: { authorization: `Bearer ${token.get()}` } });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Refusal(body.error ?? { message: `The server answered ${response.status}.` });
}

/** Has a deadline, so that a server that hangs is not taken for one with no news. */
export async function get(name, { signal, ...options } = {}) {
  const ends = [AbortSignal.timeout(30_000), signal].filter(Boolean);
  return (await send(name, { ...options, signal: AbortSignal.any(ends) })).json();
}
export const post = (name, verb) => send(name, { verb, method: "POST", body: "{}" });

/** Up to `limit` items, and whether there are more. */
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

/** Gives the newest message of a stream whenever some have come. */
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
