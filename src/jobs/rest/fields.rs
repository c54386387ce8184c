//! Every field of `JobDescMsg`, and its effect on the `sbatch` command.

use std::ops::RangeInclusive;

use super::Version::{self, V39, V40, V41, V42, V44, V45};
use super::input::Type::{self, Flag, Integer, Megabytes, Number, Object, Text, Words};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// The field's value is passed to this option of `sbatch`.
    Option(&'static str),
    /// The field turns this option on or off.
    Switch(&'static str),
    /// `joint.rs` converts the field, often together with others. The text describes the result.
    Joint(&'static str),
    /// Like `Option`, with a warning that Slurm acts on the option only given the prerequisite that
    /// the second text names.
    Needs(&'static str, &'static str),
    /// The field is ignored, with a warning that gives this reason.
    Ignored(&'static str),
    /// The field is an error, for this reason: ignoring it would run a different job than was
    /// meant.
    Refused(&'static str),
}
use Effect::{Ignored, Joint, Needs, Option, Refused, Switch};

const INTERACTIVE: Effect = Ignored("it is for interactive jobs");
const ONLY_BY_UPDATE: Effect = Ignored("only an update of the job sets it");
const OF_SLURM: Effect = Ignored("Slurm sets it");
const FOR_STEPS: Effect = Ignored("it is for job steps, so give it to `srun`");
const BOARDS: Effect = Ignored("nodes have one board");
const NO_OPTION: Effect = Ignored("`sbatch` has no way to ask for it");

#[rustfmt::skip]
const COMMON: [(&str, Type, Effect); 111] = [
    ("account", Text, Option("account")),
    ("account_gather_frequency", Text, Option("acctg-freq")),
    ("admin_comment", Text, ONLY_BY_UPDATE),
    ("allocation_node_list", Text, INTERACTIVE),
    ("allocation_node_port", Integer, INTERACTIVE),
    ("argv", Words, Joint("the script's name, and its arguments")),
    ("array", Text, Option("array")),
    ("batch_features", Text, Option("batch")),
    ("begin_time", Integer, Joint("`--begin`")),
    ("burst_buffer", Text, Needs("bb", "`BurstBufferType` in its profile")),
    ("cluster_constraint", Text, Refused("a cluster is in no federation")),
    ("clusters", Text, Refused("the URL chooses the cluster")),
    ("comment", Text, Option("comment")),
    ("constraints", Text, Option("constraint")),
    ("container", Text, Needs("container", "an `oci.conf` in its profile")),
    ("container_id", Text, Needs("container-id", "an `oci.conf` in its profile")),
    ("contiguous", Flag, Switch("contiguous")),
    ("core_specification", Integer, Needs("core-spec", "`AllowSpecResourcesUsage` in its profile")),
    ("cpu_binding", Text, FOR_STEPS),
    ("cpu_binding_flags", Words, FOR_STEPS),
    ("cpu_frequency", Text, Needs("cpu-freq", "nodes that may set their CPUs' speed")),
    ("cpus_per_task", Integer, Option("cpus-per-task")),
    ("cpus_per_tres", Text, Joint("`--cpus-per-gpu`")),
    ("crontab", Object, Refused("only `scrontab` repeats a job")),
    ("current_working_directory", Text, Option("chdir")),
    ("deadline", Integer, Joint("`--deadline`")),
    ("delay_boot", Integer, Joint("`--delay-boot`")),
    ("dependency", Text, Option("dependency")),
    ("distribution", Text, Joint("`--distribution`")),
    ("distribution_plane_size", Integer, Joint("`--distribution`")),
    ("end_time", Integer, OF_SLURM),
    ("environment", Words, Joint("the job's environment")),
    ("excluded_nodes", Words, Option("exclude")),
    ("extra", Text, Option("extra")),
    ("flags", Words, Joint("the options for dependencies, GPU binding, spreading and fewest nodes; any other gets a warning")),
    ("group_id", Text, Joint("a check that it is the caller's")),
    ("hetjob_group", Integer, Ignored("the order in `jobs` decides it")),
    ("hold", Flag, Switch("hold")),
    ("immediate", Flag, INTERACTIVE),
    ("job_id", Integer, OF_SLURM),
    ("kill_on_node_fail", Flag, Joint("`--no-kill`")),
    ("kill_warning_delay", Number, Joint("`--signal`")),
    ("kill_warning_flags", Words, Joint("`--signal`")),
    ("kill_warning_signal", Text, Joint("`--signal`")),
    ("licenses", Text, Option("licenses")),
    ("mail_type", Words, Joint("`--mail-type`")),
    ("mail_user", Text, Option("mail-user")),
    ("maximum_cpus", Integer, NO_OPTION),
    ("maximum_nodes", Integer, Joint("`--nodes`")),
    ("mcs_label", Text, Needs("mcs-label", "`MCSPlugin` in its profile")),
    ("memory_binding", Text, FOR_STEPS),
    ("memory_binding_type", Words, FOR_STEPS),
    ("memory_per_cpu", Megabytes, Option("mem-per-cpu")),
    ("memory_per_node", Megabytes, Option("mem")),
    ("memory_per_tres", Text, Joint("`--mem-per-gpu`")),
    ("minimum_boards_per_node", Integer, BOARDS),
    ("minimum_cpus", Integer, Joint("enough `--ntasks`, or a warning if `tasks` asks for fewer")),
    ("minimum_cpus_per_node", Integer, Option("mincpus")),
    ("minimum_nodes", Integer, Joint("`--nodes`")),
    ("minimum_sockets_per_board", Integer, BOARDS),
    ("name", Text, Option("job-name")),
    ("network", Text, Option("network")),
    ("nice", Integer, Option("nice")),
    ("nodes", Words, Joint("`--nodes`")),
    ("ntasks_per_tres", Integer, Option("ntasks-per-gpu")),
    ("open_mode", Words, Joint("`--open-mode`")),
    ("overcommit", Flag, Switch("overcommit")),
    ("partition", Text, Option("partition")),
    ("prefer", Text, Option("prefer")),
    ("priority", Number, Needs("priority", "a caller who is one of its operators")),
    ("profile", Words, Joint("`--profile`")),
    ("qos", Text, Option("qos")),
    ("reboot", Flag, Refused("nodes are replaced, and not rebooted")),
    ("requeue", Flag, Joint("`--requeue` or `--no-requeue`")),
    ("required_nodes", Words, Option("nodelist")),
    ("required_switches", Number, Joint("`--switches`")),
    ("reservation", Text, Option("reservation")),
    ("reserve_ports", Integer, FOR_STEPS),
    ("script", Text, Joint("the script")),
    ("selinux_context", Text, Needs("context", "a plugin that allows it")),
    ("shared", Words, Joint("`--exclusive` or `--oversubscribe`")),
    ("site_factor", Integer, ONLY_BY_UPDATE),
    ("sockets_per_node", Integer, Option("sockets-per-node")),
    ("spank_environment", Words, Ignored("give a plugin's options in `#SBATCH` lines")),
    ("standard_error", Text, Option("error")),
    ("standard_input", Text, Option("input")),
    ("standard_output", Text, Option("output")),
    ("tasks", Integer, Option("ntasks")),
    ("tasks_per_board", Integer, BOARDS),
    ("tasks_per_core", Integer, Option("ntasks-per-core")),
    ("tasks_per_node", Integer, Option("ntasks-per-node")),
    ("tasks_per_socket", Integer, Option("ntasks-per-socket")),
    ("temporary_disk_per_node", Integer, Option("tmp")),
    ("thread_specification", Integer, Needs("thread-spec", "`AllowSpecResourcesUsage` in its profile")),
    ("threads_per_core", Integer, Option("threads-per-core")),
    ("time_limit", Number, Option("time")),
    ("time_minimum", Number, Option("time-min")),
    ("tres_bind", Text, Joint("`--gpu-bind`")),
    ("tres_freq", Text, Joint("`--gpu-freq`")),
    ("tres_per_job", Text, Joint("`--gpus`")),
    ("tres_per_node", Text, Joint("`--gres`")),
    ("tres_per_socket", Text, Joint("`--gpus-per-socket`")),
    ("tres_per_task", Text, Joint("`--gpus-per-task` and `--cpus-per-task`")),
    ("user_id", Text, Joint("a check that it is the caller's")),
    ("wait_all_nodes", Flag, Option("wait-all-nodes")),
    ("wait_for_switch", Integer, Joint("`--switches`")),
    ("wckey", Text, Option("wckey")),
    ("x11", Words, INTERACTIVE),
    ("x11_magic_cookie", Text, INTERACTIVE),
    ("x11_target_host", Text, INTERACTIVE),
    ("x11_target_port", Integer, INTERACTIVE),
];

#[rustfmt::skip]
const IN_SOME_VERSIONS: [(RangeInclusive<Version>, &str, Type, Effect); 13] = [
    (V39..=V41, "exclusive", Words, Joint("`--exclusive` or `--oversubscribe`")),
    (V39..=V41, "oversubscribe", Flag, Switch("oversubscribe")),
    (V39..=V44, "power_flags", Words, Ignored("Slurm no longer caps power")),
    (V45..=V45, "container_type", Text, NO_OPTION),
    (V40..=V40, "cores_per_socket", Integer, Option("cores-per-socket")),
    (V45..=V45, "cores_per_socket", Integer, Option("cores-per-socket")),
    (V45..=V45, "memory_update_delay", Integer, NO_OPTION),
    (V45..=V45, "memory_update_margin", Integer, NO_OPTION),
    (V42..=V45, "oom_kill_step", Integer, Option("oom-kill-step")),
    (V41..=V41, "resv_mpi_ports", Integer, FOR_STEPS),
    (V40..=V45, "rlimits", Object, Ignored("use `ulimit` in the script")),
    (V41..=V45, "segment_size", Number, Option("segment")),
    (V44..=V45, "step_id", Object, OF_SLURM),
];

pub fn of(version: Version) -> impl Iterator<Item = (&'static str, Type, Effect)> {
    let own = IN_SOME_VERSIONS.iter().filter(move |(versions, ..)| versions.contains(&version));
    COMMON.iter().copied().chain(own.map(|(_, name, kind, effect)| (*name, *kind, *effect)))
}

impl Effect {
    pub fn describe(self) -> String {
        match self {
            Option(option) | Switch(option) => format!("Becomes `--{option}`."),
            Joint(what) => format!("Becomes {what}."),
            Needs(option, what) => {
                format!("Becomes `--{option}`, with a warning: Slurm needs {what}.")
            }
            Ignored(why) => format!("Ignored, with a warning: {why}."),
            Refused(why) => format!("Refused: {why}."),
        }
    }
}

/// Each mail event's name in the REST API, and in Slurm's commands.
pub const MAIL_EVENTS: [(&str, &str); 11] = [
    ("BEGIN", "BEGIN"),
    ("END", "END"),
    ("FAIL", "FAIL"),
    ("REQUEUE", "REQUEUE"),
    ("TIME=100%", "TIME_LIMIT"),
    ("TIME=90%", "TIME_LIMIT_90"),
    ("TIME=80%", "TIME_LIMIT_80"),
    ("TIME=50%", "TIME_LIMIT_50"),
    ("STAGE_OUT", "STAGE_OUT"),
    ("ARRAY_TASKS", "ARRAY_TASKS"),
    ("INVALID_DEPENDENCY", "INVALID_DEPEND"),
];

/// Job flags that are ignored, because Slurm sets them itself or `sbatch` cannot ask for them.
#[rustfmt::skip]
pub const IGNORED_FLAGS: &[&str] = &[
    "ACCRUE_COUNT_CLEARED", "BACKFILL_ATTEMPTED", "CONSOLIDATE_SEGMENTS", "CRON_JOB", "DEPENDENT",
    "EXACT_CPU_COUNT_REQUESTED", "EXACT_MEMORY_REQUESTED", "EXACT_TASK_COUNT_REQUESTED",
    "EXPEDITED_REQUEUE", "EXTERNAL_JOB", "GRES_ALLOW_TASK_SHARING",
    "GRES_MULTIPLE_TASKS_PER_SHARING", "GRES_ONE_TASK_PER_SHARING", "HAS_STATE_DIRECTORY", "HETEROGENEOUS_JOB",
    "JOB_ACCRUE_TIME_RESET", "JOB_IMPLICIT_MAX_NODES", "JOB_KILL_HURRY", "JOB_RESIZED",
    "JOB_WAS_RUNNING", "MAGNETIC", "PARTITION_ASSIGNED", "SAVE_BATCH_SCRIPT",
    "SCHEDULING_ATTEMPTED", "SEND_JOB_ENVIRONMENT", "SIBLING_CLUSTER_UPDATE_ONLY",
    "SKIP_TRES_STRING_ACCOUNTING", "SPREAD_SEGMENTS", "STEPMGR_ENABLED", "TESTING_BACKFILL",
    "TESTING_WHOLE_NODE_BACKFILL", "TEST_NOW_ONLY", "TOP_PRIORITY_JOB", "USING_DEFAULT_ACCOUNT",
    "USING_DEFAULT_PARTITION", "USING_DEFAULT_QOS", "USING_DEFAULT_WCKEY",
];
