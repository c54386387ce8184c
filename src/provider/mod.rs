//! What Muster needs from the machines that it runs on. Nothing here knows about Slurm.

mod cgroup_namespace;
mod gpus;
pub mod kubernetes;
pub mod local;
mod location;
mod nested_containers;
mod s3fs;
mod ssh_port;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use location::Location;
use serde::{Deserialize, Serialize};
pub use ssh_port::SshPortChoice;

use crate::agent::Stream;
use crate::cluster::{HostFolder, Machine, SlurmRelease};
use crate::error::Result;
use crate::images::{ImageSource, StoredImage};
use crate::placement::{Allowance, Host};
use crate::wait::ProgressReporter;

/// One provider's ports, and the facts in which it differs from others.
///
/// Resources are named by ids that are never reused. Every call may be repeated, and every removal
/// succeeds if its object is half made or already gone. Calls about one resource take effect in
/// the order in which they were made, even if their callers are cancelled.
#[derive(Clone)]
pub struct Provider {
    pub capabilities: Capabilities,
    pub compute: Arc<dyn Compute>,
    pub networks: Arc<dyn Networks>,
    pub volumes: Arc<dyn Volumes>,
    pub inventory: Arc<dyn Inventory>,
    /// Absent if hosts pull images for themselves.
    pub images: Option<Arc<dyn Images>>,
}

impl Provider {
    pub fn new<P>(capabilities: Capabilities, ports: P) -> Self
    where
        P: Compute + Networks + Volumes + Inventory + 'static,
    {
        let ports = Arc::new(ports);
        Self {
            capabilities,
            compute: ports.clone(),
            networks: ports.clone(),
            volumes: ports.clone(),
            inventory: ports,
            images: None,
        }
    }
}

/// How providers differ, as plain data.
#[derive(Debug, Clone, Copy)]
pub struct Capabilities {
    /// Whether nodes are on other machines. Hosts then come and go, a node has a new address each
    /// time that it starts, and a connection to a node can fall silent.
    pub is_remote: bool,
    pub enforcement: Enforcement,
    /// Whether nodes have just one uid, so that daemons and jobs all run as the administrator.
    pub is_single_user: bool,
    /// The highest uid or gid that nodes can have.
    pub highest_id: u32,
}

/// Hosts, and the nodes that run on them.
#[async_trait::async_trait]
pub trait Compute: Send + Sync {
    /// The hosts as they are now.
    async fn hosts(&self) -> Result<Vec<Host>>;
    /// Takes the hosts of a new configuration, if the provider has its hosts from there.
    fn configure_hosts(&self, _rehearsed: Vec<Host>, _allowance: Allowance) {}
    /// Returns the inode of a folder of the server's machine, or why nodes cannot mount it.
    fn check_host_folder(&self, path: &Path) -> Result<u64, String>;
    /// Fails with the reason if nodes could not have cgroups, as far as the provider can tell.
    fn check_cgroups(&self) -> Result<(), String> {
        Ok(())
    }
    /// Fails with the reason if nodes could not start from the image, as far as the provider can tell.
    fn check_image(&self, _image: &str) -> Result<(), String> {
        Ok(())
    }

    /// Starts the node's agent unless it runs. Returns the address at which sshd is published.
    async fn start_node(&self, launch: Launch) -> Result<Option<String>>;
    /// Returns once the agent of a started node answers. If the host refuses the node, this fails
    /// with `Exhausted`, and [`hosts`](Self::hosts) then lists that host as closed.
    async fn await_node(&self, _id: &str, _report: ProgressReporter<'_>) -> Result<()> {
        Ok(())
    }
    /// Lets connections to the published port reach the node, now that its sshd runs.
    async fn open_ssh(&self, _id: &str) -> Result<()> {
        Ok(())
    }
    /// Returns once every process of the node is dead and its disk is gone.
    async fn remove_node(&self, id: &str) -> Result<()>;
    /// Kills the node. Unless nodes are remote, it keeps its disk for the next start.
    async fn stop_node(&self, id: &str) -> Result<()>;
    /// Returns false only if the node is certainly dead.
    async fn is_running(&self, id: &str) -> Result<bool>;
    /// Sets whether other systems, such as `kubectl drain`, must leave the node running. A new
    /// node is guarded.
    async fn guard_node(&self, _id: &str, _is_guarded: bool) -> Result<()> {
        Ok(())
    }
    /// Opens a byte stream to the node's agent.
    async fn connect(&self, node: &str) -> Result<Box<dyn Stream>>;
}

/// Networks, and the addresses of nodes on them.
#[async_trait::async_trait]
pub trait Networks: Send + Sync {
    /// Creates the network or joins it. Returns a warning if nodes cannot connect out from it.
    async fn create_network(&self, cluster: &str, id: &str) -> Result<Option<String>>;
    /// Takes a cluster that has no more nodes off its network.
    async fn leave_network(&self, _cluster: &str) -> Result<()> {
        Ok(())
    }
    async fn remove_network(&self, id: &str) -> Result<()>;

    /// Returns the addresses of `names`, and of every other name of the cluster that has one.
    /// Unless nodes are remote, a name keeps its address until the cluster is released.
    async fn reserve_addresses(&self, cluster: &str, names: Vec<String>) -> Result<Addresses>;
    /// Returns an address whose `ports` lead to the controller, and later to its successor. It is
    /// `None` where the controller's own address does that.
    async fn stable_address(
        &self,
        _cluster: &str,
        _controller: &str,
        _ports: &[u16],
    ) -> Result<Option<IpAddr>> {
        Ok(None)
    }
    /// Frees the addresses of a cluster that has no more nodes, and on Kubernetes its Namespace.
    async fn release_cluster(&self, cluster: &str) -> Result<()>;
}

