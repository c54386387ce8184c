//! Stopping nodes that have lost their holds: spot nodes that made way, and flex-start nodes whose
//! time is up. Their batch jobs go back to the queue.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{Event, Fleet, Site, ids};
use crate::cluster::ClusterName;
use crate::error::{Error, Kind, Result};
use crate::placement::Hold;
use crate::slurm::{NodeState, Slurm};
use crate::store::clusters;
use crate::store::nodes::{NodeRole, Phase};
use crate::wait::Poll;
use crate::words::some_of;

const REASON: &str = "Muster evicted this node";
/// How long jobs have between SIGTERM and the end of their node.
const NOTICE: Duration = Duration::from_secs(5);

impl Fleet {
    /// Returns once no such node runs on these hosts. Whatever is to use their room calls this first.
    pub async fn finish_evictions_on(self: &Arc<Self>, hosts: &[&String]) -> Result<()> {
        self.finish_evictions_among(|hold| hosts.contains(&&hold.host)).await
    }

    pub async fn finish_evictions(self: &Arc<Self>) -> Result<()> {
        self.finish_evictions_among(|_| true).await
    }

    /// A cluster that fails, or is slow, does not hold up the others.
    async fn finish_evictions_among(
        self: &Arc<Self>,
        matters: impl Fn(&Hold) -> bool,
    ) -> Result<()> {
        let clusters: BTreeSet<String> = self
            .placement
            .evicted()
            .await?
            .into_iter()
            .filter(matters)
            .map(|hold| hold.cluster)
            .collect();
        let evictions: Vec<_> =
            clusters.iter().map(|name| self.finish_evictions_of(name)).collect();
        futures::future::join_all(evictions).await.into_iter().collect()
    }

    pub(super) async fn finish_evictions_of(self: &Arc<Self>, cluster: &str) -> Result<()> {
        let _turn = self.evicting.lock(cluster).await;
        let mut holds = self.placement.evicted().await?;
        holds.retain(|hold| hold.cluster == cluster);
        if holds.is_empty() {
            return Ok(());
        }
        let evicted = self.evict_from(cluster, holds).await;
        evicted.map_err(|error| {
            Kind::Unavailable.because(format!("cannot evict nodes of `{cluster}`: {error}"))
        })
    }

    async fn evict_from(self: &Arc<Self>, cluster: &str, holds: Vec<Hold>) -> Result<()> {
        let name = ClusterName::parse(cluster).unwrap_or_default();
        if let Some(cluster) = clusters::find(self.store.read(), &name).await? {
            self.store.require_leader(self.store.read()).await?;
            self.site(&cluster, cluster.epoch()).evict(&holds).await?;
        }
        self.placement.release(holds.into_iter().map(|hold| hold.id).collect()).await
    }
}

impl Site {
    /// The nodes go even if Slurm cannot be told.
    async fn evict(&self, holds: &[Hold]) -> Result<()> {
        let all = self.nodes().await?;
        let nodes: Vec<_> = all
            .iter()
            .filter(|node| holds.iter().any(|hold| hold.id == node.id))
            .cloned()
            .collect();
        if nodes.is_empty() {
            return Ok(());
        }
        self.note(Event::keepers(
            "evict_node",
            &some_of(nodes.iter().map(|node| &node.name)),
            &holds[0].reason,
        ))
        .await;
        self.set_phase(&nodes, Phase::Evicted).await?;

        let names: Vec<String> = nodes
            .iter()
            .filter(|node| node.role == NodeRole::Compute)
            .map(|node| node.name.clone())
            .collect();
        let mut is_alive = false;
        for node in &nodes {
            is_alive |= self.fleet.provider.compute.is_running(&node.id).await?;
        }
        let slurm = self.slurm(&all);
        let states = async { slurm.as_ref().ok()?.nodes().await.ok() }.await.unwrap_or_default();
        let requeued =
            async { requeue(slurm.as_ref().map_err(Clone::clone)?, &names, is_alive).await }.await;
        self.stop(&ids(&nodes)).await?;
        let tell = async {
            let (slurm, requeued) = (slurm?, requeued?);
            slurm.fail(&names, REASON).await?;
            self.vacate(&nodes).await?;
            for node in nodes.iter().filter(|node| node.dynamic) {
                if let Some(theirs) =
                    states.get(&node.name).filter(|it| it.is_drained_by_operator())
                {
                    drain_again(&slurm, &node.name, &theirs.reason).await?;
                }
            }
            slurm.hasten_when_safe(requeued);
            Result::Ok(())
        };
        let told = tell.await;
        let tx = self.begin().await?;
        if let Err::<(), Error>(error) = told {
            tracing::warn!(cluster = %self.name, %error, "Slurm will be told of an eviction later");
            let fixed = nodes.iter().filter(|node| node.role == NodeRole::Compute && !node.dynamic);
            self.desire_in(&tx, |desired| {
                desired.unreported.extend(fixed.map(|node| node.name.clone()))
            })
            .await?;
        }
        clusters::mark_unsettled(&tx, self.uid()).await?;
        tx.commit().await?;
        self.release(&ids(&nodes)).await.map(|()| self.wake())
    }

    /// Tells Slurm of the evictions that it missed. That must come before their names are used again.
    pub async fn report_evictions(&self) -> Result<()> {
        let _one_at_a_time = self.memory.gate.lock().await;
        let names = Vec::from_iter(self.desired().await?.unreported);
        if names.is_empty() {
            return Ok(());
        }
        let slurm = self.slurm(&self.nodes().await?)?;
        let lost = slurm.batch_jobs_on(&names).await?;
        // One by one, since Slurm refuses a name that an update has since taken away.
        for name in names.chunks(1) {
            match slurm.fail(name, REASON).await.and(slurm.vacate(name).await) {
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => tracing::warn!(%error, "Slurm refused to hear of an eviction"),
                Ok(()) => {}
            }
        }
        slurm.hasten_when_safe(lost);
        self.desire(|desired| desired.unreported.retain(|name| !names.contains(name)))
            .await
            .map(drop)
    }
}

/// Slurm forgets a node's drain at the moment when it is forced to sleep, so that is waited for.
async fn drain_again(slurm: &Slurm, node: &str, reason: &str) -> Result<()> {
    let poll = Poll::up_to(NOTICE);
    while slurm.nodes().await?.get(node).is_some_and(NodeState::is_awake) && poll.again().await {}
    slurm.drain(&[node.into()], reason).await
}

/// Gives the batch jobs that were on the nodes. Slurm itself requeues those of nodes that are down.
async fn requeue(slurm: &Slurm, nodes: &[String], is_alive: bool) -> Result<Vec<String>> {
    slurm.drain(nodes, REASON).await?;
    let (jobs, poll) = (slurm.batch_jobs_on(nodes).await?, Poll::up_to(NOTICE));
    if is_alive {
        slurm.requeue(&jobs).await;
        while !slurm.batch_jobs_on(nodes).await?.is_empty() && poll.again().await {}
    }
    Ok(jobs)
}
