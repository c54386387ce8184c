//! Giving a group the static nodes that it lacks. On a full fleet, outdated nodes are replaced one
//! at a time, so that a bad startup script costs one node.

use super::pass::Pass;
use super::{back_off, check, shrink};
use crate::error::{Error, Kind};
use crate::reconcile::action::Task;
use crate::reconcile::decision::{Gang, PlacementRequest};
use crate::reconcile::observed::{Boot, Room};
use crate::reconcile::phase::Transition;
use crate::reconcile::report::Standing;
use crate::reconcile::target::{Group, Stage, Target, has_new_nodes};
use crate::store::nodes::{Model as Node, NodeRole, Phase};
use crate::words::{count, some_of};

pub fn grow<'a>(pass: &mut Pass<'a>, target: &Target, members: &[&'a Node]) -> Standing {
    let records = pass.records;
    let is_wanted = |node: &&Node| {
        target.stage != Stage::Hold
            || node.role == NodeRole::Controller
            || records.state.vacancies.contains_key(&node.name)
    };
    let in_phase = |phase| {
        let nodes = members.iter().copied().filter(|node| node.phase == phase && !node.dynamic);
        Vec::from_iter(nodes.filter(is_wanted))
    };
    let (placed, joined) = (in_phase(Phase::Placed), in_phase(Phase::Joined));
    if let Some(standing) = on_failure(pass, target, &placed, &joined) {
        return standing;
    }
    let missing = match target.group {
        // The controller has one name, so its successor cannot start beside it.
        Group::Controller => usize::from(records.controller().is_none()),
        _ => target.missing(members),
    };
    let is_replacing = missing > 0 && !target.outdated(members).is_empty();
    let addition = (missing > 0).then(|| add(pass, target, members, missing));

    let is_booting = |node: &&Node| pass.failure(&Task::Node(node.id.clone())).is_none();
    let is_checking =
        (target.stage != Stage::Start || is_replacing) && !placed.iter().any(is_booting);
    let checking = is_checking.then(|| check::check(pass, target, &joined)).flatten();
    if !placed.is_empty() {
        return Standing::Working(boot_progress(pass, target, &placed));
    }
    let standing = checking.or(addition).unwrap_or_else(Standing::done);
    if target.stage == Stage::Check
        && matches!(standing, Standing::Done { .. } | Standing::AwaitsRoom(_))
    {
        // The health step is over for this group, so nobody would hear of a later failure.
        let stored = pass.state().targets.entry(target.group.clone());
        stored.and_modify(|target| target.stage = Stage::Keep);
    }
    standing
}

/// Whether new nodes have failed in the background, and none of their template has ever worked.
pub fn is_failing(pass: &Pass, target: &Target, members: &[&Node]) -> bool {
    !target.stage.reports_failures()
        && pass.records.state.failures.contains_key(&target.group.to_string())
        && target.missing(members) + usize::from(has_new_nodes(members)) > 0
        && !members.iter().any(|node| target.is_current(node) && node.phase.has_served())
}

