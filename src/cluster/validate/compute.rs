//! Compute resources, zones and boot disks.

use std::collections::BTreeMap;
use std::time::Duration;

use super::check::Check;
use crate::cluster::{BootDisk, Capacity, Machine, names};
use crate::pb::director::{self as pb, compute_resource_config::Config};
use crate::words::{quoted, suggest};

const RESERVATION: &str = "projects/{project}/zones/{zone}/reservations/{reservation}";
const DISK_TYPE: &str = "projects/{project}/zones/{zone}/diskTypes/{type}";

pub struct Compute {
    pub zone: String,
    pub machine: Machine,
    pub capacity: Capacity,
}

/// Compute resources by id. `None` marks an invalid one, so that references to it add no second
/// error.
pub type Computes<'a> = BTreeMap<&'a str, Option<Compute>>;

impl Check<'_> {
    pub(super) fn compute_resources<'a>(
        &mut self,
        resources: &'a BTreeMap<String, pb::ComputeResource>,
    ) -> Computes<'a> {
        let mut computes = Computes::new();
        for (id, resource) in self.at_most("cluster.compute_resources", resources) {
            let path = format!("cluster.compute_resources[{id:?}]");
            self.violations.check(&path, names::check_id(id));
            let path = format!("{path}.config");
            let config = resource.config.as_ref().and_then(|config| config.config.as_ref());
            let config = self.required(&path, config);
            computes.insert(id, config.and_then(|config| self.compute(&path, config)));
        }
        computes
    }

    fn compute(&mut self, path: &str, config: &Config) -> Option<Compute> {
        match config {
            Config::NewOnDemandInstances(new) => {
                let path = format!("{path}.new_on_demand_instances");
                self.sized(&path, &new.zone, &new.machine_type, Capacity::OnDemand)
            }
            Config::NewSpotInstances(new) => {
                let path = format!("{path}.new_spot_instances");
                self.sized(&path, &new.zone, &new.machine_type, Capacity::Spot)
            }
            Config::NewFlexStartInstances(new) => {
                let path = format!("{path}.new_flex_start_instances");
                let seconds = new.max_duration.map_or(0, |duration| duration.seconds);
                if !(600..=7 * 24 * 3600).contains(&seconds) {
                    let why = "must be from 10 minutes to 7 days";
                    self.violations.add(format!("{path}.max_duration"), why);
                }
                let capacity = Capacity::FlexStart(Duration::from_secs(seconds.unsigned_abs()));
                self.sized(&path, &new.zone, &new.machine_type, capacity)
            }
            Config::NewReservedInstances(new) => {
                let field = format!("{path}.new_reserved_instances.reservation");
                let pb::new_reserved_instances_config::Source::Reservation(name) =
                    self.required(&field, new.source.as_ref())?;
                self.reserved(&field, name)
            }
        }
    }

    pub(super) fn sized(
        &mut self,
        path: &str,
        zone: &str,
        machine_type: &str,
        capacity: Capacity,
    ) -> Option<Compute> {
        self.zone(&format!("{path}.zone"), zone);
        let machine = self.catalog.machine(machine_type);
        let machine = self.violations.check(format!("{path}.machine_type"), machine)?;
        Some(Compute { zone: zone.into(), machine, capacity })
    }

    fn reserved(&mut self, field: &str, name: &str) -> Option<Compute> {
        let [project, zone, id] = self.violations.check(field, names::parse(name, RESERVATION))?;
        self.zone(field, zone);
        let machine = match self.catalog.reservations.get(name) {
            Some(_) if project != self.name.project && !self.catalog.rehearsal => {
                Err(format!("only clusters of project `{project}` can draw on it"))
            }
            Some(machine) => Ok(machine.clone()),
            None if self.catalog.rehearsal => Ok(Machine::stand_in(id)),
            None => {
                let ours =
                    self.catalog.reservations.keys().filter(|known| {
                        known.starts_with(&format!("projects/{}/", self.name.project))
                    });
                Err(format!("the configuration has no such reservation{}", suggest(name, ours)))
            }
        };
        let machine = self.violations.check(field, machine)?;
        Some(Compute { zone: zone.into(), machine, capacity: Capacity::Reserved(name.into()) })
    }

    fn zone(&mut self, field: &str, zone: &str) {
        let location = &self.name.location;
        let suffix = zone.rsplit('-').next().unwrap_or_default();
        let for_ai =
            suffix.strip_prefix("ai").is_some_and(|rest| rest.starts_with(char::is_numeric));
        let outcome = names::check_label(zone).and_then(|()| {
            if !names::zone_is_in(zone, location) {
                return Err(format!("`{zone}` is not in the cluster's location, `{location}`"));
            }
            if for_ai {
                return Err(format!("`{zone}` is an AI zone, which clusters cannot use"));
            }
            match self.zone.get_or_insert_with(|| zone.into()) {
                first if first == zone => Ok(()),
                first => Err(format!("a cluster has one zone, and `{zone}` is not `{first}`")),
            }
        });
        self.violations.check(field, outcome);
    }

    pub(super) fn boot_disk(&mut self, path: &str, disk: &pb::BootDisk, machine: &str) -> BootDisk {
        let field = format!("{path}.type");
        let kind = match disk.r#type.as_str() {
            full if full.contains('/') => names::parse(full, DISK_TYPE).map(|[_, _, kind]| kind),
            "" => Ok(""),
            short => names::check_id(short).map(|()| short),
        };
        let kind = self.violations.check(&field, kind).unwrap_or_default();
        let needs_hyperdisk = ["a4x-", "a4-", "a3-ultra"].iter().any(|f| machine.starts_with(f));
        if needs_hyperdisk && kind.starts_with("pd-") {
            let why = format!("`{machine}` needs `hyperdisk-balanced`, not {}", quoted(kind));
            self.violations.add(field, why);
        }
        let size_gb = match disk.size_gb {
            0 => 0,
            size => self.within(&format!("{path}.size_gb"), size, [10, 65_536]),
        };
        BootDisk { kind: kind.into(), size_gb }
    }
}
