//! Dynamic nodes. Slurm decides which of them a job gets, and when an idle one is to go, and Muster
//! reads that from their states. Muster drains those that it has no room for, so their jobs wait.

use std::collections::BTreeMap;
use std::time::Duration;

use super::pass::{Pass, RESYNC, names};
use super::{back_off, boot, requeue};
use crate::reconcile::action::{Action, Needs, SlurmView, Task};
use crate::reconcile::decision::{Gang, PlacementRequest};
use crate::reconcile::observed::Boot;
use crate::reconcile::phase::Transition;
use crate::reconcile::state::FailureRecord;
use crate::reconcile::target::{Group, Target};
use crate::slurm::{NodeState, OWN_REASON, QueuedJob, SlurmChange};
use crate::store::events::NewEvent;
use crate::store::nodes::{Model as Node, Phase};
use crate::words::{count, some_of};

const REGISTERS_WITHIN: Duration = Duration::from_secs(3);

/// A dynamic slot that has no node.
struct Sleeper<'a> {
    name: &'a String,
    nodeset: &'a String,
    slot: u32,
    state: &'a NodeState,
}

pub fn decide(pass: &mut Pass) {
    let records = pass.records;
    if records.dynamic_slots.is_empty() || records.targets.is_empty() {
        return;
    }
    remove_failed_gangs(pass);
    // The end of a back-off needs a fresh view too, and nothing else would bring one.
    let last_read = pass.observed.slurm.last_read.map_or(0, |(time, _)| time);
    let retry_times =
        records.state.failures.values().map(|it| it.retry_time(pass.observed.back_off_unit));
    let is_retry_due =
        Vec::from_iter(retry_times).into_iter().any(|time| pass.is_due(time) && time > last_read);
    let pace = if is_retry_due { Default::default() } else { RESYNC };
    let Some(view) = pass.view(Needs::STATES, pace) else { return };
    scale_down(pass, view);

    let sleepers = records.dynamic_slots.iter().filter_map(|(name, (nodeset, slot))| {
        let state = view.states.nodes.get(name).filter(|state| !state.is_awake())?;
        records.node_named(name).is_none().then_some(Sleeper { name, nodeset, slot: *slot, state })
    });
    let mut sleepers = Vec::from_iter(sleepers);
    sleepers
        .sort_by_cached_key(|sleeper| (!sleeper.state.is_wanted(), sleeper.nodeset, sleeper.slot));
    scale_up(pass, &sleepers);
    gate(pass, &sleepers);
}

/// Nodes that were placed together wait for one job, which needs them all. One whose slurmd may be
/// running is left for Slurm to put to sleep, since it may have another job by now.
fn remove_failed_gangs(pass: &mut Pass) {
    let records = pass.records;
    let starting =
        || records.nodes.iter().filter(|node| node.dynamic && node.phase == Phase::Placed);
    for node in starting() {
        let failure = boot::final_failure(pass, node);
        let Some(failure) = failure.filter(|_| !pass.has_moved(node)) else { continue };
        let is_sibling = |it: &&Node| {
            (it.create_time, &it.nodeset) == (node.create_time, &node.nodeset)
                && (it.id == node.id || !pass.observed.of(it).may_have_work)
        };
        let gang = Vec::from_iter(starting().filter(is_sibling));
        gang.iter().for_each(|node| _ = pass.transition(node, Transition::Remove));
        pass.note("fail_to_start", &some_of(names(gang)), &failure.error.message);
        back_off::count_failure(pass, &Group::of(node).to_string(), &failure.error.message);
    }
}

/// Removes the nodes that Slurm has put to sleep. A serving node that Slurm is waking again was put
/// to sleep while no server was looking, and Slurm waits for a new boot.
fn scale_down(pass: &mut Pass, view: &SlurmView) {
    let records = pass.records;
    let mut ended = Vec::new();
    for node in records.nodes.iter().filter(|node| node.dynamic) {
        let is_needed = view.states.nodes.get(&node.name).is_none_or(|state| {
            state.is_awake()
                || (node.phase == Phase::Placed && state.is_wanted())
                || (state.has_jobs() && keep_for_running_job(pass, node))
        });
        if !is_needed && pass.transition(node, Transition::Remove) {
            ended.push(node);
        }
    }
    if !ended.is_empty() {
        pass.note("scale_down", &some_of(names(ended)), "no job needs them");
    }
}

/// A slurmctld that crashed may have saved a job's start and not its node's boot. It then asks for
/// another boot, which a restart of slurmd gives it without harm to the job.
fn keep_for_running_job(pass: &mut Pass, node: &Node) -> bool {
    let Some(view) = pass.poll(Needs::LOAD) else { return true };
    let runs_there = |job: &QueuedJob| job.is_running() && job.nodes.contains(&node.name);
    if !node.phase.is_open() || !view.load.jobs.iter().any(runs_there) {
        return false;
    }
    let may_restart = match pass.observed.of(node).boot {
        Boot::Started(time) => pass.has_passed(REGISTERS_WITHIN, time),
        _ => true,
    };
    if may_restart && view.states.nodes.get(&node.name).is_some_and(NodeState::is_powering_up) {
        pass.start(
            Task::Node(node.id.clone()),
            Action::RestartSlurmd { node: node.clone(), start: None },
        );
    }
    true
}

fn pending_failure<'a>(pass: &mut Pass<'a>, sleeper: &Sleeper) -> Option<&'a FailureRecord> {
    // This is asked for each of thousands of sleepers, in every pass.
    if pass.records.state.failures.is_empty() {
        return None;
    }
    let group = Group::Nodeset(sleeper.nodeset.clone()).to_string();
    let failures = [back_off::pending(pass, &group), back_off::pending(pass, sleeper.name)];
    failures.into_iter().flatten().max_by_key(|failure| failure.is_persistent)
}

