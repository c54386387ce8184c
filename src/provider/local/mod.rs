//! Nodes as sets of Linux namespaces on this machine.
//!
//! The server only decides and keeps folders. The namespaces are made by short-lived copies of
//! this program (`sandbox`), which leave long-lived processes that do not depend on the server.

mod addresses;
mod backend;
mod bases;
mod buckets;
mod cgroups;
pub mod doctor;
mod gpus;
mod helper;
mod host;
mod identity;
mod inventory;
mod layout;
mod locks;
mod network;
mod node;
mod programs;
mod resident;
pub mod sandbox;
mod volumes;

use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::{Arc, Mutex};

use ipnet::Ipv4Net;
use tokio::sync::Semaphore;

use self::backend::Machine;
use self::identity::Identity;
use self::layout::Layout;
use super::{
    Addresses, Capabilities, Compute, Enforcement, Inventory, Launch, Location, Networks, Provider,
    ProviderResource, Volume, Volumes, Writers,
};
use crate::agent::Stream;
use crate::error::{IoContext, Kind, Result};
use crate::keyed::KeyedMutex;
use crate::placement::{Allowance, Host};
use crate::store::Store;
use crate::words::quoted;

/// Each piece of work in progress takes a thread, which mostly waits on the kernel.
const WORKERS: usize = 32;

/// What the operator decided.
pub struct Settings {
    pub node_addresses: Ipv4Net,
    pub publish_address: IpAddr,
    pub rehearsed_hosts: Vec<Host>,
    pub rehearsal: bool,
    pub allowance: Allowance,
}

pub struct Local {
    machine: Arc<Machine>,
    /// Empty if this machine is the host.
    rehearsed_hosts: Vec<Host>,
    allowance: Allowance,
    locks: KeyedMutex,
    /// Says whether this server may still act.
    store: Store,
    workers: Arc<Semaphore>,
}

impl Local {
    /// `owner` is the database's id, which keeps its things apart from any other's.
    pub fn open(data_dir: &Path, owner: &str, settings: Settings, store: Store) -> Result<Self> {
        let Settings { node_addresses, publish_address, rehearsed_hosts, rehearsal, allowance } =
            settings;
        let layout = Layout::create(data_dir, owner)?;
        let subnet = layout.settle("subnet", node_addresses.trunc(), "node_addresses")?;
        let is_strict = rehearsed_hosts.is_empty() && !rehearsal;
        let warn = |why: &String| {
            tracing::warn!("nodes are pinned to their CPUs, but not held by cgroups: {why}")
        };
        let machine = Machine {
            is_strict,
            cgroups: is_strict.then(|| cgroups::Cgroups::detect().inspect_err(warn).ok()).flatten(),
            addresses: addresses::Book {
                folder: layout.addresses(),
                locks: layout.locks(),
                subnet,
            },
            identity: layout.settle("identity", Identity::detect(), "the server's uid mapping")?,
            layout,
            subnet,
            publish_address,
            networks: Mutex::default(),
            mounters: Mutex::default(),
        };
        let workers = Arc::new(Semaphore::new(WORKERS));
        Ok(Self {
            machine: Arc::new(machine),
            rehearsed_hosts,
            allowance,
            locks: KeyedMutex::default(),
            store,
            workers,
        })
    }

    /// Runs `work` after all earlier work on `id`, and to its end even if the caller is cancelled.
    /// A replica that has lost the lead cannot slip its work in after its successor's.
    async fn serialized<T: Send + 'static>(
        &self,
        id: &str,
        work: impl FnOnce(&Machine, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (permit, is_shared) = (self.store.leader_guard(), self.store.replica().is_some());
        let turn = (self.locks.lock(id).await, self.workers.clone().acquire_owned().await);
        let (machine, id) = (self.machine.clone(), id.to_owned());
        let task = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let _lock = is_shared.then(|| locks::take(&machine.layout.locks(), &id)).transpose()?;
            permit.check()?;
            work(&machine, &id)
        });
        task.await?
    }
}

impl From<Local> for Provider {
    fn from(provider: Local) -> Self {
        let Machine { is_strict, cgroups, identity, .. } = &*provider.machine;
        let capabilities = Capabilities {
            is_remote: false,
            enforcement: match (is_strict, cgroups) {
                (false, _) => Enforcement::OnPaper,
                (true, None) => Enforcement::Pinning,
                (true, Some(_)) => Enforcement::Cgroups,
            },
            is_single_user: *identity == Identity::Single,
            highest_id: identity.highest_id(),
        };
        Self::new(capabilities, provider)
    }
}

