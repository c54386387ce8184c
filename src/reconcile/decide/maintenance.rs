//! Getting off hardware that is fenced, or that has a maintenance window, without ending a job.
//!
//! From a window's creation, a reservation in Slurm keeps jobs from running into it. When its hosts
//! close, their nodes get successors as far as there is room. At its start, `drains` closes the rest,
//! and each goes when it is idle. Its name comes back afterwards, on a new node that has been checked.

use std::collections::BTreeSet;
use std::time::Duration;

use super::evict;
use super::pass::{Pass, RESYNC, names};
use crate::reconcile::action::{Needs, SlurmView};
use crate::reconcile::phase::ClusterPhase;
use crate::slurm::{Reservation, SlurmChange};
use crate::store::nodes::{Model as Node, NodeRole};
use crate::store::windows::{Window, WindowPhase};
use crate::words::some_of;

/// No event comes when a node falls idle.
const PACE: Duration = Duration::from_secs(2);

pub fn decide(pass: &mut Pass) {
    retire(pass);
    vacate(pass);
    reserve(pass);
}

/// The window that has closed the node's host, and has come furthest.
pub fn window_of<'a>(pass: &Pass<'a>, node: &Node) -> Option<&'a Window> {
    let windows = pass.observed.fleet.windows.iter();
    windows.filter(|window| window.closes(&node.host)).max_by_key(|window| window.phase)
}

pub fn is_under_way(pass: &Pass, node: &Node) -> bool {
    window_of(pass, node).is_some_and(|window| window.phase == WindowPhase::Active)
}

/// Why a retired node goes, for an event.
pub fn why_retired(pass: &Pass, node: &Node) -> &'static str {
    match (pass.observed.fleet.fenced.contains_key(&node.id), window_of(pass, node)) {
        (true, _) => "its hardware is fenced",
        (false, Some(_)) => "its host has a maintenance window",
        (false, None) => "an operator asked",
    }
}

/// A retired node gets a successor, and goes when it is idle. Without room for one, it stays.
fn retire(pass: &mut Pass) {
    let (records, fleet) = (pass.records, &pass.observed.fleet);
    if records.phase != ClusterPhase::Ready || (fleet.fenced.is_empty() && fleet.windows.is_empty())
    {
        return;
    }
    for node in records.nodes.iter().filter(|node| !node.retired && !node.phase.is_leaving()) {
        // A successor would not have an operator's drain, and a flex-start node's time would begin again.
        let is_drained = pass
            .observed
            .of(node)
            .last_slurm_state
            .as_ref()
            .is_some_and(|it| it.is_closed_by_operator());
        let may_move = !is_drained
            && !node.dynamic
            && records.target_of(node).is_some_and(|it| !it.is_flex_start());
        let why = match (fleet.fenced.get(&node.id), window_of(pass, node)) {
            (Some(fence), _) => fence.clone(),
            (None, Some(window)) if may_move => {
                format!("maintenance {}: {}", window.id, window.reason)
            }
            _ => continue,
        };
        pass.changes.retirements.push(node.id.clone());
        pass.note("retire_node", &node.name, &why);
    }
}

fn vacate(pass: &mut Pass) {
    let is_there = |node: &&Node| {
        node.role == NodeRole::Compute && node.phase.is_open() && is_under_way(pass, node)
    };
    let nodes = Vec::from_iter(pass.records.nodes.iter().filter(is_there));
    if nodes.is_empty() {
        return;
    }
    let Some(view) = pass.view(Needs::LOAD, PACE) else { return };
    let is_idle = |node: &Node| {
        view.states.nodes.get(&node.name).is_none_or(|it| it.is_drained()) && !view.load.is_on(node)
    };
    let gone =
        Vec::from_iter(nodes.into_iter().filter(|node| is_idle(node) && evict::evict(pass, node)));
    if !gone.is_empty() {
        pass.note("remove_node", &some_of(names(gone)), "its host is in maintenance");
    }
}

/// Each reservation that the cluster should have, with its window.
fn wanted<'a>(pass: &Pass<'a>, view: &SlurmView) -> Vec<(&'a Window, Reservation)> {
    let reservation = |window: &'a Window| {
        let is_there = |node: &&Node| {
            window.hosts.contains(&node.host)
                && !node.phase.is_leaving()
                && view.states.nodes.contains_key(&node.name)
        };
        let nodes = names(pass.records.nodes.iter().filter(is_there));
        (!nodes.is_empty()).then(|| (window, Reservation::for_maintenance(&window.id, nodes)))
    };
    pass.observed.fleet.windows.iter().filter_map(reservation).collect()
}

fn reserve(pass: &mut Pass) {
    let has_windows = !pass.observed.fleet.windows.is_empty();
    if !pass.records.state.may_have_reservations {
        if has_windows {
            pass.state().may_have_reservations = true;
        }
        return;
    }
    let Some(view) = pass.view(Needs::RESERVATIONS, RESYNC) else { return };
    let (wanted, found) =
        (wanted(pass, view), Vec::from_iter(view.reservations.iter().filter(|it| it.is_own())));
    for old in found.iter().filter(|old| wanted.iter().all(|(_, it)| it.name != old.name)) {
        pass.change_slurm(SlurmChange::DeleteReservation(old.name.clone()));
    }
    for (window, Reservation { name, nodes }) in wanted {
        match found.iter().find(|found| found.name == name) {
            Some(found) if BTreeSet::from_iter(&found.nodes) == BTreeSet::from_iter(&nodes) => {}
            Some(_) => pass.change_slurm(SlurmChange::MoveReservation { name, nodes }),
            None if window.phase == WindowPhase::Active => {}
            None => {
                let (start_time, end_time) = (window.start_time, window.end_time);
                pass.change_slurm(SlurmChange::ReserveForMaintenance {
                    name,
                    nodes,
                    start_time,
                    end_time,
                });
            }
        }
    }
    if !has_windows && found.is_empty() {
        pass.state().may_have_reservations = false;
    }
}

/// Whether a new node is in the reservation of each window on its host, so that jobs may reach it.
pub fn is_reserved(pass: &mut Pass, node: &Node) -> bool {
    let windows = pass.observed.fleet.windows.iter();
    let mut windows =
        windows.filter(|it| it.phase != WindowPhase::Active && it.hosts.contains(&node.host));
    node.role != NodeRole::Compute
        || windows.all(|window| {
            let name = Reservation::for_maintenance(&window.id, Vec::new()).name;
            let has_node = |it: &Reservation| it.name == name && it.nodes.contains(&node.name);
            pass.poll(Needs::RESERVATIONS)
                .is_some_and(|view| view.reservations.iter().any(has_node))
        })
}
