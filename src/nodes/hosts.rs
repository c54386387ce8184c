//! Following a fleet whose hosts come, go and are cordoned.

use std::collections::BTreeSet;

use super::{Fleet, Site, Target, ids};
use crate::error::Result;
use crate::placement::{Closure, Host};
use crate::store::clusters;
use crate::store::nodes::{Model as Node, NodeRole, Phase};

const CORDON_REASON: &str = "Muster: its host is cordoned";

impl Fleet {
    /// Tells placement of the provider's hosts if they have changed, and keepers if that concerns them.
    /// Gives their number.
    pub async fn follow_hosts(&self) -> Result<usize> {
        let _one_at_a_time = self.following.lock().await;
        let (mut hosts, known) = (self.provider.compute.hosts().await?, self.placement.map().await);
        hosts.sort_by(|a, b| a.name.cmp(&b.name));
        let count = hosts.len();
        if hosts == known.hosts {
            return Ok(count);
        }
        let state = |host: &Host| (host.name.clone(), host.traits.closed);
        let concerns_keepers = !hosts.iter().map(state).eq(known.hosts.iter().map(state));
        self.placement.set_hosts(hosts).await?;
        if concerns_keepers {
            clusters::all_ids(self.store.read())
                .await?
                .iter()
                .for_each(|uid| self.call_keeper(uid));
        }
        Ok(count)
    }
}

impl Site {
    /// Removes the target's new nodes from hosts that will not take them, and says whether there were any.
    pub(super) async fn leave_closed_hosts(&self, target: &Target<'_>) -> Result<bool> {
        self.fleet.follow_hosts().await?;
        let (map, mut nodes) =
            (self.fleet.placement.map().await, self.members(target.group).await?);
        nodes.retain(|node| {
            node.phase == Phase::Placed && !node.dynamic && map.closure(&node.host).is_some()
        });
        if nodes.iter().any(|node| node.role == NodeRole::Controller) {
            self.destroy(&ids(&nodes)).await?;
        } else {
            self.remove(&nodes).await?;
        }
        Ok(!nodes.is_empty())
    }

    /// Closes the nodes of cordoned hosts to new jobs, and lets each be evicted once it is idle.
    /// Says whether any is there, since no sign comes when one falls idle.
    pub async fn heed_cordons(&self, nodes: &[Node], before: &BTreeSet<String>) -> Result<bool> {
        let map = self.fleet.placement.map().await;
        let is_cordoned = |node: &&Node| map.closure(&node.host) == Some(Closure::Cordoned);
        let (cordoned, mut freed): (Vec<&Node>, Vec<&Node>) =
            nodes.iter().filter(|node| node.phase.has_served()).partition(is_cordoned);
        freed.retain(|node| before.contains(&node.id));
        let now: BTreeSet<String> = cordoned.iter().map(|node| node.id.clone()).collect();
        if now.is_empty() && before.is_empty() {
            return Ok(false);
        }
        if !now.is_subset(before) {
            self.desire(|desired| desired.cordoned.extend(now.iter().cloned())).await?;
        }
        let slurm = self.slurm(nodes)?;
        let states = slurm.nodes().await?;
        let names = |nodes: &[&Node], test: fn(&crate::slurm::NodeState) -> bool| {
            let nodes = nodes.iter().filter(|node| states.get(&node.name).is_some_and(test));
            nodes.map(|node| node.name.clone()).collect::<Vec<_>>()
        };
        slurm.drain(&names(&cordoned, |state| !state.is_refused()), CORDON_REASON).await?;
        let load = self.load().await?;
        for node in &cordoned {
            let is_needed = match node.role {
                // It is moved in good order instead, when another host has room.
                NodeRole::Controller => true,
                NodeRole::Login => load.is_on(node) || !self.is_reachable(node).await,
                NodeRole::Compute => load.is_on(node),
            };
            self.fleet.provider.compute.guard_node(&node.id, is_needed).await?;
        }
        for node in &freed {
            self.fleet.provider.compute.guard_node(&node.id, true).await?;
        }
        freed.retain(|node| node.phase == Phase::Serving);
        slurm.resume(&names(&freed, |state| state.reason == CORDON_REASON)).await?;
        if !before.is_subset(&now) {
            self.desire(|desired| desired.cordoned = now).await?;
        }
        Ok(!cordoned.is_empty())
    }
}
