//! Everything that Muster knows about Slurm: its files, its daemons and its commands.

pub mod accounting;
mod addresses;
mod batch;
mod change;
mod client;
mod codes;
mod conf;
mod containment;
mod crashes;
mod drift;
mod files;
mod flags;
mod hostlist;
mod layout;
mod listing;
mod paths;
mod power;
mod queue;
mod reservations;
mod settings;
mod states;
mod topology;
mod version;

pub use addresses::AddressCache;
pub use batch::{Batch, SCRIPT_FOLDER, Verdict, first_release_with, script_path};
pub use change::SlurmChange;
pub use client::{Slurm, is_transient, policy_refusal};
pub use codes::Code;
pub use conf::{Members, PartitionConf, Roster};
pub use containment::daemons_for_jobs;
pub use crashes::{Crash, EndedRun};
pub use drift::{ChangedSetting, changes_to_node, changes_to_partition, with_changes};
pub use files::{Daemons, controller_files, files, stays_for_good};
pub use hostlist::{fold, unfold};
pub use layout::{Layout, Occupancy, Switch};
pub use listing::{Details, Scope};
pub use paths::{CONF_FOLDER, STATE_FOLDER};
pub use power::SlurmdStarts;
pub use queue::QueuedJob;
pub use reservations::Reservation;
pub use settings::{ShownSettings, check_syntax_here, refuse_any, require_taken};
#[cfg(test)]
pub use states::SeenPartition;
pub use states::{NodeState, OWN_REASON, Overview, PartitionState};
pub use version::Version;
