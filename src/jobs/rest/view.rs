//! Renders a job as the `JobInfo` of each version of the REST API.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::Version::{self, V39, V41, V42, V43, V44, V45};
use super::fields::MAIL_EVENTS;
use super::number::Number;
use super::resources::job_resources;
use crate::jobs::values::{Amount, Exit};
use crate::jobs::{Job, Signal};

pub struct JobInfo(pub Arc<Job>, pub Version);

impl Serialize for JobInfo {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(fields(&self.0, self.1))
    }
}

/// The value of one `JobInfo` field. The OpenAPI document takes the field's type from the variant.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Field<'a> {
    Text(Cow<'a, str>),
    Integer(i64),
    Flag(bool),
    Number(Number),
    Words(Vec<Cow<'a, str>>),
    Other(Value),
}
use Field::{Flag, Integer, Other};

fn number<'a>(amount: Amount) -> Field<'a> {
    Field::Number(amount.into())
}

fn whole<'a>(value: impl Into<i64>) -> Field<'a> {
    number(Amount::Is(value.into()))
}

fn text<'a>(text: impl Into<Cow<'a, str>>) -> Field<'a> {
    Field::Text(text.into())
}

fn words<'a>(words: impl IntoIterator<Item = impl Into<Cow<'a, str>>>) -> Field<'a> {
    Field::Words(words.into_iter().map(Into::into).collect())
}

pub fn fields(job: &Job, version: Version) -> Vec<(&'static str, Field<'_>)> {
    let mut fields = common(job, version);
    add_those_of_some_versions(&mut fields, job, version);
    fields
}

/// One entry of `jobs/state`.
pub fn state(job: &Job) -> Value {
    let id = match &*job.waiting_tasks {
        "" => job.full_id(),
        tasks => format!("{}_[{tasks}]", job.array_id),
    };
    json!({"job_id": id, "state": states(job)})
}

/// The job's base state, and the flag that Slurm's commands show in its place.
fn states(job: &Job) -> Field<'_> {
    let flag = Some(&*job.state).filter(|state| *state != job.base_state());
    words([job.base_state()].into_iter().chain(flag))
}

