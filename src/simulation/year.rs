//! A full fleet of GPU hosts with failures, maintenance windows and lending, for as long as is asked.
//!
//! Time goes in steps of an hour. Each step brings that hour's events, lets the server react until it is
//! quiet, and takes a sample. The rest of the hour is skipped, so a job frees its nodes at the next step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::database::column;
use super::invariants::{self, SPOT};
use super::server::{Environment, Server, Simulation};
use super::slurmctld::{self, Base, SlurmJob};
use super::specs::{Nodeset, RESERVED, Spec};
use super::virtual_clock::skip_to;
use super::world::{World, with};
use super::{setting, upkeep};
use crate::clock::{self, Time};
use crate::placement::Closure;

const HOUR: Duration = Duration::from_secs(3600);
const MACHINE: &str = "gpu-8";
/// The owner of the reservation has these quarters of it, each for a while, in turn.
const OWNERS_QUARTERS: [u32; 4] = [4, 1, 3, 0];

struct Fleet {
    hosts: u32,
    racks: u32,
    hours: u32,
    rng: fastrand::Rng,
    specs: BTreeMap<String, Spec>,
    /// The hour at which each failed host is mended.
    repairs: BTreeMap<String, u32>,
    /// The hours of the last window, and its hosts.
    window: (std::ops::Range<u32>, BTreeSet<String>),
    /// In host-hours: all that work and are not in maintenance, those open to jobs, and those with one.
    possible: u64,
    open: u64,
    used: u64,
    /// The part of `open` that was spot nodes'.
    spot: u64,
}

fn spec(nodeset: &'static str, count: u32) -> Spec {
    let nodesets = [(nodeset, Nodeset { count, script: "true", ..Nodeset::default() })].into();
    let (profile, machine, drain_timeout) = (Some("replaces"), Some(MACHINE), Some("7d"));
    Spec { logins: 1, nodesets, profile, machine, drain_timeout, ..Spec::default() }
}

impl Fleet {
    /// A fifth of the hosts is reserved. Spot nodes would take those, and the few that are left over.
    fn new(hosts: u32, days: u32, seed: u64) -> Self {
        let teams = hosts.div_ceil(125);
        let size = (hosts * 78 / 100) / teams;
        let mut specs =
            BTreeMap::from_iter((0..teams).map(|it| (format!("team{it}"), spec("n", size))));
        specs.extend([
            ("owner".into(), spec(RESERVED, 0)),
            ("lodger".into(), spec(SPOT, hosts - size * teams)),
        ]);
        Self {
            hosts,
            racks: hosts.div_ceil(40).max(4),
            hours: days * 24,
            rng: fastrand::Rng::with_seed(seed),
            specs,
            repairs: BTreeMap::new(),
            window: Default::default(),
            possible: 0,
            open: 0,
            used: 0,
            spot: 0,
        }
    }

    fn config(&self) -> Value {
        let gpus = json!({"model": "h100", "count": 8});
        let rack = |rack| {
            let name = format!("r{rack}-h[1-{}]", self.hosts / self.racks);
            json!({"name": name, "zone": "lab-a", "cpus": 112, "memory": "2TiB", "gpus": gpus, "topology": {"rack": format!("r{rack}")}})
        };
        json!({
            "rehearsed_hosts": Vec::from_iter((0..self.racks).map(rack)),
            "machine_types": {MACHINE: {"cpus": 64, "memory": "1TiB", "gpus": gpus}},
            "reservations": {RESERVED: {"project": "p", "zone": "lab-a", "machine_type": MACHINE, "count": self.hosts / 5}},
        })
    }

