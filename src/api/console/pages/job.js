// One job, with its output as it grows.

import { ask } from "../actions.js";
import { get, post, Refusal, stream } from "../api.js";
import { has, server } from "../caller.js";
import { sleep } from "../connection.js";
import { h } from "../dom.js";
import { badge, button, choice, facts, link, notice, page, quiet, row, tabs, tone, tools } from "../parts.js";
import { clusterOf, duration, id, period, plain, prose, time } from "../text.js";
import { explain } from "./job-words.js";

const MOST_CHARACTERS = 200_000;
const DRAW_EVERY_MS = 150;
const FILES = { output: "Output", errors: "Errors" };
const LIVE_STATES = ["PENDING", "CONFIGURING", "RUNNING", "SUSPENDED"];

/** @param {Job} job */
const isInCharge = ({ name, user }) => has("EDITOR", name) || (has("USER", name) && user === server.caller);

/** Reads the job's file into the view's state, and goes on after an outage from where it was. @param {View} view */
async function follow(view) {
  const { query, lifetime } = view;
  /** @type {NonNullable<ViewState["output"]>} */
  const output = { text: "", isCut: false };
  view.state.output = output;
  const stderr = choice(query, "file", FILES) === "errors";
  const decoder = new TextDecoder();
  for (let offset = 0; !lifetime.aborted; await sleep(2000)) {
    try {
      /** @type {AsyncGenerator<{ data?: string, nextOffset?: string }[]>} */
      const batches = stream(query.name, {
        verb: ":streamOutput",
        query: { follow: true, stderr, offset },
        signal: lifetime,
      });
      for await (const batch of batches) {
        // The first output shows that the job has started.
        if (offset === 0) view.reload();
        for (const { data = "", nextOffset = 0 } of batch) {
          const bytes = Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0));
          // A requeued job writes its file anew.
          if (Number(nextOffset) - bytes.length < offset) output.text = "";
          offset = Number(nextOffset);
          output.text += decoder.decode(bytes, { stream: true });
        }
        output.isCut ||= output.text.length > MOST_CHARACTERS;
        output.text = output.text.slice(-MOST_CHARACTERS);
        drawSoon(view);
      }
      return view.reload();
    } catch (error) {
      if (!(error instanceof Refusal) || error.status === "UNAVAILABLE") continue;
      output.failure = error.message;
      return view.change();
    }
  }
}

let isDrawingDue = false;

/** @param {View} view */
async function drawSoon(view) {
  if (isDrawingDue) return;
  isDrawingDue = true;
  await sleep(DRAW_EVERY_MS);
  isDrawingDue = false;
  view.change();
}

/**
 * @param {Job} job
 * @param {View} view
 */
function outputOf(job, view) {
  const { text = "", isCut, failure } = view.state.output ?? {};
  if (!isInCharge(job)) return h("p", { class: "card quiet" }, "Only its owner and editors may read its output.");
  if (failure) return notice("warn", "Its output cannot be read.", failure);
  const whole = `Only the end is shown. \`muster job logs ${id(clusterOf(job.name))} ${id(job.name)}\` prints all of it.`;
  return [
    h("p", { class: "quiet", hidden: !isCut }, prose(whole)),
    h(
      "div",
      { class: "card output", tabindex: 0, role: "log", "aria-label": "Output" },
      h("pre", null, plain(text) || quiet(job.endTime ? "It wrote nothing." : "Nothing yet.")),
    ),
  ];
}

/**
 * @param {Job} job
 * @param {View} view
 */
function askToCancel({ name, state }, view) {
  ask({
    title: `Cancel job ${id(name)}?`,
    body: h(
      "p",
      null,
      state === "PENDING"
        ? "It leaves the queue without having run."
        : "Its processes are ended, and what they have not saved is lost.",
    ),
    answer: "Cancel the job",
    destroys: true,
    act: () => post(name, ":cancel").then(view.reload),
  });
}

export const job = page({
  section: "jobs",
  async load(view) {
    /** @type {Job} */
    const job = await get(view.query.name, { signal: view.signal });
    if (!view.state.output && isInCharge(job)) follow(view);
    return job;
  },
  draw(job, view) {
    const { name, state } = job;
    const cancel = isInCharge(job) && LIVE_STATES.includes(state) && button("Cancel", () => askToCancel(job, view));
    const details = facts({
      User: job.user,
      Partition: job.partition,
      Account: job.account,
      Nodes: job.nodes,
      Resources: job.resources?.replaceAll(",", ", "),
      Submitted: time(job.createTime),
      Started: time(job.startTime),
      "Ran for": duration(job.startTime, job.endTime),
      "Time limit": job.timeLimit ? period(Number.parseFloat(job.timeLimit)) : "None",
      "Exit code": job.exitCode?.toString(),
      Signal: job.signal?.toString(),
      "Slurm's reason": job.reason,
      Folder: job.workdir,
      Output: job.stdoutPath,
      Comment: job.comment,
    });
    return [
      row(
        h("h1", null, `${id(name)} ${job.displayName ?? ""}`),
        h("span", { role: "status" }, badge(state)),
        quiet("in ", link("cluster", clusterOf(name))),
        tools(cancel),
      ),
      h("div", null, explain(job) && notice(tone(state), prose(explain(job)))),
      h(
        "div",
        { class: "split" },
        h(
          "div",
          null,
          h("div", null, job.stderrPath !== job.stdoutPath && row(tabs(view, "file", FILES))),
          outputOf(job, view),
        ),
        h("aside", { class: "card", "aria-label": "Details" }, details),
      ),
    ];
  },
});
