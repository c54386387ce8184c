//! The one writer of a cluster's configuration. Others change the stored state and call `sync`.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use super::render::Rendering;
use super::{Site, on};
use crate::error::Result;
use crate::slurm::{PartitionConf, Slurm};
use crate::store::nodes::{Model as Node, NodeRole};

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
    pub async fn take_turn(&self) -> impl Sized {
        self.partitions.lock().await
    }
    pub fn forget(&self, node: &str) {
        self.by_node.lock().unwrap().remove(node);
    }
}

impl Site {
    /// Brings the running nodes' files, and slurmctld's partitions, to the stored state.
    pub async fn sync(&self) -> Result<()> {
        let mut known = self.memory.written.partitions.lock().await;
        let nodes = self.nodes().await?;
        let desired = self.desired().await?;
        let restarts = desired.needs_restart();
        if restarts {
            *known = None;
            self.restart_controller(&nodes, desired.loaded.is_some()).await?;
        }
        let rendering = Arc::new(self.render(&nodes, false).await?);
        self.write_all(&nodes, &rendering).await?;
        if known.as_ref() != Some(&rendering.partitions) {
            let slurm = self.slurm(&nodes)?;
            let present = match known.take() {
                Some(known) => known,
                None => find_partitions(&slurm, restarts).await?,
            };
            set_partitions(&slurm, present, &rendering.partitions).await?;
            *known = Some(rendering.partitions.clone());
        }
        if restarts {
            self.desire(|now| now.loaded = Some(desired.slurm.restart_digest())).await?;
        }
        Ok(())
    }

    /// Waits for the writer's turn, so that no rendering in progress reserves its addresses again.
    pub async fn release_cluster(&self) -> Result<()> {
        let _turn = self.memory.written.take_turn().await;
        self.fleet.provider.networks.release_cluster(self.uid()).await
    }

    /// Brings the nodes' accounts and keys up to date. It leaves slurmctld alone, so it may be called
    /// at any time, and works with the controller down.
    pub async fn sync_users(&self) -> Result<()> {
        self.write_accounts().await?;
        // Whoever is missed now is enrolled when they first come in.
        let _ = tokio::time::timeout(super::accounting::PATIENCE, self.enrol_users()).await;
        Ok(())
    }

    async fn write_accounts(&self) -> Result<()> {
        let _turn = self.memory.written.take_turn().await;
        let nodes = self.nodes().await?;
        let up: Vec<&Node> = nodes.iter().filter(|node| node.phase.is_up()).collect();
        if up.is_empty() {
            return Ok(());
        }
        let rendering = self.render(&nodes, false).await?;
        let writes: Vec<_> =
            up.into_iter().map(|node| self.write_users(node, &rendering)).collect();
        futures::future::join_all(writes).await.into_iter().collect()
    }

    async fn write_users(&self, node: &Node, rendering: &Rendering) -> Result<()> {
        self.agent(node)?.apply(rendering.users(node.role)).await.map_err(on(node))
    }

    /// A dead login or compute node holds up nobody. The next `sync` tries it again.
    pub(super) async fn write_all(&self, nodes: &[Node], rendering: &Arc<Rendering>) -> Result<()> {
        let up: Vec<&Node> = nodes.iter().filter(|node| node.phase.is_up()).collect();
        let outcomes =
            futures::future::join_all(up.iter().map(|node| self.write(node, rendering))).await;
        for (node, outcome) in up.into_iter().zip(outcomes) {
            match outcome.map_err(on(node)) {
                Err(error) if error.is_transient() && node.role != NodeRole::Controller => {
                    tracing::warn!(cluster = %self.name, %error, "files not written");
                }
                other => other?,
            }
        }
        Ok(())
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

/// One that starts no jobs is the operator's doing, unless Muster has paused it. It is then taken
/// for open, so that it stays as it is.
async fn find_partitions(slurm: &Slurm, is_paused: bool) -> Result<Partitions> {
    let known = |is_open: bool| (!is_open && !is_paused).then(|| ("State".into(), "UP".into()));
    Ok(slurm
        .partitions()
        .await?
        .into_iter()
        .map(|(id, is_open)| (id, known(is_open).into_iter().collect()))
        .collect())
}

/// Uses `scontrol` and not a reconfiguration, which can stall or harm running jobs.
async fn set_partitions(slurm: &Slurm, present: Partitions, wanted: &Partitions) -> Result<()> {
    for (id, conf) in wanted.iter().filter(|(id, conf)| present.get(*id) != Some(conf)) {
        // Only what differs, so that an operator's own `State=DOWN` stays.
        let mut changed = conf.clone();
        changed.retain(|key, value| present.get(id).is_none_or(|old| old.get(key) != Some(value)));
        slurm.set_partition(id, &changed, present.contains_key(id)).await?;
    }
    for id in present.keys().filter(|id| !wanted.contains_key(*id)) {
        slurm.delete_partition(id).await?;
    }
    Ok(())
}
