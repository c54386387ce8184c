// The list of clusters, one cluster's tabs, and a node's logs.

import { get, list } from "./api.js";
import { h } from "./dom.js";
import { badge, count, duration, hostLink, href, id, link, matching, more, project, quiet, row, search, spoken, table, tally, time } from "./parts.js";

const slurmOf = (cluster) => cluster.orchestrator?.slurm ?? {};
const sum = (items, field) => (items ?? []).reduce((total, item) => total + Number(item[field] ?? 0), 0);

/** Each cluster's cached health. A health check asks every node, so pages render first and refresh it rarely. */
const healths = new Map();

async function learnHealth(view, { name, reconciling }) {
  const known = healths.get(name);
  const isFresh = known && known.reconciling === reconciling && Date.now() - known.time < 10_000;
  if (isFresh || view.signal.aborted) return;
  // One cluster's failed health check must not hide the other clusters.
  const health = await get(`${name}/health`, { signal: view.signal }).catch(() => ({ state: "UNKNOWN" }));
  if (!view.signal.aborted) healths.set(name, { ...health, reconciling, time: Date.now() });
  view.change({});
}

function learnHealths(view, clusters) {
  view.state.asking ??= (async () => {
    for (const cluster of clusters) await learnHealth(view, cluster);
  })().finally(() => delete view.state.asking);
}

/** The cluster's cached health, or undefined if the cluster is still being created. */
function healthOf({ name, reconciling }) {
  const health = healths.get(name);
  return reconciling && health?.state === "UNAVAILABLE" ? undefined : health;
}

function condition(cluster) {
  const health = healthOf(cluster);
  return h("span", { class: "badges" }, health && badge(health.state), cluster.reconciling && badge("changing"));
}

function size(cluster) {
  const { nodeSets } = slurmOf(cluster);
  const dynamic = sum(nodeSets, "maxDynamicNodeCount");
  return [sum(nodeSets, "staticNodeCount"), dynamic > 0 && quiet(` + up to ${dynamic}`)];
}

export const clusters = {
  async load(view) {
    const { signal, state } = view;
    const all = await list("projects/-/locations/-/clusters", "clusters", { limit: state.limit, signal });
    learnHealths(view, all.items);
    return all;
  },
  draw: ({ items, hasMore }, view) => [
    row(h("h1", null, "Clusters"), search(view, "Find a cluster")),
    table(
      matching(view, items, (it) => [it.name, it.description]),
      {
        Cluster: (it) => link("cluster", it.name),
        Health: condition,
        Project: (it) => project(it.name),
        Location: (it) => it.name.split("/")[3],
        "Compute nodes": size,
        Partitions: (it) => slurmOf(it).partitions?.map((partition) => partition.id).join(", "),
        Created: (it) => time(it.createTime),
        Description: (it) => it.description,
      },
      items.length ? "No cluster matches." : ["There is no cluster yet. ", h("code", null, "muster up"), " makes one."],
    ),
    more(view, hasMore),
  ],
};

function stateOf(node) {
  if (node.state !== "READY") return spoken(node.state);
  return node.reachable ? (node.slurmState ?? "ready") : "unreachable";
}

const allNodes = ({ query, signal }) => list(`${query.name}/nodes`, "nodes", { signal });
const newest = (field) => ({ query, signal, state }) => list(`${query.name}/${field}`, field, { limit: state.limit, signal });

