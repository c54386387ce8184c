//! The controller node, the volume that holds its queue, and what slurmctld is told exists.

use std::time::Duration;

use super::{group, resource};
use crate::cluster::{ClusterSpec, Resource};
use crate::error::Result;
use crate::nodes::{Group, Patience, ProgressReporter, Site, Target};
use crate::provider::Writers;
use crate::slurm::{Layout, Occupancy, QueuedJob};
use crate::store::nodes::{self, Model as Node};

const DESTROY_WITHIN: Duration = Duration::from_secs(30);

/// Declares every nodeset before slurmctld starts, so that it need not restart for them.
pub async fn create(site: &Site, spec: &ClusterSpec, say: ProgressReporter<'_>) -> Result<String> {
    update(site, spec, spec, say).await
}

pub async fn update(
    site: &Site,
    current: &ClusterSpec,
    wanted: &ClusterSpec,
    say: ProgressReporter<'_>,
) -> Result<String> {
    let nodes = site.nodes().await?;
    let is_new = site.slurm(&nodes).is_err();
    if is_new {
        let state = resource::claim(site, &Resource::new(site.controller_state())).await?;
        site.fleet.storage.create(&state.record, Writers::Daemons).await?;
    }
    site.try_hooks(wanted).await?;
    let may_prune = is_new || may_prune(site).await;
    let mut restarts = false;
    site.desire(|desired| {
        let before = desired.slurm.restart_digest();
        desired.slurm = layout_for(&desired.slurm, wanted, &nodes);
        // Slots that earlier changes left go only if there is a restart anyway.
        if may_prune && desired.slurm.restart_digest() != before {
            desired.slurm.prune(&[current, wanted], &occupancy(&nodes));
        }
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
    let message =
        group::grow(site, &Target::of(current, Group::Controller), Patience::none(say)).await?;
    if (&current.prologs, &current.epilogs) != (&wanted.prologs, &wanted.epilogs) {
        site.forgive_hooks().await?;
    }
    Ok(match (is_new, restarts) {
        (true, _) => message,
        (false, true) => "restarted slurmctld".into(),
        (false, false) => "no restart was needed".into(),
    })
}

/// `restarted` says whether the update added slots, which can then go again.
pub async fn restore(site: &Site, old: &ClusterSpec, restarted: bool) -> Result<()> {
    let (occupancy, prunes) = (occupancy(&site.nodes().await?), restarted && may_prune(site).await);
    let tried = site.desired().await?.slurm;
    site.desire(|desired| {
        if prunes {
            desired.slurm.prune(&[old], &occupancy);
        }
        desired.slurm.declare(old, &occupancy);
        desired.os_login = old.login.os_login;
    })
    .await?;
    site.sync().await?;
    if (&tried.prologs, &tried.epilogs) != (&old.prologs, &old.epilogs) {
        site.forgive_hooks().await?;
    }
    Ok(())
}

/// Slurm fails a waiting job that requires a node which it no longer knows. If slurmctld cannot be
/// asked, it has refused the very settings that are being taken back.
async fn may_prune(site: &Site) -> bool {
    if site.desired().await.is_ok_and(|desired| desired.loaded.is_none()) {
        return true;
    }
    let names_a_node = |job: &QueuedJob| {
        (job.is_pending() && !job.required_nodes.is_empty()) || job.state == "CONFIGURING"
    };
    site.load().await.is_ok_and(|load| !load.jobs.iter().any(names_a_node))
}

/// The layout during a change.
pub fn layout_for(before: &Layout, wanted: &ClusterSpec, nodes: &[Node]) -> Layout {
    let mut layout = before.clone();
    layout.declare(wanted, &occupancy(nodes));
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

/// It comes after all other nodes' steps, so it removes every node that is still recorded.
pub async fn delete(site: &Site) -> Result<String> {
    let ids = nodes::ids_in(site.db(), site.uid()).await?;
    site.destroy(&Vec::from_iter(ids.iter().map(String::as_str))).await?;
    site.release_cluster().await?;
    if let Some(state) = resource::begin_release(site, &site.controller_state()).await? {
        // Storage that is out of reach must not hold up the cluster. Emptying the trash tries again.
        let destroyed =
            tokio::time::timeout(DESTROY_WITHIN, site.fleet.storage.destroy(&state)).await;
        let kept_for = (destroyed != Ok(Ok(()))).then_some(Duration::ZERO);
        resource::finish_release(site, state, kept_for).await?;
    }
    Ok("removed the controller".into())
}
