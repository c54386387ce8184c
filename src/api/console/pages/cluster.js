// One cluster, with a tab for each of its lists.

import { ask } from "../actions.js";
import { get, Refusal } from "../api.js";
import { has } from "../caller.js";
import { h } from "../dom.js";
import { button, choice, go, href, notice, page, quiet, row, search, tabs, tools } from "../parts.js";
import { id, project, prose } from "../text.js";
import { eventTable, loadEvents } from "./events.js";
import { condition, healthOf, learnHealth, problems, runningOperations } from "./health.js";
import { historyTable, loadHistory } from "./history.js";
import { jobTable, loadJobs } from "./jobs.js";
import { loadNodes, nodeTable, partitionTable } from "./nodes.js";

const LABELS = { nodes: "Nodes", partitions: "Partitions", jobs: "Jobs", events: "Events", history: "History" };

/**
 * Joins a list to what draws it.
 * @template Data
 * @param {(parent: string, view: View) => Promise<Data>} load
 * @param {(data: Data, view: View, cluster: Cluster) => Content} draw
 */
const tab = (load, draw) => async (/** @type {View} */ view) => {
  const data = await load(view.query.name, view);
  return (/** @type {Cluster} */ cluster) => draw(data, view, cluster);
};

const TABS = {
  nodes: tab(loadNodes, nodeTable),
  partitions: tab(loadNodes, partitionTable),
  jobs: tab(loadJobs, jobTable),
  events: tab(loadEvents, eventTable),
  history: tab(loadHistory, historyTable),
};

/** One list's failure must not hide the cluster's health, which often explains it. @param {unknown} error */
function drawFailure(error) {
  if (!(error instanceof Refusal) || error.status === "UNAUTHENTICATED") throw error;
  if (error.status !== "UNAVAILABLE") return () => notice("warn", "This list cannot be loaded.", error.message);
  const said = h("details", null, h("summary", null, "Details"), h("pre", null, prose(error.message)));
  return () => [notice("warn", "Slurm's controller does not answer, so this list is unknown."), said];
}

/** @param {Cluster} cluster */
function askToDelete({ name }) {
  ask({
    title: `Delete ${id(name)}?`,
    body: h(
      "p",
      null,
      prose(
        "Its running jobs end, and its nodes go with their disks. Its storage, queue and accounting go to the trash, from which `muster cluster undelete` brings them back until they are purged.",
      ),
    ),
    answer: "Delete the cluster",
    destroys: true,
    async act() {
      /** @type {Operation} */
      const operation = await get(name, { method: "DELETE" });
      go("operation", operation.name);
    },
  });
}

/** @param {Drift[]} drift */
const driftNotice = (drift = []) =>
  drift.length > 0 &&
  notice(
    "plain",
    "Changed without Muster",
    drift
      .map((it) => `${it.subject}: \`${it.field}\` is ${it.found ?? "empty"}, and not ${it.expected ?? "empty"}`)
      .join("\n"),
  );

export const cluster = page({
  section: "clusters",
  async load(view) {
    const { query, signal } = view;
    const about = async () => {
      /** @type {Cluster} */
      const cluster = await get(query.name, { signal });
      learnHealth(view, [cluster]);
      return { cluster, running: cluster.reconciling ? await runningOperations(signal) : [] };
    };
    const [facts, drawTab] = await Promise.all([about(), TABS[choice(query, "tab", TABS)](view).catch(drawFailure)]);
    return { ...facts, drawTab };
  },
  draw({ cluster, running, drawTab }, view) {
    const { name, description } = cluster;
    const health = healthOf(cluster, running);
    const actions = tools(
      has("USER", name) && h("a", { class: "button", href: href("submit", { name }) }, "Submit a job"),
      has("EDITOR", name) && [
        h("a", { class: "button", href: href("edit", { name }) }, "Edit"),
        button("Delete", () => askToDelete(cluster)),
      ],
    );
    return [
      row(h("h1", null, id(name)), condition(cluster, running), quiet(`in project ${project(name)}`), actions),
      h("div", null, description && h("p", null, description), problems(health), driftNotice(health?.drift)),
      row(tabs(view, "tab", LABELS), tools(search(view, "Find"))),
      h("div", null, drawTab(cluster)),
    ];
  },
});
