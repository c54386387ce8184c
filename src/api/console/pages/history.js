// The specs that a cluster has had, and going back to one.

import { ask, attempt, refusalOf } from "../actions.js";
import { filterFor, get, list, post } from "../api.js";
import { has } from "../caller.js";
import { h } from "../dom.js";
import { button, go, link, listed, quiet } from "../parts.js";
import { actor, id, time } from "../text.js";
import { diff, planView } from "./plan.js";

/**
 * @param {string} cluster
 * @param {View} view
 */
export const loadHistory = (cluster, { state, signal }) =>
  list(cluster, "revisions", { limit: state.limit, filter: filterFor(state.search), signal });

/**
 * @param {string} name
 * @param {Revision} revision
 */
async function askToRollBack(name, { number, cluster }) {
  /** @type {Plan} */
  const plan = await post(name, ":plan", { body: cluster });
  ask({
    title: `Roll ${id(name)} back to revision ${number}?`,
    body: plan.differences ? planView(plan) : h("p", null, "The cluster has this spec now, so nothing would change."),
    answer: "Roll the cluster back",
    destroys: true,
    async act() {
      /** @type {{ operation?: string }} */
      const { operation } = await post(name, ":rollback", { body: { revision: number, etag: plan.etag } });
      if (operation) go("operation", operation);
    },
  });
}

/**
 * Its differences are fetched when they are first opened.
 * @param {string} name
 * @param {number} number
 * @param {View} view
 */
function changes(name, number, view) {
  const known = view.state.differences?.[number];
  const load = async () => {
    /** @type {{ differences?: Difference[] }} */
    const { differences = [] } = await get(`${name}/revisions`, {
      verb: ":compare",
      query: { fromRevision: number - 1, toRevision: number },
    });
    view.change({ differences: { ...view.state.differences, [number]: differences } });
  };
  const attributes = { "data-key": number, ontoggle: () => known ?? attempt(view, load) };
  return h("details", attributes, h("summary", null, "Show"), known && (diff(known) || quiet("The spec is the same.")));
}

/**
 * @param {Listing<Revision>} revisions
 * @param {View} view
 * @param {Cluster} cluster
 */
export function historyTable(revisions, view, { name }) {
  const isCurrent = (/** @type {Revision} */ it) => it === revisions.items[0] && !view.state.search;
  const rollBack = (/** @type {Revision} */ it) =>
    isCurrent(it)
      ? quiet("current")
      : button(`Roll back to ${it.number}`, () => attempt(view, () => askToRollBack(name, it)), "small");
  /** @type {Record<string, (revision: Revision) => Content>} */
  const columns = {
    Revision: (it) => it.number,
    Made: (it) => time(it.createTime),
    By: (it) => actor(it.author),
    Operation: (it) => (it.operation ? link("operation", it.operation, it.verb) : it.verb),
    Changes: (it) => it.number > 1 && changes(name, it.number, view),
    ...(has("EDITOR", name) && { Actions: rollBack }),
  };
  return [refusalOf(view), listed(view, revisions, columns, "Its first revision comes when it has been created.")];
}
