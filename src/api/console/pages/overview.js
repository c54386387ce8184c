// An administrator's first page: what needs attention.

import { list } from "../api.js";
import { h } from "../dom.js";
import { badge, hostLink, link, page, quiet, row, table, tools } from "../parts.js";
import { count, firstLine, id, prose, someOf, time } from "../text.js";
import { newCluster, noClusters } from "./clusters.js";
import { healthOf, learnHealth, runningOperations } from "./health.js";
import { operationLink } from "./operations.js";

const DAY_MS = 86_400_000;
const SHOWN = 20;

/** @typedef {{ what: Content, state: string, why: Content }} Concern */

/**
 * @param {Cluster} cluster
 * @param {Operation[]} running
 * @returns {Concern[]}
 */
function ofCluster(cluster, running) {
  const { state = "HEALTHY", problems = [] } = healthOf(cluster, running) ?? {};
  const [first, ...others] = problems;
  const why = first
    ? [
        prose(`${first.subject}: ${firstLine(first.description)}`),
        others.length > 0 && quiet(` and ${count(others.length, "more problem")}`),
      ]
    : "Its health could not be read.";
  return state === "HEALTHY" ? [] : [{ what: ["cluster ", link("cluster", cluster.name)], state, why }];
}

/**
 * @param {Content} figure
 * @param {string} label
 * @param {string} place
 */
const tile = (figure, label, place) => h("a", { class: "card tile", href: `#/${place}` }, h("b", null, figure), label);

export const overview = page({
  section: "overview",
  async load(view) {
    const { signal } = view;
    const since = new Date(Date.now() - DAY_MS).toISOString();
    const [clusters, running, failed, fences, windows, lost] = await Promise.all([
      list("projects/-/locations/-", "clusters", { signal }),
      runningOperations(signal),
      list("projects/-/locations/-", "operations", {
        filter: `error.code > 1 AND metadata.create_time > "${since}"`,
        limit: SHOWN,
        signal,
      }),
      list("", "fences", { signal }),
      list("", "maintenanceWindows", { signal }),
      list("", "hosts", { filter: "closure = LOST OR closure = REFUSING", limit: SHOWN, signal }),
    ]);
    learnHealth(view, clusters.items);
    return {
      clusters: clusters.items,
      running,
      failed: failed.items,
      fences: fences.items,
      windows: windows.items,
      lost: lost.items,
    };
  },
  draw({ clusters, running, failed, fences, windows, lost }, view) {
    const soon = windows.filter((it) => Date.parse(it.startTime) < Date.now() + 7 * DAY_MS);
    /** @type {Concern[]} */
    const concerns = [
      ...clusters.flatMap((it) => ofCluster(it, running)).sort((a, b) => b.state.localeCompare(a.state)),
      ...lost.map((it) => ({
        what: ["host ", hostLink(id(it.name))],
        state: it.closure ?? "",
        why: "It takes no nodes.",
      })),
      ...fences.map((it) => ({
        what: ["host ", hostLink(it.host), it.device && ` ${it.device}`],
        state: "fenced",
        why: prose(it.reason),
      })),
      ...failed.map((it) => ({ what: operationLink(it), state: "failed", why: prose(firstLine(it.error?.message)) })),
      ...soon.map((it) => ({
        what: h("a", { href: "#/maintenance" }, someOf(it.hosts, 3)),
        state: "maintenance",
        why: [it.reason, quiet(" from ", time(it.startTime))],
      })),
    ];
    const healthy = clusters.filter((it) => healthOf(it, running)?.state === "HEALTHY").length;
    const calm =
      view.state.isLearningHealth && healthy < clusters.length ? "Asking the clusters…" : "Nothing needs attention.";
    return [
      row(h("h1", null, "Overview"), tools(newCluster())),
      h(
        "div",
        { class: "tiles" },
        tile(`${healthy} of ${clusters.length}`, "clusters healthy", "clusters"),
        tile(running.length, "operations running", "operations"),
        tile(fences.length, "hosts or devices fenced", "maintenance"),
        tile(windows.length, "maintenance windows", "maintenance"),
      ),
      h("h2", null, "Needs attention"),
      table(
        concerns,
        { What: (it) => it.what, State: (it) => badge(it.state), Why: (it) => it.why },
        clusters.length > 0 ? calm : noClusters(),
      ),
    ];
  },
});
