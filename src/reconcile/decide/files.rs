//! Every node's files converge on the rendering. A missed write is only a difference in digests,
//! which the first pass after the node answers again will see.

use super::pass::Pass;
use crate::reconcile::action::{Action, Task};
use crate::reconcile::hosts::MAX_NAMES_IN_HOSTS_FILE;
use crate::reconcile::observed::{AgentFact, Boot, Restart};
use crate::reconcile::render::Part;
use crate::store::nodes::{Model as Node, NodeRole, Phase};

pub fn decide(pass: &mut Pass) {
    let (records, observed) = (pass.records, pass.observed);
    // Check, then publish: no node gets settings that slurmctld has not started with.
    let is_accepted =
        !records.needs_restart() || observed.slurm.restart_of(records) >= Some(Restart::Restarted);
    pass.report.is_in_sync &= !records.needs_restart();
    if !records.state.has_name_service && needs_name_service(pass) {
        pass.state().has_name_service = true;
    }
    // A compute node keeps the names that it has until there is a directory to ask.
    let has_directory = is_directory_current(pass);
    for node in records.nodes.iter().filter(|node| takes_files(pass, node)).collect::<Vec<_>>() {
        let (facts, task) = (observed.of(node), Task::Files(node.id.clone()));
        let is_due = |part: &Part| {
            (is_accepted || *part != Part::Slurm)
                && (has_directory || *part != Part::Hosts || node.role != NodeRole::Compute)
                && !observed.rendering.is_held(*part, node, &facts.files)
        };
        let mut parts = Vec::from_iter(Part::ALL.into_iter().filter(is_due));
        if parts.is_empty() {
            continue;
        }
        for part in &parts {
            let has_it = pass.has_files(node, *part);
            pass.report.is_in_sync &= has_it;
            pass.report.are_users_in_sync &= has_it || *part != Part::Users;
        }
        if pass.failure(&task).is_some_and(|failure| !failure.error.is_transient()) {
            pass.report_failure(&task);
        }
        // Every other try leaves the names out, so that a port which is taken keeps no deleted user in.
        if parts.len() > 1 && pass.failure(&task).is_some_and(|failure| failure.tries % 2 == 1) {
            parts.retain(|part| *part != Part::Hosts);
        }
        if matches!(facts.agent, AgentFact::Answers { .. }) {
            let held = facts.files.clone();
            pass.start(task, Action::WriteFiles { node: node.clone(), parts, held });
        }
    }
}

/// Whether the controller's table has the present addresses, if the cluster has a name service.
pub fn is_directory_current(pass: &mut Pass) -> bool {
    let controller = pass.records.controller().filter(|_| pass.records.state.has_name_service);
    controller.is_none_or(|node| !takes_files(pass, node) || pass.has_files(node, Part::Hosts))
}

/// Whether the cluster is large, and every agent is known to be new enough.
fn needs_name_service(pass: &Pass) -> bool {
    let can_serve_names = |node: &Node| matches!(&pass.observed.of(node).agent, AgentFact::Answers { status, .. } if status.can_serve_names());
    pass.observed.rendering.addresses.len() > MAX_NAMES_IN_HOSTS_FILE
        && pass.records.controller().is_some_and(can_serve_names)
        && pass
            .records
            .nodes
            .iter()
            .all(|node| !pass.observed.of(node).expects_agent() || can_serve_names(node))
}

/// A booting node gets its first files as part of its boot.
pub fn takes_files(pass: &Pass, node: &Node) -> bool {
    match node.phase {
        Phase::Placed | Phase::Restarting => pass.observed.of(node).boot > Boot::Launched,
        phase => phase.is_up(),
    }
}

/// Whether every node that answers has this part of its files.
pub fn is_everywhere(pass: &mut Pass, part: Part) -> bool {
    let records = pass.records;
    records.nodes.iter().all(|node| !takes_files(pass, node) || pass.has_files(node, part))
}
