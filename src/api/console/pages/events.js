// The event log.

import { ALL_CLUSTERS, filterFor, list } from "../api.js";
import { h } from "../dom.js";
import { link, listed, page, row, search, tools } from "../parts.js";
import { actor, prose, spoken, time } from "../text.js";

/**
 * @param {string} parent
 * @param {View} view
 */
export const loadEvents = (parent, { state, signal }) =>
  list(parent, "events", { limit: state.limit, filter: filterFor(state.search), signal });

/** @param {LoggedEvent} event */
function subjectOf({ kind, subject = "", cluster }) {
  if (cluster && /^operation-[\w-]+$/.test(subject)) {
    return link("operation", cluster.replace(/clusters\/[^/]*$/, `operations/${subject}`), "operation");
  }
  return cluster && kind.endsWith("_job") ? link("job", `${cluster}/jobs/${subject.split("/").at(-1)}`) : subject;
}

/**
 * @param {Listing<LoggedEvent>} events
 * @param {View} view
 * @param {Cluster} [cluster] The one that they are all about, if there is one.
 */
export function eventTable(events, view, cluster) {
  /** @type {Record<string, (event: LoggedEvent) => Content>} */
  const columns = {
    What: (it) => spoken(it.kind),
    Time: (it) => time(it.createTime),
    Who: (it) => actor(it.actor),
    ...(!cluster && { Cluster: (it) => it.cluster && link("cluster", it.cluster) }),
    Subject: subjectOf,
    Why: (it) => it.reason && h("pre", { class: "message" }, prose(it.reason)),
  };
  return listed(view, events, columns, "Nothing has happened yet.");
}

export const events = page({
  section: "events",
  load: (view) => loadEvents(ALL_CLUSTERS, view),
  draw: (found, view) => [row(h("h1", null, "Events"), tools(search(view, "Find an event"))), eventTable(found, view)],
});
