//! Which host each node gets: a pure choice, and a ledger that makes it stick.

mod choose;
mod ledger;
mod rules;

use std::collections::BTreeSet;

pub use ledger::Placement;

use crate::cluster::{Gpus, Machine};

/// A host, as its provider describes it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub zone: String,
    pub cpus: u32,
    pub memory_mib: u64,
    pub disk_mib: Option<u64>,
    pub gpus: Option<Gpus>,
    pub block: Option<String>,
    pub rack: Option<String>,
    pub tags: BTreeSet<String>,
}

/// Some nodes of one shape, to be placed all together or not at all.
#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub zone: &'a str,
    pub machine: &'a Machine,
    pub count: usize,
}

impl<'a> Request<'a> {
    pub fn new(template: &'a crate::cluster::NodeTemplate, count: usize) -> Self {
        Self { zone: &template.zone, machine: &template.machine, count }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Mode {
    Strict,
    /// Any host stands in for any zone and size.
    Rehearsal {
        node_limit: usize,
    },
}

/// What one node gets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Seat {
    pub host: String,
    /// One bit for each of the host's GPUs.
    pub gpu_mask: u64,
}

/// A host, less what is held on it.
#[derive(Debug, Clone)]
struct Room<'a> {
    host: &'a Host,
    cpus: u64,
    memory_mib: u64,
    gpu_mask: u64,
    nodes: usize,
}

impl<'a> Room<'a> {
    fn empty(host: &'a Host) -> Self {
        let gpus = host.gpus.as_ref().map_or(0, |gpus| gpus.count.min(64));
        let gpu_mask = u64::MAX.checked_shr(64 - gpus).unwrap_or(0);
        Self { host, cpus: host.cpus.into(), memory_mib: host.memory_mib, gpu_mask, nodes: 0 }
    }

    /// Saturates, since a rehearsal oversells and an operator may shrink a host.
    fn take(&mut self, cpus: u64, memory_mib: u64, gpu_mask: u64) {
        self.cpus = self.cpus.saturating_sub(cpus);
        self.memory_mib = self.memory_mib.saturating_sub(memory_mib);
        self.gpu_mask &= !gpu_mask;
        self.nodes += 1;
    }
}
