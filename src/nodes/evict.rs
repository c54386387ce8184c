//! Stopping nodes that have lost their holds: spot nodes that made way, and flex-start nodes whose
//! time is up. Their batch jobs go back to the queue.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Fleet, Site, ids};
use crate::cluster::ClusterName;
use crate::error::{Kind, Result};
use crate::slurm::Slurm;
use crate::store::clusters;
use crate::store::nodes::Phase;
use crate::wait::Poll;

const REASON: &str = "Muster evicted this node";
/// How long jobs have between SIGTERM and the end of their node.
const NOTICE: Duration = Duration::from_secs(5);

impl Fleet {
    /// Returns once no such node runs. Whatever is to use their room calls this first.
    pub async fn finish_evictions(self: &Arc<Self>) -> Result<()> {
        let _one_at_a_time = self.evicting.lock().await;
        let mut by_cluster: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for hold in self.placement.evicted().await? {
            by_cluster.entry(hold.cluster).or_default().push(hold.id);
        }
        for (name, holds) in by_cluster {
            if let Some(cluster) =
                clusters::find(self.store.read(), &ClusterName::parse(&name).unwrap_or_default())
                    .await?
            {
                let evicted = self.site(&cluster, cluster.lease()).evict(&holds).await;
                evicted.map_err(|error| {
                    Kind::Unavailable.because(format!("cannot evict nodes of `{name}`: {error}"))
                })?;
            }
            self.placement.release(holds).await?;
        }
        Ok(())
    }
}

impl Site {
    /// The nodes go even if Slurm cannot be told.
    async fn evict(&self, holds: &[String]) -> Result<()> {
        let all = self.nodes().await?;
        let nodes: Vec<_> = all.iter().filter(|node| holds.contains(&node.id)).cloned().collect();
        if nodes.is_empty() {
            return Ok(());
        }
        let names: Vec<String> = nodes.iter().map(|node| node.name.clone()).collect();
        tracing::info!(cluster = %self.name, nodes = crate::words::some_of(&names), "evicting");
        self.set_phase(&nodes, Phase::Evicted).await?;

        let slurm = self.slurm(&all);
        let requeued = async { requeue(slurm.as_ref().map_err(Clone::clone)?, &names).await }.await;
        self.stop(&ids(&nodes)).await?;
        let tell = async {
            let (slurm, requeued) = (slurm?, requeued?);
            slurm.fail(&names, REASON).await?;
            slurm.vacate(&names).await?;
            slurm.hasten(&requeued).await;
            self.sync().await
        };
        if let Err(error) = tell.await {
            tracing::warn!(cluster = %self.name, %error, "Slurm was not told of an eviction");
        }
        let tx = self.begin().await?;
        clusters::mark_unsettled(&tx, self.uid()).await?;
        tx.commit().await?;
        self.release(&ids(&nodes)).await
    }
}

/// Gives the jobs that were on the nodes.
async fn requeue(slurm: &Slurm, nodes: &[String]) -> Result<Vec<String>> {
    slurm.drain(nodes, REASON).await?;
    let on_nodes = async || -> Result<Vec<String>> {
        let jobs = slurm.jobs().await?.into_iter();
        Ok(jobs
            .filter(|job| job.anchor.is_none() && job.nodes.iter().any(|node| nodes.contains(node)))
            .map(|job| job.id)
            .collect())
    };
    let (jobs, poll) = (on_nodes().await?, Poll::up_to(NOTICE));
    slurm.requeue(&jobs).await;
    while !on_nodes().await?.is_empty() && poll.again().await {}
    Ok(jobs)
}
