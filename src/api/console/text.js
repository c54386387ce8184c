// Turning names, numbers, times and programs' output into what people read.

import { h } from "./dom.js";

/** A name's last part. */
export const id = (name = "") => name.split("/").at(-1) ?? "";
/** @param {string} name */
export const project = (name) => name.split("/")[1];
/** The name of the cluster that has this node or job. @param {string} name */
export const clusterOf = (name) => name.split("/").slice(0, 6).join("/");
export const spoken = (word = "") => word.toLowerCase().replaceAll("_", " ");
/** @param {string} text */
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const firstLine = (text = "") => text.split("\n")[0];

/**
 * @param {number} number
 * @param {string} noun
 */
export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
/** @param {number} number */
export const rounded = (number) => number.toLocaleString(undefined, { maximumFractionDigits: 1 });

/** @param {string[]} names */
export const someOf = (names, most = 8) =>
  names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");

export function actor(name = "") {
  if (name === "keeper") return "Muster";
  return name.match(/\((.*)\)$/)?.[1] ?? name.split(/[/#]/).at(-1);
}

/** Leaves out terminals' escape sequences, and what a carriage return has written over. */
export function plain(text = "") {
  // biome-ignore lint/suspicious/noControlCharactersInRegex: these are what is removed
  const bare = text.replace(/\x1b(\[[0-?]*[ -/]*[@-~]?|\][^\x07\x1b\n]*(\x07|\x1b\\)?|[ -/]*[0-~]?)/g, "");
  const lastWritten = (line = "") => line.split("\r").findLast(Boolean) ?? "";
  return bare.includes("\r") ? bare.split("\n").map(lastWritten).join("\n") : bare;
}

/** A message, in which backticks mark code. */
export const prose = (text = "") =>
  plain(text)
    .split(/`([^`\n]+)`/)
    .map((part, index) => (index % 2 ? h("code", null, part) : part));

const TIME = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
});

/** @param {string} [stamp] */
export const time = (stamp) => stamp && h("time", { datetime: stamp }, TIME.format(new Date(stamp)));

/** @param {number} seconds */
export function period(seconds) {
  if (seconds > 0 && seconds < 1) return `${Math.round(seconds * 1000)}\u00a0ms`;
  if (seconds < 120) return `${rounded(seconds)}\u00a0s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)}\u00a0min`;
  return seconds < 172_800 ? `${rounded(seconds / 3600)}\u00a0h` : `${rounded(seconds / 86_400)}\u00a0days`;
}

/**
 * @param {string} [from]
 * @param {string} [until] Now by default.
 */
export const duration = (from, until) =>
  from && period(Math.max(0, (until ? Date.parse(until) : Date.now()) - Date.parse(from)) / 1000);
