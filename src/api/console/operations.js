// The list of operations, and one operation's live timeline.

import { list, post, watch } from "./api.js";
import { h } from "./dom.js";
import { badge, duration, id, link, matching, more, project, quiet, row, search, table, time, tone } from "./parts.js";

const CANCELLED = 1;

function stateOf({ done, error }) {
  if (!done) return "running";
  if (!error) return "succeeded";
  return error.code === CANCELLED ? "cancelled" : "failed";
}

export const operations = {
  load: ({ signal, state }) => list("projects/-/locations/-/operations", "operations", { limit: state.limit, signal }),
  draw: ({ items, hasMore }, view) => [
    row(h("h1", null, "Operations"), search(view, "Find an operation")),
    table(
      matching(view, items, (it) => [it.name, it.metadata.verb, it.metadata.target, stateOf(it)]),
      {
        Operation: (it) => link("operation", it.name, `${it.metadata.verb} ${id(it.metadata.target)}`),
        State: (it) => badge(stateOf(it)),
        Project: (it) => project(it.name),
        Began: (it) => time(it.metadata.createTime),
        Took: (it) => duration(it.metadata.createTime, it.metadata.endTime),
        Error: (it) => it.error?.message.split("\n")[0],
      },
      "No operation matches.",
    ),
    more(view, hasMore),
  ],
};

function cancelling(it, view) {
  if (it.state !== "RUNNING") return null;
  if (it.committed) return h("span", { class: "last quiet" }, "It is past its commit point.");
  const { isAsking } = view.state;
  const cancel = () => post(it.name, ":cancel").catch((error) => view.change({ refusal: error.message }));
  // The second click of a double click must not count as a confirmation.
  const onclick = (event) => (isAsking ? event.detail < 2 && cancel() : view.change({ isAsking: true }));
  const onblur = () => view.change({ isAsking: false });
  return h("button", { type: "button", class: "last", onclick, onblur }, isAsking ? "Yes, cancel and undo it" : "Cancel");
}

function timeline(it) {
  const times = (it.steps ?? []).flatMap((step) => [step.startTime, step.endTime]).filter(Boolean).map(Date.parse);
  const start = Date.parse(it.createTime);
  const end = Math.max(it.endTime ? Date.parse(it.endTime) : Date.now(), start + 1, ...times);
  const part = (milliseconds) => `${(100 * milliseconds) / (end - start)}%`;
  const said = ({ state, error }) => {
    if (state === "UNDONE" && error) return "failed, undone";
    return state === "WAITING" && it.endTime ? "not run" : state;
  };
  const bar = (step) => {
    const { startTime, endTime } = step;
    const [from, until] = [Date.parse(startTime), endTime ? Date.parse(endTime) : end];
    return h("div", { class: `bar ${tone(said(step))}`, "--from": part(from - start), "--length": part(until - from) });
  };
  const columns = {
    Step: (step) => step.id,
    State: (step) => [badge(said(step)), step.attempts > 1 && quiet(` try ${step.attempts}`)],
    Message: (step) => (step.undoError ?? step.error)?.message.split("\n")[0] ?? quiet(step.message),
    Took: (step) => duration(step.startTime, step.endTime),
    Timeline: (step) => h("div", { class: "track" }, step.startTime && bar(step)),
  };
  return h("div", { class: "timeline" }, table(it.steps ?? [], columns, "It has no steps."));
}

export const operation = {
  section: "operations",
  isLive: true,
  load: ({ query, signal }) => watch(query.name, signal),
  draw(it, view) {
    const heading = h("h1", null, `${it.verb[0].toUpperCase()}${it.verb.slice(1)} `, link("cluster", it.target));
    const state = h("span", { role: "status" }, badge(it.state));
    const [summary, ...lines] = (it.error?.message ?? (it.endTime ? "" : (view.state.refusal ?? ""))).split("\n");
    const failure = h("div", { class: `card ${it.state === "CANCELLED" ? "warn" : "bad"}` }, h("b", null, summary), h("pre", null, lines.join("\n")));
    return [
      row(heading, state, quiet(time(it.createTime), ` · ${duration(it.createTime, it.endTime)}`), cancelling(it, view)),
      h("div", null, summary && failure),
      timeline(it),
      h("p", { class: "quiet" }, it.name),
    ];
  },
};
