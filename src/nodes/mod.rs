//! A node's life: place, boot, join, admit and remove. And the one writer of nodes' files.

mod accounting;
mod addresses;
mod boot;
mod converge;
mod desired;
mod door;
mod events;
mod evict;
mod heal;
mod health;
mod hooks;
mod hosts;
mod life;
mod load;
mod orders;
mod place;
mod render;
mod restart;
mod scale;
mod secrets;
mod ssh;
mod target;
mod task;
mod trouble;
mod wake;
mod writer;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub use converge::Standing;
pub use desired::Desired;
pub use door::{Door, GLANCE, is_open_to_users};
pub use events::Event;
pub use load::{Load, Patience};
pub use scale::Gang;
pub use secrets::Secrets;
pub use target::{Group, Target};
use task::Task;
use tokio::sync::mpsc;

use crate::agent::Agent;
use crate::cluster::{ClusterName, ResourceKind, ResourceName};
use crate::error::{Kind, Result};
use crate::placement::Placement;
use crate::provider::Provider;
use crate::slurm::{QueuedJob, Slurm};
use crate::storage::Storage;
use crate::store::nodes::{self, Model as Node, NodeRole};
use crate::store::{Db, Epoch, Store, Tx, clusters, from_json};
pub use crate::wait::ProgressReporter;

/// What all clusters share.
pub struct Fleet {
    pub store: Store,
    pub provider: Provider,
    pub placement: Placement,
    pub storage: Storage,
    memories: Mutex<HashMap<String, Arc<Memory>>>,
    /// By the cluster's name.
    evicting: crate::keyed::KeyedMutex,
    following: tokio::sync::Mutex<()>,
    /// Takes the ids of clusters whose keepers have something to look at.
    keeper_calls: Mutex<Option<mpsc::UnboundedSender<String>>>,
}

/// What this server remembers of one cluster. Losing it costs only some repeated work.
#[derive(Default)]
struct Memory {
    agents: Mutex<HashMap<String, Agent>>,
    written: writer::Written,
    /// Held for reading from choosing a login node until the session is open there.
    door: Arc<tokio::sync::RwLock<()>>,
    /// Each waiting step keeps its list alive.
    awaited: Mutex<Vec<std::sync::Weak<Vec<QueuedJob>>>>,
    keeper: Task,
    settler: Task,
    wake: tokio::sync::Notify,
    /// Held for reading from checking that a node is still wanted until it has been launched.
    launches: tokio::sync::RwLock<()>,
    /// Held while Slurm is told of slots that have no node.
    gate: tokio::sync::Mutex<()>,
    /// Held while slurmdbd is told of users.
    enrolment: tokio::sync::Mutex<()>,
    /// Whether every node has been told the others' present addresses.
    knows_addresses: std::sync::atomic::AtomicBool,
    /// By node id, why it did not boot again.
    failed_revivals: Mutex<HashMap<String, String>>,
}

impl Memory {
    fn note_awaited(&self, jobs: &Arc<Vec<QueuedJob>>) {
        let mut awaited = self.awaited.lock().unwrap();
        awaited.retain(|list| list.strong_count() > 0);
        awaited.push(Arc::downgrade(jobs));
    }
}

/// One cluster, as the holder of its epoch may act on it.
#[derive(Clone)]
pub struct Site {
    pub fleet: Arc<Fleet>,
    pub name: ClusterName,
    pub epoch: Epoch,
    /// A cluster whose secrets are damaged must still be deletable.
    secrets: Result<Secrets>,
    memory: Arc<Memory>,
}

impl Fleet {
    pub fn new(
        store: Store,
        provider: Provider,
        placement: Placement,
        storage: Storage,
    ) -> Arc<Self> {
        Arc::new(Self {
            store,
            provider,
            placement,
            storage,
            memories: Mutex::default(),
            evicting: Default::default(),
            following: Default::default(),
            keeper_calls: Default::default(),
        })
    }

    pub fn site(self: &Arc<Self>, cluster: &clusters::Model, epoch: Epoch) -> Site {
        Site {
            fleet: self.clone(),
            name: cluster.cluster_name(),
            epoch,
            secrets: from_json(&cluster.secrets, "record of the cluster's keys"),
            memory: self.memories.lock().unwrap().entry(cluster.uid.clone()).or_default().clone(),
        }
    }

