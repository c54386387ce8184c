//! What happens when a node dies.
//!
//! A serving node is restarted on its host, with its disk and its name: it goes `Down`, waits out
//! its back-off, and is `Restarting` until it has passed the probe and registered. Trying never
//! ends. A node that would not be worth restarting is discarded instead, and `grow` gives its
//! group a successor if the group still needs one.

use super::pass::{Pass, names};
use super::{back_off, boot, evict, maintenance, requeue};
use crate::reconcile::action::{Action, Needs, Task};
use crate::reconcile::observed::AgentFact;
use crate::reconcile::phase::Transition;
use crate::reconcile::target::Group;
use crate::slurm::SlurmChange;
use crate::store::nodes::{Model as Node, NodeRole, Phase};

const REASON: &str = "Muster is restarting this node";

pub fn decide(pass: &mut Pass) {
    let records = pass.records;
    let mut down = Vec::new();
    for node in records.nodes.iter().filter(|node| records.target_of(node).is_some()) {
        if records.state.declared_dead.contains(&node.id) {
            evict::discard(pass, node, maintenance::why_retired(pass, node));
        } else if node.phase == Phase::Down {
            down.push(node);
        } else if let Some(symptom) = symptom(pass, node) {
            on_death(pass, node, &symptom);
        }
    }
    restart(pass, down);
}

fn on_death<'a>(pass: &mut Pass<'a>, node: &'a Node, symptom: &str) {
    let is_host_closed = pass.observed.fleet.closed_hosts.contains_key(&node.host);
    match node.phase {
        // The node was to go anyway, and the jobs that it was waiting for have died with it. Slurm
        // requeues them, and the drain that waited for them is over. A node that is drained only in
        // Slurm, as by an operator, is not in this phase, and is healed like any other.
        Phase::Draining => evict::discard(pass, node, symptom),
        _ if node.retired => evict::discard(pass, node, maintenance::why_retired(pass, node)),
        // No user has had the node, so there is no disk to keep.
        Phase::Placed | Phase::Joined => {
            back_off::count_failure(pass, &Group::of(node).to_string(), symptom);
            evict::discard(pass, node, symptom);
        }
        // Another one starts when a job needs it.
        _ if node.dynamic => {
            back_off::count_failure(pass, &node.name, symptom);
            evict::discard(pass, node, symptom);
        }
        _ if is_host_closed => evict::discard(pass, node, symptom),
        _ => {
            if pass.transition(node, Transition::Fail) {
                back_off::count_failure(pass, &node.name, symptom);
            }
        }
    }
}

/// Why the node counts as dead. A node that is only silent may still be running jobs, so it is
/// left for an operator to replace.
fn symptom(pass: &Pass, node: &Node) -> Option<String> {
    let task = Task::Node(node.id.clone());
    if let (Phase::Restarting, Some(failure)) = (node.phase, boot::final_failure(pass, node)) {
        return Some(failure.error.to_string());
    }
    let (status, log) = match &pass.observed.of(node).agent {
        _ if node.phase.is_leaving() => return None,
        AgentFact::Dead => return Some("it died".into()),
        AgentFact::Answers { status, log } if node.phase.is_up() => (status, log),
        _ => return None,
    };
    // Daemons that Muster itself is stopping and starting are no symptom.
    let is_slurmctld_restarting = pass.records.state.loaded.is_none();
    if pass.is_busy(&task) || (node.role == NodeRole::Controller && is_slurmctld_restarting) {
        return None;
    }
    if let Some(daemon) = status.daemons.iter().find(|daemon| daemon.given_up) {
        let code = daemon.last_exit_code.unwrap_or(-1);
        return Some(format!("{} keeps exiting, with code {code}{log}", daemon.name));
    }
    let has_daemon = status.daemons.iter().any(|daemon| daemon.name == node.role.daemon());
    (!has_daemon).then(|| "it did not finish booting".into())
}

fn restart<'a>(pass: &mut Pass<'a>, down: Vec<&'a Node>) {
    let mut stopped = Vec::new();
    for node in down {
        let why = reason_of(pass, node);
        if node.retired {
            evict::discard(pass, node, "an operator asked");
        } else if pass.observed.fleet.closed_hosts.contains_key(&node.host)
            || pass.observed.fleet.fenced.contains_key(&node.id)
        {
            evict::discard(pass, node, why);
        } else if pass.observed.of(node).is_stopped {
            stopped.push(node);
        } else {
            stop(pass, node);
        }
    }
    let (computes, others): (Vec<_>, Vec<_>) =
        stopped.into_iter().partition(|node| node.role == NodeRole::Compute);
    for node in fail_in_slurm(pass, computes).into_iter().chain(others) {
        if back_off::pending(pass, &node.name).is_none()
            && pass.transition(node, Transition::Restart)
        {
            pass.note("restart_node", &node.name, reason_of(pass, node));
        }
    }
}

/// The node is stopped first, or a slurmd that still runs could register and undo the `DOWN`.
fn stop(pass: &mut Pass, node: &Node) {
    let task = Task::Node(node.id.clone());
    match pass.running.get(&task).map(|started| &*started.action) {
        Some(Action::Stop(_)) => {}
        Some(_) => pass.cancel(&task),
        None => pass.start(task, Action::Stop(node.clone())),
    }
    pass.cancel(&Task::Files(node.id.clone()));
}

/// Sets the nodes `DOWN`, which requeues their jobs, and returns those that are down.
/// While Slurm cannot be told, a node waits, and that costs it no try.
fn fail_in_slurm<'a>(pass: &mut Pass<'a>, nodes: Vec<&'a Node>) -> Vec<&'a Node> {
    let just_failed = |node: &&Node| {
        let mut changes = pass.observed.slurm.done.iter();
        changes
            .any(|it| matches!(it, SlurmChange::Fail { nodes, .. } if nodes.contains(&node.name)))
    };
    let (mut known, unknown): (Vec<_>, Vec<_>) = nodes.into_iter().partition(just_failed);
    if unknown.is_empty() {
        return known;
    }
    let waits = unknown.iter().all(|node| back_off::pending(pass, &node.name).is_some());
    let view = if waits { pass.view(Needs::LOAD, super::RESYNC) } else { pass.poll(Needs::LOAD) };
    let Some(view) = view else { return known };
    let mut by_reason = std::collections::BTreeMap::<String, Vec<&Node>>::new();
    for node in unknown {
        let Some(state) = view.states.nodes.get(&node.name) else {
            known.push(node);
            continue;
        };
        let reason = match pass.records.state.failures.get(&node.name) {
            _ if state.is_closed_by_operator() => state.reason.clone(),
            Some(failure) if failure.is_persistent => {
                format!(
                    "Muster keeps trying: {}",
                    failure.reason.lines().next().unwrap_or_default()
                )
            }
            _ => REASON.into(),
        };
        if state.is_down() && state.has_reason(&reason) {
            known.push(node);
        } else {
            by_reason.entry(reason).or_default().push(node);
        }
    }
    for (reason, nodes) in by_reason {
        let nodes = names(nodes);
        requeue::record(pass, &view.load.batch_jobs_on(&nodes));
        pass.change_slurm(SlurmChange::Fail { nodes, reason });
    }
    known
}

fn reason_of<'a>(pass: &Pass<'a>, node: &Node) -> &'a str {
    pass.records.state.failures.get(&node.name).map_or("it was down", |failure| &failure.reason)
}
