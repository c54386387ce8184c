//! Giving the controller another image, one stage at a time, and taking that back.
//!
//! Going back is only a new controller of the old image: its own start restores the accounting, and
//! the queue was never touched. See `slurm/upgrade.sh`.

use super::pass::Pass;
use super::{controller, files};
use crate::error::Kind;
use crate::reconcile::action::{Action, Task};
use crate::reconcile::decision::{Gang, PlacementRequest};
use crate::reconcile::observed::{AgentFact, Boot};
use crate::reconcile::phase::Transition;
use crate::reconcile::render::Part;
use crate::reconcile::report::Standing;
use crate::reconcile::target::Group;
use crate::reconcile::upgrade::{Upgrade, UpgradeStage};
use crate::store::nodes::{Model as Node, NodeRole, Phase};

/// Says whether it has taken charge of the controller, which `controller` must then leave alone.
pub fn decide(pass: &mut Pass) -> bool {
    let records = pass.records;
    let Some((upgrade, node)) = records.state.upgrade.as_ref().zip(records.controller()) else {
        return false;
    };
    let is_wanted = records.target_of(node).is_none_or(|target| target.digest == node.template);
    if node.phase.is_leaving() {
        keep_room(pass, node);
        return false;
    }
    match records.pending_upgrade() {
        Some(_) if !upgrade.is_copied => upgrade.goal >= UpgradeStage::Copy && copy(pass, node),
        _ if !is_wanted => pass.transition(node, Transition::Remove),
        Some(_) => try_daemons(pass, upgrade, node),
        None if upgrade.is_copied && node.phase == Phase::Draining => {
            pass.transition(node, Transition::Remove)
        }
        None => {
            if node.phase == Phase::Serving {
                finish(pass, upgrade, node);
            }
            false
        }
    }
}

/// The successor is placed as the old controller is released, so that nobody else gets the room.
fn keep_room(pass: &mut Pass, node: &Node) {
    if let Some(target) =
        pass.records.target_of(node).filter(|_| pass.changes.releases.contains(&node.id))
    {
        let gang = Gang {
            target: target.clone(),
            is_dynamic: false,
            slots: vec![0],
            more: 0,
            spare_slots: Vec::new(),
            needed_until: None,
        };
        let task = Task::Place(Group::Controller);
        pass.changes.placements.push(PlacementRequest { task, gangs: vec![gang], event: None });
    }
}

fn copy<'a>(pass: &mut Pass<'a>, node: &'a Node) -> bool {
    let facts = pass.observed.of(node);
    let fleet = &pass.observed.fleet;
    let is_trapped = fleet.closed_hosts.contains_key(&node.host)
        && fleet.room.get(&Group::Controller).is_some_and(|room| room.fitting == 0);
    match node.phase {
        _ if facts.agent == AgentFact::Dead => return false,
        // Neither the new controller nor the old one could be placed again.
        Phase::Serving if is_trapped => {
            pass.report.upgrade = Standing::Failed(Kind::Precondition.because(format!(
                "the controller's host {} takes no new nodes, and no other has room for a controller",
                node.host
            )));
        }
        Phase::Serving if !pass.records.needs_restart() => {
            // Every node must first know the address at which the successor will answer.
            if files::is_everywhere(pass, Part::Hosts) {
                controller::begin_move(pass, node);
            }
        }
        Phase::Draining if facts.upgrade_stage == Some(UpgradeStage::Copy) => {
            pass.state().upgrade.iter_mut().for_each(|upgrade| upgrade.is_copied = true);
        }
        Phase::Draining => {
            pass.report.upgrade = match pass.failure(&Task::Slurmctld) {
                Some(failure) => Standing::Failed(failure.error.clone()),
                None => {
                    pass.start(Task::Slurmctld, Action::Upgrade(node.clone(), UpgradeStage::Copy));
                    Standing::Working("stopping the controller, and copying its state".into())
                }
            };
        }
        _ => return false,
    }
    true
}

fn try_daemons(pass: &mut Pass, upgrade: &Upgrade, node: &Node) -> bool {
    let (records, facts, task) =
        (pass.records, pass.observed.of(node), Task::Node(node.id.clone()));
    if upgrade.goal == UpgradeStage::Copy || facts.upgrade_stage >= Some(upgrade.goal) {
        pass.report.upgrade = Standing::done();
        return true;
    }
    let (Boot::Prepared(_), Some(release)) = (facts.boot, facts.release) else { return false };
    if pass.failure(&task).is_some() {
        return true;
    }
    if let Err(error) = records.state.check_upgrade(&records.nodes, upgrade.from, release) {
        pass.fail_boot(node, error);
        return true;
    }
    let stage = facts.upgrade_stage.map_or(UpgradeStage::Slurmdbd, |_| UpgradeStage::Slurmctld);
    pass.start(task, Action::Upgrade(node.clone(), stage));
    pass.report.upgrade = Standing::Working(match stage {
        UpgradeStage::Slurmdbd => format!("slurmdbd {release} is reading the accounting"),
        _ => format!("slurmctld {release} is reading a copy of the queue"),
    });
    true
}

fn finish(pass: &mut Pass, upgrade: &Upgrade, node: &Node) {
    pass.state().upgrade = None;
    let (from, to) = (upgrade.from, pass.records.state.slurm_version);
    if node.template == upgrade.digest {
        pass.note(
            "upgrade_controller",
            &node.name,
            &format!("it has a new image; Slurm was {from}, and is {to}"),
        );
    } else if upgrade.is_copied {
        pass.note(
            "restore_controller",
            &node.name,
            &format!("it has its old image and state, with Slurm {from}"),
        );
    }
}

/// Whether the controller must not start slurmctld yet.
pub fn holds_back(pass: &Pass) -> bool {
    pass.records.pending_upgrade().is_some_and(|upgrade| upgrade.is_copied)
}

/// Records the release of a node that has been launched, and says whether its boot may go on.
pub fn suits_controller(pass: &mut Pass, node: &Node) -> bool {
    let (state, release) = (&pass.records.state, pass.observed.of(node).release);
    let Some(release) = release.filter(|_| node.role != NodeRole::Controller) else { return true };
    if state.releases.get(&node.template) != Some(&release) {
        pass.state().releases.insert(node.template.clone(), release);
    }
    let controller = state.slurm_version;
    // A login node is how a new image is first looked at.
    if node.role == NodeRole::Login || !controller.is_known() || controller.supports(release) {
        return true;
    }
    if !pass.records.awaits_upgrade_to(release) {
        let how = if release > controller { "newer than" } else { "too old for" };
        let why =
            format!("its image has Slurm {release}, which is {how} the controller's {controller}");
        pass.fail_boot(node, Kind::Precondition.because(why));
    }
    false
}
