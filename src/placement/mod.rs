//! Which host each node gets: a pure choice on a board in memory, and a ledger that makes it stick.

mod batch;
mod board;
mod choose;
mod evict;
mod explain;
mod filters;
mod forecast;
mod groups;
mod hold;
mod host;
mod ledger;
mod limits;
mod mix;
mod policy;
mod raid;
mod request;
mod reserve;
mod room;
mod scheduler;
#[cfg(test)]
mod tests;
mod topology;

use std::collections::BTreeMap;
use std::time::Duration;

pub use board::HostReport;
pub use filters::{Filter, Ignored};
pub use forecast::Forecast;
pub use hold::{Hold, HoldState};
pub use host::{Allowance, Amounts, Closure, Device, Disk, Host, Taint, Traits};
pub use ledger::{Ledger, Placement};
pub use request::{Request, Terms};
pub use scheduler::{Decision, Scheduler};

use crate::cluster::Machine;
use crate::cluster::shape::{Policy, Strategy};

/// What the operator decided, besides the hosts.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// Set in a rehearsal, where any host stands in for any zone and size.
    pub rehearsal_limit: Option<usize>,
    pub policy: Policy,
    /// For requests that do not mention the tag.
    pub tags: BTreeMap<String, Strategy>,
    /// What each free GPU keeps from requests for no device.
    pub gpu_earmark: Amounts,
    /// The addresses of those fabrics that have a limit.
    pub fabrics: BTreeMap<String, i64>,
    pub shared_disks: BTreeMap<String, SharedDisk>,
    /// By project.
    pub quotas: BTreeMap<String, Quota>,
    /// By resource name.
    pub reservations: BTreeMap<String, Reservation>,
    /// How long a direct caller has to commit, by default.
    pub hold_ttl: Duration,
    pub history_limit: u64,
}

/// A backend whose space all hosts draw on.
#[derive(Debug, Clone)]
pub struct SharedDisk {
    pub size_mib: i64,
    /// Empty if every host reaches it.
    pub fabric: String,
}

/// The most holds, CPU thousandths, MiB and GPU thousandths.
#[derive(Debug, Clone, Copy, Default)]
pub struct Quota(pub [Option<i64>; 4]);

#[derive(Debug, Clone)]
pub struct Reservation {
    pub project: String,
    pub zone: String,
    pub machine: Machine,
    pub count: usize,
}
