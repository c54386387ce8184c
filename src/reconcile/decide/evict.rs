//! Nodes that go at once: those that lost their holds, and dead ones that will not be restarted.
//!
//! Spot nodes make way, and flex-start nodes run out of time. Their batch jobs get a moment's
//! notice, and go back to the queue.

use std::collections::BTreeMap;
use std::time::Duration;

use super::pass::{Pass, names};
use super::{requeue, reservations};
use crate::reconcile::action::{Needs, SlurmView};
use crate::reconcile::observed::AgentFact;
use crate::reconcile::phase::Transition;
use crate::reconcile::state::Vacancy;
use crate::slurm::SlurmChange;
use crate::store::nodes::{Model as Node, NodeRole, Phase};
use crate::words::some_of;

pub const REASON: &str = "Muster evicted this node";
/// How long jobs have between SIGTERM and the end of their node, unless the cluster sets `KillWait`.
const NOTICE: Duration = Duration::from_secs(5);
/// Whoever has evicted the node waits for this long too.
const LONGEST_NOTICE: Duration = Duration::from_secs(600);

pub fn decide(pass: &mut Pass) {
    let (records, evicted) = (pass.records, &pass.observed.fleet.evicted);
    let mut by_reason: BTreeMap<&String, Vec<&Node>> = BTreeMap::new();
    for node in &records.nodes {
        if let Some(reason) = evicted.get(&node.id)
            && evict(pass, node)
        {
            by_reason.entry(reason).or_default().push(node);
            // A flex-start node whose time is up has no successor.
            if records.target_of(node).is_some_and(|target| target.is_flex_start()) {
                pass.state().vacancies.remove(&node.name);
            }
        }
    }
    for (reason, nodes) in by_reason {
        pass.note("evict_node", &some_of(names(nodes)), reason);
    }
    if records.secrets.is_ok() {
        let unrecorded = evicted.keys().filter(|id| !pass.observed.nodes.contains_key(*id));
        pass.changes.releases.extend(unrecorded.cloned());
    }
    give_notice(pass);
}

/// Ends a node that is dead, or that cannot work where it is. Its group gets another if it should.
pub fn discard<'a>(pass: &mut Pass<'a>, node: &'a Node, why: &str) {
    if evict(pass, node) {
        pass.note("replace_node", &node.name, why);
        pass.note("evict_node", &node.name, why.lines().next().unwrap_or_default());
    }
}

/// Jobs and reservations name nodes, so a lost node's name is kept for its successor.
pub fn evict<'a>(pass: &mut Pass<'a>, node: &'a Node) -> bool {
    let has_moved = pass.transition(node, Transition::Evict);
    if has_moved && !node.dynamic && node.phase.has_served() {
        pass.state().vacancies.insert(node.name.clone(), Vacancy::left_by(node));
        reservations::record_if_replaced(pass, node);
    }
    has_moved
}

/// Requeues the jobs of evicted nodes that still live, which sends the jobs SIGTERM.
fn give_notice(pass: &mut Pass) {
    let records = pass.records;
    let nodes = Vec::from_iter(records.nodes.iter().filter(|node| is_on_notice(pass, node)));
    if nodes.is_empty() {
        return;
    }
    if pass.observed.slurm.done.iter().any(|change| matches!(change, SlurmChange::Terminate(_))) {
        pass.state().signalled.extend(nodes.iter().map(|node| node.id.clone()));
    }
    let (names, Some(view)) = (names(nodes.iter().copied()), pass.poll(Needs::LOAD)) else {
        return;
    };
    // An open node would get its jobs straight back. `drains` closes it.
    let is_closed = |name| view.states.nodes.get(name).is_none_or(|state| state.is_refused());
    if names.iter().all(is_closed) {
        let jobs = view.load.batch_jobs_on(&names);
        requeue::record(pass, &jobs);
        let runs = |id: &String| view.load.jobs.iter().any(|job| job.id == *id && !job.is_ending());
        pass.change_slurm(SlurmChange::Requeue(jobs.into_iter().filter(runs).collect()));
        if chosen_notice(pass).is_some() {
            signal_the_rest(pass, &nodes, view);
        }
    }
}

/// Slurm's own time between SIGTERM and SIGKILL.
fn chosen_notice(pass: &Pass) -> Option<Duration> {
    let seconds = pass.records.state.slurm.profile.setting("KillWait")?.parse().ok()?;
    Some(Duration::from_secs(seconds).clamp(NOTICE, LONGEST_NOTICE))
}

/// Jobs that cannot be requeued get the same signal, once.
fn signal_the_rest(pass: &mut Pass, nodes: &[&Node], view: &SlurmView) {
    let due = Vec::from_iter(
        nodes.iter().filter(|node| !pass.records.state.signalled.contains(&node.id)),
    );
    let jobs = view
        .load
        .jobs
        .iter()
        .filter(|job| job.is_running() && due.iter().any(|it| job.nodes.contains(&it.name)));
    pass.change_slurm(SlurmChange::Terminate(jobs.map(|job| job.id.clone()).collect()));
}

fn is_on_notice(pass: &mut Pass, node: &Node) -> bool {
    let facts = pass.observed.of(node);
    (node.phase, node.role) == (Phase::Evicted, NodeRole::Compute)
        && pass.controller().is_some()
        && !facts.is_stopped
        && !pass.records.state.declared_dead.contains(&node.id)
        && facts.agent != AgentFact::Dead
        && !pass.has_passed(chosen_notice(pass).unwrap_or(NOTICE), facts.phase_time)
}

/// Whether the node may be killed now. It goes after the notice even if Slurm cannot be reached.
pub fn is_notice_over(pass: &mut Pass, node: &Node) -> bool {
    !is_on_notice(pass, node)
        || pass.poll(Needs::LOAD).is_some_and(|view| {
            view.states.nodes.get(&node.name).is_none_or(|state| state.is_refused())
                && view.load.batch_jobs_on(std::slice::from_ref(&node.name)).is_empty()
                && (chosen_notice(pass).is_none() || !view.load.is_on(node))
        })
}
