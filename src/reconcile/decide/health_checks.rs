//! Running the profile's health checks and the built-in ones, and acting on those that fail.
//!
//! A node that fails on its way into service is not let in. One that fails later is drained, or has
//! its hardware fenced, as far as the limit allows. Its checks go on, and it returns when they pass.

use std::sync::LazyLock;

use super::pass::{Pass, RESYNC};
use crate::cluster::health_check::{HealthCheck, Occasion, Remedy};
use crate::error::Kind;
use crate::provider::Enforcement;
use crate::reconcile::action::{Action, CheckFailure, Needs, Task};
use crate::reconcile::observed::{AgentFact, Boot, CheckResult};
use crate::reconcile::state::FailedCheck;
use crate::slurm::SUSPECT_REASON;
use crate::store::events::AUTOMATIC;
use crate::store::fences::Model as Fence;
use crate::store::nodes::{Model as Node, NodeRole, Phase};

/// The most nodes that run their periodic checks at one time.
const AT_ONCE: usize = 32;

static FOR_GPUS: LazyLock<[HealthCheck; 2]> = LazyLock::new(HealthCheck::for_gpus);

pub fn decide(pass: &mut Pass) {
    let records = pass.records;
    let running = pass.running.keys().filter(|task| matches!(task, Task::CheckScripts(_))).count();
    let mut room = AT_ONCE.saturating_sub(running);
    let mut nodes = Vec::from_iter(records.nodes.iter().filter(|it| it.role == NodeRole::Compute));
    // Those that have waited longest go first, or the end of a long list would never get its turn.
    nodes.sort_by_cached_key(|node| {
        pass.observed.of(node).check_results.values().map(|it| it.time).max()
    });
    for node in nodes {
        let checks = checks_of(pass, node);
        if !node.phase.is_open() && !is_joining(pass, node) {
            pass.cancel(&Task::CheckScripts(node.id.clone()));
        } else if !pass.has_moved(node) {
            follow_epilog(pass, node, &checks);
            start_due(pass, node, &checks, &mut room);
            act(pass, node, &checks);
        }
    }
}

fn checks_of<'a>(pass: &Pass<'a>, node: &Node) -> Vec<&'a HealthCheck> {
    let (state, profile) = (&pass.records.state, &pass.records.state.slurm.profile);
    let has_gpus = pass.observed.provider.enforcement != Enforcement::OnPaper
        && !profile.has_first_defaults()
        && state.template_of(node).is_some_and(|it| it.machine.gpu_count() > 0);
    let is_kept =
        |it: &&HealthCheck| has_gpus && profile.health_checks.iter().all(|own| own.name != it.name);
    let all = FOR_GPUS.iter().filter(is_kept).chain(&profile.health_checks);
    all.filter(|check| check.covers(&node.nodeset)).collect()
}

/// A new static node is checked before it is admitted. A restarted or woken one is in its
/// partitions already, so it is checked before slurmd starts.
fn is_joining(pass: &Pass, node: &Node) -> bool {
    let is_prepared = matches!(pass.observed.of(node).boot, Boot::Prepared(_));
    node.phase == Phase::Joined
        || (is_prepared
            && (node.phase == Phase::Restarting || (node.phase == Phase::Placed && node.dynamic)))
}

pub fn may_join(pass: &Pass, node: &Node) -> bool {
    let results = &pass.observed.of(node).check_results;
    let has_passed =
        |it: &HealthCheck| results.get(&it.name).is_some_and(|it| it.failure.is_none());
    node.role != NodeRole::Compute
        || checks_of(pass, node)
            .into_iter()
            .all(|it| !it.when.contains(&Occasion::Join) || has_passed(it))
}

