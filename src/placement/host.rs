//! A host, as its provider describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::cluster::shape::{DeviceNeed, GPU, Rules, Shape, Toleration, WHOLE};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    /// Empty if unknown, like the rack.
    pub block: String,
    pub rack: String,
    /// One for each of its devices.
    pub device_ids: Arc<[String]>,
    /// The CPUs that nodes can be pinned to. Empty for a host on paper.
    pub cpu_ids: Vec<u32>,
    pub traits: Arc<Traits>,
}

/// What a host may have in common with others, which lets them be judged together.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Traits {
    pub zone: String,
    pub pool: String,
    pub tags: BTreeSet<String>,
    pub fabrics: BTreeSet<String>,
    pub cpus: u32,
    pub memory_mib: i64,
    pub disks: Vec<Disk>,
    pub devices: Vec<Device>,
    pub allowance: Allowance,
    /// By kind, how many of its devices other workloads have.
    pub lent: BTreeMap<String, usize>,
    pub taints: Vec<Taint>,
    pub closed: Option<Closure>,
}

/// Keeps away whatever does not tolerate it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
    /// Needing a device of this kind is as good as tolerating it.
    pub device: String,
}

/// Why its provider would start nothing on a host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Closure {
    Cordoned,
    Lost,
    /// It has just refused a node for which there seemed to be room.
    Refusing,
}

impl Taint {
    pub fn admits(&self, shape: &Shape, rules: &Rules) -> bool {
        let tolerates = |it: &Toleration| {
            [(&it.key, &self.key), (&it.effect, &self.effect)]
                .iter()
                .all(|(wanted, has)| wanted.is_empty() || wanted == has)
                && it.value.as_ref().is_none_or(|value| *value == self.value)
        };
        rules.tolerations.iter().any(tolerates)
            || shape.devices.iter().any(|need| need.kind == self.device)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Disk {
    pub size_mib: i64,
    pub backend: String,
    pub medium: String,
    /// The RAID controller that it hangs on. Without one it joins no array.
    pub adapter: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Device {
    pub kind: String,
    pub vendor: String,
    pub model: String,
}

/// How much of a host is given out: what it has, times the ratios, less the reserve.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Allowance {
    /// For CPUs, memory and disk, in thousandths.
    pub ratios: [i64; 3],
    pub reserve: Amounts,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Amounts {
    pub cpu_milli: i64,
    pub memory_mib: i64,
    pub disk_mib: i64,
    pub gpu_milli: i64,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { ratios: [WHOLE; 3], reserve: Amounts::default() }
    }
}

impl std::ops::AddAssign for Amounts {
    fn add_assign(&mut self, other: Self) {
        self.cpu_milli += other.cpu_milli;
        self.memory_mib += other.memory_mib;
        self.disk_mib += other.disk_mib;
        self.gpu_milli += other.gpu_milli;
    }
}

impl Device {
    pub fn is_gpu(&self) -> bool {
        self.kind == GPU
    }

    pub fn suits(&self, need: &DeviceNeed) -> bool {
        fits(&need.kind, &self.kind)
            && fits(&need.vendor, &self.vendor)
            && need.takes_model(&self.model)
    }
}

/// Whether a need's text, which may be empty for any, describes what a host has.
pub fn fits(wanted: &str, has: &str) -> bool {
    wanted.is_empty() || wanted.eq_ignore_ascii_case(has)
}
