//! Keeping Slurm from using an address that a node no longer has.

use serde::{Deserialize, Serialize};

use super::version::Version;

/// Slurm's daemons remember each name's address. How that is dealt with depends on the release.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AddressCache {
    /// Addresses never change.
    #[default]
    Harmless,
    /// Before 23.11, a setting turns it off.
    Off,
    /// Since then slurmctld must be told of each change, and slurmd must pass no message on.
    PerNode,
}

impl AddressCache {
    /// For nodes whose addresses change.
    pub fn of(version: Version) -> Self {
        if version < Version(23, 11) { Self::Off } else { Self::PerNode }
    }
}
