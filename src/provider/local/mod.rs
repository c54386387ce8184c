//! Nodes as sets of Linux namespaces on this machine.
//!
//! The server only makes decisions and keeps folders. Helpers, which are short-lived copies of this
//! program, make the namespaces (see `sandbox`). They leave detached processes that do not depend
//! on the server.

mod addresses;
mod backend;
mod bases;
mod buckets;
mod cgroups;
mod declared_folders;
mod detached_process;
mod distribution;
pub mod doctor;
mod gpus;
mod helper;
mod host;
mod identity;
mod images;
mod importing;
mod inventory;
mod locks;
mod network;
mod node;
mod paths;
mod programs;
mod purge;
pub mod sandbox;
mod ssh_ports;
mod volumes;

#[cfg(test)]
pub use helper::helper_program;
pub use host::ZONE;
pub use purge::remove_as_nodes_root;

use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use ipnet::Ipv4Net;
use tokio::sync::Semaphore;

use self::backend::Backend;
use self::identity::Identity;
use self::paths::Paths;
use super::{
    Addresses, Capabilities, Compute, Enforcement, Inventory, Launch, Location, Networks, Provider,
    ProviderResource, Volume, Volumes, Writers,
};
use crate::agent::Stream;
use crate::error::{IoContext, Kind, Result};
use crate::keyed::KeyedMutex;
use crate::live::Live;
use crate::placement::{Allowance, Host};
use crate::store::Store;
use crate::words::quoted;

/// How many calls may run at once. Each takes a thread, which mostly waits on the kernel.
const WORKERS: usize = 32;

/// The local provider's part of the configuration.
pub struct Settings {
    pub node_addresses: Ipv4Net,
    pub publish_address: IpAddr,
    pub rehearsed_hosts: Vec<Host>,
    pub rehearsal: bool,
    pub allowance: Allowance,
}

pub struct Local {
    backend: Arc<Backend>,
    /// The simulated hosts of a rehearsal. Empty if this machine is the only host.
    rehearsed_hosts: Live<Vec<Host>>,
    allowance: Live<Allowance>,
    locks: KeyedMutex,
    /// The source of leader guards, which say whether this replica may still act.
    store: Store,
    workers: Arc<Semaphore>,
}

impl Local {
    /// Opens the provider. `owner` is the database's id, which keeps its resources apart from those
    /// of other databases.
    pub fn open(data_dir: &Path, owner: &str, settings: Settings, store: Store) -> Result<Self> {
        let Settings { node_addresses, publish_address, rehearsed_hosts, rehearsal, allowance } =
            settings;
        let paths = Paths::create(data_dir, owner)?;
        let subnet = paths.keep_while_in_use("subnet", node_addresses.trunc(), "node_addresses")?;
        let is_strict = rehearsed_hosts.is_empty() && !rehearsal;
        let warn = |why: &String| {
            tracing::warn!("nodes are pinned to their CPUs, but not held by cgroups: {why}")
        };
        let identity =
            paths.keep_while_in_use("identity", Identity::detect(), "the server's uid mapping")?;
        let backend = Backend {
            is_strict,
            has_cgroups: is_strict && cgroups::check(identity).inspect_err(warn).is_ok(),
            has_scopes: OnceLock::new(),
            addresses: addresses::AddressPool {
                folder: paths.addresses(),
                locks: paths.locks(),
                subnet,
            },
            identity,
            paths,
            subnet,
            publish_address,
            networks: Mutex::default(),
            mounters: Mutex::default(),
        };
        let workers = Arc::new(Semaphore::new(WORKERS));
        Ok(Self {
            backend: Arc::new(backend),
            rehearsed_hosts: rehearsed_hosts.into(),
            allowance: allowance.into(),
            locks: KeyedMutex::default(),
            store,
            workers,
        })
    }

    /// Runs `work` after all earlier work on `id`, and to its end even if the caller is cancelled.
    /// The leader guard is checked under the lock, so a former leader cannot act after its
    /// successor.
    async fn serialized<T: Send + 'static>(
        &self,
        id: &str,
        work: impl FnOnce(&Backend, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (leader_guard, is_shared) = (self.store.leader_guard(), self.store.replica().is_some());
        let guards = (self.locks.lock(id).await, self.workers.clone().acquire_owned().await);
        let (backend, id) = (self.backend.clone(), id.to_owned());
        let task = tokio::task::spawn_blocking(move || {
            let _guards = guards;
            let _lock = is_shared.then(|| locks::take(&backend.paths.locks(), &id)).transpose()?;
            leader_guard.check()?;
            work(&backend, &id)
        });
        task.await?
    }
}

impl From<Local> for Provider {
    fn from(provider: Local) -> Self {
        let Backend { is_strict, has_cgroups, identity, .. } = &*provider.backend;
        let capabilities = Capabilities {
            is_remote: false,
            enforcement: match (is_strict, has_cgroups, identity) {
                (false, _, _) => Enforcement::OnPaper,
                (true, true, Identity::Root) => Enforcement::Cgroups,
                (true, _, _) => Enforcement::Pinning,
            },
            is_single_user: *identity == Identity::Single,
            highest_id: identity.highest_id(),
        };
        let importer = importing::Importer {
            backend: provider.backend.clone(),
            by_name: KeyedMutex::default(),
        };
        Self { images: Some(Arc::new(importer)), ..Self::new(capabilities, provider) }
    }
}

