//! The end of a node: it is killed, its record and hold are released, and then Slurm is told.
//!
//! Slurm comes last for two reasons. A slurmd that still ran could register again and bring its
//! slot back to life. And a controller that is down must not keep a host from its next user.

use std::time::Duration;

use super::pass::Pass;
use super::{evict, requeue};
use crate::reconcile::action::{Action, Needs, Task};
use crate::reconcile::observed::Failure;
use crate::reconcile::state::NodeOrder;
use crate::slurm::SlurmChange;
use crate::store::nodes::{Model as Node, NodeRole, Phase};

/// Nodes that go together are released in one transaction, unless some take longer than this.
const BATCH_WINDOW: Duration = Duration::from_secs(1);

pub fn decide(pass: &mut Pass) {
    let records = pass.records;
    let (mut removed, mut awaits_others) = (Vec::new(), false);
    for node in records.nodes.iter().filter(|node| node.phase.is_leaving()) {
        let task = Task::Node(node.id.clone());
        pass.cancel(&Task::Files(node.id.clone()));
        match pass.running.get(&task) {
            _ if pass.observed.of(node).is_stopped => removed.push(node),
            Some(started) if matches!(*started.action, Action::Remove(_)) => {
                awaits_others |= !pass.has_passed(BATCH_WINDOW, started.time);
            }
            Some(_) => pass.cancel(&task),
            None if node.phase == Phase::Stopping || evict::is_notice_over(pass, node) => {
                if let Some(Failure { error, .. }) = pass.failure(&task) {
                    pass.report.outage = Some(error.to_string());
                    pass.report.removal_error = Some(error.clone()).filter(|it| !it.is_transient());
                }
                pass.start(task, Action::Remove(node.clone()));
            }
            None => {}
        }
    }
    if !awaits_others {
        removed.into_iter().for_each(|node| release(pass, node));
    }
}

fn release(pass: &mut Pass, node: &Node) {
    pass.changes.releases.push(node.id.clone());
    if pass.records.secrets.is_err() {
        return;
    }
    let is_in_service = pass.records.phase.is_in_service();
    let has_target = pass.records.target_of(node).is_some();
    let state = pass.state();
    state.closed_nodes.remove(&node.id);
    state.declared_dead.remove(&node.id);
    state.failed_checks.remove(&node.id);
    state.signalled.remove(&node.id);
    state.suspects.remove(&node.id);
    if !node.dynamic {
        state.failures.remove(&node.name);
    }
    if node.role == NodeRole::Compute && (is_in_service || has_target) {
        state.removed_names.insert(node.name.clone());
    }
}

/// Takes every node that has no record out of Slurm. That also covers a slurmctld which crashed,
/// and came back with a node that it had already been told to forget.
pub fn tell_slurm(pass: &mut Pass) {
    let records = pass.records;
    let view = match records.state.removed_names.is_empty() {
        true => pass.view_if_read(),
        false => pass.poll(Needs::STATES),
    };
    let Some(view) = view else { return };
    let (mut fixed, mut dynamic, mut busy) = (Vec::new(), Vec::new(), Vec::new());
    for (name, state) in &view.states.nodes {
        let is_dynamic = records.dynamic_slots.contains_key(name);
        let is_ghost = records.node_named(name).is_none()
            && (!is_dynamic || (state.is_awake() && !state.is_going_to_sleep()));
        if !is_ghost {
            continue;
        }
        // Slurm forgets a drain when a slot is vacated or forced to sleep, so it is ordered again.
        let returns =
            is_dynamic || records.state.vacancies.get(name).is_some_and(|it| it.keeps_drain);
        if returns && state.is_closed_by_operator() && !records.state.node_orders.contains_key(name)
        {
            let order = NodeOrder::Drain { reason: state.reason.clone() };
            pass.state().node_orders.insert(name.clone(), order);
        }
        if state.has_jobs() {
            busy.push(name.clone());
        }
        if is_dynamic { dynamic.push(name.clone()) } else { fixed.push(name.clone()) }
    }
    let is_told = |name: &String| !fixed.contains(name) && !dynamic.contains(name);
    if records.state.removed_names.iter().any(is_told) {
        pass.state().removed_names.retain(|name| !is_told(name));
    }
    // A slurmctld that restarted from an older file would bring the slots back.
    if (fixed.is_empty() && dynamic.is_empty())
        || !(pass.controller_has_files() || records.needs_restart())
    {
        return;
    }
    if !busy.is_empty() {
        let Some(view) = pass.poll(Needs::LOAD) else { return };
        requeue::record(pass, &view.load.batch_jobs_on(&busy));
        pass.change_slurm(SlurmChange::Fail { nodes: busy, reason: evict::REASON.into() });
    }
    pass.change_slurm(SlurmChange::Vacate(fixed));
    pass.change_slurm(SlurmChange::PutToSleep(dynamic));
}
