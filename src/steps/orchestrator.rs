//! The controller node, the volume that holds its queue, and what slurmctld is told exists.

use std::time::Duration;

use super::{group, resource};
use crate::cluster::{ClusterSpec, Resource};
use crate::error::Result;
use crate::nodes::{Group, Patience, Say, Site, Target};
use crate::provider::Writers;
use crate::slurm::{Layout, Occupancy};
use crate::store::nodes::{self, Model as Node};

/// Nothing starts dynamic nodes, so they are drained: a job then waits instead of hanging on one.
const DYNAMIC_REASON: &str = "Muster does not start dynamic nodes";

/// Declares every nodeset before slurmctld starts, so that it need not restart for them.
pub async fn create(site: &Site, spec: &ClusterSpec, say: Say<'_>) -> Result<String> {
    update(site, spec, spec, say).await
}

pub async fn update(
    site: &Site,
    current: &ClusterSpec,
    wanted: &ClusterSpec,
    say: Say<'_>,
) -> Result<String> {
    let nodes = site.nodes().await?;
    let is_new = site.slurm(&nodes).is_err();
    if is_new {
        let state = resource::claim(site, &Resource::new(site.controller_state())).await?;
        site.fleet.storage.create(&state.record, Writers::Daemons).await?;
    }
    let mut restarts = false;
    site.desire(|desired| {
        desired.slurm = layout_for(&desired.slurm, current, wanted, &nodes);
        desired.os_login = wanted.login.os_login;
        if is_new {
            desired.loaded = Some(desired.slurm.restart_digest());
        }
        restarts = desired.needs_restart();
    })
    .await?;
    if restarts {
        say("pausing the scheduler to restart slurmctld".into());
    }
    let message = group::grow(
        site,
        &Target::of(current, Group::Controller),
        Patience { left: Duration::ZERO, say },
    )
    .await?;
    close_dynamic_nodes(site).await?;
    Ok(match (is_new, restarts) {
        (true, _) => message,
        (false, true) => "restarted slurmctld".into(),
        (false, false) => "no restart was needed".into(),
    })
}

/// `restarted` says whether the update added slots, which can then go again.
pub async fn restore(site: &Site, old: &ClusterSpec, restarted: bool) -> Result<()> {
    let occupancy = occupancy(&site.nodes().await?);
    site.desire(|desired| {
        if restarted {
            desired.slurm.prune(&[old], &occupancy);
        }
        desired.slurm.declare(old, &occupancy);
        desired.os_login = old.login.os_login;
    })
    .await?;
    site.sync().await?;
    close_dynamic_nodes(site).await
}

/// The layout during a change. Slots that earlier changes left go only if there is a restart anyway.
pub fn layout_for(
    before: &Layout,
    current: &ClusterSpec,
    wanted: &ClusterSpec,
    nodes: &[Node],
) -> Layout {
    let (mut layout, occupancy) = (before.clone(), occupancy(nodes));
    layout.declare(wanted, &occupancy);
    if layout.needs_restart(before) {
        layout.prune(&[current, wanted], &occupancy);
    }
    layout
}

fn occupancy(nodes: &[Node]) -> Occupancy {
    let mut occupancy = Occupancy::new();
    for node in nodes {
        occupancy
            .entry(node.nodeset.clone())
            .or_default()
            .insert(node.slot as u32, node.template.clone());
    }
    occupancy
}

async fn close_dynamic_nodes(site: &Site) -> Result<()> {
    let nodesets = site.desired().await?.slurm.nodesets;
    let names = nodesets
        .iter()
        .flat_map(|(id, slots)| slots.dynamic().map(|slot| site.name.compute_node(id, slot)));
    let names: Vec<String> = names.collect();
    site.slurm(&site.nodes().await?)?.drain(&names, DYNAMIC_REASON).await
}

/// It comes after all other nodes' steps, so it removes every node that is still recorded.
pub async fn delete(site: &Site) -> Result<String> {
    site.destroy(&nodes::ids_in(site.db(), site.uid()).await?).await?;
    site.release_addresses().await?;
    if let Some(state) = resource::begin_release(site, &site.controller_state()).await? {
        site.fleet.storage.destroy(&state).await?;
        resource::finish_release(site, state, None).await?;
    }
    Ok("removed the controller".into())
}
