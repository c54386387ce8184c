// Signing in, routing, and keeping the page fresh.

import { Refusal, get, token } from "./api.js";
import { cluster, clusters, logs } from "./clusters.js";
import { h, morph } from "./dom.js";
import { fleet, placement, placements } from "./fleet.js";
import { operation, operations } from "./operations.js";
import { PAGE, caller, id } from "./parts.js";

// A page has `load(view)`, which gives its data or a stream of it, and `draw(data, view)`.
const PAGES = { clusters, cluster, logs, operations, operation, fleet, placements, placement };
const main = document.querySelector("main");
const trouble = document.querySelector("#trouble");
const signOut = document.querySelector("#sign-out");
let leaving = new AbortController();

function report(error) {
  trouble.hidden = !error;
  if (error && !(error instanceof Refusal)) reportError(error);
  if (error) trouble.textContent = error instanceof Refusal ? error.message : "The server does not answer. Trying again.";
}

function askForToken(why) {
  token.forget();
  leaving.abort();
  signOut.hidden = true;
  const field = h("input", { type: "password", "aria-label": "Token", placeholder: "Token", required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(field.value.replace(/[^!-~]/g, ""));
    route();
  };
  const advice = h("p", { class: "quiet" }, why ?? ["Run ", h("code", null, "muster console"), ", or paste a token."]);
  const form = h("form", { class: "row", onsubmit }, field, h("button", null, "Sign in"));
  main.replaceChildren(h("h1", null, "Sign in"), advice, form);
  field.focus();
}

async function show(page, query) {
  const { signal } = leaving;
  let data, wake, isDrawing;
  const draw = () => {
    // Removing the focused element calls its `onblur`, which may trigger another render.
    if (!data || signal.aborted || isDrawing) return;
    const focused = main.contains(document.activeElement) && document.activeElement.getAttribute("href");
    const wanted = h("div", null, page.draw(data, view));
    isDrawing = true;
    morph(main, wanted);
    isDrawing = false;
    // A row that arrives moves the others down, and Enter must still open the same one.
    if (focused && document.activeElement.getAttribute("href") !== focused) {
      [...main.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
    }
  };
  const view = {
    query,
    signal,
    state: { limit: PAGE, search: main.querySelector("input[type=search]")?.value.toLowerCase().trim() ?? "" },
    change(changes, { reload = false } = {}) {
      Object.assign(view.state, changes);
      draw();
      if (reload) wake?.();
    },
  };
  // Redraw on a timer, because elapsed times grow between messages.
  const clock = page.isLive && setInterval(draw, 250);
  signal.addEventListener("abort", () => clearInterval(clock));
  while (!signal.aborted) {
    const [started, limit] = [Date.now(), view.state.limit];
    try {
      const loaded = await page.load(view);
      for await (data of page.isLive ? loaded : [loaded]) {
        report(null);
        draw();
      }
      if (data?.endTime) return clearInterval(clock);
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === "UNAUTHENTICATED") return askForToken(error.message);
      if (["NOT_FOUND", "PERMISSION_DENIED", "INVALID_ARGUMENT"].includes(error.status)) {
        data = undefined;
        main.replaceChildren(h("p", { class: "card warn" }, error.message));
      } else report(error);
    }
    if (limit !== view.state.limit) continue;
    // A page that is slow to load is loaded less often, and a hidden one not at all.
    const pause = page.isLive ? 2000 : Math.max(2000, 5 * (Date.now() - started));
    do {
      await new Promise((resolve) => setTimeout((wake = resolve), pause));
    } while (document.hidden && !signal.aborted);
  }
}

async function showWhatTheTokenAllows() {
  const server = await get("server").catch(() => null);
  if (server) caller.isAdmin = Boolean(server.callerIsAdmin);
  document.querySelector("header [href='#/fleet']").hidden = !caller.isAdmin;
}

function route() {
  if (location.hash.startsWith("#token=")) {
    token.set(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/clusters");
  }
  leaving.abort();
  leaving = new AbortController();
  report(null);
  if (!token.get()) return askForToken();
  signOut.hidden = false;
  const [path, search] = location.hash.slice(2).split("?");
  const name = Object.hasOwn(PAGES, path) ? path : "clusters";
  const query = Object.fromEntries(new URLSearchParams(search));
  for (const section of document.querySelectorAll("header nav a")) {
    section.ariaCurrent = section.hash === `#/${PAGES[name].section ?? name}` ? "page" : null;
  }
  document.title = `${id(query.name) || name} · Muster`;
  // Within a page, as between a cluster's tabs, the focus stays where it is.
  const place = `${name} ${query.name}`;
  if (main.dataset.place !== place || main.querySelector("form")) {
    main.replaceChildren(h("p", { class: "quiet" }, "Loading…"));
    main.focus({ preventScroll: true });
  }
  main.dataset.place = place;
  if (main.dataset.tab !== (query.tab ?? "")) main.querySelectorAll("input").forEach((input) => (input.value = ""));
  main.dataset.tab = query.tab ?? "";
  showWhatTheTokenAllows();
  show(PAGES[name], query);
}

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";
document.querySelector("#theme").onclick = () => {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (root.dataset.theme = isDark ? "light" : "dark"));
};
signOut.onclick = () => askForToken();
addEventListener("keydown", (event) => {
  const field = main.querySelector("input[type=search]");
  if (event.key === "/" && field && event.target !== field) {
    event.preventDefault();
    field.focus();
  }
});
addEventListener("hashchange", route);
route();
