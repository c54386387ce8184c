//! Storing a decision's changes, in one transaction.

use super::action::Task;
use super::decision::{Changes, Gang, PlacementRequest};
use super::ports::Ports;
use super::records::Records;
use super::state::ClusterState;
use crate::clock;
use crate::cluster::Capacity;
use crate::error::{Error, Kind, Result};
use crate::placement::{Ledger, Request};
use crate::reconcile::target::Group;
use crate::store::events::NewEvent;
use crate::store::nodes::{self, Model as Node, Phase};
use crate::store::usage;
use crate::store::{Tx, clusters, resources, to_json};

pub enum Committed {
    /// With the placements that were refused.
    Stored(Vec<(Task, Error)>),
    /// Someone has changed the cluster's row since it was loaded, so nothing was stored.
    Outdated,
}

pub async fn commit(ports: &Ports, records: &Records, changes: Changes) -> Result<Committed> {
    let Changes {
        state,
        phases,
        ssh_endpoints,
        releases,
        retirements,
        fences,
        placements,
        is_unsettled,
        mut events,
    } = changes;
    let (uid, tx) = (&records.row.uid, ports.store.begin_for(&records.row.uid).await?);
    // The row holds the epoch and the generation, so this also shuts out a deposed leader.
    if clusters::get(&*tx, uid).await? != records.row {
        return Ok(Committed::Outdated);
    }
    let mut by_phase = phases.iter().map(|(id, phase)| (*phase, id.as_str())).collect::<Vec<_>>();
    by_phase.sort();
    for same in by_phase.chunk_by(|a, b| a.0 == b.0) {
        nodes::set_phase(&tx, &Vec::from_iter(same.iter().map(|it| it.1)), same[0].0).await?;
    }
    for (id, endpoint) in &ssh_endpoints {
        nodes::set_ssh_endpoint(&tx, id, endpoint).await?;
    }
    if !retirements.is_empty() {
        nodes::retire(&tx, &Vec::from_iter(retirements.iter().map(String::as_str))).await?;
    }
    nodes::remove(&tx, &releases).await?;
    let released = records.nodes.iter().filter(|node| releases.contains(&node.id));
    usage::put(&tx, &Vec::from_iter(released.map(|node| records.held_span(node)))).await?;
    if let Some(is_unsettled) = is_unsettled {
        clusters::set_unsettled(&tx, uid, is_unsettled).await?;
    }

    let has_booted = |node: &&Node| {
        let phase = || phases.binary_search_by(|it| it.0.cmp(&node.id)).map(|at| phases[at].1);
        node.phase == Phase::Placed && phase().is_ok_and(Phase::is_up)
    };
    let booted = Vec::from_iter(records.nodes.iter().filter(has_booted));
    let (mut state, mut refusals, mut ledger) = (state, Vec::new(), None);
    if !(booted.is_empty() && releases.is_empty() && placements.is_empty() && fences.is_empty()) {
        let ledger = ledger.insert(ports.placement.open(&tx).await?);
        for fence in fences {
            ledger.add_fence(&tx, fence).await?;
        }
        booted.iter().for_each(|node| ledger.commit(&node.id, end_time(&records.state, node)));
        releases.iter().for_each(|id| ledger.release(id));
        for PlacementRequest { task, gangs, event } in placements {
            let state = state.get_or_insert_with(|| records.state.clone());
            match place(&tx, ledger, records, state, &gangs).await? {
                Ok(()) => events.extend(event),
                Err(refusal) => refusals.push((task, refusal)),
            }
        }
    }
    if let Some(state) = state {
        clusters::set_desired(&tx, uid, to_json(&state)).await?;
    }
    NewEvent::store_all(&events, &tx, &records.name).await;
    match ledger {
        Some(ledger) => ledger.save_and_commit(tx).await?,
        None => tx.commit().await?,
    }
    releases.iter().for_each(|id| ports.connector.forget(id));
    Ok(Committed::Stored(refusals))
}

/// A flex-start node's time begins when it has booted.
fn end_time(state: &ClusterState, node: &Node) -> Option<clock::Time> {
    match state.template_of(node)?.capacity {
        Capacity::FlexStart(duration) => Some(clock::after(clock::now(), duration)),
        _ => None,
    }
}

/// Chooses hosts, and records the nodes with their holds. The inner error is a refusal.
async fn place(
    tx: &Tx,
    ledger: &mut Ledger,
    records: &Records,
    state: &mut ClusterState,
    gangs: &[Gang],
) -> Result<Result<()>> {
    if let Some(Gang { target, .. }) = gangs.iter().find(|gang| gang.spare_slots.len() < gang.more)
    {
        let why = format!("{} has too few free names until old nodes go", target.group);
        return Ok(Err(Kind::Exhausted.because(why)));
    }
    let request = |gang: &Gang| Request {
        needed_until: gang.needed_until,
        ..gang.target.request(&records.name, gang.slots.len() + gang.more)
    };
    let decisions = match ledger.decide_all(gangs.iter().map(request).collect()) {
        Ok(decisions) => decisions,
        Err(refusal) => {
            return Ok(Err(refusal.within(match &gangs[0].target.group {
                Group::Controller => "cannot place the controller".into(),
                Group::Login => "cannot place the login nodes".into(),
                Group::Nodeset(id) => format!("cannot place nodeset `{id}`"),
            })));
        }
    };
    let (mut rows, create_time) = (Vec::new(), clock::now());
    for (gang, decision) in gangs.iter().zip(decisions) {
        let Gang { target, is_dynamic, slots, spare_slots, .. } = gang;
        let hosts = Vec::from_iter(decision.holds.iter().map(|hold| hold.host.as_str()));
        let (of_slots, of_more) = hosts.split_at(slots.len());
        let mut seat = |free: &Vec<u32>, hosts: &[&str]| match is_dynamic | hosts.is_empty() {
            true => free[..hosts.len()].to_vec(),
            false => target.seat(&mut state.slurm, free.clone(), ledger, hosts),
        };
        let slots = [seat(slots, of_slots), seat(spare_slots, of_more)].concat();
        let (role, nodeset) = target.group.role_and_nodeset();
        rows.extend(slots.into_iter().zip(&decision.holds).map(|(slot, hold)| Node {
            id: hold.id.clone(),
            cluster: records.row.uid.clone(),
            name: target.group.hostname(&records.name, slot),
            role,
            nodeset: nodeset.into(),
            slot: slot as i32,
            template: target.digest.clone(),
            host: hold.host.clone(),
            dynamic: *is_dynamic,
            create_time,
            ..Node::default()
        }));
        state.templates.insert(target.digest.clone(), target.template.clone());
    }
    nodes::insert_all(tx, rows).await?;
    let in_use = nodes::templates_in(&**tx, &records.row.uid).await?;
    state.templates.retain(|digest, _| in_use.contains(digest));
    state.releases.retain(|digest, _| in_use.contains(digest));

    // From here on a node may write to these, so they must go to the trash and not be destroyed.
    let is_mounted = |resource: &&resources::Model| {
        let mut mounts = gangs.iter().flat_map(|gang| gang.target.template.mounts.values());
        !resource.mounted && mounts.any(|name| *name == resource.resource_name())
    };
    let mounted = records.resources.iter().filter(is_mounted).map(|it| it.id.clone());
    resources::mark_mounted(tx, mounted.collect()).await.map(Ok)
}