/// Hands a failure of new nodes to the waiting step. In the background, the nodes are removed
/// instead, and others are tried after a back-off.
fn on_failure<'a>(
    pass: &mut Pass<'a>,
    target: &Target,
    placed: &[&'a Node],
    joined: &[&'a Node],
) -> Option<Standing> {
    let subject = target.group.to_string();
    let of_node =
        |node: &&'a Node| Some((vec![*node], pass.failure(&Task::Node(node.id.clone()))?));
    let mut failures = Vec::from_iter(placed.iter().chain(joined).filter_map(of_node));
    failures.extend(
        pass.failure(&Task::HealthCheck(target.group.clone())).map(|it| (joined.to_vec(), it)),
    );
    failures.sort_by_key(|(_, failure)| failure.error.is_transient());

    let is_host_closed = |node: &&Node| {
        let fleet = &pass.observed.fleet;
        fleet.closed_hosts.contains_key(&node.host) || fleet.fenced.contains_key(&node.id)
    };
    let is_booting = placed.iter().any(|node| pass.is_busy(&Task::Node(node.id.clone())));
    let is_for_step = target.stage.reports_failures();
    let mut discarded = None;
    let mut reported = None;
    for (nodes, failure) in failures {
        let error = &failure.error;
        if nodes.iter().any(is_host_closed) || (!is_for_step && !error.is_transient()) {
            discarded.get_or_insert((Vec::new(), error)).0.extend(nodes);
        } else if is_for_step && (!error.is_transient() || !is_booting) {
            // A transient fault of one node is reported after the others have got as far.
            reported.get_or_insert(error);
        }
    }
    if let Some((nodes, error)) = discarded.filter(|(nodes, _)| !nodes.is_empty()) {
        nodes.into_iter().for_each(|node| _ = pass.transition(node, Transition::Remove));
        back_off::count_failure(pass, &subject, &error.message);
        return Some(Standing::working());
    }
    let persistent = pass.records.state.failures.get(&subject).filter(|it| it.is_persistent);
    let exhausted =
        persistent.filter(|_| is_for_step).map(|it| Kind::Precondition.because(&it.reason));
    reported.cloned().or(exhausted).map(Standing::Failed)
}

fn boot_progress(pass: &Pass, target: &Target, placed: &[&Node]) -> String {
    let facts = || placed.iter().map(|node| pass.observed.of(node));
    let before = |stage| facts().filter(|facts| facts.boot < stage).count();
    if pass.records.needs_restart() && target.group != Group::Controller {
        return "restarting slurmctld, to tell it of the nodes' racks".into();
    }
    match (before(Boot::Launched), before(Boot::Started(0))) {
        (0, 0) => {
            format!("waiting for Slurm to hear from {}", some_of(placed.iter().map(|it| &it.name)))
        }
        (0, left) if target.template.startup.is_some() => {
            format!("waiting for {} to boot and run the startup script", count(left, "node"))
        }
        (0, _) => format!("waiting for {} to boot", count(placed.len(), "node")),
        _ => facts()
            .find_map(|facts| facts.progress.clone().filter(|_| facts.boot == Boot::NotLaunched))
            .unwrap_or_else(|| format!("waiting for {} to start", count(placed.len(), "node"))),
    }
}

/// Places some of the `missing` nodes, or makes room for them.
fn add<'a>(pass: &mut Pass<'a>, target: &Target, members: &[&'a Node], missing: usize) -> Standing {
    let (records, group) = (pass.records, &target.group);
    let last_failure = records.state.failures.get(&group.to_string()).map(|it| &it.reason);
    if let Some(failure) = back_off::pending(pass, &group.to_string()) {
        return match target.stage {
            Stage::Start | Stage::Check => {
                Standing::Working(format!("trying again: {}", failure.reason))
            }
            _ => Standing::BacksOff(failure.reason.clone()),
        };
    }
    let must_fit = match (target.stage, group) {
        (Stage::Start, _) => true,
        // A new node that has failed its check on bad hardware needs another place.
        (Stage::Check, Group::Nodeset(_)) => !target.is_flex_start() && missing > target.vacancies,
        _ => false,
    };
    if let Some(refusal) = pass.failure(&Task::Place(group.clone())).filter(|_| must_fit) {
        let earlier = last_failure.map(|reason| format!("{reason}\nthen: ")).unwrap_or_default();
        let message = earlier + &refusal.error.message;
        return Standing::Failed(Error { message, ..refusal.error.clone() });
    }
    let Some(room) = pass.observed.fleet.room.get(group) else { return Standing::working() };
    let names = Names::of(pass, target, missing);
    let wanted = match (target.stage, group) {
        (Stage::Hold, Group::Login | Group::Nodeset(_)) => names.vacant.len(),
        _ => missing - names.awaited,
    };
    if wanted == 0 {
        return if names.awaited > 0 { Standing::working() } else { Standing::done() };
    }
    let possible = room.fitting.min(names.vacant.len() + names.spare.len()).min(wanted);
    let is_any_leaving =
        records.nodes.iter().any(|node| group.holds(node) && node.phase.is_leaving());
    let outdated = if target.stage == Stage::Hold { Vec::new() } else { target.outdated(members) };
    let count = match target.stage {
        _ if possible == wanted => wanted,
        // What is leaving frees its room and its name. And each new node must work before the next
        // old one goes.
        _ if is_any_leaving || names.are_any_still_in_slurm => return Standing::working(),
        _ if !outdated.is_empty() && has_new_nodes(members) => return Standing::working(),
        // Users could not work on a login node of a newer Slurm, so none of theirs makes way for it.
        _ if target.is_canary && *group == Group::Login => return Standing::done(),
        // Nothing is removed unless removing would make enough room.
        _ if !outdated.is_empty() && room.fits_without_outdated => match possible {
            0 if is_failing(pass, target, members) => return await_room(room, wanted),
            0 => return shrink::make_room(pass, target, &outdated),
            _ => 1,
        },
        Stage::Start if target.is_flex_start() && room.fits_alone => {
            return await_room(room, wanted);
        }
        // The nodes do not fit. Asking anyway gets placement's reasons, with which the step fails.
        _ if must_fit => wanted,
        // In the background, nodes come back as far as there is room.
        _ if possible > 0 => possible,
        _ => return await_room(room, wanted),
    };
    let task = Task::Place(group.clone());
    if pass.may_try(&task) {
        let slots = Vec::from_iter(names.vacant.into_iter().take(count));
        let (more, spare_slots) = (count - slots.len(), names.spare);
        let gang = Gang {
            target: target.clone(),
            is_dynamic: false,
            slots,
            more,
            spare_slots,
            needed_until: None,
        };
        pass.changes.placements.push(PlacementRequest { task, gangs: vec![gang], event: None });
    }
    Standing::working()
}

fn await_room(room: &Room, wanted: usize) -> Standing {
    let nodes = count(wanted, "node");
    Standing::AwaitsRoom(format!("waiting for room for {nodes}; {} would fit", room.fitting))
}

/// The slots that a group's new nodes can have.
struct Names {
    /// Those of lost nodes, which are used first.
    vacant: Vec<u32>,
    /// How many more lost nodes there are, whose names are not free yet. Their successors wait for
    /// them, so that a dead node comes back under its name whichever event comes first.
    awaited: usize,
    spare: Vec<u32>,
    are_any_still_in_slurm: bool,
}

impl Names {
    fn of(pass: &Pass, target: &Target, missing: usize) -> Self {
        let (records, state) = (pass.records, &pass.records.state);
        let (usable, mut spare) =
            (target.slots(&state.slurm), target.free_slots(&state.slurm, &records.nodes));
        let free = spare.len();
        if !state.removed_names.is_empty() {
            spare.retain(|slot| {
                !state.removed_names.contains(&target.group.hostname(&records.name, *slot))
            });
        }
        let are_any_still_in_slurm = spare.len() < free;
        let has_successor =
            |name| records.node_named(name).is_some_and(|node| !node.phase.is_leaving());
        let lost = state.vacancies.iter().filter(|(name, vacancy)| {
            vacancy.group == target.group && usable.contains(&vacancy.slot) && !has_successor(name)
        });
        let lost = lost.map(|(_, vacancy)| vacancy.slot).take(missing);
        let (vacant, awaited): (Vec<_>, Vec<_>) = lost.partition(|slot| spare.contains(slot));
        spare.retain(|slot| !vacant.contains(slot));
        Self { vacant, awaited: awaited.len(), spare, are_any_still_in_slurm }
    }
}
