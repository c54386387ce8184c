// Why a job waits or how it ended, in plain words. Slurm's own are at https://slurm.schedmd.com/job_reason_codes.html.

/** @type {[RegExp, string][]} */
const WAITS = [
  [/^Resources$/, "It is next, and waits for CPUs, memory or GPUs to come free."],
  [/^Priority$/, "Jobs of higher priority are ahead of it."],
  [/^DependencyNeverSatisfied$/, "A job that it depends on has ended in the wrong way, so it will never start."],
  [/^Dependency$/, "It waits for another job to end."],
  [/^JobHeldUser$/, "Its owner holds it. `scontrol release` lets it start."],
  [/^JobHeldAdmin$/, "An administrator holds it."],
  [/^BeginTime$/, "It may not start yet: it was given a later time, or has just been requeued."],
  [/^JobArrayTaskLimit$/, "As many of its array's tasks run as it allows."],
  [/^PartitionTimeLimit$/, "It asks for more time than its partition allows, so it will not start."],
  [
    /^Partition(NodeLimit|Config)$|^BadConstraints$/,
    "Its partition has no nodes that could run it, so it will not start.",
  ],
  [/^Partition(Down|Inactive)$/, "Its partition is closed."],
  [/maintenance/i, "It would not end before a maintenance window. A shorter `--time` may let it start."],
  [/^ReqNodeNotAvail|^Nodes required|^NodeDown$/, "Nodes that it needs are down, drained or reserved."],
  [/^Reservation$/, "Its reservation has not begun."],
  [/^Licenses$/, "It waits for a licence."],
  [/^(Assoc|QOS|Max)/, "A limit of its account or QOS holds it back."],
  [/^Invalid(Account|QOS)$/, "Its account or QOS is not valid, so it will not start."],
  [
    /^launch failed|env retrieval failed/,
    "A node could not start it, so Slurm holds it. `scontrol release` tries again.",
  ],
  [/^$/, "The scheduler has not looked at it yet."],
];

/** @type {Record<string, string>} */
const ENDS = {
  CONFIGURING: "Its nodes are starting.",
  COMPLETING: "It has ended, and its nodes are being cleaned up.",
  SUSPENDED: "It is paused, and keeps its memory.",
  CANCELLED: "It was cancelled.",
  TIMEOUT: "It reached its time limit. A longer `--time` gives it more.",
  NODE_FAIL: "A node failed under it.",
  PREEMPTED: "It had to make way for other work.",
  BOOT_FAIL: "Its nodes did not start.",
  DEADLINE: "It could not end before its deadline.",
  OUT_OF_MEMORY: "It used more memory than it was given. A larger `--mem` gives it more.",
};

/** @type {Record<number, string>} */
const SIGNALS = {
  1: "HUP",
  2: "INT",
  4: "ILL, an illegal instruction",
  6: "ABRT: the program aborted",
  7: "BUS, a bus error",
  8: "FPE, an arithmetic error",
  9: "KILL",
  11: "SEGV, a segmentation fault",
  13: "PIPE, a broken pipe",
  15: "TERM",
};
/** Slurm reports a job that it could not start as if this signal had ended it. */
const LAUNCH_FAILURE = 53;
const NOT_LAUNCHED = "Slurm could not start it. Most often its output file cannot be written.";

/** @param {Job} job */
export function explain({ state, reason = "", exitCode, signal }) {
  if (state === "PENDING") return WAITS.find(([code]) => code.test(reason))?.[1] ?? `Slurm's reason is \`${reason}\`.`;
  if (state !== "FAILED") return ENDS[state] ?? "";
  if (signal ? signal === LAUNCH_FAILURE : reason === "JobLaunchFailure") return NOT_LAUNCHED;
  if (signal) return `It was killed by signal ${signal}${SIGNALS[signal] ? ` (${SIGNALS[signal]})` : ""}.`;
  if (reason === "BadConstraints") return "Slurm refused it, since no node has all that it asks for.";
  if (!exitCode) return reason && `Slurm's reason is \`${reason}\`.`;
  // A shell reports the death of one of its commands in this way.
  const killer = SIGNALS[exitCode - 128];
  const meaning = exitCode === 127 ? ": a command was not found" : killer && `: a command was killed by ${killer}`;
  return `Its script exited with code ${exitCode}${meaning ?? ""}.`;
}