#[rustfmt::skip]
fn common(job: &Job, version: Version) -> Vec<(&'static str, Field<'_>)> {
    let time = |seconds: i64| if version == V39 { Integer(seconds) } else { whole(seconds) };
    let resources = |list: &str| text(if version == V39 { list.replace("gres/", "gres:").replace('=', ":") } else { list.into() });
    let or_zero = |amount: Amount| whole(amount.get().unwrap_or(0));
    let or_unlimited = |amount: Amount| number(amount.get().map_or(Amount::Unlimited, Amount::Is));
    let billing = job.allocated_resources.split(',').find_map(|it| it.strip_prefix("billing=")?.parse().ok());
    let mail = MAIL_EVENTS.iter().filter(|(_, ours)| job.mail_events.iter().any(|it| it == ours));
    let devices = job.allocation().map(|(_, _, share)| &*share.devices).filter(|it| !it.is_empty());
    // Slurm prints a job's description, if it has one, in place of the reason.
    let reason = job.reason.split(", ").next().filter(|it| it.len() < job.reason.len() && !it.contains(' '));
    vec![
        ("account", text(&job.account)),
        ("accrue_time", time(job.accrue_time)),
        ("admin_comment", text(&job.admin_comment)),
        ("allocating_node", text(&job.submit_node)),
        ("array_job_id", whole(job.array_id)),
        ("array_max_tasks", whole(job.array_throttle)),
        ("array_task_id", job.array_task.map_or(number(Amount::Unset), whole)),
        ("array_task_string", text(&job.waiting_tasks)),
        ("association_id", Integer(job.association_id)),
        ("batch_features", text(&job.batch_features)),
        ("batch_flag", Flag(job.is_batch)),
        ("batch_host", text(&job.batch_host)),
        ("billable_tres", number(billing.map_or(Amount::Unset, Amount::Is))),
        ("burst_buffer", text(&job.burst_buffer)),
        ("burst_buffer_state", text(&job.burst_buffer_state)),
        ("cluster", text(&job.cluster)),
        ("cluster_features", text(&job.cluster_features)),
        ("command", text(&job.command)),
        ("comment", text(&job.comment)),
        ("container", text(&job.container)),
        ("container_id", text(&job.container_id)),
        ("contiguous", Flag(job.contiguous)),
        ("core_spec", Integer(job.reserved_cores)),
        ("cores_per_socket", number(job.cores_per_socket)),
        ("cpu_frequency_governor", number(job.governor)),
        ("cpu_frequency_maximum", number(job.max_frequency)),
        ("cpu_frequency_minimum", number(job.min_frequency)),
        ("cpus", number(job.cpus)),
        ("cpus_per_task", number(job.cpus_per_task)),
        ("cpus_per_tres", resources(&job.cpus_per_resource)),
        ("cron", text(&job.cron)),
        ("current_working_directory", text(&job.workdir)),
        ("deadline", time(job.deadline)),
        ("delay_boot", number(job.delay_boot)),
        ("dependency", text(&job.dependency)),
        ("derived_exit_code", exit_code(job.worst_step_exit, version)),
        ("eligible_time", time(job.eligible_time)),
        ("end_time", time(job.end_time)),
        ("excluded_nodes", text(&job.excluded_nodes)),
        ("exit_code", exit_code(job.exit, version)),
        ("extra", text(&job.extra)),
        ("failed_node", text(&job.failed_node)),
        ("features", text(&job.features)),
        ("federation_origin", text("")),
        ("federation_siblings_active", text("")),
        ("federation_siblings_viable", text("")),
        ("flags", words(flags(job, version))),
        ("gres_detail", words(devices)),
        ("group_id", Integer(job.gid)),
        ("group_name", text(&job.group)),
        ("het_job_id", whole(job.het_id)),
        ("het_job_id_set", text(&job.het_ids)),
        ("het_job_offset", whole(job.het_offset)),
        ("hold", Flag(job.priority == Amount::Is(0) && job.is_pending())),
        ("job_id", Integer(job.id.into())),
        ("job_resources", Other(job_resources(job, version))),
        ("job_size_str", Field::Words(Vec::new())),
        ("job_state", if version == V39 { text(&job.state) } else { states(job) }),
        ("last_sched_evaluation", time(job.last_considered)),
        ("licenses", text(&job.licenses)),
        ("mail_type", words(mail.map(|(theirs, _)| *theirs))),
        ("mail_user", text(&job.mail_user)),
        ("max_cpus", number(job.max_cpus)),
        ("max_nodes", number(job.max_nodes)),
        ("maximum_switch_wait_time", Integer(job.switch_wait.get().unwrap_or(0))),
        ("mcs_label", text(&job.mcs_label)),
        ("memory_per_cpu", number(job.memory_per_cpu)),
        ("memory_per_node", number(job.memory_per_node)),
        ("memory_per_tres", resources(&job.memory_per_resource)),
        ("minimum_cpus_per_node", number(job.min_cpus_per_node)),
        ("minimum_tmp_disk_per_node", number(job.min_disk_per_node)),
        ("name", text(&job.name)),
        ("network", text(&job.network)),
        ("nice", Integer(job.nice)),
        ("node_count", number(job.node_count)),
        ("nodes", text(&job.nodes)),
        ("partition", text(&job.partition)),
        ("pre_sus_time", time(job.seconds_before_suspension)),
        ("preempt_time", time(job.preempt_time)),
        ("preemptable_time", time(job.preemptable_time)),
        ("prefer", text(&job.preferred_features)),
        ("priority", number(job.priority)),
        ("profile", words(job.profile.iter().map(|it| it.to_uppercase().replace("NOTSET", "NOT_SET")))),
        ("qos", text(&job.qos)),
        ("reboot", Flag(job.reboot)),
        ("requeue", Flag(job.requeue)),
        ("required_nodes", text(&job.required_nodes)),
        ("resize_time", time(job.resize_time)),
        ("restart_cnt", Integer(job.restarts)),
        ("resv_name", text(&job.reservation)),
        ("scheduled_nodes", text(&job.scheduled_nodes)),
        ("selinux_context", text(&job.selinux_context)),
        ("shared", words(sharing(job).map(|(shared, _)| shared))),
        ("sockets_per_board", Integer(job.sockets_per_board.get().unwrap_or(0))),
        ("sockets_per_node", number(job.sockets_per_node)),
        ("standard_error", text(job.expand(&job.stderr))),
        ("standard_input", text(job.expand(&job.stdin))),
        ("standard_output", text(job.expand(&job.stdout))),
        ("start_time", time(job.start_time)),
        ("state_description", text(if job.reason.contains(' ') { &*job.reason } else { "" })),
        ("state_reason", text(reason.unwrap_or(&job.reason))),
        ("submit_time", time(job.submit_time)),
        ("suspend_time", time(job.suspend_time)),
        ("system_comment", text(&job.system_comment)),
        ("tasks", number(job.tasks)),
        ("tasks_per_board", or_zero(job.tasks_per_board)),
        ("tasks_per_core", or_unlimited(job.tasks_per_core)),
        ("tasks_per_node", or_zero(job.tasks_per_node)),
        ("tasks_per_socket", or_unlimited(job.tasks_per_socket)),
        ("tasks_per_tres", or_zero(job.tasks_per_resource)),
        ("thread_spec", Integer(job.reserved_threads)),
        ("threads_per_core", number(job.threads_per_core)),
        ("time_limit", number(job.time_limit)),
        ("time_minimum", number(job.time_minimum)),
        ("tres_alloc_str", text(&job.allocated_resources)),
        ("tres_bind", text(job.resource_binding.replace("gres/", if version == V39 { "" } else { "gres/" }))),
        ("tres_freq", text(&job.resource_frequency)),
        ("tres_per_job", resources(&job.resources_per_job)),
        ("tres_per_node", resources(&job.resources_per_node)),
        ("tres_per_socket", resources(&job.resources_per_socket)),
        ("tres_per_task", resources(&job.resources_per_task)),
        ("tres_req_str", text(&job.requested_resources)),
        ("user_id", Integer(job.uid)),
        ("user_name", text(&job.user)),
        ("wckey", text(&job.wckey)),
    ]
}

