//! From a placed or restarting node to one that Slurm knows: launch, prepare, start its daemon.
//!
//! Every way into service passes the same probe. A new static node runs it in a job (see `check`),
//! and no partition has the node until then. A restarted or woken node is in its partitions
//! already, so it runs the probe before its daemon starts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::pass::Pass;
use super::{back_off, files, health_checks, upgrade};
use crate::clock::Time;
use crate::error::Kind;
use crate::reconcile::action::{Action, Needs, Task};
use crate::reconcile::observed::{Boot, Failure};
use crate::reconcile::phase::Transition;
use crate::reconcile::render::Part;
use crate::reconcile::target::{Group, Stage};
use crate::store::nodes::{Model as Node, NodeRole, Phase};

const JOIN_WITHIN: Duration = Duration::from_secs(120);
/// Slurm 22.05 may date a boot this much too early: it subtracts the whole seconds of two clocks.
const BOOT_TIME_ERROR: Duration = Duration::from_secs(1);
/// How long a dynamic node waits for Slurm to ask for its boot, which takes up to a second.
const REQUEST_WITHIN: Duration = Duration::from_secs(10);
/// How often Slurm is read for some nodes' registrations while others are still booting.
const PACE_WHILE_BOOTING: Duration = Duration::from_millis(500);

pub fn decide(pass: &mut Pass) {
    let (records, observed) = (pass.records, pass.observed);
    let booting = Vec::from_iter(records.nodes.iter().filter(|node| should_boot(pass, node)));
    let is_unlaunched = |node: &&&Node| observed.of(node).boot == Boot::NotLaunched;
    let launching: BTreeSet<Group> = booting
        .iter()
        .filter(is_unlaunched)
        .filter(|node| node.phase == Phase::Placed && pass.failure(&task(node)).is_none())
        .map(|node| Group::of(node))
        .collect();
    let has_addresses = !booting.is_empty() && files::is_everywhere(pass, Part::Hosts);
    let has_directory = !booting.is_empty() && files::is_directory_current(pass);

    let (mut started, mut unstarted) = (Vec::new(), BTreeSet::new());
    for node in booting {
        let facts = observed.of(node);
        if facts.ssh_endpoint.is_some() && facts.ssh_endpoint != node.ssh_endpoint {
            pass.changes
                .ssh_endpoints
                .extend(facts.ssh_endpoint.clone().map(|it| (node.id.clone(), it)));
        }
        if final_failure(pass, node).is_some() {
            continue;
        }
        let action = match facts.boot {
            Boot::Started(time) => {
                started.push((node, time));
                continue;
            }
            // The node's room may still be in use by one that was evicted for it.
            Boot::NotLaunched if observed.fleet.evicting_hosts.contains(&node.host) => None,
            Boot::NotLaunched => Some(Action::Launch(node.clone())),
            Boot::Launched if !upgrade::suits_controller(pass, node) => None,
            // A remote node gets its address as it starts, and a startup script may name its siblings.
            Boot::Launched
                if observed.provider.is_remote
                    && (launching.contains(&Group::of(node)) || !has_directory) =>
            {
                None
            }
            Boot::Launched => may_prepare(pass, node).then(|| Action::Prepare {
                node: node.clone(),
                probes: node.role != NodeRole::Controller
                    && (node.dynamic || node.phase == Phase::Restarting),
            }),
            Boot::Prepared(time) => (has_addresses && may_start_daemon(pass, node, time))
                .then(|| Action::StartDaemon(node.clone())),
        };
        unstarted.insert(Group::of(node));
        action.into_iter().for_each(|action| pass.start(task(node), action));
    }
    await_registration(pass, started, &unstarted);
}

fn task(node: &Node) -> Task {
    Task::Node(node.id.clone())
}

fn should_boot(pass: &Pass, node: &Node) -> bool {
    let Some(target) = pass.records.target_of(node).filter(|_| !pass.has_moved(node)) else {
        return false;
    };
    match node.phase {
        Phase::Restarting => true,
        Phase::Placed if node.dynamic || node.role == NodeRole::Controller => true,
        Phase::Placed if target.stage == Stage::Hold => {
            pass.records.state.vacancies.contains_key(&node.name)
        }
        Phase::Placed => target.is_current(node),
        _ => false,
    }
}

/// The failure that ends this try at booting the node, for `heal`, `grow` or `autoscale` to deal with.
/// A transient one is retried in place if the node is new and static, unless a step is to hear of it,
/// and also if the node may be running jobs already.
pub fn final_failure<'a>(pass: &Pass<'a>, node: &Node) -> Option<&'a Failure> {
    let is_retried = match node.phase == Phase::Placed && !node.dynamic {
        true => pass.records.target_of(node).is_some_and(|it| !it.stage.reports_failures()),
        false => pass.observed.of(node).may_have_work,
    };
    pass.failure(&task(node)).filter(|failure| !(is_retried && failure.error.is_transient()))
}

/// Only the controller may get settings that slurmctld has not accepted yet.
fn may_prepare(pass: &Pass, node: &Node) -> bool {
    node.role == NodeRole::Controller || !pass.records.needs_restart()
}

