//! An operator's orders about nodes, hosts and the jobs that hold up an update.

use std::collections::BTreeMap;

use super::sessions::named;
use super::{Caller, Control, LeaderCommand};
use crate::cluster::ClusterName;
use crate::error::{Kind, Result};
use crate::store::nodes::{self, Model as Node, NodeRole};
use crate::store::{clusters, operations};

impl Control {
    pub async fn drain_node(
        &self,
        caller: &Caller,
        cluster: &ClusterName,
        node: &str,
        reason: &str,
    ) -> Result<()> {
        let site = self.site(cluster).await?;
        site.drain_for(&caller.user, node, named(&site, node).await.ok().as_ref(), reason).await
    }

    pub async fn resume_node(
        &self,
        caller: &Caller,
        cluster: &ClusterName,
        name: &str,
    ) -> Result<()> {
        let site = self.site(cluster).await?;
        site.resume_for(&caller.user, name, named(&site, name).await.ok().as_ref()).await?;
        self.wake(site.uid()).await
    }

    /// With `now`, it is declared dead: it is stopped with whatever runs on it.
    pub async fn replace_node(
        &self,
        caller: &Caller,
        cluster: &ClusterName,
        node: &str,
        now: bool,
    ) -> Result<()> {
        let site = self.site(cluster).await?;
        let record = clusters::get(site.db(), site.uid()).await?;
        let node = named(&site, node).await?;
        if !record.kept || !node.phase.has_served() {
            return Err(
                Kind::Precondition.because("an operation is still making or removing the node")
            );
        }
        if let Some(reason) = record.degraded.filter(|_| node.role != NodeRole::Controller) {
            return Err(Kind::Precondition
                .because(format!("the cluster is degraded, and needs an update first: {reason}")));
        }
        site.retire_for(
            &caller.user,
            std::slice::from_ref(&node),
            if now { "at once" } else { "when it is idle" },
        )
        .await?;
        if now {
            self.fleet.provider.compute.stop_node(&node.id).await?;
        }
        self.wake(site.uid()).await
    }

    async fn wake(&self, cluster: &str) -> Result<()> {
        self.ask_leader(LeaderCommand::Wake { cluster: cluster.into() }).await.map(drop)
    }

    /// Disables the host, and has each of its nodes replaced. The caller checks who is asking.
    pub async fn drain_host(&self, caller: &Caller, host: &str) -> Result<()> {
        self.fleet.placement.set_enabled(host, false).await?;
        let mut by_cluster: BTreeMap<String, Vec<Node>> = BTreeMap::new();
        for node in nodes::all(self.store.read())
            .await?
            .into_iter()
            .filter(|node| node.host == host && !node.retired)
        {
            by_cluster.entry(node.cluster.clone()).or_default().push(node);
        }
        for (uid, nodes) in by_cluster {
            let cluster = clusters::get(self.store.read(), &uid).await?;
            self.fleet
                .site(&cluster, cluster.epoch())
                .retire_for(&caller.user, &nodes, &format!("host {host} is being drained"))
                .await?;
            self.wake(&uid).await?;
        }
        Ok(())
    }

    /// Cancels the jobs that an operation is waiting for, and gives their ids.
    pub(super) async fn end_awaited_jobs(&self, operation: &str) -> Result<Vec<String>> {
        let record = operations::get(self.store.read(), operation).await?;
        let not_waiting = || Kind::Precondition.because("the operation is not waiting for any job");
        if record.end_time.is_some() {
            return Err(not_waiting());
        }
        let cluster = clusters::get(self.store.read(), &record.cluster).await?;
        let site = self.fleet.site(&cluster, cluster.epoch());
        let ids = site.awaited_jobs();
        if ids.is_empty() {
            return Err(not_waiting());
        }
        site.slurm(&site.nodes().await?)?.cancel(&ids).await.map(|()| ids)
    }
}
