//! Finishing, in the background, what an update left to running jobs: old nodes go as they fall
//! idle, and then the partitions and storage that only they were using.

use std::sync::Arc;
use std::time::Duration;

use super::{ClusterSteps, partition, storage};
use crate::error::Result;
use crate::nodes::{Group, Site, Target};
use crate::store::clusters;
use crate::store::nodes::Role;

const ROUND: Duration = Duration::from_millis(500);
const AFTER_FAILURE: Duration = Duration::from_secs(30);

impl ClusterSteps {
    pub async fn keep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(ROUND).await;
            for cluster in clusters::unsettled(self.fleet.store.read()).await.unwrap_or_default() {
                let (site, steps) = (self.fleet.site(&cluster, cluster.lease()), self.clone());
                site.clone().in_background(async move {
                    if let Err(error) = steps.tend(&site).await {
                        tracing::warn!(cluster = %site.name, error = error.message.lines().next(), "not settled");
                        tokio::time::sleep(AFTER_FAILURE).await;
                    }
                });
            }
        }
    }

    /// Any step stops this first, so it has only to check that no operation has begun already.
    async fn tend(&self, site: &Site) -> Result<()> {
        let cluster = clusters::get(site.db(), site.uid()).await?;
        if cluster.operation.is_some() || !cluster.unsettled {
            return Ok(());
        }
        let (spec, nodes) = (cluster.cluster_spec()?, site.nodes().await?);
        let with_nodes =
            nodes.iter().filter(|node| node.role == Role::Compute).map(|node| &node.nodeset);
        let nodesets: std::collections::BTreeSet<&String> =
            spec.nodesets.keys().chain(with_nodes).collect();
        let mut is_settled = true;
        for group in nodesets.into_iter().map(|id| Group::Nodeset(id)).chain([Group::Login]) {
            is_settled &= site.settle(&Target::of(&spec, group), &drop).await?.is_empty();
        }
        is_settled &= partition::remove_empty(site).await?;
        is_settled &= storage::release_unused(site, &spec).await?;
        if is_settled {
            let tx = site.begin().await?;
            clusters::mark_settled(&tx, site.uid()).await?;
            tx.commit().await?;
        }
        Ok(())
    }
}
