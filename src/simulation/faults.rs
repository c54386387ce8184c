//! The faults that strike machines, daemons and hosts. `calls` has those that strike single calls.

use std::sync::Arc;
use std::time::Duration;

use super::agent::run_daemon;
use super::world::{Outage, World};
use crate::clock;
use crate::placement::Closure;

/// Lets one fault land, unless there is nothing for it to strike.
pub fn strike(world: &mut World) {
    let until = clock::after(clock::now(), Duration::from_millis(world.rng.u64(500..45_000)));
    let living = world.machines.iter().filter(|(_, machine)| machine.life.is_some());
    let living = Vec::from_iter(living.map(|(id, machine)| (id.clone(), machine.hostname.clone())));
    let Some((id, hostname)) = world.rng.choice(living) else { return };
    let kind = match world.rng.u8(..22) {
        0..6 => {
            world.kill(&id);
            "node killed"
        }
        6..10 => {
            world.life(&id).unwrap().silent_until = until;
            "node frozen"
        }
        10..14 => return crash_daemon(world, &id),
        14..16 => return strike_host(world),
        outage => {
            let (outage, kind) = [
                (Outage::Provider, "provider away"),
                (Outage::Database, "database away"),
                (Outage::StartupScripts, "startup scripts failing"),
                (Outage::Mounts, "mounts failing"),
                (Outage::FullQueue, "queue full"),
                (Outage::FullDisks, "disks full"),
            ][usize::from(outage - 16)];
            world.outages.insert(outage, until);
            return world.count_fault(kind, "");
        }
    };
    world.count_fault(kind, &hostname);
}

/// The agent starts the daemon again at once, or gives up on it.
fn crash_daemon(world: &mut World, id: &str) {
    let (gives_up, cluster) = (world.rng.u8(..4) == 0, world.machines[id].cluster.clone());
    let life = world.life(id).unwrap();
    let Some(daemon) = life
        .daemons
        .values_mut()
        .find(|it| it.running && ["slurmctld", "slurmd", "sshd"].contains(&&*it.name))
    else {
        return;
    };
    (daemon.running, daemon.last_exit_code, daemon.given_up) = (false, Some(137), gives_up);
    daemon.deaths += 1;
    let name = daemon.name.clone();
    life.is_doomed |= gives_up;
    life.raise_event();
    if name == "slurmctld" {
        world.slurms.get_mut(&cluster).unwrap().crash();
    }
    if !gives_up {
        let _ = run_daemon(world, id, &name, false);
    }
    let subject = format!("{name} on {}", world.machines[id].hostname);
    world.count_fault(if gives_up { "daemon given up" } else { "daemon crashed" }, &subject);
}

/// A host dies with its machines or is cordoned. One that is closed already comes back instead.
fn strike_host(world: &mut World) {
    let at = world.rng.usize(..world.hosts.len());
    let closed = match world.hosts[at].traits.closed {
        Some(_) => None,
        None => world.rng.choice([Closure::Lost, Closure::Cordoned]),
    };
    Arc::make_mut(&mut world.hosts[at].traits).closed = closed;
    let name = world.hosts[at].name.clone();
    if closed == Some(Closure::Lost) {
        let there = world.machines.iter().filter(|(_, machine)| machine.host == name);
        Vec::from_iter(there.map(|(id, _)| id.clone())).iter().for_each(|id| world.kill(id));
    }
    match closed {
        Some(Closure::Lost) => world.count_fault("host killed", &name),
        Some(_) => world.count_fault("host cordoned", &name),
        None => world.trace(format_args!("{name} is back")),
    }
}

/// Ends every fault that lasts, and lets no more land.
pub fn stop(world: &mut World) {
    world.trace(format_args!("the faults stop"));
    world.fault_odds = 0;
    world.outages.clear();
    world.hosts.iter_mut().for_each(|host| Arc::make_mut(&mut host.traits).closed = None);
}
