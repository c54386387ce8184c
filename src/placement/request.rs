//! A placement request: a number of copies of one shape, and the terms on which they are wanted.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Ignored;
use crate::cluster::shape::{DiskNeed, Rules, Shape};
use crate::cluster::{Capacity, Machine, NodeTemplate};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub project: String,
    /// The caller's idempotency key, or empty if the caller gave none.
    pub request_id: String,
    /// The resource name of the cluster whose nodes these are. Empty for a direct caller.
    pub cluster: String,
    /// The owner of a direct caller's holds.
    pub owner: String,
    /// The machine type's name, used only in messages.
    pub machine_type: String,
    pub count: usize,
    pub shape: Shape,
    pub rules: Rules,
    /// The required zone, or empty for any zone.
    pub zone: String,
    pub candidates: Vec<String>,
    pub avoid_hosts: std::collections::BTreeSet<String>,
    /// The hardware of the nodes that the copies replace.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub avoided_hardware: Vec<Hardware>,
    /// No copy goes to a host whose maintenance window starts before this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needed_until: Option<i64>,
    /// The project's group that the copies join.
    pub group: String,
    pub terms: Terms,
    pub best_effort: bool,
    pub ignored: Ignored,
    /// Whether the holds begin committed.
    pub commit: bool,
    pub ttl: Option<Duration>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Terms {
    /// The request evicts spot holds if it must.
    #[default]
    OnDemand,
    Spot,
    /// The request evicts nothing, and its holds are never evicted to make room.
    Patient,
    Reserved(String),
}

/// Where a node was when an operator had it replaced.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hardware {
    pub host: String,
    pub devices: Vec<String>,
}

impl Request {
    pub fn of_machine(machine: &Machine, zone: &str, count: usize) -> Self {
        let (shape, rules) = (machine.shape(), machine.rules.clone());
        Self {
            machine_type: machine.name.clone(),
            count,
            shape,
            rules,
            zone: zone.into(),
            ..Self::default()
        }
    }

    pub fn of_nodes(template: &NodeTemplate, count: usize) -> Self {
        let mut request = Self::of_machine(&template.machine, &template.zone, count);
        template
            .pod
            .iter()
            .for_each(|patch| patch.constrain(&mut request.shape, &mut request.rules));
        let boot_gb =
            template.boot_disk.iter().map(|disk| disk.size_gb as i64).filter(|gb| *gb > 0);
        request
            .shape
            .disks
            .extend(boot_gb.map(|gb| DiskNeed { size_mib: gb << 10, ..DiskNeed::default() }));
        request.terms = match &template.capacity {
            Capacity::OnDemand => Terms::OnDemand,
            Capacity::Spot => Terms::Spot,
            Capacity::FlexStart(_) => Terms::Patient,
            Capacity::Reserved(name) => Terms::Reserved(name.clone()),
        };
        request
    }
}
