// A plan, shown as a diff and its consequences.

import { h } from "../dom.js";
import { notice } from "../parts.js";
import { count, id, prose, someOf } from "../text.js";
import { toYaml } from "../yaml.js";

/**
 * @param {string} sign
 * @param {string} [json]
 */
function side(sign, json) {
  if (!json) return null;
  const value = JSON.parse(json);
  const isNested = value && typeof value === "object" && Object.keys(value).length > 0;
  const text = isNested ? toYaml(value) : typeof value === "string" ? value : json;
  return h(sign === "+" ? "ins" : "del", null, text.trimEnd().replace(/^/gm, `${sign} `));
}

/** @param {Difference[]} differences */
export const diff = (differences = []) =>
  differences.length > 0 &&
  h(
    "div",
    { class: "diff" },
    differences.map((it) => [h("b", null, it.field), side("-", it.before), side("+", it.after)]),
  );

/** What the plan takes away or disturbs, a sentence each. @param {Plan} plan */
export function losses(plan) {
  const jobs = (/** @type {JobSummary[]} */ all = []) => all.map((it) => `${it.slurmId} (${it.user})`);
  const evictions = plan.placements?.reduce((sum, it) => sum + (it.evictions ?? 0), 0);
  /** @type {[string, string[] | undefined][]} */
  const lists = [
    ["These nodes go, with their disks", plan.removedNodes],
    ["It waits for these jobs to end", jobs(plan.awaitedJobs)],
    ["These waiting jobs could no longer run", jobs(plan.strandedJobs)],
    ["This storage goes to the trash", plan.trashedStorage?.map(id)],
    ["These reservations lose nodes", plan.strandedReservations],
    ["These go from the accounting", plan.removedAccounts],
    ["These changes in Slurm are lost", plan.driftLostInRestart?.map((it) => `${it.subject} \`${it.field}\``)],
  ];
  return [
    ...lists.flatMap(([what, names = []]) => (names.length > 0 ? `${what}: ${someOf(names)}.` : [])),
    ...(evictions ? [`${count(evictions, "spot node")} must make way.`] : []),
    ...(plan.upgrade ? [`Past the step \`${plan.upgrade.lastReversibleStep}\`, it cannot be undone.`] : []),
  ];
}

/** @param {string[]} sentences */
export const bullets = (sentences) =>
  sentences.length > 0 &&
  h(
    "ul",
    null,
    sentences.map((it) => h("li", null, prose(it))),
  );

/** @param {Plan} plan */
export function planView(plan) {
  const { placements = [], warnings = [] } = plan;
  const arrivals = placements.flatMap(({ group, hosts = [], waitsForRoom }) => {
    if (waitsForRoom) return `The nodes of ${group} wait for room.`;
    return hosts.length > 0
      ? `${count(hosts.length, "new node")} for ${group}, on ${someOf([...new Set(hosts)])}.`
      : [];
  });
  const restart = plan.restartsController ? ["Slurm's controller restarts, which pauses scheduling for a moment."] : [];
  return [
    plan.verb === "update" && diff(plan.differences),
    bullets([...arrivals, ...losses(plan), ...restart]),
    placements.map((it) => it.refusal && notice("bad", `The nodes of ${it.group} would not fit.`, it.refusal)),
    warnings.map((it) => notice("warn", prose(it))),
  ];
}