    /// Whatever the run's length, each host fails about once, there are two windows for each rack, and
    /// the owner changes its size twelve times. A short run has fewer, so that they do not overlap.
    async fn bring_events(&mut self, server: &Server, hour: u32, start: Time) {
        for (host, _) in Vec::from_iter(self.repairs.extract_if(.., |_, due| *due <= hour)) {
            with(|world| set_closure(world, &host, None));
            upkeep::mend(server, &host).await;
        }
        if self.rng.u32(..self.hours.max(self.hosts * 8)) < self.hosts {
            let (repair, is_death) = (hour + self.rng.u32(12..72), self.rng.u8(..4) == 0);
            let host = with(|world| self.rng.choice(&world.hosts).unwrap().name.clone());
            with(|world| fail(world, &host, is_death));
            self.repairs.insert(host, repair);
        }
        let period = (self.hours / self.racks / 2).max(60);
        if hour % period == 1 {
            let prefix = format!("r{}-", hour / period % self.racks);
            let names = with(|world| Vec::from_iter(world.hosts.iter().map(|it| it.name.clone())));
            self.window = (
                hour + 48..hour + 52,
                names.into_iter().filter(|it| it.starts_with(&prefix)).collect(),
            );
            let window = upkeep::window(
                self.window.1.clone(),
                clock::after(start, HOUR * 48),
                HOUR,
                HOUR * 4,
            );
            server.control.ports().placement.add_window(&window).await.unwrap();
            with(|world| world.count_fault("maintenance window", &prefix));
        }
        let period = (self.hours / 12).max(48);
        if hour % period == period / 2 {
            let count = self.hosts / 5 * OWNERS_QUARTERS[(hour / period % 4) as usize] / 4;
            // Some of the reservation may be on hosts that are out, so the owner leaves a margin.
            let _ = server.update("owner", &spec(RESERVED, count * 4 / 5)).await;
            with(|world| world.count_fault("reservation drawn on or left", ""));
        }
    }

    fn fill_queues(&mut self, world: &mut World) {
        for cluster in Vec::from_iter(world.slurms.keys().cloned()) {
            let slurm = world.slurms.get_mut(&cluster).unwrap();
            let nodes = slurm.partitions.get("all").map_or(0, |it| it.nodes.len());
            slurm.jobs.retain(|_, job| !job.nodes.is_empty() || !job.is_users());
            for _ in 0..nodes / 2 + nodes.min(4) {
                let width = self.rng.choice([1, 1, 1, 2, 4, 8]).unwrap();
                let duration = HOUR * self.rng.choice([1, 2, 4, 8, 12, 24]).unwrap() - HOUR / 6;
                slurm.submit(SlurmJob {
                    partition: "all".into(),
                    width,
                    duration,
                    ..Default::default()
                });
            }
            slurmctld::advance(world, &cluster);
        }
    }

    fn sample(&mut self, world: &mut World, hour: u32) {
        let in_window =
            |host: &String| self.window.0.contains(&hour) && self.window.1.contains(host);
        let is_out = |host: &String| in_window(host) || self.repairs.contains_key(host);
        self.possible += world.hosts.iter().filter(|host| !is_out(&host.name)).count() as u64;
        let mut stranded = None;
        for machine in world.machines.values().filter(|it| it.life.is_some()) {
            let slurm = &world.slurms[&machine.cluster];
            let is_open = slurm
                .nodes
                .get(&machine.hostname)
                .is_some_and(|it| it.base == Base::Up && !it.is_drained);
            let is_busy = slurm.is_busy(&machine.hostname);
            if in_window(&machine.host) {
                stranded = Some(machine.hostname.clone());
            } else if (is_open || is_busy) && !is_out(&machine.host) {
                self.open += 1;
                self.used += u64::from(is_busy);
                self.spot += u64::from(machine.hostname.contains(SPOT));
            }
        }
        world.require(stranded.is_none(), || format!("{stranded:?} is on a host in maintenance"));
    }

    async fn run(&mut self, server: &Server) {
        for (id, spec) in self.specs.iter().rev() {
            let name = server.create(id, spec).await.unwrap().record.name;
            server.await_operations().await;
            assert_eq!(server.operation(&name).await.progress.error, None);
        }
        let origin = clock::now();
        for hour in (0..self.hours).take_while(|_| with(|world| world.violation.is_none())) {
            let start = clock::after(origin, HOUR * hour);
            skip_to(start);
            self.bring_events(server, hour, start).await;
            with(|world| self.fill_queues(world));
            react(server, self.repairs.keys().cloned().collect()).await;
            with(|world| self.sample(world, hour));
        }
    }

