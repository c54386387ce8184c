//! The fake provider.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use super::calls::{call, lost};
use super::invariants;
use super::state_volume::BAD_NODES;
use super::world::{Life, Machine, Outage, World, with};
use crate::agent::Stream;
use crate::error::{Kind, Result};
use crate::placement::{Closure, Host};
use crate::provider::{
    Addresses, Capabilities, Compute, Enforcement, Inventory, Launch, Location, Networks, Provider,
    ProviderResource, Volume, Volumes, Writers,
};
use crate::wait::ProgressReporter;

pub fn provider(server: u32) -> Provider {
    let is_remote = with(|world| world.is_remote);
    let enforcement = Enforcement::OnPaper;
    Provider::new(
        Capabilities { is_remote, enforcement, is_single_user: false, highest_id: 65_535 },
        Fake { server },
    )
}

struct Fake {
    server: u32,
}

impl Fake {
    /// Real providers refuse the calls of a replica that no longer leads.
    async fn call<T>(&self, what: String, effect: impl Fn(&mut World) -> Result<T>) -> Result<T> {
        let unless_away = |world: &mut World| match world.suffers(Outage::Provider)
            || world.leader != self.server
        {
            true => Err(lost("the provider")),
            false => effect(world),
        };
        call(what, true, unless_away).await
    }

    async fn set(&self, kind: &'static str, id: &str, exists: bool) -> Result<()> {
        let set = |world: &mut World| {
            match exists {
                true => world.resources.insert((kind, id.into())),
                false => world.resources.remove(&(kind, id.into())),
            };
            Ok(())
        };
        self.call(format!("{kind} {id} exists: {exists}"), set).await
    }

    async fn end(&self, id: &str, keeps_disk: bool) -> Result<()> {
        let end = |world: &mut World| {
            invariants::before_killing(world, id);
            world.kill(id);
            if !keeps_disk || world.is_remote {
                world.machines.remove(id);
            }
            Ok(())
        };
        self.call(format!("{} {}", if keeps_disk { "stop" } else { "remove" }, name_of(id)), end)
            .await
    }
}

pub fn name_of(id: &str) -> String {
    with(|world| world.machines.get(id).map_or(id.into(), |machine| machine.hostname.clone()))
}

fn is_lost(world: &World, host: &str) -> bool {
    !world.is_timed
        && world.hosts.iter().any(|it| it.name == host && it.traits.closed == Some(Closure::Lost))
}

#[async_trait::async_trait]
impl Compute for Fake {
    async fn hosts(&self) -> Result<Vec<Host>> {
        Ok(with(|world| world.hosts.clone()))
    }

    fn check_host_folder(&self, _: &Path) -> Result<u64, String> {
        Ok(0)
    }

    async fn start_node(&self, launch: Launch) -> Result<Option<String>> {
        let start = |world: &mut World| {
            if world.life(&launch.id).is_some() || is_lost(world, &launch.host) {
                return Ok(None);
            }
            let image = launch.image.clone().unwrap_or_default();
            let has_mounts = (!world.suffers(Outage::Mounts)
                || launch.volumes.iter().all(|it| !it.is_share))
                && !(launch.runs_jobs && image == BAD_NODES);
            let life =
                Life { number: world.next_number(), events: 1, has_mounts, ..Life::default() };
            let (cluster, hostname, host) =
                (launch.cluster.clone(), launch.hostname.clone(), launch.host.clone());
            world
                .ids
                .entry(cluster.clone())
                .or_default()
                .insert(hostname.clone(), launch.id.clone());
            let machine = Machine {
                image,
                cluster,
                hostname,
                host,
                cpus: launch.machine.cpus,
                ..Machine::default()
            };
            world.machines.entry(launch.id.clone()).or_insert(machine).life = Some(life);
            invariants::after_starting(world, &launch);
            Ok(None)
        };
        self.call(format!("start {} on {}", launch.hostname, launch.host), start).await
    }

