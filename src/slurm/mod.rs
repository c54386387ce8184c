//! Everything that Muster knows about Slurm: its files, its daemons and its commands.

pub mod accounting;
mod addresses;
mod batch;
mod change;
mod client;
mod codes;
mod conf;
mod files;
mod hostlist;
mod layout;
mod listing;
mod paths;
mod power;
mod queue;
mod reservations;
mod states;
mod topology;

pub use addresses::AddressCache;
pub use batch::{Batch, SCRIPT_FOLDER, Verdict, first_release_with};
pub use change::SlurmChange;
pub use client::{Slurm, is_transient};
pub use codes::Code;
pub use conf::{Members, PartitionConf, Roster};
pub use files::{Daemons, files, stays_for_good};
pub use hostlist::unfold;
pub use layout::{Layout, Occupancy, Switch};
pub use listing::{Details, Scope};
pub use paths::STATE_FOLDER;
pub use power::SlurmdStarts;
pub use queue::QueuedJob;
pub use reservations::Reservation;
#[cfg(test)]
pub use states::SeenPartition;
pub use states::{NodeState, OWN_REASON, Overview, PartitionState};
