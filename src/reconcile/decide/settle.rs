//! What is left after an update: storage that only its old nodes were using. And the record of
//! whether any background work remains.

use super::pass::Pass;
use crate::reconcile::action::{Action, Task};
use crate::reconcile::phase::ClusterPhase;
use crate::reconcile::report::Standing;
use crate::reconcile::target::has_new_nodes;
use crate::store::nodes::Phase;

pub fn decide(pass: &mut Pass) {
    let records = pass.records;
    pass.report.is_releasing_storage = pass.running.contains_key(&Task::Storage);
    let (Some(spec), ClusterPhase::Ready) = (&records.spec, records.phase) else { return };
    if !records.state.targets.is_empty() || records.state.hook_trial.is_some() {
        (pass.state().targets, pass.state().hook_trial) = Default::default();
    }

    let is_met = records.targets.values().all(|target| {
        let members = target.group.members(&records.nodes);
        target.missing(&members) == 0
            && target.surplus(&members, |_| false).is_empty()
            && !has_new_nodes(&members)
    });
    let is_any_leaving = records.nodes.iter().any(|node| {
        node.phase == Phase::Evicted || (node.phase == Phase::Stopping && !node.dynamic)
    });
    let is_evicting = !pass.observed.fleet.evicted.is_empty();
    if !records.row.unsettled {
        if !is_met || is_any_leaving || is_evicting {
            pass.changes.is_unsettled = Some(true);
        }
        return;
    }

    let held = records.resources.iter().map(|resource| resource.resource_name());
    let unused = held.filter(|name| name.kind.is_storage() && spec.resource(name).is_none());
    let (names, mounted): (Vec<_>, Vec<_>) =
        unused.partition(|name| records.nodes_mounting(name).is_empty());
    let is_revoked = pass.observed.completed.get(&Task::Storage) == Some(&records.state.generation);
    let revokes_access = !spec.has_shares();
    if !names.is_empty() || (revokes_access && !is_revoked) {
        return pass.start(Task::Storage, Action::ReleaseStorage { names, revokes_access });
    }
    let is_done = |standing: &Standing| *standing == Standing::done();
    let is_settled = is_met
        && !is_any_leaving
        && !is_evicting
        && !pass.has_moved_any()
        && mounted.is_empty()
        && records.state.slurm.closing.is_empty()
        && records.state.removed_names.is_empty()
        && pass.report.is_in_sync
        && pass.report.groups.values().all(is_done)
        && !pass.report.is_releasing_storage;
    if is_settled {
        pass.changes.is_unsettled = Some(false);
    }
}
