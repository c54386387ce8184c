//! Restarting slurmctld for the few changes that it cannot take while it runs, and moving the
//! controller to another host.
//!
//! A job that is allocated while slurmctld shuts down never launches, so scheduling is paused
//! first. Submitting keeps working: Slurm's commands wait for the controller to return.

use super::pass::Pass;
use super::{files, maintenance};
use crate::reconcile::action::{Action, Needs, Task};
use crate::reconcile::observed::{AgentFact, HostClosure, Restart};
use crate::reconcile::phase::Transition;
use crate::reconcile::render::Part;
use crate::reconcile::target::Group;
use crate::store::nodes::{Model as Node, Phase};

/// Records the release that a controller has said it has. Nodes of other images keep the one before.
pub fn follow_release(pass: &mut Pass) {
    let (records, old) = (pass.records, &pass.records.state);
    let Some(version) = pass.observed.slurm_version.filter(|it| *it != old.slurm_version) else {
        return;
    };
    let is_remote = pass.observed.provider.is_remote;
    let state = pass.state();
    state.slurm_version = version;
    if is_remote {
        state.address_cache = state.address_cache.for_release(version);
    }
    let own = records.controller().and_then(|node| old.template_of(node));
    let earlier = old.upgrade.as_ref().map(|upgrade| upgrade.from);
    for (digest, template) in &old.templates {
        if own.is_some_and(|own| own.has_same_image(template)) {
            state.releases.insert(digest.clone(), version);
        } else if let Some(earlier) = earlier {
            state.releases.entry(digest.clone()).or_insert(earlier);
        }
    }
}

pub fn decide(pass: &mut Pass) {
    let records = pass.records;
    if records.state.loaded_before_move.as_ref().is_some_and(|it| *it != records.layout_digest) {
        pass.state().loaded_before_move = None;
    }
    let is_alive = |node: &&Node| pass.observed.of(node).agent != AgentFact::Dead;
    match records.controller().filter(is_alive).map(|node| (node, node.phase)) {
        Some((node, Phase::Draining)) => hand_over(pass, node),
        // The successor has started from the same layout. Another restart would only fail users' commands.
        Some((_, Phase::Serving)) if records.state.loaded_before_move.is_some() => {
            pass.state().loaded = pass.state().loaded_before_move.take();
        }
        Some((_, Phase::Serving)) if records.needs_restart() => restart(pass),
        Some((node, Phase::Serving)) => move_if_asked(pass, node),
        // In a create that the first release began, the controller is still `Joined`.
        Some((node, Phase::Joined)) => drop(pass.transition(node, Transition::Admit)),
        _ => {
            pass.cancel(&Task::Slurmctld);
            let mut subjects =
                [records.name.controller(), Group::Controller.to_string()].into_iter();
            let failure = subjects.find_map(|subject| records.state.failures.get(&subject));
            let why = failure.map(|failure| format!(": {}", failure.reason)).unwrap_or_default();
            pass.report.outage = Some(format!("the controller is not up{why}"));
        }
    }
}

fn restart(pass: &mut Pass) {
    let records = pass.records;
    pass.report_failure(&Task::Slurmctld);
    if pass.is_busy(&Task::Slurmctld) {
        return;
    }
    match (pass.observed.slurm.restart_of(records), &records.state.loaded) {
        // Most mistakes show here, and then the running slurmctld is never touched.
        (None, _) => pass.start(Task::Slurmctld, Action::CheckSettings),
        (Some(_), Some(_)) => drop(pause(pass)),
        (Some(Restart::SettingsChecked), None) => {
            // A write of the controller's files that was under way could land on top of the new ones.
            let write = records.controller().map(|node| Task::Files(node.id.clone()));
            if !pass.is_busy(&Task::Slurm) && !write.is_some_and(|task| pass.is_busy(&task)) {
                pass.start(Task::Slurmctld, Action::RestartSlurmctld);
            }
        }
        // slurmd forwards messages by its own table of nodes, which it must read again.
        (Some(Restart::Restarted), None) if files::is_everywhere(pass, Part::Slurm) => {
            pass.start(Task::Slurmctld, Action::Reconfigure);
        }
        (Some(Restart::Restarted), None) => {}
        // `partitions` then opens the partitions again.
        (Some(Restart::Reconfigured), None) => {
            pass.state().loaded = Some(records.layout_digest.clone());
        }
    }
}

/// Records that slurmctld is about to stop, and says whether it did. That waits for a fresh view,
/// from which `partitions` and `drains` first save what an operator has closed.
fn pause(pass: &mut Pass) -> bool {
    let may_stop = match pass.poll(Needs::STATES) {
        Some(view) => !view.states.nodes.values().any(|state| state.is_down_by_operator()),
        // No view will come while `slurm.conf` breaks every command, which the restart is to mend.
        None => pass.observed.is_slurm_unusable(),
    };
    if !may_stop {
        return false;
    }
    let state = pass.state();
    state.loaded = None;
    state.closed_partitions.extend(state.slurm.partitions.keys().cloned());
    true
}

/// The queue is on a volume, so the controller can move. It does so only when there is room, since
/// the cluster is down from its stop until its successor's start.
fn move_if_asked<'a>(pass: &mut Pass<'a>, node: &'a Node) {
    let fleet = &pass.observed.fleet;
    let why = match fleet.closed_hosts.get(&node.host) {
        _ if node.retired => maintenance::why_retired(pass, node),
        Some(HostClosure::Cordoned) => "its host is cordoned",
        _ => return,
    };
    let phase = pass.records.phase;
    let has_room = fleet.room.get(&Group::Controller).is_some_and(|room| room.fitting > 0);
    if has_room && phase.is_in_service() && !phase.has_operation() && begin_move(pass, node) {
        pass.note("replace_node", &node.name, why);
    }
}

/// Records that the controller is about to stop for good, and says whether it did.
pub fn begin_move<'a>(pass: &mut Pass<'a>, node: &'a Node) -> bool {
    let has_paused = !pass.has_moved(node) && pause(pass);
    if has_paused {
        pass.state().loaded_before_move = Some(pass.records.layout_digest.clone());
        pass.transition(node, Transition::Drain);
    }
    has_paused
}

fn hand_over<'a>(pass: &mut Pass<'a>, node: &'a Node) {
    if pass.observed.of(node).is_stopped {
        pass.transition(node, Transition::Remove);
    } else {
        pass.start(Task::Slurmctld, Action::StopSlurmctld(node.clone()));
    }
}
