//! Bringing each group to its target without ending a job: grow first, then drain, then remove.
//!
//! The same rules do a step, undo it (with the old target), and finish it in the background.

use super::pass::Pass;
use super::{check, grow, shrink};
use crate::reconcile::action::{Needs, Task};
use crate::reconcile::phase::{ClusterPhase, Transition};
use crate::reconcile::report::Standing;
use crate::reconcile::state::Offer;
use crate::reconcile::target::{Group, Stage, Target, has_new_nodes};
use crate::store::nodes::{Model as Node, NodeRole, Phase};

pub fn decide(pass: &mut Pass) {
    let records = pass.records;
    for task in pass.running.keys() {
        if let Task::HealthCheck(group) = task {
            check::cancel_if_outdated(pass, group);
        }
    }
    check::report_direct_checks(pass);
    // Counts are made from the records, so those must first catch up with any transition.
    let is_stale = pass.has_moved_any();
    for target in records.targets.values() {
        let standing = if is_stale { Standing::working() } else { converge(pass, target) };
        pass.report.groups.insert(target.group.clone(), standing);
    }
    for group in records.state.avoided_hardware.keys().filter(|_| !is_stale) {
        let members = group.members(&records.nodes);
        let is_replacing = |it: &Target| it.missing(&members) > 0 || has_new_nodes(&members);
        if !records.targets.get(group).is_some_and(is_replacing) {
            pass.state().avoided_hardware.remove(group);
        }
    }
    for (name, vacancy) in &records.state.vacancies {
        let is_filled = records.node_named(name).is_some_and(|node| node.phase.has_served());
        let is_unneeded = records.phase == ClusterPhase::Ready
            && !records.state.removed_names.contains(name)
            && records.node_named(name).is_none()
            && records
                .targets
                .get(&vacancy.group)
                .is_none_or(|target| target.missing(&target.group.members(&records.nodes)) == 0);
        if !is_stale && (is_filled || is_unneeded) {
            pass.state().vacancies.remove(name);
        }
    }
}

fn converge<'a>(pass: &mut Pass<'a>, target: &'a Target) -> Standing {
    let members = target.group.members(&pass.records.nodes);
    if let Some(standing) = await_queued_jobs(pass, target) {
        return standing;
    }
    if target.stage != Stage::Hold && target.group != Group::Controller {
        if !target.is_canary {
            offer_dynamic_nodes(pass, target);
        }
        if tidy(pass, target, &members) {
            return Standing::working();
        }
    }
    let growth = grow::grow(pass, target, &members);
    match target.stage {
        _ if target.group == Group::Controller => growth,
        Stage::Drain if has_new_nodes(&members) || grow::is_failing(pass, target, &members) => {
            growth
        }
        Stage::Drain => shrink::drain(pass, target, &members),
        Stage::Settle if growth == Standing::done() => shrink::remove(pass, target, &members),
        _ => growth,
    }
}

/// Removes the surplus nodes that never served, since they hold no job and may hold the room that
/// is needed. Takes back draining nodes that are wanted after all. Says whether it did either.
fn tidy<'a>(pass: &mut Pass<'a>, target: &Target, members: &[&'a Node]) -> bool {
    let surplus = target.surplus(members, |_| false);
    // While the new nodes fail, the old ones are all that the group has.
    let keeps_old = grow::is_failing(pass, target, members);
    let mut has_moved = false;
    for node in members {
        let is_surplus = surplus.iter().any(|other| other.id == node.id);
        has_moved |= match node.phase {
            Phase::Placed | Phase::Joined if is_surplus && !node.dynamic => {
                pass.transition(node, Transition::Remove)
            }
            Phase::Draining if !is_surplus || keeps_old => {
                pass.transition(node, Transition::CancelDrain)
            }
            _ => false,
        };
    }
    has_moved
}

/// A nodeset that an undone update had added stays for the jobs that were queued for it meanwhile.
fn await_queued_jobs(pass: &mut Pass, target: &Target) -> Option<Standing> {
    let (records, layout) = (pass.records, &pass.records.state.slurm);
    let Group::Nodeset(id) = &target.group else { return None };
    if target.stage != Stage::Settle || records.spec.as_ref()?.nodesets.contains_key(id) {
        return None;
    }
    let has_it = |partition: &&String| {
        layout.partitions.get(*partition).is_some_and(|it| it.nodesets.contains(id))
    };
    let closing = Vec::from_iter(layout.closing.iter().filter(has_it));
    if closing.is_empty() {
        return None;
    }
    let Some(view) = pass.poll(Needs::LOAD) else { return Some(Standing::Unknown) };
    let mut waiting = view.load.jobs.iter().filter(|job| job.is_pending());
    let members = target.group.members(&records.nodes).into_iter();
    let lingering = members.filter(|it| it.role == NodeRole::Compute).map(|it| it.name.clone());
    waiting
        .any(|job| closing.iter().any(|partition| job.is_in(partition)))
        .then(|| Standing::Done { lingering: lingering.collect() })
}

/// Lets jobs have the target's dynamic nodes, and no others of its nodeset.
fn offer_dynamic_nodes(pass: &mut Pass, target: &Target) {
    let (Group::Nodeset(id), state) = (&target.group, &pass.records.state) else { return };
    let slots = state.slurm.nodesets.get(id).into_iter();
    let slots = slots.flat_map(|slots| slots.for_dynamic(&target.template.machine));
    let offer = match (state.offers.get(id), target.dynamic_count) {
        (None, 0) => return,
        // The template stays, since a job may already have been given one of the nodes.
        (Some(last), 0) => Offer { slots: Default::default(), ..last.clone() },
        (_, count) => {
            Offer { slots: slots.take(count).collect(), template: target.template.clone() }
        }
    };
    if state.offers.get(id) != Some(&offer) {
        pass.state().offers.insert(id.clone(), offer);
        pass.state().failures.remove(&target.group.to_string());
    }
}
