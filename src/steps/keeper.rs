//! Finishing, in the background, what an update left to running jobs: old nodes go as they fall
//! idle, and then the partitions and storage that only they were using. Evicted spot nodes return.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{ClusterSteps, group, partition, storage};
use crate::cluster::ClusterSpec;
use crate::error::{Kind, Result};
use crate::nodes::{Group, Site, Standing, Target};
use crate::store::clusters;
use crate::store::nodes::Role;

const ROUND: Duration = Duration::from_millis(500);
const REST: Duration = Duration::from_secs(30);

impl ClusterSteps {
    pub async fn keep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(ROUND).await;
            if let Err(error) = self.fleet.finish_evictions().await {
                tracing::warn!(%error, "evictions not finished");
            }
            for cluster in clusters::unsettled(self.fleet.store.read()).await.unwrap_or_default() {
                let site = self.fleet.site(&cluster, cluster.lease());
                site.clone().in_background(async move {
                    let mut freed = site.fleet.placement.freed();
                    match tend(&site).await {
                        Ok(Standing::LacksRoom) => drop(tokio::time::timeout(REST, freed.changed()).await),
                        Ok(_) => {}
                        Err(error) => {
                            tracing::warn!(cluster = %site.name, error = error.message.lines().next(), "not settled");
                            tokio::time::sleep(REST).await;
                        }
                    }
                });
            }
        }
    }
}

/// Any step stops this first, so it has only to check that no operation has begun already.
async fn tend(site: &Site) -> Result<Standing> {
    let cluster = clusters::get(site.db(), site.uid()).await?;
    if cluster.operation.is_some() || !cluster.unsettled {
        return Ok(Standing::Settled);
    }
    let (spec, nodes) = (cluster.cluster_spec()?, site.nodes().await?);
    let with_nodes =
        nodes.iter().filter(|node| node.role == Role::Compute).map(|node| &node.nodeset);
    let nodesets: BTreeSet<&String> = spec.nodesets.keys().chain(with_nodes).collect();
    let mut outcomes = Vec::new();
    for group in nodesets.into_iter().map(|id| Group::Nodeset(id)).chain([Group::Login]) {
        outcomes.push(tend_group(site, &spec, group).await);
    }
    let unless_done = |is_done| if is_done { Standing::Settled } else { Standing::AwaitsJobs };
    outcomes.push(partition::remove_empty(site).await.map(unless_done));
    outcomes.push(storage::release_unused(site, &spec).await.map(unless_done));

    let standing = outcomes
        .into_iter()
        .try_fold(Standing::Settled, |worst, one| one.map(|one| one.max(worst)))?;
    if standing == Standing::Settled {
        let tx = site.begin().await?;
        // An eviction may have come meanwhile.
        let nodes = site.nodes().await?;
        if spec.nodesets.keys().all(|id| Target::of(&spec, Group::Nodeset(id)).is_whole_in(&nodes))
        {
            clusters::mark_settled(&tx, site.uid()).await?;
        }
        tx.commit().await?;
    }
    Ok(standing)
}

/// A new node that fails would fail again, so the old ones are kept and the cluster is degraded.
async fn tend_group(site: &Site, spec: &ClusterSpec, group: Group<'_>) -> Result<Standing> {
    match group::settle(site, spec, group, &drop).await {
        Err(error) if error.kind == Kind::Exhausted => Ok(Standing::LacksRoom),
        Err(error) if matches!(error.kind, Kind::Precondition | Kind::Deadline) => {
            site.abandon(&Target::of(spec, group)).await?;
            let tx = site.begin().await?;
            clusters::mark_degraded(
                &tx,
                site.uid(),
                format!("{group} could not be brought to its spec: {error}"),
            )
            .await?;
            tx.commit().await.and(Err(error))
        }
        other => other,
    }
}