/// The epilog drains a node whose check has failed, before the next job can start. The check is
/// then run again from here, so that one rule decides what follows.
fn follow_epilog(pass: &mut Pass, node: &Node, checks: &[&HealthCheck]) {
    let (state, results) = (&pass.records.state, &pass.observed.of(node).check_results);
    if checks.iter().any(|check| check.when.contains(&Occasion::AfterJob)) {
        // This has Slurm read as soon as an agent tells of an event.
        pass.view(Needs::STATES, RESYNC);
    }
    let seen = pass.view_if_read().and_then(|view| view.states.nodes.get(&node.name));
    match state.suspects.get(&node.id) {
        Some(since) => {
            let is_pending = |it: &&HealthCheck| {
                is_for_suspects(pass, node, it)
                    && results.get(&it.name).is_none_or(|it| it.time < *since)
            };
            if !checks.iter().any(is_pending) {
                pass.state().suspects.remove(&node.id);
            }
        }
        None if seen.is_some_and(|it| it.has_reason(SUSPECT_REASON))
            && !state.closed_nodes.contains(&node.id) =>
        {
            let now = pass.now;
            pass.state().suspects.insert(node.id.clone(), now);
        }
        None => {}
    }
}

fn has_failed(pass: &Pass, node: &Node, check: &HealthCheck) -> bool {
    pass.records.state.failed_checks.get(&node.id).is_some_and(|it| it.name == check.name)
}

fn is_for_suspects(pass: &Pass, node: &Node, check: &HealthCheck) -> bool {
    check.when.contains(&Occasion::AfterJob) || has_failed(pass, node, check)
}

fn start_due(pass: &mut Pass, node: &Node, checks: &[&HealthCheck], room: &mut usize) {
    let (facts, task) = (pass.observed.of(node), Task::CheckScripts(node.id.clone()));
    if checks.is_empty()
        || pass.is_busy(&task)
        || matches!(facts.agent, AgentFact::Silent | AgentFact::Dead)
    {
        return;
    }
    let suspected = pass.records.state.suspects.get(&node.id).copied();
    let occasion = match suspected {
        _ if !node.phase.is_open() => Occasion::Join,
        Some(_) => Occasion::AfterJob,
        None if *room == 0 => return,
        None => Occasion::Interval,
    };
    let mut is_due = |check: &&&HealthCheck| {
        let last = facts.check_results.get(&check.name).map(|result| result.time);
        match occasion {
            Occasion::Join => check.when.contains(&occasion) && last.is_none(),
            Occasion::AfterJob => is_for_suspects(pass, node, check) && last < suspected,
            Occasion::Interval => {
                (check.when.contains(&occasion) || has_failed(pass, node, check))
                    && pass.has_passed(check.interval, last.unwrap_or(facts.phase_time))
            }
        }
    };
    let checks = Vec::from_iter(checks.iter().filter(&mut is_due).map(|check| (*check).clone()));
    if !checks.is_empty() {
        *room = room.saturating_sub(1);
        pass.start(
            task,
            Action::RunChecks { node: node.clone(), checks, occasion, time: pass.now },
        );
    }
}