fn may_start_daemon(pass: &mut Pass, node: &Node, prepared: Time) -> bool {
    let held = &pass.observed.of(node).files;
    let is_held = |part| pass.observed.rendering.is_held(part, node, held);
    if node.role == NodeRole::Controller {
        return !upgrade::holds_back(pass)
            && is_held(Part::Hosts)
            && (is_held(Part::Slurm) || pass.records.needs_restart());
    }
    if !Part::ALL.into_iter().all(is_held) || pass.records.needs_restart() {
        return false;
    }
    if node.role == NodeRole::Login {
        return true;
    }
    if (node.dynamic || node.phase == Phase::Restarting) && !health_checks::may_join(pass, node) {
        return false;
    }
    // A slurmd that starts before slurmctld listens waits a second before it tries again. And a
    // slurmctld that restarted while its file still had the slot as FUTURE would lose the node.
    if pass.controller().is_none() || !pass.controller_has_files() {
        return false;
    }
    // Slurm ignores the boot of a dynamic node if it comes before Slurm has asked for one.
    !node.dynamic
        || pass.has_passed(REQUEST_WITHIN, prepared)
        || pass
            .poll(Needs::STATES)
            .and_then(|view| view.states.nodes.get(&node.name))
            .is_some_and(|state| state.is_powering_up() || state.is_registered())
}

fn await_registration<'a>(
    pass: &mut Pass<'a>,
    started: Vec<(&'a Node, Time)>,
    unstarted: &BTreeSet<Group>,
) {
    let mut new_static: BTreeMap<Group, Vec<(&Node, bool)>> = BTreeMap::new();
    for (node, time) in started {
        let group = Group::of(node);
        let is_new_static = node.phase == Phase::Placed && !node.dynamic;
        let is_ready = match node.role {
            NodeRole::Compute if has_slurmd_exited(pass, node) => false,
            // New nodes join together, so Slurm need not be read before the last has started.
            NodeRole::Compute if is_new_static && unstarted.contains(&group) => false,
            NodeRole::Compute => is_registered(pass, node, time, unstarted.contains(&group)),
            NodeRole::Controller | NodeRole::Login => true,
        };
        if is_new_static && node.role != NodeRole::Controller {
            new_static.entry(group).or_default().push((node, is_ready));
        } else if is_ready && pass.transition(node, Transition::Admit) {
            match node.phase {
                Phase::Restarting => back_off::count_recovery(pass, &node.name),
                _ => back_off::forget(pass, &group.to_string()),
            }
        }
    }
    for nodes in
        new_static.into_values().filter(|nodes| nodes.iter().all(|(_, is_ready)| *is_ready))
    {
        nodes.into_iter().for_each(|(node, _)| _ = pass.transition(node, Transition::Join));
    }
}

fn has_slurmd_exited(pass: &mut Pass, node: &Node) -> bool {
    // A node that is in its partitions may have a job already, so it waits while its agent tries again.
    let is_new_static = node.phase == Phase::Placed && !node.dynamic;
    let slurmd = pass.observed.of(node).daemon("slurmd").filter(|it| is_new_static || it.given_up);
    let code = slurmd.and_then(|daemon| daemon.last_exit_code);
    if let Some(code) = code {
        pass.fail_boot(node, Kind::Precondition.because(format!("slurmd exited with code {code}")));
    }
    code.is_some()
}

fn is_registered(pass: &mut Pass, node: &Node, started: Time, are_others_booting: bool) -> bool {
    let may_be_ignored = node.dynamic && pass.has_passed(BOOT_TIME_ERROR, started);
    let needs = if may_be_ignored { Needs::SLURMD_STARTS } else { Needs::STATES };
    let last_read = pass.observed.slurm.last_read.map_or(0, |(time, _)| time);
    let view = match are_others_booting && !pass.has_passed(PACE_WHILE_BOOTING, last_read) {
        true => pass.view_if_read(),
        false => pass.poll(needs),
    };
    let Some(view) = view else { return false };
    match view.states.nodes.get(&node.name) {
        Some(state) if state.is_invalid() => {
            let why = format!("Slurm refuses it ({}): {}", state.state, state.reason);
            pass.fail_boot(node, Kind::Precondition.because(why));
            return false;
        }
        Some(state) if state.is_registered() => return true,
        _ => {}
    }
    if pass.has_passed(JOIN_WITHIN, started) {
        let why = format!("slurmd did not register within {JOIN_WITHIN:?}");
        pass.fail_boot(node, Kind::Deadline.because(why));
    } else if let Some(start) = view.slurmd_starts.get(&node.name).filter(|_| may_be_ignored)
        && pass.observed.of(node).slurmd_start.as_ref() != Some(start)
    {
        // slurmd has reported, and the node still sleeps: Slurm took its boot for an old one. A
        // slurmd that has yet to report is left alone, since it may be about to get its job.
        let start = Some(start.clone());
        pass.start(task(node), Action::RestartSlurmd { node: node.clone(), start });
    }
    false
}