/// Volumes, and clusters' access to them.
#[async_trait::async_trait]
pub trait Volumes: Send + Sync {
    /// Creates the share access: the folder or Namespace through which a cluster's nodes reach the
    /// shares attached to it.
    async fn grant_share_access(&self, cluster: &str) -> Result<()>;
    async fn revoke_share_access(&self, cluster: &str) -> Result<()>;
    async fn attach_share(&self, cluster: &str, volume: Volume) -> Result<()>;
    /// Undoes whatever let the cluster's nodes mount a share or a bucket.
    async fn detach_volume(&self, cluster: &str, id: &str) -> Result<()>;

    /// Creates the volume, or takes it from the trash. For an operator's folder or a bucket, this
    /// only checks that it can be mounted.
    async fn create_volume(&self, volume: Volume, writers: Writers) -> Result<()>;
    /// Fails with the reason if a node could not mount the volume now, as far as the provider can tell.
    async fn check_volume(&self, _volume: Volume) -> Result<()> {
        Ok(())
    }
    /// Moves the volume to the trash. Returns false if it is gone, or is unused and empty.
    async fn trash_volume(&self, volume: Volume) -> Result<bool>;
    /// Destroys the volume, whether or not it is in the trash.
    async fn remove_volume(&self, volume: Volume) -> Result<()>;
    /// Describes where the volume's contents are, for a person to read.
    fn locate_volume(&self, volume: &Volume) -> String;
}

/// What the provider really has, whatever the database says.
#[async_trait::async_trait]
pub trait Inventory: Send + Sync {
    /// Lists every resource that carries this database's owner id, including volumes in `pools`.
    async fn list_resources(&self, pools: Vec<Location>) -> Result<Vec<ProviderResource>>;
    async fn remove_resource(&self, resource: ProviderResource) -> Result<()>;
}

/// The images that the provider stores, by name.
#[async_trait::async_trait]
pub trait Images: Send + Sync {
    /// Stores a new image. For a release of Slurm that is stored already, this returns that.
    async fn create_image(
        &self,
        name: &str,
        source: ImageSource,
        report: ProgressReporter<'_>,
    ) -> Result<StoredImage>;
    fn list_images(&self) -> Vec<StoredImage>;
    /// Makes the image unknown at once. [`remove_leftovers`](Self::remove_leftovers) frees its space.
    fn withdraw_image(&self, name: &str) -> Result<()>;
    /// Removes what is left of images that were withdrawn or never finished.
    async fn remove_leftovers(&self) -> Result<()>;
    /// Whether the image, or else this machine, has all the daemons that a cluster needs.
    fn has_slurm(&self, image: Option<&str>) -> bool;
}

/// How strictly a node's resource limits are enforced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Enforcement {
    /// The node's CPUs, memory and GPUs are only declared.
    OnPaper,
    /// The node sees only its own GPUs, but has no cgroups that could hold jobs to their CPUs.
    Pinning,
    /// Cgroups enforce the node's limits, and can hold its jobs to their CPUs too.
    Cgroups,
}

/// What makes cgroups for jobs inside a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobCgroups {
    /// A daemon, which finds them at `/sys/fs/cgroup` as it would on a real machine.
    ByDaemon,
    /// A script, in the clusters that Muster's first release made on a strict host.
    ByScript,
}

pub struct ProviderResource {
    pub kind: ProviderResourceKind,
    pub id: String,
    /// Text that helps a person to recognise the resource.
    pub description: String,
    pub place: Place,
}

/// The kinds of provider resource, in the order in which they can be removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProviderResourceKind {
    Node,
    /// A cluster's addresses, and its access to storage.
    Cluster,
    Network,
    Volume,
}

/// The part of its host that placement gave a node.
#[derive(Clone)]
pub struct ResourceLimits {
    pub cpu_ids: Vec<u32>,
    pub memory_mib: i64,
    pub disk_mib: i64,
    pub gpu_ids: Vec<String>,
    pub declared_gpus: u32,
}

/// Nodes' addresses, by hostname.
pub type Addresses = BTreeMap<String, IpAddr>;

/// Who may create files at the top of a new volume.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Writers {
    Everyone,
    /// Only `admin`, so that nobody can create another user's home directory first.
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
    /// Whether a node may ever have written to the volume.
    pub was_used: bool,
    pub capacity_gb: u64,
}

#[derive(Clone)]
pub enum Place {
    /// In the provider's default storage.
    Own,
    /// In a storage pool, where the provider makes room for the volume.
    Pool(Location),
    /// An existing folder of the operator's, which is mounted as it is.
    Folder(Location),
    Bucket(BucketAccess),
}

/// An S3 bucket and its keys. The type has no `Debug`, so that the secret cannot end up in a log.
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
    /// The stored release of Slurm to lay over the image.
    pub slurm: Option<SlurmRelease>,
    /// Patches for the node's pod template, applied in order.
    pub patches: Vec<serde_json::Value>,
    pub volumes: Vec<VolumeMount>,
    pub host_folders: Vec<HostFolder>,
    pub host_ports: Vec<u16>,
    pub publish_ssh: Option<SshPortChoice>,
    pub limits: ResourceLimits,
    pub runs_jobs: bool,
    pub job_cgroups: Option<JobCgroups>,
    /// Whether jobs may read the variables that the node's container starts with.
    pub shares_environment: bool,
    /// The secret that callers must present to the node's agent.
    pub secret: String,
}

#[derive(Clone)]
pub struct VolumeMount {
    pub volume: Volume,
    /// Whether the volume is reached through the cluster's share access.
    pub is_share: bool,
    pub at: PathBuf,
}
