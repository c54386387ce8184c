// One visit to a page: loading it, drawing it, and keeping it fresh.

import { Refusal } from "./api.js";
import { sleep } from "./connection.js";
import { h, morph } from "./dom.js";
import { notice, PAGE_SIZE } from "./parts.js";

/** Jobs and nodes change without an event, so a page is also loaded this often. */
const REFRESH_MS = 3000;
const SHORTEST_PAUSE_MS = 300;
/** @type {Record<string, string>} */
const TITLES = {
  NOT_FOUND: "There is nothing here.",
  PERMISSION_DENIED: "Your role does not allow this.",
  INVALID_ARGUMENT: "This address is not valid.",
};

/**
 * @template Data
 * @param {Page<Data>} page
 * @param {Record<string, string>} query
 * @param {{ main: HTMLElement, lifetime: AbortSignal, onSignedOut: (why: string) => void }} surroundings
 */
export function visit(page, query, { main, lifetime, onSignedOut }) {
  /** @type {{ data: Data } | undefined} */
  let loaded;
  /** @type {Refusal | undefined} */
  let failure;
  let [attempt, isStale, isDrawing] = [new AbortController(), false, false];
  let wake = () => {};

  function draw() {
    // Removing the focused element calls its handlers, which may ask for another drawing.
    if (lifetime.aborted || isDrawing || !(loaded || failure)) return;
    const focused = main.contains(document.activeElement) && document.activeElement?.getAttribute("href");
    const title =
      TITLES[failure?.status ?? ""] ?? (loaded ? "This page is out of date." : "This page cannot be loaded.");
    const complaint = h("div", null, failure && notice("warn", title, failure.message));
    isDrawing = true;
    morph(main, h("div", null, complaint, loaded && page.draw(loaded.data, view)));
    isDrawing = false;
    // A row that arrives moves the others down, and Enter must still open the same one.
    if (focused && document.activeElement?.getAttribute("href") !== focused) {
      [...main.querySelectorAll("a")].find((it) => it.getAttribute("href") === focused)?.focus({ preventScroll: true });
    }
  }

  /** @type {View} */
  const view = {
    query,
    lifetime,
    signal: lifetime,
    state: { limit: PAGE_SIZE, search: searchField(main)?.value.trim() ?? "" },
    change(changes) {
      Object.assign(view.state, changes);
      draw();
    },
    reload() {
      if (page.isForm && loaded) return;
      attempt.abort();
      wake();
    },
  };

  /** @returns {Promise<boolean>} Whether there can be more news. */
  async function load() {
    const result = page.load(view);
    const isStream = Symbol.asyncIterator in result;
    // Elapsed times grow between a stream's messages.
    const clock = isStream ? setInterval(draw, 250) : undefined;
    try {
      for await (const data of isStream ? result : [result]) {
        [loaded, failure] = [{ data }, undefined];
        draw();
      }
    } finally {
      clearInterval(clock);
    }
    return !isStream && !page.isForm;
  }

  /** @param {unknown} error */
  function fail(error) {
    if (view.signal.aborted) return;
    if (error instanceof Refusal && error.status === "UNAUTHENTICATED") return onSignedOut(error.message);
    // The banner tells of a server that is away. Anything else that is no refusal is a bug.
    const isAway =
      error instanceof DOMException || (error instanceof TypeError && /fetch|network|load failed/i.test(error.message));
    if (!(error instanceof Refusal)) return isAway || reportError(error);
    failure = error;
    if (Object.hasOwn(TITLES, error.status ?? "") && !view.state.search) loaded = undefined;
    draw();
  }

  async function keepFresh() {
    while (!lifetime.aborted) {
      attempt = new AbortController();
      view.signal = AbortSignal.any([lifetime, attempt.signal]);
      isStale = false;
      const began = Date.now();
      if (!(await load().catch((error) => [fail(error)]))) return;
      // A page that is slow to load is loaded less often, and a hidden one not at all.
      const took = Date.now() - began;
      const [least, most] = [Math.max(SHORTEST_PAUSE_MS, 2 * took), Math.max(REFRESH_MS, 5 * took)];
      const isDue = () => !document.hidden && Date.now() - began - took >= Math.min(isStale ? least : most, 30_000);
      while (!view.signal.aborted && !isDue()) {
        await Promise.race([sleep(SHORTEST_PAUSE_MS), new Promise((resolve) => (wake = () => resolve(null)))]);
      }
    }
  }

  keepFresh();
  return { reload: view.reload, markStale: () => (isStale = true) };
}

/**
 * @param {HTMLElement} main
 * @returns {HTMLInputElement | null}
 */
export const searchField = (main) => main.querySelector("input[type=search]");