    /// For the one task that starts keepers.
    pub fn keeper_calls(&self) -> mpsc::UnboundedReceiver<String> {
        let (sender, receiver) = mpsc::unbounded_channel();
        *self.keeper_calls.lock().unwrap() = Some(sender);
        receiver
    }

    pub fn call_keeper(&self, cluster: &str) {
        self.keeper_calls.lock().unwrap().as_ref().map(|calls| calls.send(cluster.into()));
    }

    /// Stops every keeper, and forgets what was written to nodes, which another replica may now change.
    pub async fn stand_down(&self) {
        let memories = std::mem::take(&mut *self.memories.lock().unwrap());
        for memory in memories.into_values() {
            memory.keeper.stop().await;
            memory.settler.stop().await;
        }
    }

    pub fn forget(&self, cluster: &str) {
        self.memories.lock().unwrap().remove(cluster);
    }
}

impl Site {
    pub fn uid(&self) -> &str {
        &self.epoch.cluster
    }

    pub fn db(&self) -> &impl Db {
        self.fleet.store.read()
    }

    pub async fn begin(&self) -> Result<Tx> {
        self.fleet.store.begin_as(&self.epoch).await
    }

    pub async fn nodes(&self) -> Result<Vec<Node>> {
        nodes::of_cluster(self.db(), self.uid()).await
    }

    /// The same, and quicker if nothing has been stored since the last time.
    pub async fn nodes_for_users(&self) -> Result<Vec<Node>> {
        self.fleet.store.nodes_of(self.uid()).await
    }

    pub fn awaited_jobs(&self) -> Vec<String> {
        let lists: Vec<_> =
            self.memory.awaited.lock().unwrap().iter().filter_map(|list| list.upgrade()).collect();
        let ids: std::collections::BTreeSet<_> =
            lists.iter().flat_map(|jobs| jobs.iter().map(|job| job.id.clone())).collect();
        ids.into_iter().collect()
    }

    /// Heals and scales, during updates too.
    pub fn keeper(&self) -> &Task {
        &self.memory.keeper
    }

    /// Finishes what an update left, and so gives way to the next.
    pub fn settler(&self) -> &Task {
        &self.memory.settler
    }

    /// Has the keeper do a round.
    pub fn wake(&self) {
        self.memory.wake.notify_one();
    }

    pub async fn woken(&self) {
        self.memory.wake.notified().await;
    }

    pub fn controller_state(&self) -> ResourceName {
        ResourceName::new(ResourceKind::ControllerState, self.uid())
    }

    fn secrets(&self) -> Result<&Secrets> {
        self.secrets.as_ref().map_err(Clone::clone)
    }

    pub fn agent(&self, node: &Node) -> Result<Agent> {
        let secret = &self.secrets()?.agent;
        let mut agents = self.memory.agents.lock().unwrap();
        let agent = agents.entry(node.id.clone()).or_insert_with(|| {
            let (provider, id) = (self.fleet.provider.clone(), node.id.clone());
            Agent::new(secret.clone(), provider.capabilities.is_remote, move || {
                let (provider, id) = (provider.clone(), id.clone());
                async move { provider.compute.connect(&id).await }
            })
        });
        Ok(agent.holding(self.epoch.number))
    }

    /// Slurm's commands, as run on the controller among `nodes`.
    pub fn slurm(&self, nodes: &[Node]) -> Result<Slurm> {
        let controller =
            nodes.iter().find(|node| node.role == NodeRole::Controller && node.phase.is_up());
        let controller =
            controller.ok_or_else(|| Kind::Precondition.because("the controller is not up"))?;
        self.agent(controller).map(Slurm)
    }

    /// The ends of some logs, for an error message. Empty if they cannot be had.
    pub async fn log_tails(&self, node: &Node, logs: &[&str]) -> String {
        let Ok(agent) = self.agent(node) else { return String::new() };
        let all = agent.read_logs("", 40).await.unwrap_or_default();
        let wanted = all.iter().filter(|log| logs.contains(&log.log.as_str()));
        wanted
            .map(|log| crate::words::last_lines(&format!("its {} log ends", log.log), &log.text))
            .collect()
    }
}

/// Says which node an error is about.
pub fn on(node: &Node) -> impl Fn(crate::error::Error) -> crate::error::Error {
    move |error| error.within(format!("node `{}`", node.name))
}

pub fn ids(nodes: &[Node]) -> Vec<&str> {
    nodes.iter().map(|node| node.id.as_str()).collect()
}