#[async_trait::async_trait]
impl Compute for Local {
    async fn hosts(&self) -> Result<Vec<Host>> {
        Ok(match &self.rehearsed_hosts.get()[..] {
            [] => vec![host::detect(*self.allowance.get())],
            rehearsed => rehearsed.to_vec(),
        })
    }

    fn configure_hosts(&self, rehearsed: Vec<Host>, allowance: Allowance) {
        self.rehearsed_hosts.set(rehearsed);
        self.allowance.set(allowance);
    }

    fn check_host_folder(&self, path: &Path) -> Result<u64, String> {
        let shown = quoted(&path.to_string_lossy());
        match path.canonicalize() {
            Err(error) => Err(format!("{shown} cannot be mounted: {error}")),
            Ok(real) if !real.is_dir() => Err(format!("{shown} is not a folder")),
            Ok(real) if real.starts_with(self.backend.paths.data_dir()) => {
                Err(format!("{shown} is in the server's data folder"))
            }
            Ok(real) => {
                real.metadata().map(|it| it.ino()).map_err(|error| format!("{shown}: {error}"))
            }
        }
    }

    fn check_cgroups(&self) -> Result<(), String> {
        if self.backend.has_cgroups { Ok(()) } else { cgroups::check(self.backend.identity) }
    }

    fn check_image(&self, image: &str) -> Result<(), String> {
        self.backend.check_image(image)
    }

    async fn start_node(&self, launch: Launch) -> Result<Option<String>> {
        self.serialized(&launch.id.clone(), |backend, _| backend.start_node(launch)).await
    }

    async fn remove_node(&self, id: &str) -> Result<()> {
        self.serialized(id, Backend::remove_node).await
    }

    async fn stop_node(&self, id: &str) -> Result<()> {
        self.serialized(id, Backend::stop_node).await
    }

    async fn is_running(&self, id: &str) -> Result<bool> {
        self.serialized(id, |backend, id| Ok(backend.agent_of(id).find()?.is_some())).await
    }

    async fn connect(&self, node: &str) -> Result<Box<dyn Stream>> {
        let dial = async {
            // A socket's path may have only 107 bytes, so reach it through the open folder.
            let folder = std::fs::File::open(self.backend.paths.node(node))?;
            let socket = format!("/proc/self/fd/{}/{}", folder.as_raw_fd(), paths::AGENT_SOCKET);
            tokio::net::UnixStream::connect(socket).await
        };
        match dial.await.doing("reach its agent") {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) => Err(Kind::Unavailable.because(format!("the node is down: {error}"))),
        }
    }
}

#[async_trait::async_trait]
impl Networks for Local {
    async fn create_network(&self, _: &str, id: &str) -> Result<Option<String>> {
        self.serialized(id, Backend::create_network).await
    }

    async fn remove_network(&self, id: &str) -> Result<()> {
        self.serialized(id, Backend::remove_network).await
    }

    async fn reserve_addresses(&self, cluster: &str, names: Vec<String>) -> Result<Addresses> {
        self.serialized(cluster, |backend, id| backend.addresses.reserve(id, names)).await
    }

    async fn release_cluster(&self, cluster: &str) -> Result<()> {
        self.serialized(cluster, Backend::release_cluster).await
    }
}

#[async_trait::async_trait]
impl Volumes for Local {
    async fn grant_share_access(&self, cluster: &str) -> Result<()> {
        self.serialized(cluster, Backend::grant_share_access).await
    }

    async fn revoke_share_access(&self, cluster: &str) -> Result<()> {
        self.serialized(cluster, |backend, id| backend.remove_tree(&backend.paths.access(id))).await
    }

    async fn attach_share(&self, cluster: &str, volume: Volume) -> Result<()> {
        self.serialized(cluster, move |backend, id| backend.attach_share(id, &volume)).await
    }

    async fn detach_volume(&self, cluster: &str, id: &str) -> Result<()> {
        let id = id.to_owned();
        self.serialized(cluster, move |backend, cluster| backend.detach_volume(cluster, &id)).await
    }

    async fn create_volume(&self, volume: Volume, writers: Writers) -> Result<()> {
        self.serialized(&volume.id.clone(), move |backend, _| {
            backend.create_volume(&volume, writers)
        })
        .await
    }

    async fn check_volume(&self, volume: Volume) -> Result<()> {
        self.serialized(&volume.id.clone(), move |backend, _| backend.check_volume(&volume)).await
    }

    async fn trash_volume(&self, volume: Volume) -> Result<bool> {
        self.serialized(&volume.id.clone(), move |backend, _| backend.trash_volume(&volume)).await
    }

    async fn remove_volume(&self, volume: Volume) -> Result<()> {
        self.serialized(&volume.id.clone(), move |backend, _| backend.remove_volume(&volume)).await
    }

    fn locate_volume(&self, volume: &Volume) -> String {
        let trashed = self.backend.paths.trashed(volume).filter(|folder| folder.exists());
        trashed.unwrap_or_else(|| self.backend.paths.volume(volume)).display().to_string()
    }
}

#[async_trait::async_trait]
impl Inventory for Local {
    async fn list_resources(&self, pools: Vec<Location>) -> Result<Vec<ProviderResource>> {
        self.serialized("", |backend, _| Ok(backend.inventory(pools))).await
    }

    async fn remove_resource(&self, resource: ProviderResource) -> Result<()> {
        self.serialized(&resource.id.clone(), |backend, _| backend.remove_resource(resource)).await
    }
}