#[async_trait::async_trait]
impl Compute for Local {
    async fn hosts(&self) -> Result<Vec<Host>> {
        Ok(if self.rehearsed_hosts.is_empty() {
            vec![host::detect(self.allowance)]
        } else {
            self.rehearsed_hosts.clone()
        })
    }

    fn check_host_folder(&self, path: &Path) -> Result<(), String> {
        let shown = quoted(&path.to_string_lossy());
        match path.canonicalize() {
            Err(error) => Err(format!("{shown} cannot be mounted: {error}")),
            Ok(real) if !real.is_dir() => Err(format!("{shown} is not a folder")),
            Ok(real) if real.starts_with(self.machine.layout.data_dir()) => {
                Err(format!("{shown} is in the server's data folder"))
            }
            Ok(_) => Ok(()),
        }
    }

    async fn start_node(&self, launch: Launch) -> Result<Option<String>> {
        self.serialized(&launch.id.clone(), |machine, _| machine.start_node(launch)).await
    }

    async fn remove_node(&self, id: &str) -> Result<()> {
        self.serialized(id, Machine::remove_node).await
    }

    async fn stop_node(&self, id: &str) -> Result<()> {
        self.serialized(id, |machine, id| machine.agent_of(id).kill()).await
    }

    async fn is_running(&self, id: &str) -> Result<bool> {
        self.serialized(id, |machine, id| Ok(machine.agent_of(id).find()?.is_some())).await
    }

    async fn connect(&self, node: &str) -> Result<Box<dyn Stream>> {
        let dial = async {
            // By way of the open folder, since a socket's path may have only 107 bytes.
            let folder = std::fs::File::open(self.machine.layout.node(node))?;
            let socket = format!("/proc/self/fd/{}/{}", folder.as_raw_fd(), layout::AGENT_SOCKET);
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
        self.serialized(id, Machine::create_network).await
    }

    async fn remove_network(&self, id: &str) -> Result<()> {
        self.serialized(id, Machine::remove_network).await
    }

    async fn reserve_addresses(&self, cluster: &str, names: Vec<String>) -> Result<Addresses> {
        self.serialized(cluster, |machine, id| machine.addresses.reserve(id, names)).await
    }

    async fn release_cluster(&self, cluster: &str) -> Result<()> {
        self.serialized(cluster, |machine, id| machine.addresses.release(id)).await
    }
}

#[async_trait::async_trait]
impl Volumes for Local {
    async fn grant_share_access(&self, cluster: &str) -> Result<()> {
        self.serialized(cluster, Machine::grant_share_access).await
    }

    async fn revoke_share_access(&self, cluster: &str) -> Result<()> {
        self.serialized(cluster, |machine, id| machine.remove_tree(&machine.layout.access(id)))
            .await
    }

    async fn attach_share(&self, cluster: &str, volume: Volume) -> Result<()> {
        self.serialized(cluster, move |machine, id| machine.attach_share(id, &volume)).await
    }

    async fn detach_volume(&self, cluster: &str, id: &str) -> Result<()> {
        let id = id.to_owned();
        self.serialized(cluster, move |machine, cluster| machine.detach_volume(cluster, &id)).await
    }

    async fn create_volume(&self, volume: Volume, writers: Writers) -> Result<()> {
        self.serialized(&volume.id.clone(), move |machine, _| {
            machine.create_volume(&volume, writers)
        })
        .await
    }

    async fn trash_volume(&self, volume: Volume) -> Result<bool> {
        self.serialized(&volume.id.clone(), move |machine, _| machine.trash_volume(&volume)).await
    }

    async fn remove_volume(&self, volume: Volume) -> Result<()> {
        self.serialized(&volume.id.clone(), move |machine, _| machine.remove_volume(&volume)).await
    }

    fn locate_volume(&self, volume: &Volume) -> String {
        let trashed = self.machine.layout.trashed(volume).filter(|folder| folder.exists());
        trashed.unwrap_or_else(|| self.machine.layout.volume(volume)).display().to_string()
    }
}

#[async_trait::async_trait]
impl Inventory for Local {
    async fn list_resources(&self, pools: Vec<Location>) -> Result<Vec<ProviderResource>> {
        self.serialized("", |machine, _| Ok(machine.inventory(pools))).await
    }

    async fn remove_resource(&self, thing: ProviderResource) -> Result<()> {
        self.serialized(&thing.id.clone(), |machine, _| machine.remove_resource(thing)).await
    }
}
