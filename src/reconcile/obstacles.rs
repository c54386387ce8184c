//! What in a running Slurm would keep a user's new job from starting. Pure.

use std::collections::{BTreeMap, BTreeSet};

use super::inspect::SlurmFindings;
use super::phase::ClusterPhase;
use super::records::Records;
use crate::cluster::profile::Settings;
use crate::cluster::user::{USERS_GID, User};
use crate::slurm::{Overview, PartitionState};
use crate::store::windows::Window;
use crate::words::{count, some_of};

/// Slurm's default for `MaxJobCount`.
const QUEUE_SIZE: usize = 10_000;

#[derive(Default)]
pub struct Obstacles {
    /// Each with its subject.
    pub problems: Vec<(String, String)>,
    /// Whether the queue is full, or every partition is closed.
    pub stop_all_jobs: bool,
}

impl Obstacles {
    /// `found` is `None` if it could not be read.
    pub fn find(
        records: &Records,
        states: &Overview,
        windows: &[Window],
        found: Option<&SlurmFindings>,
    ) -> Self {
        let layout = &records.state.slurm;
        let mut problems = closed_partitions(records, states);
        let are_all_closed = !problems.is_empty() && problems.len() == layout.partitions.len();
        problems.extend(partitions_without_nodes(records, states));

        let Some(found) = found else {
            problems.push(("cluster".into(), "its queue or its settings cannot be read".into()));
            return Self { problems, stop_all_jobs: are_all_closed };
        };
        let size = layout.profile.setting("MaxJobCount").and_then(|it| it.parse().ok());
        // Slurm 22.05 refuses the job that would reach the limit.
        let is_full = found.job_count + 1 >= size.unwrap_or(QUEUE_SIZE);
        let full = is_full.then(|| {
            let jobs = count(found.job_count, "job");
            format!("its queue is full, with {jobs}, counting those that ended in the last minutes; a profile can raise `MaxJobCount`")
        });
        let qos = found.missing_qos.iter().map(|name| {
            format!("a partition has the QOS `{name}`, which does not exist, so slurmctld may not start again")
        });
        problems.extend(full.into_iter().chain(qos).map(|why| ("cluster".into(), why)));
        if !records.phase.has_operation() {
            problems.extend(refusal_by_default(records, &found.settings.partitions));
            problems.extend(wait_for_windows(records, states, windows, &found.settings.partitions));
        }
        Self { problems, stop_all_jobs: are_all_closed || is_full }
    }
}

/// Those that Muster itself is closing or making are left out.
fn closed_partitions(records: &Records, states: &Overview) -> Vec<(String, String)> {
    let problem = |id: &String| {
        let why = match states.partitions.get(id).map(|partition| partition.state) {
            _ if records.state.closed_partitions.contains(id) => return None,
            Some(PartitionState::Up) => return None,
            Some(state) => format!("it is {} by an operator's order", state.as_str()),
            None if records.phase.has_operation() => return None,
            None => "Slurm does not have it".into(),
        };
        Some((format!("partition {id}"), why))
    };
    records.state.slurm.partitions.keys().filter_map(problem).collect()
}

/// A spec may leave a partition empty on purpose. That counts only if jobs go there by default.
fn partitions_without_nodes(records: &Records, states: &Overview) -> Vec<(String, String)> {
    let layout = &records.state.slurm;
    let problem = |id: &String| {
        let partition = states.partitions.get(id).filter(|_| !layout.closing.contains(id))?;
        let mut reasons = BTreeSet::new();
        for state in partition.nodes.iter().filter_map(|name| states.nodes.get(name)) {
            reasons.insert(match state.is_refused() {
                true => state.reason.as_str(),
                false if state.is_reserved() => "in a reservation",
                false => return None,
            });
        }
        let why = match reasons.is_empty() {
            false => some_of(reasons),
            true if partition.is_default && records.phase != ClusterPhase::Updating => {
                "it has none".into()
            }
            true => return None,
        };
        Some((format!("partition {id}"), format!("no node can start a job: {why}")))
    };
    layout.partitions.keys().filter_map(problem).collect()
}

/// Why the default partition takes no user's job. Other partitions may be kept for special uses.
fn refusal_by_default(
    records: &Records,
    shown: &BTreeMap<String, Settings>,
) -> Option<(String, String)> {
    let Some((id, settings)) = shown.iter().find(|(_, settings)| is(settings, "Default", "YES"))
    else {
        return Some(("cluster".into(), "it has no default partition".into()));
    };
    let groups = settings.get("AllowGroups").map_or("ALL", String::as_str);
    let is_member = |user: &User, group: &str| {
        user.name == group
            || user.groups.iter().any(|it| it.name == group)
            || (group == "users" && user.gid == USERS_GID)
    };
    let has_members = |group| group == "ALL" || records.users.iter().any(|it| is_member(it, group));
    let refusing =
        [("RootOnly", "YES"), ("MaxNodes", "0")].into_iter().find(|it| is(settings, it.0, it.1));
    let (key, value) =
        refusing.or((!groups.split(',').any(has_members)).then_some(("AllowGroups", groups)))?;
    Some((format!("partition {id}"), format!("it has `{key}={value}`, so it runs no user's job")))
}

/// A job without a time limit starts on no node that has a maintenance window ahead, however far.
fn wait_for_windows(
    records: &Records,
    states: &Overview,
    windows: &[Window],
    shown: &BTreeMap<String, Settings>,
) -> Option<(String, String)> {
    let is_unlimited_default = |settings: &Settings| {
        [("Default", "YES"), ("DefaultTime", "NONE"), ("MaxTime", "UNLIMITED")]
            .into_iter()
            .all(|(key, value)| is(settings, key, value))
    };
    let (id, _) = shown.iter().find(|(_, settings)| is_unlimited_default(settings))?;
    let has_window = |name: &String| {
        let node = records.node_named(name);
        node.is_some_and(|node| windows.iter().any(|window| window.hosts.contains(&node.host)))
    };
    let nodes = &states.partitions.get(id)?.nodes;
    let why = "all its nodes have a maintenance window, so a job without `--time` waits until that has ended; a `DefaultTime` would let it run";
    (!nodes.is_empty() && nodes.iter().all(has_window))
        .then(|| (format!("partition {id}"), why.into()))
}

fn is(settings: &Settings, key: &str, value: &str) -> bool {
    settings.get(key).is_some_and(|it| it == value)
}
