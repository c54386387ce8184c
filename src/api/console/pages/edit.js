// Making a cluster from a short form or from YAML, and editing one. Both go through a plan.

import { ask, attempt, form, refusalOf } from "../actions.js";
import { get, list, post, Refusal } from "../api.js";
import { has, projectsWith, server } from "../caller.js";
import { h, valuesOf } from "../dom.js";
import { button, field, go, link, notice, page, row, select } from "../parts.js";
import { id } from "../text.js";
import { toYaml } from "../yaml.js";
import { bullets, losses, planView } from "./plan.js";

const RELEASES = { "": "Default", 26.05: "26.05", 24.11: "24.11", 22.05: "22.05" };
const smallMachine = () => (server.rehearsal ? "n2-standard-2" : "muster-small");

/** The spec that `muster up` would make. @param {Record<string, string>} values */
function specFrom({ project, cluster, nodes, machineType, slurm, accounting }) {
  const [zone, storageConfigs] = [server.defaultZone, [{ id: "home", localMount: "/home" }]];
  const filestore = `projects/${project}/locations/${zone}/instances/${cluster}`;
  return {
    labels: { ...(slurm && { "muster-slurm": slurm }), ...(accounting && { "muster-accounting": "true" }) },
    computeResources: { compute: { config: { newOnDemandInstances: { machineType, zone } } } },
    networkResources: {
      network: { config: { newNetwork: { network: `projects/${project}/global/networks/${cluster}` } } },
    },
    storageResources: {
      home: {
        config: { newFilestore: { filestore, tier: "ZONAL", fileShares: [{ capacityGb: 1024, fileShare: "home" }] } },
      },
    },
    orchestrator: {
      slurm: {
        loginNodes: { count: 1, machineType: smallMachine(), zone, storageConfigs },
        nodeSets: [{ id: "compute", computeId: "compute", staticNodeCount: Number(nodes), storageConfigs }],
        partitions: [{ id: "batch", nodeSetIds: ["compute"] }],
      },
    },
  };
}

/**
 * @param {View} view
 * @param {string} name
 * @param {string} yaml
 * @param {string} verb What the user means to do.
 */
async function makePlan(view, name, yaml, verb) {
  view.change({ plan: undefined, draft: { name, yaml } });
  /** @type {Plan} */
  const plan = await post(name, ":plan", { body: yaml });
  if (plan.verb !== verb) {
    throw new Refusal({
      message: `Cluster \`${id(name)}\` ${verb === "create" ? "exists already" : "has been deleted"}.`,
    });
  }
  view.change({ plan });
  const heading = document.getElementById("plan");
  heading?.focus();
  heading?.parentElement?.scrollIntoView({ block: "nearest" });
}

/** The plan's etag makes sure that what is applied is what was shown. @param {View} view */
function planSection(view) {
  const { plan, draft } = view.state;
  if (!plan || !draft) return h("section");
  const heading = h("h2", { id: "plan", tabindex: -1 }, "Plan");
  if (!plan.steps?.length && !plan.differences?.length)
    return h("section", null, heading, notice("good", "Nothing would change."));
  const apply = async () => {
    /** @type {{ operation?: string }} */
    const { operation } = await post(draft.name, ":apply", { body: draft.yaml, query: { etag: plan.etag } });
    go(operation ? "operation" : "cluster", operation ?? draft.name);
  };
  const question = {
    title: `Apply this to ${id(draft.name)}?`,
    body: bullets(losses(plan)),
    answer: "Apply the plan",
    destroys: true,
    act: apply,
  };
  const onclick = () => (question.body ? ask(question) : attempt(view, apply));
  return h(
    "section",
    null,
    heading,
    h(
      "div",
      { class: "card" },
      planView(plan),
      !plan.placements?.some((it) => it.refusal) &&
        button(plan.verb === "create" ? "Create" : "Apply", onclick, "primary"),
    ),
  );
}

/**
 * A change to the form makes its plan untrue.
 * @param {View} view
 * @param {Content[]} children
 */
const planned = (view, ...children) =>
  h(
    "div",
    { oninput: () => view.state.plan && view.change({ plan: undefined }) },
    children,
    refusalOf(view),
    planSection(view),
  );

/** @param {string} yaml */
const editor = (yaml) =>
  field(
    "Spec",
    h("textarea", { name: "yaml", rows: 24, spellcheck: "false", wrap: "off", required: true }, yaml),
    "YAML or JSON, as `muster cluster apply` takes it.",
  );

export const create = page({
  section: "clusters",
  isForm: true,
  load: ({ signal }) => list("", "machineTypes", { signal }),
  draw(machineTypes, view) {
    const { isYaml, draft } = view.state;
    const nameOf = (/** @type {Record<string, string>} */ it) =>
      `projects/${it.project}/locations/${server.defaultLocation}/clusters/${it.cluster}`;
    const projects = Object.fromEntries(projectsWith("EDITOR").map((it) => [it, it]));
    const identity = [
      field(
        "Name",
        h("input", { name: "cluster", required: true, autocapitalize: "off" }),
        "Lowercase letters and digits.",
      ),
      field(
        "Project",
        has("ADMIN") ? h("input", { name: "project", value: "default", required: true }) : select("project", projects),
      ),
    ];
    const choices = [
      field("Compute nodes", h("input", { name: "nodes", type: "number", min: 0, value: 2, required: true })),
      field("Machine type", h("input", { name: "machineType", value: smallMachine(), list: "types", required: true })),
      field("Slurm", select("slurm", RELEASES, "")),
      field("Accounting", h("input", { name: "accounting", type: "checkbox" }), "For `sacct`."),
      h(
        "datalist",
        { id: "types" },
        machineTypes.items.map((it) => h("option", { value: it.id })),
      ),
    ];
    const toText = () => {
      const values = valuesOf(document.forms[0]);
      view.change({ isYaml: true, plan: undefined, draft: { name: nameOf(values), yaml: toYaml(specFrom(values)) } });
    };
    const act = (/** @type {Record<string, string>} */ values) =>
      makePlan(view, nameOf(values), values.yaml ?? toYaml(specFrom(values)), "create");
    const buttons = row(h("button", { class: "primary" }, "Show the plan"), !isYaml && button("Edit as YAML", toText));
    const fields = [
      h("div", { class: "fields" }, identity, !isYaml && choices),
      h("div", null, isYaml && editor(draft?.yaml ?? "")),
    ];
    return [row(h("h1", null, "New cluster")), planned(view, form(view, act, fields, buttons))];
  },
});

export const edit = page({
  section: "clusters",
  isForm: true,
  async load({ query, signal }) {
    if (!has("EDITOR", query.name))
      throw new Refusal({ status: "PERMISSION_DENIED", message: "Only an editor may change a cluster." });
    /** @type {Cluster} */
    const cluster = await get(query.name, { signal });
    // The last revision has the spec as it was sent, without what the server adds.
    const [last] = (await list(query.name, "revisions", { limit: 1, signal })).items;
    const { name, createTime, updateTime, reconciling, ...spec } = last?.cluster ?? cluster;
    return toYaml(spec);
  },
  draw(yaml, view) {
    const { name } = view.query;
    const act = (/** @type {Record<string, string>} */ values) => makePlan(view, name, values.yaml, "update");
    return [
      row(h("h1", null, "Edit ", link("cluster", name))),
      planned(view, form(view, act, editor(yaml), h("button", { class: "primary" }, "Show the plan"))),
    ];
  },
});
