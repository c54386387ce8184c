//! What Muster needs from the machines that it runs on. Nothing here knows about Slurm.

pub mod local;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::agent::Stream;
use crate::cluster::HostFolder;
use crate::error::Result;
use crate::placement::Host;

/// Things are named by ids that are never reused. Every call may be repeated, and every removal
/// succeeds if its object is half made or already gone. Calls about one thing take effect in the
/// order they were made, even if their callers are cancelled.
#[async_trait::async_trait]
pub trait Provider: Send + Sync {
    async fn hosts(&self) -> Result<Vec<Host>>;

    /// Whether nodes have just one uid, so that daemons and jobs all run as the administrator.
    fn is_single_user(&self) -> bool;

    /// Says why a folder cannot be shown to nodes.
    fn check_host_folder(&self, path: &Path) -> Result<(), String>;

    /// Gives a warning if the network works but has no way out.
    async fn create_network(&self, id: &str) -> Result<Option<String>>;
    async fn remove_network(&self, id: &str) -> Result<()>;

    /// A name keeps its address until the cluster's are released, because Slurm caches them.
    async fn reserve_addresses(&self, cluster: &str, names: Vec<String>) -> Result<Addresses>;
    async fn release_addresses(&self, cluster: &str) -> Result<()>;

    /// Makes the place through which a cluster's nodes reach the shares attached to it.
    async fn grant_share_access(&self, cluster: &str) -> Result<()>;
    async fn revoke_share_access(&self, cluster: &str) -> Result<()>;
    async fn attach_share(&self, cluster: &str, volume: &str) -> Result<()>;
    async fn detach_share(&self, cluster: &str, volume: &str) -> Result<()>;

    async fn create_volume(&self, id: &str, writers: Writers) -> Result<()>;
    /// Says whether it is in the trash now, which one that was removed by hand is not.
    async fn trash_volume(&self, id: &str) -> Result<bool>;
    /// Destroys it, in the trash or not.
    async fn remove_volume(&self, id: &str) -> Result<()>;

    /// Starts the node's agent unless it runs. Gives the address at which sshd is published.
    async fn start_node(&self, launch: Launch) -> Result<Option<String>>;
    /// Returns once every process of the node is dead and its disk is gone.
    async fn remove_node(&self, id: &str) -> Result<()>;
    async fn connect(&self, node: &str) -> Result<Box<dyn Stream>>;
}

/// By hostname.
pub type Addresses = BTreeMap<String, IpAddr>;

/// Who may create files at the top of a new volume.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Writers {
    Everyone,
    /// So that nobody can make another's home before they do.
    Administrator,
    Daemons,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    pub id: String,
    pub cluster: String,
    pub hostname: String,
    pub network: String,
    pub address: IpAddr,
    pub image: Option<String>,
    pub volumes: Vec<VolumeMount>,
    pub host_folders: Vec<HostFolder>,
    pub publish_ssh: bool,
    /// What the agent demands of its callers.
    pub secret: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct VolumeMount {
    pub id: String,
    /// Whether it is reached through the cluster's share access.
    pub is_share: bool,
    pub at: PathBuf,
}
