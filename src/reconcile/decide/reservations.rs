//! Slurm's reservations list nodes by name, so each follows a replaced node to a successor.

use super::pass::{Pass, RESYNC};
use crate::reconcile::action::Needs;
use crate::reconcile::target::{Group, has_new_nodes};
use crate::slurm::SlurmChange;
use crate::store::nodes::{Model as Node, NodeRole, Phase};

/// Call this as a static node goes. The successor of an outdated one may have another name.
pub fn record_if_replaced(pass: &mut Pass, node: &Node) {
    let target = pass.records.target_of(node).filter(|_| node.role == NodeRole::Compute);
    if target.is_some_and(|target| !target.is_current(node) && target.count > 0) {
        pass.state().replaced.insert(node.name.clone(), node.nodeset.clone());
    }
}

pub fn decide(pass: &mut Pass) {
    let (records, replaced) = (pass.records, &pass.records.state.replaced);
    let is_gone = |name: &String| records.node_named(name).is_none();
    for name in replaced.keys() {
        // On a full fleet the successor takes the very same name.
        if records.node_named(name).is_some_and(|node| node.phase == Phase::Serving) {
            pass.state().replaced.remove(name);
        }
    }
    if !replaced.keys().any(is_gone) {
        return;
    }
    let Some(view) = pass.view(Needs::RESERVATIONS, RESYNC) else { return };
    let operators = view.reservations.iter().filter(|it| !it.is_own());
    let is_reserved = |name: &String| operators.clone().any(|it| it.nodes.contains(name));
    let mut taken: Vec<&String> = Vec::new();
    for name in replaced.keys().filter(|name| is_gone(name) && !is_reserved(name)) {
        pass.state().replaced.remove(name);
    }
    for reservation in operators.clone() {
        let mut nodes = reservation.nodes.clone();
        for (name, nodeset) in replaced.iter().filter(|(name, _)| reservation.nodes.contains(name))
        {
            let Some(target) = records.targets.get(&Group::Nodeset(nodeset.clone())) else {
                pass.state().replaced.remove(name);
                continue;
            };
            let members = target.group.members(&records.nodes);
            if !is_gone(name) || target.missing(&members) > 0 || has_new_nodes(&members) {
                continue;
            }
            let is_free = |node: &&Node| {
                target.is_current(node) && !node.dynamic && !nodes.contains(&node.name)
            };
            let is_busy =
                |node: &Node| view.states.nodes.get(&node.name).is_none_or(|it| !it.is_idle());
            let successor = members.into_iter().filter(is_free).min_by_key(|node| {
                (is_reserved(&node.name) || taken.contains(&&node.name), is_busy(node))
            });
            match successor {
                Some(successor) => {
                    nodes.retain(|other| other != name);
                    nodes.push(successor.name.clone());
                    taken.push(&successor.name);
                }
                // The nodeset has shrunk too far, as the update's plan said.
                None => drop(pass.state().replaced.remove(name)),
            }
        }
        if nodes != reservation.nodes {
            pass.change_slurm(SlurmChange::MoveReservation {
                name: reservation.name.clone(),
                nodes,
            });
        }
    }
}
