// Calls to Muster's REST API.

import { token } from "./token.js";

/** Stands for every cluster that the caller may see. */
export const ALL_CLUSTERS = "projects/-/locations/-/clusters/-";
const ANSWER_WITHIN_MS = 60_000;

export class Refusal extends Error {
  /** @param {Status} status */
  constructor({ message, status }) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Refusal ? error.message : "The server does not answer.");

/**
 * @typedef {object} Call
 * @property {string} [verb] Such as ":cancel".
 * @property {string} [method]
 * @property {Record<string, string | number | boolean>} [query]
 * @property {object | string} [body] A string is sent as YAML.
 * @property {AbortSignal} [signal]
 */

/**
 * `name` may come from the address bar, so it is escaped: only `verb` can pick the method.
 * @param {string} name
 * @param {Call} call
 */
async function send(name, { verb = "", method, query = {}, body, signal }) {
  const parts = name.split("/").map((part) => (/^\.*$/.test(part) ? "-" : encodeURIComponent(part)));
  const search = new URLSearchParams(Object.entries(query).map(([key, value]) => [key, String(value)]));
  const headers = new Headers({ "content-type": typeof body === "string" ? "application/yaml" : "application/json" });
  if (token.get()) headers.set("authorization", `Bearer ${token.get()}`);
  const text = typeof body === "object" ? JSON.stringify(body) : body;
  const response = await fetch(`../v1/${parts.join("/")}${verb}?${search}`, { method, headers, body: text, signal });
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({}));
  throw new Refusal(answer.error ?? { message: `The server answered ${response.status}.` });
}

/**
 * @template [Answer=any]
 * @param {string} name
 * @param {Call} [call]
 * @returns {Promise<Answer>}
 */
export async function get(name, { signal, ...call } = {}) {
  const ends = [AbortSignal.timeout(ANSWER_WITHIN_MS), ...(signal ? [signal] : [])];
  return (await send(name, { ...call, signal: AbortSignal.any(ends) })).json();
}

/**
 * @template [Answer=any]
 * @param {string} name
 * @param {string} verb
 * @param {Call} [call]
 * @returns {Promise<Answer>}
 */
export const post = (name, verb, call) => get(name, { verb, method: "POST", body: {}, ...call });

/**
 * Fetches up to `limit` items of the collection `field` under `parent`.
 * @template {keyof Lists} Field
 * @param {string} parent
 * @param {Field} field
 * @param {{ limit?: number, filter?: string, signal?: AbortSignal }} [options]
 * @returns {Promise<Listing<Lists[Field]>>}
 */
export async function list(parent, field, { limit = Infinity, filter = "", signal } = {}) {
  /** @type {Listing<Lists[Field]>} */
  const all = { items: [], hasMore: false, unreachable: [] };
  let pageToken = "";
  do {
    const query = { filter, pageToken, pageSize: Math.min(1000, limit - all.items.length) };
    /** @type {Record<Field, Lists[Field][]> & { nextPageToken?: string, unreachable?: string[] }} */
    const page = await get(parent ? `${parent}/${field}` : field, { query, signal });
    all.items.push(...(page[field] ?? []));
    all.unreachable.push(...(page.unreachable ?? []));
    pageToken = page.nextPageToken ?? "";
  } while (pageToken && all.items.length < limit);
  return { ...all, hasMore: Boolean(pageToken) };
}

/**
 * Yields a stream's messages, in the batches in which they arrive.
 * @template Message
 * @param {string} name
 * @param {Call} call
 * @returns {AsyncGenerator<Message[]>}
 */
export async function* stream(name, call) {
  const reader = (await send(name, call)).body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader?.read(); chunk && !chunk.done; chunk = await reader?.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop() ?? "";
    const messages = lines.map((line) => JSON.parse(line));
    // An operation has an error of its own, and a name beside it.
    const failure = messages.at(-1)?.error && !messages.at(-1).name ? messages.pop().error : undefined;
    if (messages.length > 0) yield messages;
    if (failure) throw new Refusal(failure);
  }
}

/**
 * A filter that finds every word of a search, and meets the `conditions` too.
 * @param {string} search
 * @param {Record<string, string>} [meanings] The condition that a word stands for, if it is not a text to find.
 * @param {string[]} conditions
 */
export function filterFor(search, meanings = {}, ...conditions) {
  const words = search.split(/\s+/).filter(Boolean);
  const terms = words.map((word) =>
    Object.hasOwn(meanings, word.toLowerCase()) ? `(${meanings[word.toLowerCase()]})` : JSON.stringify(word),
  );
  return [...conditions, ...terms].join(" AND ");
}
