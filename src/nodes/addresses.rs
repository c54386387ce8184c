//! Where nodes get their addresses as they start: telling the other nodes, and Slurm.

use std::sync::atomic::Ordering;

use super::render::hosts_file;
use super::{Site, on};
use crate::error::Result;
use crate::pb::agent::ApplyRequest;
use crate::slurm::{AddressCache, Slurm};
use crate::store::nodes::{Model as Node, NodeRole, Phase};

impl Site {
    /// Tells the nodes again if any may have missed a change. Says whether all now know.
    pub async fn catch_up_addresses(&self) -> Result<bool> {
        let known = &self.memory.knows_addresses;
        if self.fleet.provider.capabilities.is_remote && !known.swap(true, Ordering::Relaxed) {
            self.announce(&[]).await.inspect_err(|_| known.store(false, Ordering::Relaxed))?;
            return Ok(known.load(Ordering::Relaxed));
        }
        Ok(true)
    }
    /// For when the `new` nodes' agents answer, and before their daemons start.
    pub(super) async fn announce(&self, new: &[Node]) -> Result<()> {
        if let Some(controller) = new.iter().find(|node| node.role == NodeRole::Controller) {
            let cache =
                Slurm(self.agent(controller)?).address_cache().await.map_err(on(controller))?;
            self.desire(|desired| desired.address_cache = cache).await?;
        }
        let _turn = self.memory.written.take_turn().await;
        let (nodes, desired) = (self.nodes().await?, self.desired().await?);
        let addresses = self.addresses(&desired, &nodes).await?;
        let request =
            ApplyRequest { files: vec![hosts_file(&addresses)], ..ApplyRequest::default() };
        let is_due = |node: &&Node| {
            (node.phase.is_up() || node.phase == Phase::Placed)
                && !new.iter().any(|it| it.id == node.id)
        };
        let tell = async |node: &Node| {
            let told = self.agent(node)?.apply(request.clone()).await;
            if told.is_err() && node.phase.is_up() {
                self.memory.knows_addresses.store(false, Ordering::Relaxed);
                self.memory.written.forget(&node.id);
            }
            if node.role == NodeRole::Controller { told.map_err(on(node)) } else { Ok(()) }
        };
        let telling: Vec<_> = nodes.iter().filter(is_due).map(tell).collect();
        futures::future::join_all(telling).await.into_iter().collect::<Result<()>>()?;

        let fixed = new.iter().filter(|node| node.role == NodeRole::Compute && !node.dynamic);
        let moved: Vec<_> =
            fixed.filter_map(|node| Some((&*node.name, *addresses.get(&node.name)?))).collect();
        if desired.address_cache == AddressCache::PerNode && !moved.is_empty() {
            self.slurm(&nodes)?.set_addresses(&moved).await?;
        }
        Ok(())
    }
}
