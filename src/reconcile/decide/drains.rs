//! Which nodes Slurm may give jobs to: Muster's own drains, and those of cordoned hosts.
//!
//! Muster undoes only its own drains, which it knows by their reasons.

use std::collections::BTreeMap;
use std::time::Duration;

use super::pass::Pass;
use super::{evict, maintenance};
use crate::reconcile::action::{Action, Needs, SlurmView, Task};
use crate::reconcile::observed::{AgentFact, Boot, HostClosure};
use crate::slurm::{NodeState, OWN_REASON, SUSPECT_REASON, SlurmChange};
use crate::store::nodes::{Model as Node, NodeRole, Phase};

pub const DRAIN_REASON: &str = "Muster is removing this node";
const CORDON_REASON: &str = "Muster: its host is cordoned";
const FENCE_REASON: &str = "Muster: its hardware is fenced";
const FAILED_CHECK_REASON: &str = "Muster: a health check failed";
const MAINTENANCE_REASON: &str = "Muster: its host is in maintenance";
/// No event comes when a node falls idle, so a cordoned one is looked at this often.
const CORDON_PACE: Duration = Duration::from_secs(2);
/// Slurm gives an undrained node no job until it has answered a ping, which a dead one never will.
pub const PING_WITHIN: Duration = Duration::from_secs(10);

pub fn decide(pass: &mut Pass) {
    let records = pass.records;
    for node in records.nodes.iter().filter(|node| !pass.has_moved(node)).collect::<Vec<_>>() {
        let is_recorded = records.state.closed_nodes.contains(&node.id);
        match (own_reason(pass, node), is_recorded) {
            (Some(_), false) => drop(pass.state().closed_nodes.insert(node.id.clone())),
            (Some(CORDON_REASON), true) => guard(pass, node),
            (None, true) => reopen(pass, node),
            _ => {}
        }
    }
    if records.nodes.iter().any(|node| awaits_drain(pass, node)) {
        pass.poll(Needs::STATES);
    }
    if let Some(view) = pass.view_if_read() {
        correct(pass, view);
    }
    let times = &pass.observed.slurm.undrain_times;
    if times.values().any(|time| !pass.has_passed(PING_WITHIN, *time)) {
        pass.poll(Needs::STATES);
        pass.report.is_in_sync = false;
    }
}

/// Why Muster wants the node closed, if it does.
pub fn own_reason(pass: &Pass, node: &Node) -> Option<&'static str> {
    let is_cordoned =
        pass.observed.fleet.closed_hosts.get(&node.host) == Some(&HostClosure::Cordoned);
    let state = &pass.records.state;
    match node.phase {
        _ if node.role == NodeRole::Controller => None,
        Phase::Evicted => Some(evict::REASON),
        Phase::Serving | Phase::Draining if is_cordoned => Some(CORDON_REASON),
        Phase::Serving if pass.observed.fleet.fenced.contains_key(&node.id) => Some(FENCE_REASON),
        Phase::Serving if state.failed_checks.get(&node.id).is_some_and(|it| it.is_drained) => {
            Some(FAILED_CHECK_REASON)
        }
        Phase::Serving if state.suspects.contains_key(&node.id) => Some(SUSPECT_REASON),
        Phase::Serving if maintenance::is_under_way(pass, node) => Some(MAINTENANCE_REASON),
        Phase::Draining | Phase::Stopping => Some(DRAIN_REASON),
        _ => None,
    }
}

/// Whether Slurm was last seen giving jobs to a node that should get none. A drain needs a fresh view.
fn awaits_drain(pass: &Pass, node: &Node) -> bool {
    let reason = own_reason(pass, node).filter(|_| node.phase == Phase::Serving);
    let state = reason.and_then(|_| pass.observed.of(node).last_slurm_state.as_ref());
    reason.zip(state).is_some_and(|(reason, state)| lacks_drain(state, reason))
}

fn lacks_drain(state: &NodeState, reason: &str) -> bool {
    !state.is_drained() || (state.has_reason(SUSPECT_REASON) && reason != SUSPECT_REASON)
}

