// The list of operations, and one operation's live timeline.

import { ask } from "../actions.js";
import { filterFor, list, post, stream } from "../api.js";
import { has } from "../caller.js";
import { h } from "../dom.js";
import { badge, button, link, listed, notice, page, quiet, row, search, table, tone, tools } from "../parts.js";
import { actor, capitalised, duration, firstLine, id, project, prose, time } from "../text.js";

const CANCELLED = 1;
const MEANINGS = {
  running: "done = false",
  succeeded: "done = true AND NOT error.code > 0",
  failed: `error.code > ${CANCELLED}`,
  cancelled: `error.code = ${CANCELLED}`,
};

/** @param {Operation} operation */
function stateOf({ done, error }) {
  if (!done) return "running";
  if (!error) return "succeeded";
  return error.code === CANCELLED ? "cancelled" : "failed";
}

/** @param {Operation} it */
export const operationLink = (it) => link("operation", it.name, `${it.metadata.verb} ${id(it.metadata.target)}`);

export const operations = page({
  section: "operations",
  load: ({ signal, state }) =>
    list("projects/-/locations/-", "operations", {
      limit: state.limit,
      filter: filterFor(state.search, MEANINGS),
      signal,
    }),
  draw: (found, view) => [
    row(h("h1", null, "Operations"), tools(search(view, "Find an operation"))),
    listed(
      view,
      found,
      {
        Operation: operationLink,
        State: (it) => badge(stateOf(it)),
        Project: (it) => project(it.name),
        Began: (it) => time(it.metadata.createTime),
        Took: (it) => duration(it.metadata.createTime, it.metadata.endTime),
        Error: (it) => prose(firstLine(it.error?.message)),
      },
      "No cluster has been created, changed or deleted yet.",
    ),
  ],
});

/** @param {OperationDetail} it */
function cancelling(it) {
  if (it.state !== "RUNNING" || !has("EDITOR", it.name)) return null;
  if (it.committed) return quiet("It is past its commit point.");
  const body = h(
    "p",
    null,
    "It stops, and what it has done is undone. Nodes that it has started go, with their disks.",
  );
  const question = { title: `Cancel this ${it.verb}?`, body, answer: "Cancel and undo it", destroys: true };
  return button("Cancel", () => ask({ ...question, act: () => post(it.name, ":cancel") }));
}

/** @param {OperationDetail} it */
function timeline({ steps = [], createTime, endTime }) {
  const times = steps.flatMap((step) => [step.startTime ?? [], step.endTime ?? []].flat()).map(Date.parse);
  const start = Date.parse(createTime);
  const end = Math.max(endTime ? Date.parse(endTime) : Date.now(), start + 1, ...times);
  const part = (milliseconds = 0) => `${(100 * milliseconds) / (end - start)}%`;
  const said = (/** @type {Step} */ { state, error }) => {
    if (state === "UNDONE" && error) return "failed, undone";
    return state === "WAITING" && endTime ? "not run" : state;
  };
  const bar = (/** @type {Step} */ step) => {
    const [from, until] = [Date.parse(step.startTime ?? ""), step.endTime ? Date.parse(step.endTime) : end];
    return h("div", { class: `bar ${tone(said(step))}`, "--from": part(from - start), "--length": part(until - from) });
  };
  /** @type {Record<string, (step: Step) => Content>} */
  const columns = {
    Step: (step) => step.id,
    State: (step) => [badge(said(step)), (step.attempts ?? 0) > 1 && quiet(` try ${step.attempts}`)],
    Message(step) {
      const error = step.undoError ?? step.error;
      return error ? prose(firstLine(error.message)) : step.message && quiet(prose(step.message));
    },
    Took: (step) => duration(step.startTime, step.endTime),
    Timeline: (step) => h("div", { class: "track" }, step.startTime && bar(step)),
  };
  return h("div", { class: "timeline" }, table(steps, columns, "It has no steps."));
}

/** Whether the operation has left no cluster to link to. @param {OperationDetail} it */
const leavesNoCluster = ({ verb, state }) =>
  verb === "create" ? ["UNDOING", "FAILED", "CANCELLED"].includes(state) : verb === "delete" && state === "SUCCEEDED";

export const operation = page({
  section: "operations",
  async *load({ query, signal }) {
    /** @type {AsyncGenerator<OperationDetail[]>} */
    const batches = stream(query.name, { verb: ":watch", signal });
    let last;
    for await (const batch of batches) {
      last = batch[batch.length - 1];
      yield last;
    }
    if (!last?.endTime) throw new DOMException("The server hung up.");
  },
  draw(it) {
    const heading = h(
      "h1",
      null,
      `${capitalised(it.verb)} `,
      leavesNoCluster(it) ? id(it.target) : link("cluster", it.target),
    );
    const when = quiet(
      it.caller && `by ${actor(it.caller)} · `,
      time(it.createTime),
      ` · ${duration(it.createTime, it.endTime)}`,
    );
    const [summary, ...lines] = it.error?.message.split("\n") ?? [];
    return [
      row(heading, h("span", { role: "status" }, badge(it.state)), when, tools(cancelling(it))),
      h("div", null, summary && notice(it.state === "CANCELLED" ? "warn" : "bad", prose(summary), lines.join("\n"))),
      timeline(it),
      h("p", { class: "quiet" }, it.name),
    ];
  },
});