/// Places the nodes that Slurm is waiting for. Each job gets all of its nodes, or none.
fn scale_up(pass: &mut Pass, sleepers: &[Sleeper]) {
    let wanted = Vec::from_iter(sleepers.iter().filter(|sleeper| sleeper.state.is_wanted()));
    if wanted.is_empty() {
        return;
    }
    let Some(view) = pass.view(Needs::LOAD, RESYNC) else { return };
    let mut by_job: BTreeMap<&str, Vec<&Sleeper>> = BTreeMap::new();
    let mut refused = Vec::new();
    for sleeper in wanted {
        let job = view.load.jobs.iter().find(|job| job.nodes.contains(sleeper.name));
        match pending_failure(pass, sleeper) {
            None => by_job.entry(job.map_or("", |job| &job.id)).or_default().push(sleeper),
            Some(failure) if failure.is_persistent => refused.push(sleeper.name.clone()),
            Some(_) => {}
        }
    }
    // The job goes back to the queue, where other nodes can have it. `gate` then closes these.
    requeue::record(pass, &view.load.batch_jobs_on(&refused));
    pass.change_slurm(SlurmChange::PutToSleep(refused));

    for (job, sleepers) in by_job {
        let gangs = sleepers.chunk_by(|a, b| a.nodeset == b.nodeset).map(|it| gang_of(pass, it));
        // No reservation can hold back a job that has its nodes, so those must be on hosts that stay.
        let end_time =
            view.load.jobs.iter().find(|it| it.id == job).map(|it| it.end_time.unwrap_or(i64::MAX));
        let gangs = Vec::from_iter(gangs.map(|gang| Gang { needed_until: end_time, ..gang }));
        let fits = |gang: &Gang| {
            let room = pass.observed.fleet.dynamic_room.get(gang.target.group.role_and_nodeset().1);
            room.is_none_or(|room| room.fitting >= gang.slots.len() || room.refusal.is_empty())
        };
        let task = Task::Wake(job.into());
        if gangs.iter().all(fits) && pass.may_try(&task) {
            let why = match job {
                "" => "Slurm asked for them".into(),
                job => format!("job {job} needs {}", count(sleepers.len(), "node")),
            };
            let subject = some_of(sleepers.iter().map(|sleeper| sleeper.name));
            let event = Some(NewEvent::automatic("scale_up", &subject, &why));
            pass.changes.placements.push(PlacementRequest { task, gangs, event });
        }
    }
}

fn gang_of(pass: &Pass, sleepers: &[&Sleeper]) -> Gang {
    let (state, Sleeper { nodeset, slot, .. }) = (&pass.records.state, sleepers[0]);
    let mut template = state.offers.get(*nodeset).map(|it| it.template.clone()).unwrap_or_default();
    // The slot may be from before the nodeset changed its machine type.
    let mut pools = state.slurm.nodesets.get(*nodeset).into_iter().flat_map(|slots| &slots.0);
    if let Some(pool) = pools.find(|pool| pool.numbers.contains(slot)) {
        template.machine.clone_from(&pool.machine);
    }
    Gang {
        target: Target::empty(Group::Nodeset(nodeset.to_string()), template),
        is_dynamic: true,
        slots: sleepers.iter().map(|sleeper| sleeper.slot).collect(),
        more: 0,
        spare_slots: Vec::new(),
        needed_until: None,
    }
}

/// Opens as many sleeping slots as there is room for, and drains the rest with the reason.
fn gate(pass: &mut Pass, sleepers: &[Sleeper]) {
    let (state, room) = (&pass.records.state, &pass.observed.fleet.dynamic_room);
    let mut left: BTreeMap<&String, usize> =
        room.iter().map(|(id, room)| (id, room.fitting)).collect();
    let mut by_reason: BTreeMap<Option<String>, Vec<String>> = BTreeMap::new();
    for sleeper in sleepers {
        if sleeper.state.is_closed_by_operator() || state.node_orders.contains_key(sleeper.name) {
            continue;
        }
        let left = left.entry(sleeper.nodeset).or_default();
        let is_offered =
            state.offers.get(sleeper.nodeset).is_some_and(|it| it.slots.contains(&sleeper.slot));
        let reason = match pending_failure(pass, sleeper).filter(|failure| failure.is_persistent) {
            Some(failure) => {
                Some(format!("keeps trying: {}", failure.reason.lines().next().unwrap_or_default()))
            }
            None if !is_offered => Some("no longer has this node".into()),
            None if *left == 0 => Some("has no room for this node".into()),
            None => None,
        };
        *left -= usize::from(reason.is_none());
        let reason = reason.map(|reason| format!("{OWN_REASON} {reason}"));
        let is_right = match &reason {
            _ if sleeper.state.is_drained_by_others() => true,
            Some(reason) => sleeper.state.is_drained() && sleeper.state.has_reason(reason),
            None => !sleeper.state.is_refused(),
        };
        // Draining a node that a job has been given would end an `srun`, so that job waits instead.
        if !is_right && !sleeper.state.is_wanted() {
            by_reason.entry(reason).or_default().push(sleeper.name.clone());
        }
    }
    for (reason, nodes) in by_reason {
        pass.change_slurm(match reason {
            Some(reason) => SlurmChange::Drain { nodes, reason },
            None => SlurmChange::Reopen(nodes),
        });
    }
}
