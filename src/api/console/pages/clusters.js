// The list of clusters.

import { filterFor, list } from "../api.js";
import { has } from "../caller.js";
import { h } from "../dom.js";
import { link, listed, page, quiet, row, search, tools } from "../parts.js";
import { project, time } from "../text.js";
import { condition, learnHealth, runningOperations } from "./health.js";

/** @param {Cluster} cluster */
export const slurmOf = (cluster) => cluster.orchestrator?.slurm ?? {};

/** @param {{ staticNodeCount?: string, maxDynamicNodeCount?: string }[]} nodesets */
export function size(nodesets = []) {
  const fixed = nodesets.reduce((sum, it) => sum + Number(it.staticNodeCount ?? 0), 0);
  const dynamic = nodesets.reduce((sum, it) => sum + Number(it.maxDynamicNodeCount ?? 0), 0);
  return [fixed, dynamic > 0 && quiet(` + up to ${dynamic}`)];
}

export const noClusters = () =>
  has("EDITOR")
    ? "There is no cluster yet. “New cluster” makes one, and so does `muster up`."
    : "Your projects have no cluster yet.";

export const newCluster = () => has("EDITOR") && h("a", { class: "button primary", href: "#/create" }, "New cluster");

export const clusters = page({
  section: "clusters",
  async load(view) {
    const { signal, state } = view;
    const [all, running] = await Promise.all([
      list("projects/-/locations/-", "clusters", { limit: state.limit, filter: filterFor(state.search), signal }),
      runningOperations(signal),
    ]);
    learnHealth(view, all.items);
    return { all, running };
  },
  draw: ({ all, running }, view) => [
    row(h("h1", null, "Clusters"), tools(search(view, "Find a cluster"), newCluster())),
    listed(
      view,
      all,
      {
        Cluster: (it) => link("cluster", it.name),
        Health: (it) => condition(it, running),
        Project: (it) => project(it.name),
        Location: (it) => it.name.split("/")[3],
        "Compute nodes": (it) => size(slurmOf(it).nodeSets),
        Partitions: (it) =>
          slurmOf(it)
            .partitions?.map((partition) => partition.id)
            .join(", "),
        Created: (it) => time(it.createTime),
        Description: (it) => it.description,
      },
      noClusters(),
    ),
  ],
});
