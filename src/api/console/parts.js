// Components that several pages share.

import { h } from "./dom.js";

export const PAGE = 100;

const TONES = [
  ["bad", /fail|unavailable|unreachable|down(?!\w)|timeout|out of memory|deadline|refused|lost|not responding/],
  ["warn", /drain|degraded|cancel|undo|interrupted|preempted|suspended|cordoned|disabled|stopping|partly|refusing/],
  ["good", /healthy|succeeded|done|completed|ready|idle|placed/],
  ["busy", /running|allocated|mixed|starting|joined|configuring|completing|changing/],
];

export const spoken = (word = "") => word.toLowerCase().replaceAll("_", " ");
export const tone = (word) => TONES.find(([, words]) => words.test(spoken(word)))?.[0] ?? "plain";
export const badge = (word, count) => h("span", { class: `badge ${tone(word)}` }, count && `${count} `, spoken(word));
export const id = (name = "") => name.split("/").at(-1);
export const project = (name) => name.split("/")[1];
export const quiet = (...text) => h("span", { class: "quiet" }, text);
export const row = (...children) => h("div", { class: "row" }, children);
export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;

export function href(page, name, query = {}) {
  const search = new URLSearchParams(name ? { name, ...query } : query).toString();
  return `#/${page}${search && `?${search.replaceAll("%2F", "/")}`}`;
}

export const link = (page, name, text = id(name)) => h("a", { href: href(page, name) }, text);

/** Only administrators may see the fleet. */
export const caller = { isAdmin: true };
export const hostLink = (host) => (caller.isAdmin ? h("a", { href: href("fleet", null, { host }) }, host) : host);

export function time(stamp) {
  const style = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
  return stamp && h("time", { datetime: stamp }, new Date(stamp).toLocaleString(undefined, style));
}

export function duration(from, until) {
  if (!from) return "";
  const seconds = Math.max(0, (until ? Date.parse(until) : Date.now()) - Date.parse(from)) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)}\u00a0ms`;
  if (seconds < 120) return `${seconds.toFixed(1)}\u00a0s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)}\u00a0min` : `${(seconds / 3600).toFixed(1)}\u00a0h`;
}

/** A badge for each distinct word, with how often it occurs. */
export function tally(words) {
  const counts = new Map();
  for (const word of words) counts.set(word, (counts.get(word) ?? 0) + 1);
  return h("span", { class: "badges" }, [...counts].sort().map(([word, times]) => badge(word, times)));
}

/** Builds a table. `columns` maps each heading to a function that renders an item's cell. */
export function table(items, columns, empty) {
  if (items.length === 0) return h("p", { class: "card quiet" }, empty);
  const head = h("tr", null, Object.keys(columns).map((heading) => h("th", { scope: "col" }, heading)));
  const line = (item) => h("tr", null, Object.values(columns).map((cell) => h("td", null, cell(item))));
  return h("div", { class: "scroll" }, h("table", null, h("thead", null, head), h("tbody", null, items.map(line))));
}

export function more(view, hasMore) {
  const onclick = () => view.change({ limit: view.state.limit * 2 }, { reload: true });
  return hasMore && h("button", { type: "button", class: "more", onclick }, "Show more");
}

export function search(view, label) {
  const oninput = (event) => view.change({ search: event.target.value.toLowerCase().trim() });
  return h("input", { type: "search", class: "last", "aria-label": label, placeholder: `${label}  ( / )`, oninput });
}

export const matching = (view, items, words) =>
  items.filter((item) => words(item).join(" ").toLowerCase().includes(view.state.search));

export const facts = (entries) =>
  h("dl", null, Object.entries(entries).map(([term, value]) => value && [h("dt", null, term), h("dd", null, value)]));
