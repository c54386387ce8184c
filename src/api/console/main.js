// The menu, and which page an address shows.

import { messageOf, Refusal } from "./api.js";
import { callerName, has, learnCaller } from "./caller.js";
import { followEvents, sleep, watchForOutages } from "./connection.js";
import { h, morph } from "./dom.js";
import { finishSignOn } from "./oidc.js";
import { cluster } from "./pages/cluster.js";
import { clusters } from "./pages/clusters.js";
import { create, edit } from "./pages/edit.js";
import { events } from "./pages/events.js";
import { fleet } from "./pages/fleet.js";
import { job } from "./pages/job.js";
import { jobs, submit } from "./pages/jobs.js";
import { maintenance } from "./pages/maintenance.js";
import { logs } from "./pages/nodes.js";
import { operation, operations } from "./pages/operations.js";
import { overview } from "./pages/overview.js";
import { placement, placements } from "./pages/placements.js";
import { usage } from "./pages/usage.js";
import { button, href, quiet } from "./parts.js";
import { showSignIn } from "./sign-in.js";
import { capitalised, id } from "./text.js";
import { shareWithOtherTabs, token } from "./token.js";
import { searchField, visit } from "./visit.js";

/** @type {Record<string, Page<unknown>>} */
const PAGES = {
  overview,
  jobs,
  job,
  submit,
  clusters,
  cluster,
  create,
  edit,
  logs,
  operations,
  operation,
  events,
  usage,
  fleet,
  maintenance,
  placements,
  placement,
};
const SECTIONS = [
  "overview",
  "jobs",
  "clusters",
  "operations",
  "events",
  "usage",
  "fleet",
  "maintenance",
  "placements",
];
const FOR_ADMINISTRATORS = ["overview", "fleet", "maintenance"];

const [header, banner, main] = /** @type {HTMLElement[]} */ ([...document.body.children]);
/** These end when the user leaves the page, and when they sign out. */
let [page, session] = [new AbortController(), new AbortController()];
let isSignedIn = false;
/** @type {ReturnType<typeof visit> | undefined} */
let current;

function home() {
  if (has("ADMIN")) return "overview";
  return has("USER") && !has("EDITOR") ? "jobs" : "clusters";
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", dataset.theme);
}

function drawHeader(section = "") {
  const allowed = SECTIONS.filter((name) => isSignedIn && (has("ADMIN") || !FOR_ADMINISTRATORS.includes(name)));
  const entry = (name = "") =>
    h("a", { href: href(name), "aria-current": name === section && "page" }, capitalised(name));
  const signOut = () => {
    token.forgetEverywhere();
    // The next person may have another role, and so another first page.
    history.replaceState(null, "", location.pathname);
    askForToken();
  };
  const wanted = h(
    "div",
    null,
    h("a", { class: "brand", href: "#/" }, h("img", { src: "icon.svg", alt: "" }), h("span", null, "Muster")),
    h("nav", { "aria-label": "Sections" }, allowed.map(entry)),
    button("Light or dark", switchTheme),
    isSignedIn && [quiet("Signed in as ", h("b", null, callerName())), button("Sign out", signOut)],
  );
  morph(header, wanted);
}

function leave() {
  page.abort();
  page = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/** @param {string} [refusal] */
function askForToken(refusal) {
  leave();
  session.abort();
  token.forget();
  isSignedIn = false;
  delete main.dataset.place;
  drawHeader();
  showSignIn(main, start, refusal);
}

/** Finds out whose the token is, for as long as the server is away. */
async function start() {
  leave();
  session.abort();
  session = new AbortController();
  const { signal } = session;
  isSignedIn = false;
  if (!token.get()) return askForToken();
  while (!isSignedIn) {
    try {
      await learnCaller(signal);
      isSignedIn = true;
    } catch (error) {
      if (error instanceof Refusal && error.status === "UNAUTHENTICATED") return askForToken(error.message);
      await sleep(1000);
      if (signal.aborted) return;
    }
  }
  followEvents(() => current?.markStale(), signal);
  route();
}

/** Takes a token out of the address, where `muster console` puts it. */
function takeToken() {
  if (!location.hash.startsWith("#token=")) return false;
  token.set(location.hash.slice("#token=".length));
  history.replaceState(null, "", "#/");
  return true;
}

function route() {
  if (takeToken()) return start();
  if (!isSignedIn) return;
  leave();
  const [path, search] = location.hash.slice(2).split("?");
  const name = Object.hasOwn(PAGES, path) ? path : home();
  if (name !== path) history.replaceState(null, "", href(name));
  const query = Object.fromEntries(new URLSearchParams(search));
  drawHeader(PAGES[name].section);
  document.title = `${id(query.name) || capitalised(name)} · Muster`;
  // Within a page, as between a cluster's tabs, the focus stays where it is.
  const place = `${name} ${query.name}`;
  if (main.dataset.place !== place) {
    main.replaceChildren(h("p", { class: "quiet" }, "Loading…"));
    main.focus({ preventScroll: true });
  }
  const field = searchField(main);
  if (field && main.dataset.tab !== (query.tab ?? "")) field.value = "";
  Object.assign(main.dataset, { place, tab: query.tab ?? "" });
  current = visit(PAGES[name], query, { main, lifetime: page.signal, onSignedOut: askForToken });
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
drawHeader();
addEventListener("hashchange", route);
addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  if (event.key !== "/" || isTyping || !searchField(main)) return;
  event.preventDefault();
  searchField(main)?.focus();
});
watchForOutages((isAway) => {
  banner.hidden = !isAway;
  banner.textContent = isAway
    ? "The server does not answer, so this page may be out of date. Clusters and their jobs go on."
    : "";
  if (!isAway) current?.reload();
});
try {
  takeToken();
  await finishSignOn();
  shareWithOtherTabs(start);
  await token.askOtherTabs();
  start();
} catch (error) {
  askForToken(messageOf(error));
}
