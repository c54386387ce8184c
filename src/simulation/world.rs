//! All that lies outside the server and outlives it: hosts, machines, volumes and each cluster's Slurm.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hasher};
use std::net::IpAddr;
use std::sync::Arc;

use tokio::sync::Notify;

use super::slurmctld::Slurmctld;
use super::virtual_clock::elapsed;
use crate::clock::Time;
use crate::pb::agent::{Accounts, DaemonStatus, File};
use crate::placement::Host;

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

pub fn with<T>(work: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| work(world.as_mut().expect("a world")))
}

/// Has each panic on a simulation's thread count as a violation, also one that the server survives.
pub fn watch_for_panics() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            print(panic);
            WORLD.with(|world| {
                if let Ok(Some(world)) = world.try_borrow_mut().as_deref_mut() {
                    world.require(false, || panic.to_string());
                }
            });
        }));
    });
}

pub fn exists() -> bool {
    WORLD.with_borrow(Option::is_some)
}

pub fn replace(world: Option<World>) -> Option<World> {
    WORLD.replace(world)
}

#[derive(Default)]
pub struct World {
    pub rng: fastrand::Rng,
    pub is_remote: bool,
    pub hosts: Vec<Host>,
    /// By node id. A dead machine stays until it is removed.
    pub machines: BTreeMap<String, Machine>,
    /// By the cluster's uid. Its state is on a volume, so it outlives the controller.
    pub slurms: BTreeMap<String, Slurmctld>,
    /// Networks, volumes, and clusters' access to shares, each by its kind and id.
    pub resources: BTreeSet<(&'static str, String)>,
    pub addresses: BTreeMap<String, BTreeMap<String, IpAddr>>,
    /// The id of the last machine of each hostname, by the cluster's uid.
    pub ids: BTreeMap<String, BTreeMap<String, String>>,
    pub last_number: u32,
    /// The hosts on which health checks' scripts fail.
    pub broken_hosts: BTreeSet<String>,
    /// The ids of the nodes that were on record at the last commit.
    pub recorded_nodes: BTreeSet<String>,

    /// The number of the server that leads. Earlier ones may still be running.
    pub leader: u32,
    /// Fires when a fault has killed the server.
    pub server_death: Arc<Notify>,
    /// One in how many calls meets a fault, or zero for none.
    pub fault_odds: u32,
    /// The named points of `crate::faults` that are armed, each with what it does.
    pub armed: BTreeMap<String, &'static str>,
    /// Until when each outage lasts.
    pub outages: BTreeMap<Outage, Time>,
    /// The faults that landed, by kind.
    pub faults: BTreeMap<&'static str, u64>,
    /// The uids of the clusters that a user has asked to delete, whose jobs may therefore end.
    pub doomed: BTreeSet<String>,

    pub violation: Option<String>,
    /// Leaves out the checks that read the whole world at each event, which would swamp a timing.
    pub is_timed: bool,
    pub is_tracing: bool,
    pub digest: DefaultHasher,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outage {
    Provider,
    Database,
    /// Startup scripts fail, as they do when a mirror is away.
    StartupScripts,
    /// Machines boot without their storage.
    Mounts,
    /// A user has filled the queue.
    FullQueue,
    FullDisks,
}

#[derive(Default)]
pub struct Machine {
    pub cluster: String,
    pub hostname: String,
    pub host: String,
    pub cpus: u32,
    pub image: String,
    /// Absent while the machine is dead.
    pub life: Option<Life>,
    /// The disk, which outlives a restart.
    pub files: BTreeMap<String, File>,
    pub accounts: Accounts,
}

pub type LateRequest = Box<dyn FnOnce(&mut World)>;

/// What a machine has from its start until its death.
#[derive(Default)]
pub struct Life {
    /// No other start of any machine has this number.
    pub number: u32,
    pub daemons: BTreeMap<String, DaemonStatus>,
    pub digests: BTreeMap<String, String>,
    pub manifest: Vec<String>,
    /// The agents that this one asks for addresses, and its own table if it is a directory.
    pub directories: Vec<String>,
    pub address_table: crate::pb::agent::AddressTable,
    /// The size of all the requests to write files that it has had.
    pub applied_bytes: usize,
    pub events: u64,
    pub highest_epoch: i64,
    pub startup_code: Option<i32>,
    pub has_mounts: bool,
    /// When slurmd started, and whether it said that the machine had just booted. It has yet to report.
    pub unreported_slurmd: Option<(Time, bool)>,
    /// The agent is frozen, or cut off from the server, until then.
    pub silent_until: Time,
    /// Requests that timed out, and that a frozen agent will still carry out when it thaws.
    pub backlog: Vec<LateRequest>,
    /// Whether jobs may be ended here, as an operator or a fault has had them.
    pub is_doomed: bool,
    /// Fires at each event, and at the machine's death.
    pub changed: Arc<Notify>,
}

impl Life {
    pub fn runs(&self, daemon: &str) -> bool {
        self.daemons.get(daemon).is_some_and(|it| it.running)
    }

    pub fn raise_event(&mut self) {
        self.events += 1;
        self.changed.notify_waiters();
    }
}

impl World {
    pub fn trace(&mut self, what: std::fmt::Arguments) {
        let line = format!("{:10.3} {what}", elapsed());
        self.digest.write(line.as_bytes());
        if self.is_tracing {
            println!("{line}");
        }
    }

    pub fn count_fault(&mut self, kind: &'static str, subject: &str) {
        *self.faults.entry(kind).or_default() += 1;
        self.trace(format_args!("FAULT {kind}: {subject}"));
    }

    /// Notes the first broken invariant. A panic here would be caught by the code under test.
    pub fn require(&mut self, holds: bool, broken: impl FnOnce() -> String) {
        if !holds && self.violation.is_none() {
            let broken = broken();
            self.trace(format_args!("VIOLATION {broken}"));
            self.violation = Some(broken);
        }
    }

    pub fn suffers(&self, outage: Outage) -> bool {
        self.outages.get(&outage).is_some_and(|until| *until > crate::clock::now())
    }

    pub fn next_number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }

    pub fn life(&mut self, id: &str) -> Option<&mut Life> {
        self.machines.get_mut(id)?.life.as_mut()
    }

    /// The cluster's living machine of this name.
    pub fn life_of(&mut self, cluster: &str, hostname: &str) -> Option<&mut Life> {
        self.machines.get_mut(self.ids.get(cluster)?.get(hostname)?)?.life.as_mut()
    }

    /// Ends every process of the machine. Its disk stays.
    pub fn kill(&mut self, id: &str) {
        let Some(machine) = self.machines.get_mut(id) else { return };
        let Some(life) = machine.life.take() else { return };
        life.changed.notify_waiters();
        if life.runs("slurmctld") {
            self.slurms.entry(machine.cluster.clone()).or_default().crash();
        }
    }
}
