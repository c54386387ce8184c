// Clusters' health. Finding it asks every node, so pages are drawn first, and it is asked for seldom.

import { get, list } from "../api.js";
import { h } from "../dom.js";
import { badge, link, notice } from "../parts.js";
import { count } from "../text.js";

const FRESH_FOR_MS = 8000;
const AT_ONCE = 3;
const SHOWN_PROBLEMS = 5;

/** @type {Map<string, Health & { time: number, version: string }>} */
const known = new Map();

/** @param {Cluster} cluster */
const versionOf = (cluster) => `${cluster.createTime} ${cluster.updateTime} ${cluster.reconciling}`;

/**
 * @param {View} view
 * @param {Cluster[]} clusters
 */
export async function learnHealth(view, clusters) {
  if (view.state.isLearningHealth) return;
  view.state.isLearningHealth = true;
  const isFresh = (/** @type {Cluster} */ it) => {
    const health = known.get(it.name);
    return health?.version === versionOf(it) && Date.now() - health.time < FRESH_FOR_MS;
  };
  const queue = clusters.filter((it) => !isFresh(it));
  const work = async () => {
    for (let next = queue.shift(); next; next = queue.shift()) {
      /** @type {Health} */
      const health = await get(`${next.name}/health`, { signal: view.lifetime }).catch(() => ({ state: "UNKNOWN" }));
      if (view.lifetime.aborted) return;
      known.set(next.name, { ...health, time: Date.now(), version: versionOf(next) });
      view.change();
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  view.state.isLearningHealth = false;
}

/** @param {AbortSignal} signal */
export const runningOperations = async (signal) =>
  (await list("projects/-/locations/-", "operations", { filter: "done = false", signal })).items;

/**
 * A cluster that is being created or deleted has no health to speak of.
 * @param {Cluster} cluster
 * @param {Operation[]} running
 */
export function healthOf({ name }, running) {
  const isPartial = running.some(({ metadata }) => metadata.target === name && metadata.verb !== "update");
  return isPartial ? undefined : known.get(name);
}

/**
 * @param {Cluster} cluster
 * @param {Operation[]} running
 */
export function condition(cluster, running) {
  const [health, operation] = [healthOf(cluster, running), running.find((it) => it.metadata.target === cluster.name)];
  const doing = operation && `being ${operation.metadata.verb}d`;
  return h(
    "span",
    { class: "badges" },
    health && badge(health.state),
    operation && link("operation", operation.name, doing),
  );
}

/** @param {Health} [health] */
export function problems(health) {
  const all = (health?.problems ?? []).map((it) => notice("warn", it.subject, it.description));
  const rest = all.splice(SHOWN_PROBLEMS);
  return [all, rest.length > 0 && h("details", null, h("summary", null, count(rest.length, "more problem")), rest)];
}
