//! The one writer of a cluster's configuration. Others change the stored state and call `sync`.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use super::render::Rendering;
use super::{Site, on};
use crate::error::Result;
use crate::slurm::{PartitionConf, Slurm};
use crate::store::nodes::{Model as Node, Role};

type Partitions = BTreeMap<String, PartitionConf>;

/// What is known to have been written. An entry is taken out while it is being changed, so after
/// a failure, a cancellation or a restart it is unknown, and everything is written again.
#[derive(Default)]
pub struct Written {
    /// Its lock is the writer's turn.
    partitions: tokio::sync::Mutex<Option<Partitions>>,
    by_node: Mutex<HashMap<String, Arc<Rendering>>>,
}

impl Written {
    pub fn forget(&self, node: &str) {
        self.by_node.lock().unwrap().remove(node);
    }
}

impl Site {
    /// Brings the running nodes' files, and slurmctld's partitions, to the stored state.
    pub async fn sync(&self) -> Result<()> {
        let mut known = self.memory.written.partitions.lock().await;
        let nodes = self.nodes().await?;
        let rendering = self.write_all(&nodes).await?;
        if known.as_ref() != Some(&rendering.partitions) {
            set_partitions(&self.slurm(&nodes)?, known.take(), &rendering.partitions).await?;
            *known = Some(rendering.partitions.clone());
        }
        Ok(())
    }

    /// Makes sure that a user who may be newer than the cluster has an account on its nodes.
    pub async fn welcome(&self, node: &Node, user: &str) -> Result<()> {
        let held = self.memory.written.by_node.lock().unwrap().get(&node.id).cloned();
        if !held.is_some_and(|held| held.accounts.users.iter().any(|known| known.name == user)) {
            let _turn = self.memory.written.partitions.lock().await;
            // Even with the controller down, the node asked for may be of use.
            let _ = self.write_all(&self.nodes().await?).await;
        }
        Ok(())
    }

    /// A dead login or compute node holds up nobody. It is written to when it next answers.
    async fn write_all(&self, nodes: &[Node]) -> Result<Arc<Rendering>> {
        let rendering = Arc::new(self.render(nodes).await?);
        let up: Vec<&Node> = nodes.iter().filter(|node| node.phase.is_up()).collect();
        let outcomes =
            futures::future::join_all(up.iter().map(|node| self.write(node, &rendering))).await;
        for (node, outcome) in up.into_iter().zip(outcomes) {
            match outcome.map_err(on(node)) {
                Err(error) if error.is_passing() && node.role != Role::Controller => {
                    tracing::warn!(cluster = %self.name, %error, "files not written");
                }
                other => other?,
            }
        }
        Ok(rendering)
    }

    pub(super) async fn write(&self, node: &Node, rendering: &Arc<Rendering>) -> Result<()> {
        let by_node = &self.memory.written.by_node;
        let earlier = by_node.lock().unwrap().remove(&node.id);
        let changes = rendering.changes(node.role, earlier.as_deref());
        if changes != Default::default() {
            self.agent(node)?.apply(changes).await?;
        }
        by_node.lock().unwrap().insert(node.id.clone(), rendering.clone());
        Ok(())
    }
}

/// Uses `scontrol` and not a reconfiguration, which can stall or harm running jobs.
async fn set_partitions(
    slurm: &Slurm,
    known: Option<Partitions>,
    wanted: &Partitions,
) -> Result<()> {
    let present = match known {
        Some(known) => known,
        None => {
            slurm.partitions().await?.into_iter().map(|id| (id, PartitionConf::new())).collect()
        }
    };
    for (id, conf) in wanted.iter().filter(|(id, conf)| present.get(*id) != Some(conf)) {
        slurm.set_partition(id, conf, present.contains_key(id)).await?;
    }
    for id in present.keys().filter(|id| !wanted.contains_key(*id)) {
        slurm.delete_partition(id).await?;
    }
    Ok(())
}