fn add_those_of_some_versions<'a>(
    fields: &mut Vec<(&'static str, Field<'a>)>,
    job: &'a Job,
    version: Version,
) {
    if version <= V41 {
        fields.extend([
            ("exclusive", words(sharing(job).map(|(_, exclusive)| exclusive))),
            ("minimum_switches", Integer(job.switches)),
            ("oversubscribe", Flag(job.sharing == "YES")),
            ("show_flags", words(["ALL", "DETAIL", "LOCAL"])),
        ]);
    }
    if version <= V44 {
        let flag = (version == V39 && job.power == "LEVEL").then_some("EQUAL_POWER");
        fields.push(("power", Other(json!({"flags": Vec::from_iter(flag)}))));
    }
    if version >= V42 {
        fields.extend([
            ("priority_by_partition", Other(json!([]))),
            ("required_switches", Integer(job.switches)),
        ]);
    }
    if version >= V43 {
        fields.extend([
            ("licenses_allocated", text(if job.shares.is_empty() { "" } else { &job.licenses })),
            ("segment_size", Integer(0)),
            ("stderr_expanded", text(job.expand(&job.stderr))),
            ("stdin_expanded", text(job.expand(&job.stdin))),
            ("stdout_expanded", text(job.expand(&job.stdout))),
        ]);
    }
    if version >= V44 {
        fields.extend([
            ("step_id", Other(json!({"job_id": whole(job.id)}))),
            ("submit_line", text("")),
        ]);
    }
    if version >= V45 {
        fields.extend([
            ("container_type", text("")),
            ("memory_update_delay", Integer(0)),
            ("memory_update_margin", Integer(0)),
        ]);
    }
}

fn exit_code<'a>(exit: Option<Exit>, version: Version) -> Field<'a> {
    if version == V39 {
        let wait_status = |Exit { code, signal }| whole(u16::from_le_bytes([signal, code]));
        return exit.map_or(number(Amount::Unset), wait_status);
    }
    let (status, code, signal) = match exit {
        None => ("PENDING", None, None),
        Some(Exit { code: 0, signal: 0 }) => ("SUCCESS", Some(0), None),
        Some(Exit { code, signal: 0 }) => ("ERROR", Some(code), None),
        Some(Exit { signal, .. }) => ("SIGNALED", None, Some(signal)),
    };
    let [code, id] = [code, signal].map(|it| it.map_or(number(Amount::Unset), whole));
    let name = Signal(signal.unwrap_or(0)).name();
    Other(json!({"status": [status], "return_code": code, "signal": {"id": id, "name": name}}))
}

/// The job's node sharing, as the values of the fields `shared` and `exclusive`.
fn sharing(job: &Job) -> Option<(&'static str, &'static str)> {
    match &*job.sharing {
        "NO" => Some(("none", "true")),
        "YES" => Some(("oversubscribe", "false")),
        "USER" => Some(("user", "user")),
        "MCS" => Some(("mcs", "mcs")),
        _ => None,
    }
}

fn flags(job: &Job, version: Version) -> impl Iterator<Item = &'static str> {
    let unbound = if version == V39 { "GRED_BINDING_DISABLED" } else { "GRES_BINDING_DISABLED" };
    let all = [
        (job.kills_if_invalid == "Yes", "KILL_INVALID_DEPENDENCY"),
        (job.kills_if_invalid == "No", "NO_KILL_INVALID_DEPENDENCY"),
        (job.enforces_binding == "Yes", "GRES_BINDING_ENFORCED"),
        (job.enforces_binding == "No", unbound),
        (job.spreads == "Yes", "SPREAD_JOB"),
        (job.het_id != 0, "HETEROGENEOUS_JOB"),
        (!job.cron.is_empty(), "CRON_JOB"),
        (!job.dependency.is_empty(), "DEPENDENT"),
        (job.resize_time != 0 && version == V39, "JOB_RESIZED"),
    ];
    all.into_iter().filter_map(|(holds, flag)| holds.then_some(flag))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_output_of_slurm_can_be_shown() {
        let cells = [
            "1-02:03:04",
            "n[0-3]",
            "cpu=8,mem=32G,gres/gpu=2",
            "0:15",
            "1-9:2%3",
            "1 Threads",
            "UNLIMITED",
            "2500M",
            "gpu:h100:2(IDX:0-1)",
        ];
        crate::seeded::fuzz!(&cells, |cell| {
            let job = Job::printed_as(cell);
            for version in Version::ALL {
                assert!(
                    fields(&job, version)
                        .iter()
                        .all(|(_, field)| serde_json::to_vec(field).is_ok())
                );
            }
        });
    }
}
