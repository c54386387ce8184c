//! The Kubernetes provider: each Muster node is a pod, and each host is a Kubernetes Node.
//!
//! Each cluster has a Namespace. Everything carries the owner's label, and is found by its id.

mod api;
mod authority;
mod cache;
mod claims;
mod container;
mod hosts;
pub mod inside;
mod inventory;
mod names;
mod namespaces;
mod nodes;
pub mod patch;
mod pod;
mod privileges;
mod quantity;
mod ssh_ports;
mod stable_address;
mod startup;
mod state;
mod volumes;

use std::net::IpAddr;
use std::path::Path;

pub use names::GPU_RESOURCE;
pub use state::{Kubernetes, Settings};

use super::{
    Addresses, Capabilities, Compute, Enforcement, Inventory, Launch, Location, Networks, Provider,
    ProviderResource, Volume, Volumes, Writers,
};
use crate::agent::Stream;
use crate::error::Result;
use crate::placement::Host;
use crate::wait::ProgressReporter;

impl From<Kubernetes> for Provider {
    fn from(provider: Kubernetes) -> Self {
        let is_rehearsal = provider.settings.rehearsal;
        let capabilities = Capabilities {
            is_remote: true,
            enforcement: if is_rehearsal { Enforcement::OnPaper } else { Enforcement::Pinning },
            is_single_user: false,
            highest_id: i32::MAX as u32,
        };
        Self::new(capabilities, provider)
    }
}

#[async_trait::async_trait]
impl Compute for Kubernetes {
    async fn hosts(&self) -> Result<Vec<Host>> {
        Ok(self.describe_hosts())
    }

    fn check_host_folder(&self, _: &Path) -> Result<u64, String> {
        Err("the `kubernetes` provider shows nodes no folder of the server's; declare it in `existing_resources`".into())
    }

    fn check_image(&self, image: &str) -> Result<(), String> {
        if image.starts_with('/') || image.contains(char::is_whitespace) {
            return Err("must name a container image".into());
        }
        Ok(())
    }

    async fn start_node(&self, launch: Launch) -> Result<Option<String>> {
        self.serialized(&launch.id.clone(), async |it, _| it.launch(launch).await).await
    }

    async fn await_node(&self, id: &str, report: ProgressReporter<'_>) -> Result<()> {
        self.await_agent(id, report).await
    }

    async fn open_ssh(&self, id: &str) -> Result<()> {
        self.join_ssh_service(id).await
    }

    async fn remove_node(&self, id: &str) -> Result<()> {
        self.serialized(id, async |it, id| it.remove_pod_and_service(&id).await).await
    }

    async fn stop_node(&self, id: &str) -> Result<()> {
        self.serialized(id, async |it, id| it.remove_pod(&id).await).await
    }

    async fn is_running(&self, id: &str) -> Result<bool> {
        self.may_be_alive(id).await
    }

    async fn guard_node(&self, id: &str, is_guarded: bool) -> Result<()> {
        self.serialized(id, async move |it, id| it.set_guard(&id, is_guarded).await).await
    }

    async fn connect(&self, node: &str) -> Result<Box<dyn Stream>> {
        self.dial(node).await
    }
}

#[async_trait::async_trait]
impl Networks for Kubernetes {
    async fn create_network(&self, cluster: &str, id: &str) -> Result<Option<String>> {
        let network = id.to_owned();
        self.serialized(cluster, async move |it, cluster| it.join_network(&cluster, &network).await)
            .await
            .map(|()| None)
    }

    async fn leave_network(&self, cluster: &str) -> Result<()> {
        self.serialized(cluster, async |it, cluster| it.remove_namespace(&cluster).await).await
    }

    /// Does nothing: a network consists only of its clusters' NetworkPolicies.
    async fn remove_network(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn reserve_addresses(&self, cluster: &str, names: Vec<String>) -> Result<Addresses> {
        Ok(self.addresses(cluster, names))
    }

    async fn stable_address(
        &self,
        cluster: &str,
        controller: &str,
        ports: &[u16],
    ) -> Result<Option<IpAddr>> {
        self.service_address(cluster, controller, ports).await
    }

    async fn release_cluster(&self, cluster: &str) -> Result<()> {
        self.leave_network(cluster).await
    }
}

#[async_trait::async_trait]
impl Volumes for Kubernetes {
    async fn grant_share_access(&self, cluster: &str) -> Result<()> {
        self.serialized(cluster, async |it, cluster| it.create_namespace(&cluster).await).await
    }

    /// Does nothing: share access consists only of the cluster's claims, which are already
    /// detached.
    async fn revoke_share_access(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn attach_share(&self, cluster: &str, volume: Volume) -> Result<()> {
        self.attach(cluster, &volume).await.map(drop)
    }

    async fn detach_volume(&self, cluster: &str, id: &str) -> Result<()> {
        let id = id.to_owned();
        self.serialized(cluster, async move |it, cluster| it.detach(&cluster, &id).await).await
    }

    async fn create_volume(&self, volume: Volume, writers: Writers) -> Result<()> {
        self.make_volume(volume, writers).await
    }

    /// The volume stays where it is. Only its database record says that it is in the trash.
    async fn trash_volume(&self, volume: Volume) -> Result<bool> {
        Ok(volume.was_used)
    }

    async fn remove_volume(&self, volume: Volume) -> Result<()> {
        self.serialized(&volume.id, async |it, id| it.destroy_volume(&id).await).await
    }

    fn locate_volume(&self, volume: &Volume) -> String {
        self.describe_volume(volume)
    }
}

#[async_trait::async_trait]
impl Inventory for Kubernetes {
    async fn list_resources(&self, _: Vec<Location>) -> Result<Vec<ProviderResource>> {
        self.resources().await
    }

    async fn remove_resource(&self, resource: ProviderResource) -> Result<()> {
        self.serialized(&resource.id, async move |it, id| it.remove_kind(resource.kind, &id).await)
            .await
    }
}
