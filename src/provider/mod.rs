//! What Muster needs from the machines that it runs on. Nothing here knows about Slurm.

mod gpus;
pub mod kubernetes;
pub mod local;
mod location;
mod s3fs;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

pub use location::Location;
use serde::{Deserialize, Serialize};

use crate::agent::Stream;
use crate::cluster::{HostFolder, Machine};
use crate::error::Result;
use crate::placement::Host;
use crate::wait::Say;

/// Things are named by ids that are never reused. Every call may be repeated, and every removal
/// succeeds if its object is half made or already gone. Calls about one thing take effect in the
/// order they were made, even if their callers are cancelled.
#[async_trait::async_trait]
pub trait Provider: Send + Sync {
    /// As they are now.
    async fn hosts(&self) -> Result<Vec<Host>>;

    /// Whether nodes are on other machines. Hosts then come and go, a node has a new address each
    /// time that it starts, and a connection to it can fall silent.
    fn is_remote(&self) -> bool {
        false
    }

    fn enforcement(&self) -> Enforcement;

    /// Whether nodes have just one uid, so that daemons and jobs all run as the administrator.
    fn is_single_user(&self) -> bool;

    /// The highest uid or gid that nodes can have.
    fn highest_id(&self) -> u32;

    /// Says why a folder cannot be shown to nodes.
    fn check_host_folder(&self, path: &Path) -> Result<(), String>;

    /// Makes it or joins it. Gives a warning if it works but has no way out.
    async fn create_network(&self, cluster: &str, id: &str) -> Result<Option<String>>;
    /// For a cluster that has no node any more.
    async fn leave_network(&self, _cluster: &str) -> Result<()> {
        Ok(())
    }
    async fn remove_network(&self, id: &str) -> Result<()>;

    /// Gives those of `names`, and of all other names that have one. Unless nodes are remote, a name
    /// keeps its address until the cluster's are released.
    async fn reserve_addresses(&self, cluster: &str, names: Vec<String>) -> Result<Addresses>;
    /// For a cluster that has no node any more: frees its addresses, and the place where its nodes were.
    async fn release_cluster(&self, cluster: &str) -> Result<()>;

    /// Makes the place through which a cluster's nodes reach the shares attached to it.
    async fn grant_share_access(&self, cluster: &str) -> Result<()>;
    async fn revoke_share_access(&self, cluster: &str) -> Result<()>;
    async fn attach_share(&self, cluster: &str, volume: Volume) -> Result<()>;
    /// Undoes whatever let the cluster's nodes mount a share or a bucket.
    async fn detach_volume(&self, cluster: &str, id: &str) -> Result<()>;

    /// Takes it from the trash if it is there. Of the operator's folders and of buckets, it only
    /// checks that they can be mounted.
    async fn create_volume(&self, volume: Volume, writers: Writers) -> Result<()>;
    /// Says whether there is anything to keep: not if it is gone, or is unused and empty.
    async fn trash_volume(&self, volume: Volume) -> Result<bool>;
    /// Destroys it, in the trash or not.
    async fn remove_volume(&self, volume: Volume) -> Result<()>;
    /// Where a person would look for its contents.
    fn locate_volume(&self, volume: &Volume) -> String;

    /// Starts the node's agent unless it runs. Gives the address at which sshd is published.
    async fn start_node(&self, launch: Launch) -> Result<Option<String>>;
    /// Returns once the agent of a node that was started answers. A host that refuses the node gives
    /// `Exhausted`, and is then among the closed ones.
    async fn await_node(&self, _id: &str, _say: Say<'_>) -> Result<()> {
        Ok(())
    }
    /// Returns once every process of the node is dead and its disk is gone.
    async fn remove_node(&self, id: &str) -> Result<()>;
    /// Kills it. Unless nodes are remote, it keeps its disk for the next start.
    async fn stop_node(&self, id: &str) -> Result<()>;
    /// False only if it is certainly dead.
    async fn is_running(&self, id: &str) -> Result<bool>;

    /// Says whether others must leave it running, as they must at first.
    async fn guard_node(&self, _id: &str, _is_guarded: bool) -> Result<()> {
        Ok(())
    }

    /// All that it has under this database's owner id, in these pools too.
    async fn inventory(&self, pools: Vec<Location>) -> Result<Vec<Thing>>;
    async fn remove_thing(&self, thing: Thing) -> Result<()>;
    async fn connect(&self, node: &str) -> Result<Box<dyn Stream>>;
}

/// How far a node is held to its share of its host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Enforcement {
    /// Its CPUs, memory and GPUs are only declared.
    OnPaper,
    /// It sees only its own GPUs, and nothing holds its jobs to their parts of it.
    Pinning,
    /// It cannot leave them, and has cgroups for its jobs.
    Cgroups,
}

pub struct Thing {
    pub kind: ThingKind,
    pub id: String,
    /// For people.
    pub description: String,
    pub place: Place,
}

/// In the order in which they can be removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ThingKind {
    Node,
    /// Its addresses, and its access to storage.
    Cluster,
    Network,
    Volume,
}

/// What placement gave a node.
#[derive(Clone)]
pub struct Share {
    pub cpu_ids: Vec<u32>,
    pub memory_mib: i64,
    pub disk_mib: i64,
    pub gpu_ids: Vec<String>,
    pub declared_gpus: u32,
}

/// By hostname.
pub type Addresses = BTreeMap<String, IpAddr>;

/// Who may create files at the top of a new volume.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Writers {
    Everyone,
    /// So that nobody can make another's home before they do.
    Administrator,
    Daemons,
}

impl Writers {
    fn mode(self) -> u32 {
        match self {
            Self::Everyone => 0o1777,
            Self::Administrator => 0o755,
            Self::Daemons => 0o700,
        }
    }
}

#[derive(Clone)]
pub struct Volume {
    pub id: String,
    pub place: Place,
    /// Whether a node may ever have written to it.
    pub was_used: bool,
    pub capacity_gb: u64,
}

#[derive(Clone)]
pub enum Place {
    /// Wherever the provider keeps its own things.
    Own,
    /// Somewhere in there.
    Pool(Location),
    /// This very folder, which is the operator's.
    Folder(Location),
    Bucket(BucketAccess),
}

/// Has no `Debug`, so that it cannot end up in a log.
#[derive(Clone)]
pub struct BucketAccess {
    pub endpoint: String,
    pub region: String,
    pub name: String,
    pub key_id: String,
    pub secret: String,
}

#[derive(Clone)]
pub struct Launch {
    pub id: String,
    pub cluster: String,
    pub hostname: String,
    pub network: String,
    pub address: IpAddr,
    pub host: String,
    pub machine: Machine,
    pub image: Option<String>,
    /// For its pod, each on top of those before.
    pub patches: Vec<serde_json::Value>,
    pub volumes: Vec<VolumeMount>,
    pub host_folders: Vec<HostFolder>,
    pub publish_ssh: bool,
    pub share: Share,
    /// What the agent demands of its callers.
    pub secret: String,
}

#[derive(Clone)]
pub struct VolumeMount {
    pub volume: Volume,
    /// Whether it is reached through the cluster's share access.
    pub is_share: bool,
    pub at: PathBuf,
}
