//! Decides which host each node gets: a pure scheduler in memory, and a ledger that stores its
//! holds.
//!
//! A request asks for a number of *copies* of one shape, such as the nodes of a nodeset. Each copy
//! that is placed gets a *hold* on one host's resources. The *board* is the in-memory state of all
//! hosts and holds.

mod batch;
mod board;
mod choose;
mod evict;
mod explain;
mod filter_set;
mod filters;
mod forecast;
mod groups;
mod hold;
mod host;
mod keep_off;
mod ledger;
mod lend;
mod limits;
mod mix;
mod policy;
mod raid;
mod request;
mod reserve;
mod restrictions;
mod room;
mod scheduler;
mod service;
mod settings;
#[cfg(test)]
mod tests;
mod topology;
mod upkeep;
mod verdicts;
mod waste;

pub use board::HostReport;
pub use filter_set::{Filter, Ignored};
pub use forecast::Forecast;
pub use hold::{Hold, HoldState};
pub use host::{Allowance, Amounts, Closure, Device, Disk, Host, Taint, Traits};
pub use ledger::Ledger;
pub use request::{Hardware, Request, Terms};
pub use scheduler::{Decision, Scheduler};
pub use service::Placement;
pub use settings::{FailureLimit, Quota, Reservation, Settings, SharedDisk};