    /// Once all is mended, every cluster is whole again, and nothing outlasts their deletion.
    async fn end(&self, server: &Server) {
        skip_to(clock::after(clock::now(), HOUR * 72));
        with(|world| self.repairs.keys().for_each(|host| set_closure(world, host, None)));
        with(|world| {
            world.slurms.values_mut().for_each(|it| it.jobs.retain(|_, job| job.run.is_some()))
        });
        upkeep::end(server).await;
        server.await_operations().await;
        server.update("owner", &spec(RESERVED, 0)).await.unwrap();
        for (id, spec) in &self.specs {
            let wanted = 2 + spec.nodesets.values().map(|it| it.count as usize).sum::<usize>();
            let divergence = async || {
                let records = server.records(id).await.unwrap();
                let has = records.nodes.len();
                let otherwise =
                    (has != wanted).then(|| format!("{id} has {has} of {wanted} nodes"));
                otherwise.or_else(|| with(|world| invariants::divergence(world, &records)))
            };
            server.await_no(divergence).await;
        }
        for id in self.specs.keys() {
            server.delete(id).await.unwrap();
        }
        server.await_operations().await;
        with(invariants::nothing_is_left);
    }
}

fn set_closure(world: &mut World, host: &str, closure: Option<Closure>) {
    let host = world.hosts.iter_mut().find(|it| it.name == host).unwrap();
    Arc::make_mut(&mut host.traits).closed = closure;
}

fn fail(world: &mut World, host: &str, is_death: bool) {
    world.count_fault(if is_death { "host killed" } else { "GPU broken" }, host);
    if !is_death {
        world.broken_hosts.insert(host.into());
        return;
    }
    set_closure(world, host, Some(Closure::Lost));
    let there = world.machines.iter().filter(|(_, machine)| machine.host == host);
    Vec::from_iter(there.map(|(id, _)| id.clone())).iter().for_each(|id| world.kill(id));
}

/// Wakes the reconcilers whose timers would have found something in the skipped time, and waits
/// until no node has come, gone or changed for some seconds.
async fn react(server: &Server, failed_hosts: BTreeSet<String>) {
    let _ = server.control.follow_hosts().await;
    let on_failed = with(|world| {
        let there = world.machines.values().filter(|it| failed_hosts.contains(&it.host));
        Vec::from_iter(there.map(|it| it.cluster.clone()))
    });
    let waiting = "select cluster from nodes where phase != 'serving' or retired";
    for uid in BTreeSet::from_iter(on_failed.into_iter().chain(column(waiting))) {
        server.control.reconcilers.wake(&uid).await;
    }
    let (mut last, began) = (Vec::new(), tokio::time::Instant::now());
    loop {
        sleep(Duration::from_secs(3)).await;
        let now = column("select count(*) || phase || max(id) from nodes group by phase");
        let is_resting = now.iter().all(|it| it.contains("serving") || it.contains("draining"));
        if (is_resting && now == last) || began.elapsed() > HOUR / 6 {
            return;
        }
        last = now;
    }
}

/// `scripts/simulate year` runs this with 1,000 hosts for 365 days.
#[test]
fn a_fleet_keeps_its_invariants_through_failures_windows_and_lending() {
    let [hosts, days, seed] = [("HOSTS", 20), ("DAYS", 4), ("SEED", 1)]
        .map(|(name, default)| setting(&format!("MUSTER_SIMULATION_{name}"), default));
    let mut fleet = Fleet::new(hosts as u32, days as u32, seed);
    let environment =
        Environment { hosts: 1, cpus_per_host: 1, is_remote: false, has_replicas: false };
    let mut simulation = Simulation::configured(seed, &environment, fleet.config());
    let events = simulation.live(async |server: &mut Server| {
        fleet.run(server).await;
        fleet.end(server).await;
        column("select count(*) || ' ' || kind from event_log group by kind")
    });
    let summary = simulation.finish();
    let percent = |part: u64, whole: u64| 100.0 * part as f64 / whole as f64;
    let all = hosts * days * 24;
    println!("seed {seed}: {hosts} hosts for {days} days");
    summary.faults.iter().for_each(|(kind, count)| println!("{count:>9} {kind}"));
    println!("events: {}", events.unwrap().join(", "));
    println!(
        "{:6.2}% of all GPU time was on working hosts outside windows: the most possible",
        percent(fleet.possible, all)
    );
    for (part, what) in [
        (fleet.open, "was open to jobs"),
        (fleet.used, "ran jobs"),
        (fleet.spot, "was spot nodes'"),
    ] {
        println!("{:6.2}% of that {what}", percent(part, fleet.possible));
    }
    assert_eq!(summary.violation, None);
    assert!(
        percent(fleet.open, fleet.possible) > 85.0 && percent(fleet.spot, fleet.possible) > 5.0
    );
}
