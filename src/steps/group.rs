//! Nodesets and login nodes.

use std::collections::BTreeSet;

use crate::cluster::ClusterSpec;
use crate::error::{Kind, Result};
use crate::nodes::{Group, Patience, ProgressReporter, Site, Standing, Target, ids};
use crate::slurm::QueuedJob;
use crate::words::{count, some_of};

pub async fn grow(site: &Site, target: &Target<'_>, patience: Patience<'_>) -> Result<String> {
    site.grow(target, patience).await?;
    let mut nodes = site.members(target.group).await?;
    nodes.retain(|node| target.is_current(node) && !node.dynamic);
    let hosts: BTreeSet<&str> = nodes.iter().map(|node| node.host.as_str()).collect();
    Ok(match nodes.len() {
        0 if target.count == 0 => "no static nodes".into(),
        0 => "every node is busy, and there is no room for more".into(),
        up => format!("{} on {}", count(up, "node"), some_of(hosts)),
    })
}

/// Idle nodes are chosen first, so there is often nothing to wait for.
pub async fn drain(site: &Site, target: &Target<'_>, patience: Patience<'_>) -> Result<String> {
    let going = site.drain_surplus(target).await?;
    site.await_idle(&going, site.may_linger(target, &going).await?, patience).await?;
    Ok(format!("{} closed to new jobs", count(going.len(), "node")))
}

pub async fn remove(site: &Site, target: &Target<'_>) -> Result<String> {
    let (removed, busy) = site.shrink(target).await?;
    let removed = format!("removed {}", count(removed, "node"));
    Ok(match busy.is_empty() {
        true => removed,
        false => {
            format!("{removed}; to go when idle: {}", some_of(busy.iter().map(|node| &node.name)))
        }
    })
}

/// Brings the group to `spec` as far as it can now. A nodeset that an undone update added stays
/// for the jobs that were queued for it meanwhile.
pub async fn settle(
    site: &Site,
    spec: &ClusterSpec,
    group: Group<'_>,
    say: ProgressReporter<'_>,
) -> Result<Standing> {
    if let Group::Nodeset(id) = group
        && !spec.nodesets.contains_key(id)
    {
        let layout = site.desired().await?.slurm;
        let has_it = |partition: &&String| {
            layout.partitions.get(*partition).is_some_and(|it| it.nodesets.contains(id))
        };
        let closing: Vec<&String> = layout.closing.iter().filter(has_it).collect();
        let waits_there = |job: &QueuedJob| {
            job.is_pending() && closing.iter().any(|partition| job.is_in(partition))
        };
        if !closing.is_empty() && site.load().await?.jobs.iter().any(waits_there) {
            return Ok(Standing::AwaitsJobs);
        }
    }
    site.settle(Target::of(spec, group), say).await
}

/// Ends the nodes with their jobs, since the whole cluster is going.
pub async fn destroy(site: &Site, group: Group<'_>) -> Result<String> {
    // If a row is damaged, the orchestrator's deletion removes the nodes by their ids.
    let members = match site.members(group).await {
        Err(error) if error.kind == Kind::Damaged => Vec::new(),
        other => other?,
    };
    site.destroy(&ids(&members)).await?;
    Ok(format!("removed {}", count(members.len(), "node")))
}
