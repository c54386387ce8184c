//! What the operator configures about placement.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Amounts;
use crate::cluster::Machine;
use crate::cluster::shape::{Policy, Strategy};

/// The placement settings from the server's configuration, apart from the hosts.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// The node limit of a rehearsal, where any host stands in for any zone and size. `None`
    /// outside a rehearsal.
    pub rehearsal_limit: Option<usize>,
    /// Whether the only host is this machine at its real size, which a user may not have meant.
    pub is_one_strict_host: bool,
    pub policy: Policy,
    /// The default strategy for each tag, for requests that do not mention the tag.
    pub tags: BTreeMap<String, Strategy>,
    /// The CPUs and memory that each free GPU withholds from requests that need no device.
    pub gpu_earmark: Amounts,
    /// The number of addresses of each fabric that has a limit.
    pub fabrics: BTreeMap<String, i64>,
    pub shared_disks: BTreeMap<String, SharedDisk>,
    /// The quotas, by project.
    pub quotas: BTreeMap<String, Quota>,
    /// By project. Spot holds count against one of these if there is one, and otherwise against the project's quota.
    pub spot_quotas: BTreeMap<String, Quota>,
    pub failure_limit: FailureLimit,
    /// The reservations, by resource name.
    pub reservations: BTreeMap<String, Reservation>,
    /// The default time that a direct caller has to commit a hold.
    pub hold_ttl: Duration,
    pub history_limit: u64,
}

/// A disk backend whose space all hosts share.
#[derive(Debug, Clone)]
pub struct SharedDisk {
    pub size_mib: i64,
    /// The fabric that a host needs to reach the backend, or empty if every host reaches it.
    pub fabric: String,
}

/// A project's limits on holds, CPU thousandths, MiB and GPU thousandths.
#[derive(Debug, Clone, Copy, Default)]
pub struct Quota(pub [Option<i64>; 4]);

#[derive(Debug, Clone)]
pub struct Reservation {
    pub project: String,
    pub zone: String,
    pub machine: Machine,
    pub count: usize,
    pub lends: bool,
}

/// The percentage of hosts, or of a cluster's nodes, that failed health checks may take out at once.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct FailureLimit(pub u8);

impl Default for FailureLimit {
    fn default() -> Self {
        Self(10)
    }
}

impl FailureLimit {
    /// Rounds up, so that any limit but zero allows one.
    pub fn of(self, total: usize) -> usize {
        (total * usize::from(self.0)).div_ceil(100)
    }
}
