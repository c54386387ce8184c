// Lists of jobs, and the form that submits one.

import { form, refusalOf } from "../actions.js";
import { ALL_CLUSTERS, filterFor, list, post } from "../api.js";
import { has, server } from "../caller.js";
import { h } from "../dom.js";
import { badge, choice, field, go, link, listed, notice, page, row, search, select, tabs, tools } from "../parts.js";
import { clusterOf, duration, id, project, prose, time } from "../text.js";
import { explain } from "./job-words.js";

const STATES = [
  "pending",
  "configuring",
  "running",
  "suspended",
  "completing",
  "completed",
  "failed",
  "cancelled",
  "timeout",
];
const MEANINGS = Object.fromEntries(STATES.map((state) => [state, `state = ${state} OR display_name:${state}`]));
const OWNERS = { mine: "Mine", all: "Everyone's" };

/**
 * @param {string} parent
 * @param {View} view
 * @param {string[]} conditions
 */
export const loadJobs = (parent, { state, signal }, ...conditions) =>
  list(parent, "jobs", { limit: state.limit, filter: filterFor(state.search, MEANINGS, ...conditions), signal });

/**
 * @param {Listing<Job>} jobs
 * @param {View} view
 * @param {Cluster} [cluster] The one that they are all in, if there is one.
 */
export function jobTable(jobs, view, cluster) {
  const isMine = !cluster && choice(view.query, "owner", OWNERS) === "mine";
  /** @type {Record<string, (job: Job) => Content>} */
  const columns = {
    Job: (it) => link("job", it.name, `${id(it.name)} ${it.displayName ?? ""}`),
    State: (it) => badge(it.state),
    ...(!cluster && { Cluster: (it) => link("cluster", clusterOf(it.name)) }),
    ...(!isMine && { User: (it) => it.user }),
    "Where or why": (it) => (explain(it) ? prose(explain(it)) : it.nodes),
    Submitted: (it) => time(it.createTime),
    "Ran for": (it) => duration(it.startTime, it.endTime),
  };
  return listed(
    view,
    jobs,
    columns,
    `${isMine ? "You have" : "There is"} no job that waits, runs, or ended in the last 7 days.`,
  );
}

export const jobs = page({
  section: "jobs",
  async load(view) {
    const isMine = choice(view.query, "owner", OWNERS) === "mine";
    const found = await loadJobs(ALL_CLUSTERS, view, ...(isMine ? [`user = ${JSON.stringify(server.caller)}`] : []));
    found.items.sort((a, b) => Date.parse(b.createTime) - Date.parse(a.createTime));
    return found;
  },
  draw: (found, view) => [
    row(
      h("h1", null, "Jobs"),
      tabs(view, "owner", OWNERS),
      tools(
        search(view, "Find a job"),
        has("USER") && h("a", { class: "button primary", href: "#/submit" }, "Submit a job"),
      ),
    ),
    jobTable(found, view),
  ],
});

const OPTIONS = ["job-name", "partition", "nodes", "gpus", "time"];
const EXAMPLE = "#!/bin/sh\nsrun hostname\n";

export const submit = page({
  section: "jobs",
  isForm: true,
  async load({ signal }) {
    const { items } = await list("projects/-/locations/-", "clusters", { signal });
    // If an answer is lost, sending the same form again gives the same job.
    return {
      clusters: items.filter((it) => has("USER", it.name)),
      formId: crypto.getRandomValues(new Uint32Array(4)).join("-"),
    };
  },
  draw({ clusters, formId }, view) {
    const heading = row(h("h1", null, "Submit a job"));
    if (clusters.length === 0) return [heading, notice("plain", "There is no cluster on which you may run jobs.")];
    const act = async (/** @type {Record<string, string>} */ values) => {
      const options = OPTIONS.filter((name) => values[name].trim()).map((name) => `--${name}=${values[name].trim()}`);
      const body = { script: values.script, options, requestId: `${formId}-${fingerprint(JSON.stringify(values))}` };
      /** @type {{ name: string }} */
      const job = await post(`${values.cluster}/jobs`, ":submit", { body });
      go("job", job.name);
    };
    const names = Object.fromEntries(clusters.map(({ name }) => [name, `${id(name)} (${project(name)})`]));
    const fields = h(
      "div",
      { class: "fields" },
      field("Cluster", select("cluster", names, view.query.name)),
      field("Name", h("input", { name: "job-name" })),
      field("Partition", h("input", { name: "partition", placeholder: "The default" })),
      field("Nodes", h("input", { name: "nodes", type: "number", min: 1, placeholder: "1" })),
      field("GPUs", h("input", { name: "gpus", type: "number", min: 1, placeholder: "None" })),
      field("Time limit", h("input", { name: "time", placeholder: "Minutes, or H:MM:SS" })),
    );
    const script = h("textarea", { name: "script", rows: 12, spellcheck: "false", required: true }, EXAMPLE);
    const hint = "It runs as you, in your home. Its `#SBATCH` lines count too, and the fields above win over them.";
    return [
      heading,
      form(
        view,
        act,
        fields,
        field("Script", script, hint),
        refusalOf(view),
        h("button", { class: "primary" }, "Submit"),
      ),
    ];
  },
});

/** Tells one filling of a form from another. @param {string} text */
const fingerprint = (text) => [...text].reduce((hash, letter) => (Math.imul(hash, 31) + letter.charCodeAt(0)) >>> 0, 0);