    async fn await_node(&self, id: &str, _: ProgressReporter<'_>) -> Result<()> {
        let exists = with(|world| world.machines.contains_key(id));
        if exists { Ok(()) } else { Err(Kind::Exhausted.because("its host did not take it")) }
    }

    async fn remove_node(&self, id: &str) -> Result<()> {
        self.end(id, false).await
    }

    async fn stop_node(&self, id: &str) -> Result<()> {
        self.end(id, true).await
    }

    async fn is_running(&self, id: &str) -> Result<bool> {
        self.call(format!("is {} running", name_of(id)), |world| Ok(world.life(id).is_some())).await
    }

    async fn connect(&self, _: &str) -> Result<Box<dyn Stream>> {
        Err(lost("a simulated node has no byte stream, so the connection"))
    }
}

#[async_trait::async_trait]
impl Networks for Fake {
    async fn create_network(&self, _: &str, id: &str) -> Result<Option<String>> {
        self.set("network", id, true).await.map(|()| None)
    }

    async fn remove_network(&self, id: &str) -> Result<()> {
        self.set("network", id, false).await
    }

    async fn reserve_addresses(&self, cluster: &str, names: Vec<String>) -> Result<Addresses> {
        let address = |number| IpAddr::V4(Ipv4Addr::from_bits((10 << 24) + number));
        if with(|world| world.is_remote) {
            // As on Kubernetes, this is answered from memory, and each start brings a new address.
            let mut addresses =
                Addresses::from_iter(names.into_iter().map(|name| (name, address(0))));
            with(|world| {
                let own = world.machines.values().filter(|machine| machine.cluster == cluster);
                addresses.extend(own.filter_map(|it| {
                    Some((it.hostname.clone(), address(it.life.as_ref()?.number)))
                }));
            });
            return Ok(addresses);
        }
        let reserve = |world: &mut World| {
            for name in &names {
                let fresh = address(world.next_number());
                world
                    .addresses
                    .entry(cluster.into())
                    .or_default()
                    .entry(name.clone())
                    .or_insert(fresh);
            }
            Ok(world.addresses.get(cluster).cloned().unwrap_or_default())
        };
        self.call("reserve addresses".into(), reserve).await
    }

    async fn release_cluster(&self, cluster: &str) -> Result<()> {
        let release = |world: &mut World| {
            world.addresses.remove(cluster);
            world.slurms.remove(cluster);
            Ok(())
        };
        self.call("release addresses".into(), release).await
    }
}

#[async_trait::async_trait]
impl Volumes for Fake {
    async fn grant_share_access(&self, cluster: &str) -> Result<()> {
        self.set("access", cluster, true).await
    }

    async fn revoke_share_access(&self, cluster: &str) -> Result<()> {
        self.set("access", cluster, false).await
    }

    async fn attach_share(&self, cluster: &str, volume: Volume) -> Result<()> {
        self.set("attachment", &format!("{cluster}/{}", volume.id), true).await
    }

    async fn detach_volume(&self, cluster: &str, id: &str) -> Result<()> {
        self.set("attachment", &format!("{cluster}/{id}"), false).await
    }

    async fn create_volume(&self, volume: Volume, _: Writers) -> Result<()> {
        self.set("volume", &volume.id, true).await
    }

    async fn trash_volume(&self, volume: Volume) -> Result<bool> {
        self.call(format!("trash {}", volume.id), |_| Ok(volume.was_used)).await
    }

    async fn remove_volume(&self, volume: Volume) -> Result<()> {
        self.set("volume", &volume.id, false).await
    }

    fn locate_volume(&self, volume: &Volume) -> String {
        volume.id.clone()
    }
}

/// Nothing in the simulation restores a backup, so nothing is ever an orphan.
#[async_trait::async_trait]
impl Inventory for Fake {
    async fn list_resources(&self, _: Vec<Location>) -> Result<Vec<ProviderResource>> {
        Ok(Vec::new())
    }

    async fn remove_resource(&self, resource: ProviderResource) -> Result<()> {
        Err(Kind::NotFound.because(resource.id))
    }
}
