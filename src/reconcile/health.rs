//! What is wrong with a cluster: a pure function of its records, and of what has been observed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::inspect::Findings;
use super::observed::{AgentFact, HostClosure, Observed};
use super::obstacles::Obstacles;
use super::phase::ClusterPhase;
use super::records::Records;
use super::render::Part;
use super::state::FailureRecord;
use super::target::Group;
use crate::clock::{self, Time};
use crate::pb::muster::ClusterHealth;
use crate::pb::muster::cluster_health::{Problem, State};
use crate::slurm::SUSPECT_REASON;
use crate::store::nodes::{Model as Node, NodeRole, Phase};
use crate::store::windows::WindowPhase;
use crate::words::{count, period, some_of};

pub const OUT_OF_DATE: &str = "its settings or accounts are out of date";

/// Whatever is unknown counts as a problem.
pub fn judge(
    records: &Records,
    observed: &Observed,
    findings: &Findings,
    now: Time,
) -> ClusterHealth {
    let mut found =
        Vec::from_iter(records.row.degraded.iter().map(|why| ("cluster".to_owned(), why.clone())));
    found.extend(failures(records, observed, now));
    let is_explained =
        |node: &&Node| !node.phase.is_open() && records.state.failures.contains_key(&node.name);
    let others = records.nodes.iter().filter(|node| !is_explained(node));
    found.extend(others.filter_map(|node| Some((node.name.clone(), problem_of(node, observed)?))));
    found.extend(refusals(observed));
    found.extend(findings.problems.iter().cloned());
    found.extend(gone_hosts(records, observed));
    found.extend(unfit_nodes(records, observed));
    let view = observed.slurm.view.as_ref().filter(|_| records.phase.is_in_service());
    let obstacles = view.map(|view| {
        Obstacles::find(records, &view.states, &observed.fleet.windows, findings.slurm.as_ref())
    });
    let Obstacles { problems, stop_all_jobs } = obstacles.unwrap_or_default();
    found.extend(problems);
    if records.phase == ClusterPhase::Ready && !records.row.unsettled {
        found.extend(outdated_files(records, observed));
    }
    if records.phase.is_in_service() && records.phase != ClusterPhase::Updating {
        found.extend(shortages(records, observed));
    }
    let is_open_login = |node: &Node| {
        node.role == NodeRole::Login && node.phase.is_open() && answers(node, observed)
    };
    let has_usable_login = (records.nodes.iter())
        .any(|node| is_open_login(node) && !findings.unusable_logins.contains(&node.id));
    let lacks = [
        (observed.slurm.view.is_none(), "Slurm's controller does not answer"),
        (!records.nodes.iter().any(is_open_login), "no login node answers"),
    ];
    found.extend(lacks.iter().filter(|it| it.0).map(|it| ("cluster".to_owned(), it.1.to_owned())));

    let state = match found.len() {
        _ if lacks.iter().any(|it| it.0) || stop_all_jobs || !has_usable_login => {
            State::Unavailable
        }
        0 => State::Healthy,
        _ => State::Degraded,
    };
    let mut subjects: BTreeMap<String, Vec<String>> = BTreeMap::new();
    found
        .into_iter()
        .for_each(|(subject, problem)| subjects.entry(problem).or_default().push(subject));
    let problem =
        |(description, subjects): (_, Vec<_>)| Problem { subject: some_of(subjects), description };
    let problems = subjects.into_iter().map(problem).collect();
    ClusterHealth {
        name: format!("{}/health", records.name),
        state: state.into(),
        problems,
        drift: Vec::new(),
    }
}

fn answers(node: &Node, observed: &Observed) -> bool {
    matches!(observed.of(node).agent, AgentFact::Answers { .. })
}

/// What is being retried, and when.
fn failures(records: &Records, observed: &Observed, now: Time) -> Vec<(String, String)> {
    let is_down = |subject: &str| {
        records
            .node_named(subject)
            .is_some_and(|it| matches!(it.phase, Phase::Down | Phase::Restarting))
    };
    let reported =
        records.state.failures.iter().filter(|(subject, it)| it.is_persistent || is_down(subject));
    let describe = |(subject, failure): (&String, &FailureRecord)| {
        let when = match clock::between(now, failure.retry_time(observed.back_off_unit)).as_secs() {
            0 => "is being tried again".to_owned(),
            seconds => format!("will be tried again in {}", period(Duration::from_secs(seconds))),
        };
        let times = count(failure.tries as usize, "time");
        (subject.clone(), format!("it has failed {times}, and {when}: {}", failure.reason))
    };
    reported.map(describe).collect()
}