const TABS = {
  nodes: {
    load: allNodes,
    draw({ items }, view) {
      const found = matching(view, items, (it) => [id(it.name), stateOf(it), it.host, it.machineType, it.address]);
      const columns = {
        Node: (it) => link("logs", it.name),
        State: (it) => badge(stateOf(it)),
        Role: (it) => [it.nodeset ? `nodeset ${it.nodeset}` : spoken(it.role), it.dynamic && quiet(" (dynamic)")],
        "Machine type": (it) => it.machineType,
        Host: (it) => hostLink(id(it.host)),
        Address: (it) => [it.address, it.sshEndpoint && quiet(` SSH at ${it.sshEndpoint}`)],
        Created: (it) => time(it.createTime),
      };
      return [
        row(count(found.length, "node"), tally(found.map(stateOf))),
        table(found.slice(0, view.state.limit), columns, "No node matches."),
        more(view, found.length > view.state.limit),
      ];
    },
  },
  partitions: {
    load: allNodes,
    draw({ items, cluster }, view) {
      const { partitions = [], nodeSets = [], defaultPartition } = slurmOf(cluster);
      const has = (partition, nodeset) => partition.nodeSetIds?.includes(nodeset);
      const columns = {
        Partition: (it) => [it.id, (it.id === defaultPartition || partitions.length === 1) && quiet(" (default)")],
        Nodesets: (it) => it.nodeSetIds?.join(", "),
        "Static nodes": (it) => sum(nodeSets.filter((set) => has(it, set.id)), "staticNodeCount"),
        "Most dynamic nodes": (it) => sum(nodeSets.filter((set) => has(it, set.id)), "maxDynamicNodeCount"),
        Now: (it) => tally(items.filter((node) => has(it, node.nodeset)).map(stateOf)),
      };
      return table(matching(view, partitions, (it) => [it.id, it.nodeSetIds]), columns, "No partition matches.");
    },
  },
  jobs: {
    load: newest("jobs"),
    draw({ items, hasMore }, view) {
      const columns = {
        Job: (it) => id(it.name),
        Name: (it) => it.displayName,
        State: (it) => [badge(it.state), it.exitCode > 0 && quiet(` exit code ${it.exitCode}`)],
        User: (it) => it.user,
        Partition: (it) => it.partition,
        "Nodes, or why it waits": (it) => it.nodes ?? quiet(it.reason),
        Submitted: (it) => time(it.createTime),
        "Ran for": (it) => duration(it.startTime, it.endTime),
      };
      const found = matching(view, items, (it) => [id(it.name), it.displayName, it.state, it.user, it.partition]);
      return [table(found, columns, "No job matches."), more(view, hasMore)];
    },
  },
  events: {
    load: newest("events"),
    draw({ items, hasMore }, view) {
      const operations = view.query.name.replace(/clusters\/[^/]*$/, "operations");
      const isOperation = (it) => ["create", "update", "delete", "fail_operation"].includes(it.kind);
      const columns = {
        Time: (it) => time(it.createTime),
        Who: (it) => id(it.actor),
        What: (it) => spoken(it.kind),
        Subject: (it) => (isOperation(it) ? link("operation", `${operations}/${it.subject}`) : it.subject),
        Why: (it) => h("pre", null, it.reason),
      };
      const found = matching(view, items, (it) => [it.actor, spoken(it.kind), it.subject, it.reason]);
      return [table(found, columns, "No event matches."), more(view, hasMore)];
    },
  },
};

const tabOf = ({ query }) => (Object.hasOwn(TABS, query.tab) ? query.tab : "nodes");

export const cluster = {
  section: "clusters",
  async load(view) {
    const { query, signal } = view;
    const content = TABS[tabOf(view)].load(view).catch((error) => ({ failure: error.message }));
    const cluster = await get(query.name, { signal });
    learnHealths(view, [cluster]);
    return { cluster, ...(await content) };
  },
  draw(data, view) {
    const { cluster, failure } = data;
    const tab = (name) =>
      h("a", { href: href("cluster", cluster.name, { tab: name }), "aria-current": name === tabOf(view) && "page" }, name[0].toUpperCase() + name.slice(1));
    const problem = (it) => h("div", { class: "card warn" }, h("b", null, it.subject), h("pre", null, it.description));
    return [
      row(h("h1", null, id(cluster.name)), condition(cluster), quiet(cluster.name)),
      h("div", null, cluster.description && h("p", null, cluster.description), healthOf(cluster)?.problems?.slice(0, 20).map(problem)),
      row(h("nav", { "aria-label": "Views" }, Object.keys(TABS).map(tab)), search(view, "Find")),
      h("div", null, failure ? h("p", { class: "card warn" }, failure) : TABS[tabOf(view)].draw(data, view)),
    ];
  },
};

export const logs = {
  section: "clusters",
  load: ({ query, signal }) => get(query.name, { verb: ":readLogs", signal }),
  draw: ({ logs = [] }, { query }) => [
    row(h("h1", null, id(query.name)), quiet("in ", link("cluster", query.name.replace(/\/nodes\/.*/, "")))),
    logs.map((it) => [h("h2", null, it.log), h("pre", { class: "card" }, it.text ?? quiet("Empty."))]),
  ],
};
