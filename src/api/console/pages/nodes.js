// A cluster's nodes and partitions, what an editor may do to a node, and its logs.

import { ask } from "../actions.js";
import { get, list, post } from "../api.js";
import { has } from "../caller.js";
import { h } from "../dom.js";
import { badge, field, hostLink, link, listed, page, quiet, row, table, tally } from "../parts.js";
import { clusterOf, count, id, plain, spoken } from "../text.js";
import { size, slurmOf } from "./clusters.js";

/** @param {ClusterNode} node */
function stateOf(node) {
  if (node.state !== "READY") return spoken(node.state);
  if (!node.reachable) return "unreachable";
  return node.role === "COMPUTE" ? (node.slurmState ?? "unknown") : "ready";
}

/**
 * The counts by state need every node, so the search is made here.
 * @param {string} cluster
 * @param {View} view
 */
export const loadNodes = (cluster, { signal }) => list(cluster, "nodes", { signal });

/**
 * @param {View} view
 * @param {unknown[]} texts
 */
function matches({ state }, texts) {
  const all = texts.join(" ").toLowerCase();
  return state.search
    .toLowerCase()
    .split(/\s+/)
    .every((word) => all.includes(word));
}

/**
 * @param {ClusterNode} node
 * @param {View} view
 */
function actions({ name, role, slurmState = "" }, view) {
  /** @param {string} verb */
  const order = (verb, body = {}) => post(name, verb, { body }).then(view.reload);
  const drain = () =>
    ask({
      title: `Drain ${id(name)}?`,
      body: [
        h("p", null, "Its running jobs go on, and it takes no new ones until it is resumed."),
        field("Reason", h("input", { name: "reason", required: true }), "Slurm shows it to users."),
      ],
      answer: "Drain the node",
      act: ({ reason }) => order(":drain", { reason }),
    });
  const resume = () =>
    ask({
      title: `Resume ${id(name)}?`,
      body: h("p", null, "It takes jobs again."),
      answer: "Resume the node",
      act: () => order(":resume"),
    });
  const replace = () =>
    ask({
      title: `Replace ${id(name)}?`,
      body: [
        h("p", null, "A successor is started, and this node goes with its disk when it is idle."),
        field(
          "Stop it at once, which ends its jobs and requeues the batch ones",
          h("input", { type: "checkbox", name: "now" }),
        ),
      ],
      answer: "Replace the node",
      destroys: true,
      act: ({ now }) => order(":replace", { now: Boolean(now) }),
    });
  const action = (label = "", onclick = replace) =>
    h("button", { type: "button", class: "small", "aria-label": `${label} ${id(name)}`, onclick }, label);
  const isClosed = /drain|(?<!_)down/.test(slurmState);
  return h(
    "span",
    { class: "badges" },
    role === "COMPUTE" && (isClosed ? action("Resume", resume) : action("Drain", drain)),
    action("Replace", replace),
  );
}

/**
 * @param {Listing<ClusterNode>} nodes
 * @param {View} view
 * @param {Cluster} cluster
 */
export function nodeTable(nodes, view, cluster) {
  const found = nodes.items.filter((it) =>
    matches(view, [id(it.name), stateOf(it), it.role, it.host, it.machineType, it.address]),
  );
  const isEditor = has("EDITOR", cluster.name);
  /** @type {Record<string, (node: ClusterNode) => Content>} */
  const columns = {
    Node: (it) => (isEditor ? link("logs", it.name) : id(it.name)),
    State: (it) => badge(stateOf(it)),
    Role: (it) => [it.nodeset ? `nodeset ${it.nodeset}` : spoken(it.role), it.dynamic && quiet(" (dynamic)")],
    "Machine type": (it) => it.machineType,
    Host: (it) => hostLink(id(it.host)),
    Address: (it) => [it.address, it.sshEndpoint && quiet(` SSH at ${it.sshEndpoint}`)],
    Slurm: (it) => it.slurmRelease,
    ...(isEditor && { Actions: (it) => actions(it, view) }),
  };
  const shown = { ...nodes, items: found.slice(0, view.state.limit), hasMore: found.length > view.state.limit };
  return [
    row(count(found.length, "node"), tally(found.map(stateOf))),
    listed(view, shown, columns, "It has no node yet."),
  ];
}

/**
 * @param {Listing<ClusterNode>} nodes
 * @param {View} view
 * @param {Cluster} cluster
 */
export function partitionTable({ items }, view, cluster) {
  const { partitions = [], nodeSets = [], defaultPartition } = slurmOf(cluster);
  return table(
    partitions.filter((it) => matches(view, [it.id, it.nodeSetIds])),
    {
      Partition: (it) => [it.id, (it.id === defaultPartition || partitions.length === 1) && quiet(" (default)")],
      Nodesets: (it) => it.nodeSetIds?.join(", "),
      "Compute nodes": (it) => size(nodeSets.filter((set) => it.nodeSetIds?.includes(set.id))),
      Now: (it) => tally(items.filter((node) => it.nodeSetIds?.includes(node.nodeset ?? "")).map(stateOf)),
    },
    view.state.search ? "Nothing matches the search." : "It has no partition.",
  );
}

export const logs = page({
  section: "clusters",
  /** @returns {Promise<{ logs?: { log: string, text?: string }[] }>} */
  load: ({ query, signal }) => get(query.name, { verb: ":readLogs", signal }),
  draw: ({ logs = [] }, { query }) => [
    row(h("h1", null, id(query.name)), quiet("in ", link("cluster", clusterOf(query.name)))),
    logs.map((it) => [h("h2", null, it.log), h("pre", { class: "card" }, plain(it.text) || quiet("Empty."))]),
  ],
});
