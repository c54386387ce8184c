//! Everything that Muster knows about Slurm: its files, its daemons and its commands.
pub mod accounting;
mod addresses;
mod batch;
mod codes;
mod commands;
mod conf;
mod files;
mod hostlist;
mod layout;
mod listing;
mod power;
mod queue;
mod topology;

pub use addresses::AddressCache;
pub use batch::{Batch, SCRIPT_FOLDER, Verdict, first_release_with};
pub use codes::Code;
pub use commands::{NodeState, OWN_REASON, Slurm};
pub use conf::{Members, PartitionConf, Roster};
pub use files::{Daemons, STATE_FOLDER, files, stays_for_good};
pub use hostlist::unfold;
pub use layout::{Layout, Occupancy, Slots};
pub use listing::{Details, Scope};
pub use power::SlurmdStarts;
pub use queue::QueuedJob;
pub use topology::Switch;
