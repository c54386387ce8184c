//! Slurm's partitions. They change through `scontrol` and not by a reconfiguration, which can stall
//! or harm running jobs, and `slurm.conf` is kept to match.

use super::pass::Pass;
use crate::reconcile::action::{Needs, SlurmView, Task};
use crate::reconcile::phase::ClusterPhase;
use crate::slurm::{PartitionState, SlurmChange};

const STATE: &str = "State";

pub fn decide(pass: &mut Pass) {
    let (records, state) = (pass.records, &pass.records.state);
    if !state.slurm.closing.is_subset(&state.closed_partitions) {
        // One last view is needed, since from then on a closed partition is taken for Muster's doing.
        if pass.poll(Needs::STATES).is_some() {
            pass.state().closed_partitions.extend(state.slurm.closing.iter().cloned());
        }
        pass.report.is_in_sync = false;
    }
    if let Some(view) = pass.view_if_read() {
        learn_operators_states(pass, view);
    }
    // A slurmctld that restarts reads its partitions from its file, so the file comes first.
    if records.needs_restart() || !pass.controller_has_files() {
        pass.report.is_in_sync = false;
        return;
    }
    let wanted = &pass.observed.rendering.partitions;
    let are_set = pass.observed.slurm.partitions.as_ref().is_some_and(|known| {
        wanted.iter().all(|(id, wanted)| differences(wanted, known.get(id)).is_empty())
    });
    if !are_set {
        pass.report.is_in_sync = false;
        // New dynamic slots must be gated, which takes a view, before a partition offers them to jobs.
        let needs_view =
            pass.observed.slurm.partitions.is_none() || !records.dynamic_slots.is_empty();
        if !needs_view || pass.poll(Needs::STATES).is_some() {
            set_settings(pass);
        }
    }
    set_states(pass);
    if !state.slurm.closing.is_empty() {
        await_closing_jobs(pass);
    }
}

/// The state of a partition that Muster has not closed is the operator's choice.
fn learn_operators_states(pass: &mut Pass, view: &SlurmView) {
    let state = &pass.records.state;
    for id in state.slurm.partitions.keys().filter(|id| !state.closed_partitions.contains(*id)) {
        let Some(seen) = view.states.partitions.get(id).map(|partition| partition.state) else {
            continue;
        };
        if state.operator_partitions.get(id).copied().unwrap_or_default() != seen {
            match seen {
                PartitionState::Up => pass.state().operator_partitions.remove(id),
                _ => pass.state().operator_partitions.insert(id.clone(), seen),
            };
        }
    }
}

type Settings = crate::slurm::PartitionConf;

/// Only what Muster has changed is sent, so that an operator's other changes stay.
fn differences(wanted: &Settings, known: Option<&Settings>) -> Settings {
    let mut changed = wanted.clone();
    if let Some(known) = known {
        changed.retain(|key, value| key != STATE && known.get(key) != Some(value));
    }
    changed
}

fn set_settings(pass: &mut Pass) {
    let Some(known) = &pass.observed.slurm.partitions else { return };
    let mut has_changed = false;
    for (id, wanted) in &pass.observed.rendering.partitions {
        let (settings, exists) = (differences(wanted, known.get(id)), known.contains_key(id));
        if !settings.is_empty() {
            has_changed |= exists;
            change(pass, SlurmChange::SetPartition { id: id.clone(), settings, exists });
        }
    }
    // Slurm holds a job for good once its partition has no node that suits it.
    let may_have_jobs =
        pass.records.phase.is_in_service() || !pass.records.state.undeleted_volumes.is_empty();
    if has_changed && may_have_jobs {
        pass.change_slurm(SlurmChange::ReleaseHeld("BadConstraints".into()));
    }
}

/// Closes, opens again or deletes the partitions whose state Muster has taken into its own hands.
/// Partitions that an operator made are never among them.
fn set_states(pass: &mut Pass) {
    let state = &pass.records.state;
    if state.closed_partitions.is_empty() {
        return;
    }
    let Some(view) = pass.poll(Needs::STATES) else { return };
    for id in &state.closed_partitions {
        let wanted = pass.observed.rendering.partitions.get(id).and_then(|it| it.get(STATE));
        match (wanted, view.states.partitions.get(id)) {
            (None, Some(_)) => change(pass, SlurmChange::DeletePartition(id.clone())),
            (None, None) => {
                pass.state().closed_partitions.remove(id);
                pass.state().operator_partitions.remove(id);
            }
            (Some(wanted), Some(seen)) if wanted != seen.state.as_str() => {
                let settings = [(STATE.into(), wanted.clone())].into();
                change(pass, SlurmChange::SetPartition { id: id.clone(), settings, exists: true });
            }
            (Some(_), Some(_)) if !state.slurm.closing.contains(id) => {
                pass.state().closed_partitions.remove(id);
            }
            (Some(_), _) => {}
        }
    }
}

fn change(pass: &mut Pass, change: SlurmChange) {
    pass.report.is_in_sync = false;
    pass.report_failure(&Task::Change(change.clone()));
    pass.change_slurm(change);
}

/// Reports the jobs of closing partitions, and in the background removes those that have none.
fn await_closing_jobs(pass: &mut Pass) {
    let closing = &pass.records.state.slurm.closing;
    let Some(view) = pass.poll(Needs::LOAD) else { return };
    let is_closed = |id| view.states.partitions.get(id).is_none_or(|it| !it.state.takes_jobs());
    if !closing.iter().all(is_closed) {
        return;
    }
    let jobs = view.load.jobs.iter().filter(|job| closing.iter().any(|id| job.is_in(id)));
    pass.report.closing_jobs = Some(jobs.cloned().collect());
    if pass.records.phase == ClusterPhase::Ready {
        pass.state().remove_empty_partitions(&view.load.jobs);
    }
}
