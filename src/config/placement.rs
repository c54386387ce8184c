//! The configuration's placement settings and reservations.

use std::collections::BTreeMap;
use std::time::Duration;

use super::schema::{
    Config, Overcommit, PlacementSection, QuotaSection, ReservationSection, Reserve,
    SharedDiskSection,
};
use super::values::Mebibytes;
use crate::cluster::shape::WHOLE;
use crate::cluster::{Machine, names};
use crate::error::Violations;
use crate::placement::{
    Allowance, Amounts, FailureLimit, Quota, Reservation, Settings, SharedDisk,
};
use crate::words::{quoted, suggest};

fn mib(size: Option<Mebibytes>) -> i64 {
    size.map_or(0, |size| size.0 as i64)
}

impl Overcommit {
    pub fn check(&self, path: &str, violations: &mut Violations) {
        for (field, ratio) in [("cpus", self.cpus), ("memory", self.memory), ("disk", self.disk)] {
            if ratio.is_some_and(|ratio| !(0.01..=100.0).contains(&ratio)) {
                violations.add(format!("{path}.overcommit.{field}"), "must be from 0.01 to 100");
            }
        }
    }
}

impl Config {
    pub(super) fn check_placement(&self, violations: &mut Violations) {
        self.placement.overcommit.check("placement", violations);
        for (key, quotas) in
            [("quotas", &self.placement.quotas), ("spot_quotas", &self.placement.spot_quotas)]
        {
            for project in quotas.keys() {
                violations
                    .check(format!("placement.{key}.{project}"), names::check_project(project));
            }
        }
        if self.placement.failure_limit_percent > Some(100) {
            violations.add("placement.failure_limit_percent", "must be at most 100");
        }
        if self.placement.hold_ttl.is_some_and(|ttl| ttl.0.is_zero()) {
            violations.add("placement.hold_ttl", "must be more than zero");
        }
        for (id, ReservationSection { project, zone, machine_type, .. }) in &self.reservations {
            let path = format!("reservations.{id}");
            violations.check(&path, names::check_label(id));
            violations.check(format!("{path}.project"), names::check_project(project));
            violations.check(format!("{path}.zone"), names::check_label(zone));
            if self.machine(machine_type).is_none() {
                let nearest = suggest(machine_type, self.machine_types.keys());
                violations.add(
                    format!("{path}.machine_type"),
                    format!(
                        "{} is neither built in nor in `machine_types`{nearest}",
                        quoted(machine_type)
                    ),
                );
            }
        }
    }

    fn machine(&self, name: &str) -> Option<Machine> {
        self.machine_types
            .get(name)
            .map(|section| section.resolve(name))
            .or_else(|| Machine::built_in(name))
    }

    /// A host's overcommit ratios and system reserve. The host's own values override those of the
    /// `placement` section, key by key.
    pub fn allowance(&self, overcommit: Option<Overcommit>, reserve: Option<Reserve>) -> Allowance {
        let (own, all) = (overcommit.unwrap_or_default(), self.placement.overcommit);
        let ratios = [own.cpus.or(all.cpus), own.memory.or(all.memory), own.disk.or(all.disk)];
        let (own, all) = (reserve.unwrap_or_default(), self.placement.system_reserve);
        Allowance {
            ratios: ratios.map(|ratio| (ratio.unwrap_or(1.0) * WHOLE as f64).round() as i64),
            reserve: Amounts {
                cpu_milli: i64::from(own.cpus.or(all.cpus).unwrap_or(0)) * WHOLE,
                memory_mib: mib(own.memory.or(all.memory)),
                disk_mib: mib(own.disk.or(all.disk)),
                gpu_milli: 0,
            },
        }
    }

    /// The reservations, by resource name.
    pub(super) fn reservations(&self) -> BTreeMap<String, Reservation> {
        let resolve = |(id, section): (&String, &ReservationSection)| {
            let ReservationSection { project, zone, machine_type, count, lend } = section.clone();
            let name = format!("projects/{project}/zones/{zone}/reservations/{id}");
            Some((
                name,
                Reservation {
                    project,
                    zone,
                    machine: self.machine(&machine_type)?,
                    count: count.into(),
                    lends: lend.unwrap_or(true),
                },
            ))
        };
        self.reservations.iter().filter_map(resolve).collect()
    }

    pub fn placement_settings(&self) -> Settings {
        let PlacementSection {
            policy,
            gpu_earmark,
            tags,
            fabrics,
            shared_disks,
            quotas,
            hold_ttl,
            history_limit,
            spot_quotas,
            failure_limit_percent,
            ..
        } = self.placement.clone();
        let quota = |QuotaSection { nodes, cpus, memory, gpus }| {
            let milli = |count: Option<u32>| count.map(|count| i64::from(count) * WHOLE);
            Quota([
                nodes.map(i64::from),
                milli(cpus),
                memory.map(|size| size.0 as i64),
                milli(gpus),
            ])
        };
        let shared =
            |SharedDiskSection { size, fabric }| SharedDisk { size_mib: size.0 as i64, fabric };
        Settings {
            rehearsal_limit: self.rehearsal.then_some(self.rehearsal_node_limit),
            is_one_strict_host: !self.rehearsal
                && !self.is_on_kubernetes()
                && self.rehearsed_hosts.is_empty(),
            policy,
            tags,
            gpu_earmark: Amounts {
                cpu_milli: i64::from(gpu_earmark.cpus) * WHOLE,
                memory_mib: mib(gpu_earmark.memory),
                ..Amounts::default()
            },
            fabrics: fabrics
                .into_iter()
                .map(|(name, fabric)| (name, fabric.addresses.into()))
                .collect(),
            shared_disks: shared_disks
                .into_iter()
                .map(|(name, disk)| (name, shared(disk)))
                .collect(),
            quotas: quotas
                .into_iter()
                .map(|(project, section)| (project, quota(section)))
                .collect(),
            spot_quotas: spot_quotas
                .into_iter()
                .map(|(project, section)| (project, quota(section)))
                .collect(),
            failure_limit: failure_limit_percent.map(FailureLimit).unwrap_or_default(),
            reservations: self.reservations(),
            hold_ttl: hold_ttl.map_or(Duration::from_secs(600), |ttl| ttl.0),
            history_limit: history_limit.unwrap_or(10_000).into(),
        }
    }
}