/// The reason as `sinfo -R` shows it, with the words of the fence or of the check.
fn in_full(pass: &Pass, node: &Node, reason: &str) -> String {
    let detail = match reason {
        FENCE_REASON => pass.observed.fleet.fenced.get(&node.id).cloned(),
        FAILED_CHECK_REASON => {
            pass.records.state.failed_checks.get(&node.id).map(ToString::to_string)
        }
        _ => None,
    };
    detail.map_or(reason.into(), |detail| format!("{OWN_REASON}: {detail}"))
}

/// Lets the provider evict a node of a cordoned host once the node is closed and idle.
fn guard(pass: &mut Pass, node: &Node) {
    let Some(view) = pass.view(Needs::LOAD, CORDON_PACE) else { return };
    let is_closed = view.states.nodes.get(&node.name).is_none_or(|state| state.is_refused());
    set_guard(pass, node, !is_closed || view.load.is_on(node));
}

/// Has the provider set or lift the guard, and says whether it is known to have done so.
fn set_guard(pass: &mut Pass, node: &Node, is_guarded: bool) -> bool {
    let is_set =
        !pass.observed.provider.is_remote || pass.observed.of(node).is_guarded == Some(is_guarded);
    if !is_set {
        pass.start(Task::Node(node.id.clone()), Action::Guard { node: node.clone(), is_guarded });
    }
    is_set
}

/// Forgets the node's drain once it is guarded again, and `correct` has opened it.
fn reopen(pass: &mut Pass, node: &Node) {
    let is_open = |view: &SlurmView| {
        view.states.nodes.get(&node.name).is_none_or(|it| !(it.is_drained() && it.has_own_reason()))
    };
    if !node.phase.is_up() {
        return;
    }
    if set_guard(pass, node, true)
        && (node.role != NodeRole::Compute || pass.poll(Needs::STATES).is_some_and(is_open))
    {
        pass.state().closed_nodes.remove(&node.id);
    }
}

/// Corrects the state of every running compute node that the view shows otherwise than it should be.
fn correct(pass: &mut Pass, view: &SlurmView) {
    let records = pass.records;
    let (mut drains, mut undrains) = (BTreeMap::<String, Vec<String>>::new(), Vec::new());
    for node in records.nodes.iter().filter(|node| node.role == NodeRole::Compute) {
        let state = view.states.nodes.get(&node.name);
        let is_guarded = !pass.observed.provider.is_remote
            || !records.state.closed_nodes.contains(&node.id)
            || pass.observed.of(node).is_guarded == Some(true);
        match (state, own_reason(pass, node)) {
            _ if node.phase == Phase::Stopping
                || records.state.node_orders.contains_key(&node.name) => {}
            (Some(state), _) if state.is_down_by_operator() => {}
            (Some(state), Some(reason)) if lacks_drain(state, reason) => {
                drains.entry(in_full(pass, node, reason)).or_default().push(node.name.clone());
            }
            (Some(state), None)
                if node.phase.is_up()
                    && is_guarded
                    && state.is_drained()
                    && state.has_own_reason() =>
            {
                undrains.push(node.name.clone());
            }
            (state, None)
                if node.phase.is_up()
                    && !node.dynamic
                    && state.is_none_or(|it| it.is_down() && it.has_own_reason()) =>
            {
                register_again(pass, node, view);
            }
            _ => {}
        }
    }
    // A DOWN node returns to service when its slurmd next registers, and a drained one does not.
    for (name, state) in view.states.nodes.iter().filter(|(_, state)| state.is_down_by_operator()) {
        drains.entry(state.reason.clone()).or_default().push(name.clone());
    }
    for (reason, nodes) in drains {
        pass.change_slurm(SlurmChange::Drain { nodes, reason });
    }
    pass.change_slurm(SlurmChange::Undrain(undrains));
}

/// A slurmctld that crashed may have come back with a state from before the node's return.
fn register_again(pass: &mut Pass, node: &Node, view: &SlurmView) {
    let facts = pass.observed.of(node);
    let last_start = match facts.boot {
        Boot::Started(time) => time.max(facts.phase_time),
        _ => facts.phase_time,
    };
    let has_had_time = crate::clock::between(last_start, view.begin_time) > PING_WITHIN;
    if has_had_time && matches!(facts.agent, AgentFact::Answers { .. }) {
        pass.start(
            Task::Node(node.id.clone()),
            Action::RestartSlurmd { node: node.clone(), start: None },
        );
    } else {
        pass.view(Needs::STATES, CORDON_PACE);
    }
}
