//! Operators' orders to drain and resume nodes. Each is kept until slurmctld has saved it.

use std::time::Duration;

use super::drains::{DRAIN_REASON, PING_WITHIN, own_reason};
use super::pass::{Pass, RESYNC, SILENCE};
use crate::clock;
use crate::reconcile::action::{Needs, SlurmView};
use crate::reconcile::observed::AgentFact;
use crate::reconcile::state::{NodeOrder, UnsavedOrder};
use crate::slurm::{NodeState, SlurmChange};
use crate::store::nodes::Phase;

/// slurmctld saves a change up to five seconds late, and forgets it if it dies before that.
const SAVED_WITHIN: Duration = Duration::from_secs(7);

pub fn decide(pass: &mut Pass) {
    repeat_unsaved(pass);
    carry_out(pass);
}

/// Gives an order again only after a death, so that a later `scontrol` is not undone.
fn repeat_unsaved(pass: &mut Pass) {
    let records = pass.records;
    let controller = records.controller().filter(|node| node.phase == Phase::Serving);
    let is_known = controller
        .is_some_and(|node| matches!(pass.observed.of(node).agent, AgentFact::Answers { .. }));
    for (name, unsaved) in &records.state.unsaved_orders {
        let is_superseded = records.state.node_orders.contains_key(name)
            || records.node_named(name).is_some_and(|node| node.retired);
        let is_lost =
            controller.is_none() || (is_known && slurmctld_deaths(pass) != unsaved.deaths);
        if is_lost && !is_superseded {
            pass.state().node_orders.insert(name.clone(), unsaved.order.clone());
        }
        if is_lost || is_superseded || (is_known && is_saved(pass, name, unsaved)) {
            pass.state().unsaved_orders.remove(name);
        }
    }
}

fn is_saved(pass: &mut Pass, name: &str, unsaved: &UnsavedOrder) -> bool {
    let is_in_effect = |view: &SlurmView| {
        let is_drained = view.states.nodes.get(name).is_some_and(NodeState::is_drained_by_others);
        view.begin_time >= clock::after(unsaved.time, SAVED_WITHIN)
            && is_drained == (unsaved.order != NodeOrder::Resume)
    };
    // A frozen agent has not told of a death yet, but it is known to be frozen after a resync.
    pass.has_passed(RESYNC + 2 * SILENCE, unsaved.time)
        || (pass.has_passed(SAVED_WITHIN, unsaved.time)
            && pass.view(Needs::STATES, SAVED_WITHIN).is_some_and(is_in_effect))
}

fn slurmctld_deaths(pass: &Pass) -> Option<u32> {
    Some(pass.observed.of(pass.records.controller()?).daemon("slurmctld")?.deaths)
}

fn carry_out(pass: &mut Pass) {
    let records = pass.records;
    for (name, order) in &records.state.node_orders {
        let (node, nodes) = (records.node_named(name), vec![name.clone()]);
        let is_dynamic = records.dynamic_slots.contains_key(name);
        if node.is_none() && !is_dynamic {
            // The order waits for the lost node's successor.
            if !records.state.vacancies.contains_key(name) {
                pass.state().node_orders.remove(name);
            }
            continue;
        }
        let Some(view) = pass.poll(Needs::STATES) else { continue };
        let Some(state) = view.states.nodes.get(name) else { continue };
        // Slurm forgets a node's drain at the moment when it is forced to sleep.
        if node.is_none_or(|node| node.phase.is_leaving()) && state.is_awake() {
            continue;
        }
        let is_open = node.is_some_and(|node| own_reason(pass, node).is_none());
        let change = match order {
            NodeOrder::Drain { reason } if state.is_drained() && state.has_reason(reason) => None,
            NodeOrder::Drain { reason } => {
                Some(SlurmChange::Drain { nodes, reason: reason.clone() })
            }
            NodeOrder::Resume if state.is_down() && state.is_closed_by_operator() => {
                Some(SlurmChange::Reopen(nodes))
            }
            NodeOrder::Resume if !state.is_drained_by_others() => None,
            NodeOrder::Resume if is_open => Some(SlurmChange::Undrain(nodes)),
            // The drain becomes Muster's, whose other rules decide whether the node may have jobs.
            NodeOrder::Resume => Some(SlurmChange::Drain { nodes, reason: DRAIN_REASON.into() }),
        };
        let undrain_time = pass.observed.slurm.undrain_times.get(name);
        match change {
            Some(change) => pass.change_slurm(change),
            None if undrain_time.is_some_and(|time| !pass.has_passed(PING_WITHIN, *time)) => {}
            None => {
                let unsaved = UnsavedOrder {
                    order: order.clone(),
                    time: pass.now,
                    deaths: slurmctld_deaths(pass),
                };
                pass.state().node_orders.remove(name);
                pass.state().unsaved_orders.insert(name.clone(), unsaved);
            }
        }
    }
}