fn act(pass: &mut Pass, node: &Node, checks: &[&HealthCheck]) {
    let (recorded, results) =
        (pass.records.state.failed_checks.get(&node.id), &pass.observed.of(node).check_results);
    let failing = checks.iter().filter_map(|check| {
        let CheckResult { time, failure } = results.get(&check.name)?;
        Some((check, *time, failure.as_ref()?))
    });
    let gravest = failing.min_by_key(|(check, ..)| check.on_failure != Remedy::Replace);
    let Some((check, time, failure)) = gravest else {
        let is_over = |it: &&FailedCheck| {
            results.contains_key(&it.name) || checks.iter().all(|check| check.name != it.name)
        };
        if let Some(FailedCheck { name, .. }) = recorded.filter(is_over) {
            pass.state().failed_checks.remove(&node.id);
            pass.note("pass_health_check", &node.name, &format!("check `{name}` no longer fails"));
        }
        return;
    };
    // Placement is asked about the node's host once this is stored.
    let Some(mut record) = recorded.filter(|it| it.name == check.name).cloned() else {
        let record = FailedCheck {
            name: check.name.clone(),
            message: failure.message.clone(),
            is_drained: recorded.is_some_and(|it| it.is_drained),
            ..FailedCheck::default()
        };
        pass.note("fail_health_check", &node.name, &record.to_string());
        return drop(pass.state().failed_checks.insert(node.id.clone(), record));
    };
    let Some(is_hardware) = may_be_hardware(pass, node, check, failure) else { return };
    let (devices, is_fenced) =
        (to_fence(pass, node, failure), pass.observed.fleet.fenced.contains_key(&node.id));
    // A failure from before an operator cleared the fence must not put it back.
    if check.on_failure == Remedy::Replace
        && is_hardware
        && !is_fenced
        && time > record.fence_time
        && !devices.is_empty()
    {
        record.fence_time = pass.now;
        let (reason, create_time) =
            (format!("{record}, on {} of {}", node.name, pass.records.name), pass.now);
        let fence = |device| Fence {
            host: node.host.clone(),
            device,
            reason: reason.clone(),
            actor: AUTOMATIC.into(),
            create_time,
        };
        pass.changes.fences.extend(devices.into_iter().map(fence));
    } else if !node.phase.is_open() {
        pass.fail_boot(node, Kind::Precondition.because(record.to_string()));
    } else if !is_fenced && !record.is_drained {
        drain_within_limit(pass, node, &mut record);
    }
    if recorded != Some(&record) {
        pass.state().failed_checks.insert(node.id.clone(), record);
    }
}

/// An operation's new image or startup script can fail a check on any host. So a joining node's host
/// is blamed only if a node like it has passed. Absent while such nodes have yet to be checked.
fn may_be_hardware(
    pass: &Pass,
    node: &Node,
    check: &HealthCheck,
    failure: &CheckFailure,
) -> Option<bool> {
    if node.phase.has_served()
        || check.on_failure != Remedy::Replace
        || !failure.named_devices.is_empty()
        || !pass.records.phase.has_operation()
    {
        return Some(true);
    }
    let mut answer = Some(false);
    for other in
        pass.records.nodes.iter().filter(|it| it.template == node.template && it.role == node.role)
    {
        match pass.observed.of(other).check_results.get(&check.name) {
            _ if other.phase.has_served() => return Some(true),
            Some(result) if result.failure.is_none() => return Some(true),
            None if is_joining(pass, other) => answer = None,
            _ => {}
        }
    }
    answer
}

/// The devices that the script named, or else the host, which an empty name stands for. The last open
/// host is never fenced, so there all of the node's devices are. Nothing is fenced past the limit.
fn to_fence(pass: &Pass, node: &Node, failure: &CheckFailure) -> Vec<String> {
    let fleet = &pass.observed.fleet;
    match &failure.named_devices {
        _ if !fleet.hosts_with_fenceable_devices.contains(&node.host) => Vec::new(),
        named if !named.is_empty() => named.clone(),
        _ if fleet.fenceable_hosts.contains(&node.host) => vec![String::new()],
        _ => failure.devices.clone(),
    }
}

fn drain_within_limit(pass: &mut Pass, node: &Node, record: &mut FailedCheck) {
    let nodes = pass.records.nodes.iter().filter(|node| node.role == NodeRole::Compute).count();
    let limit = pass.observed.fleet.failure_limit.of(nodes);
    let failed = &pass.changes.state.as_ref().unwrap_or(&pass.records.state).failed_checks;
    let is_first_over = !failed.values().any(|it| it.is_over_limit);
    record.is_drained = failed.values().filter(|it| it.is_drained).count() < limit;
    record.is_over_limit = !record.is_drained;
    if record.is_over_limit && is_first_over {
        let why = format!(
            "{record}. It stays in service, since failed checks may drain only {limit} of {nodes} nodes"
        );
        pass.note("limit_health_checks", &node.name, &why);
    }
}