fn problem_of(node: &Node, observed: &Observed) -> Option<String> {
    let status = match &observed.of(node).agent {
        _ if !node.phase.has_served() => return None,
        _ if !node.phase.is_open() => return Some("it is being restarted".into()),
        AgentFact::Answers { status, .. } => status,
        _ => return Some("it does not answer".into()),
    };
    if let Some(daemon) = status.daemons.iter().find(|daemon| !daemon.running) {
        return Some(format!("its {} is not running", daemon.name));
    }
    let states = &observed.slurm.view.as_ref()?.states.nodes;
    let is_static = node.role == NodeRole::Compute && !node.dynamic;
    match states.get(&node.name) {
        None if is_static => Some("Slurm does not know it".into()),
        Some(state) if is_static && state.is_down() && state.has_own_reason() => {
            Some("Slurm has not taken it back yet".into())
        }
        _ => None,
    }
}

/// The nodes that Slurm, an operator or an epilog's health check has taken out of service.
fn refusals(observed: &Observed) -> impl Iterator<Item = (String, String)> {
    let states = observed.slurm.view.iter().flat_map(|view| &view.states.nodes);
    let refused = states.filter(|(_, state)| {
        state.is_refused() && (!state.has_own_reason() || state.has_reason(SUSPECT_REASON))
    });
    refused.map(|(name, state)| {
        (name.clone(), format!("Slurm has it as {}: {}", state.state, state.reason))
    })
}

/// The nodes that fail a health check, or whose hardware is fenced or in maintenance.
fn unfit_nodes(records: &Records, observed: &Observed) -> impl Iterator<Item = (String, String)> {
    records.nodes.iter().filter_map(|node| {
        let failed = || records.state.failed_checks.get(&node.id).map(ToString::to_string);
        let mut active = observed.fleet.windows.iter().filter(|it| it.phase == WindowPhase::Active);
        let window = active.find(|window| window.hosts.contains(&node.host));
        let window = window.map(|it| format!("its host is in maintenance: {}", it.reason));
        Some((
            node.name.clone(),
            observed.fleet.fenced.get(&node.id).cloned().or_else(failed).or(window)?,
        ))
    })
}

fn gone_hosts(records: &Records, observed: &Observed) -> impl Iterator<Item = (String, String)> {
    let is_gone =
        |node: &&Node| observed.fleet.closed_hosts.get(&node.host) == Some(&HostClosure::Gone);
    let problem = |node: &Node| {
        (node.name.clone(), format!("its host `{}` is no longer in the fleet", node.host))
    };
    records.nodes.iter().filter(is_gone).map(problem)
}

fn outdated_files(
    records: &Records,
    observed: &Observed,
) -> impl Iterator<Item = (String, String)> {
    let is_outdated = |node: &&Node| match &observed.of(node).agent {
        AgentFact::Answers { status, .. } if node.phase.is_open() && status.reports_digests() => {
            let is_held = |part: Part| {
                status.digests.get(part.key()) == Some(&observed.rendering.part(part, node).digest)
            };
            !(is_held(Part::Slurm) && is_held(Part::Users))
        }
        _ => false,
    };
    let problem = |node: &Node| (node.name.clone(), OUT_OF_DATE.into());
    records.nodes.iter().filter(is_outdated).map(problem)
}

/// The groups that lack nodes, each with placement's reason.
fn shortages(records: &Records, observed: &Observed) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for target in records.targets.values() {
        let members = target.group.members(&records.nodes);
        let is_usable =
            |node: &&&Node| !node.dynamic && target.is_current(node) && node.phase.has_served();
        let problem = match target.count.saturating_sub(members.iter().filter(is_usable).count()) {
            0 => continue,
            missing => format!("it lacks {}", count(missing, "node")),
        };
        let room = observed.fleet.room.get(&target.group).filter(|room| !room.refusal.is_empty());
        let why = room.map(|room| format!(": {}", room.refusal)).unwrap_or_default();
        found.push((target.group.to_string(), problem + &why));
    }
    let mut jobs = observed.slurm.view.iter().flat_map(|view| &view.load.jobs);
    if jobs.any(|job| job.is_pending() || job.state == "CONFIGURING") {
        for (id, room) in
            observed.fleet.dynamic_room.iter().filter(|(_, it)| !it.refusal.is_empty())
        {
            let problem = "jobs are waiting, and there is no room for all its dynamic nodes";
            found.push((
                Group::Nodeset(id.clone()).to_string(),
                format!("{problem}: {}", room.refusal),
            ));
        }
    }
    found
}
