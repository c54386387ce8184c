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
    /// Since then slurmctld is told of each change. slurmd's own `slurm.conf` has every node as
    /// `CLOUD`, and it remembers no such node's address.
    OnlyInSlurmctld,
    /// slurmctld is told in the same way, but slurmd must pass no message on. This is for clusters
    /// with a slurmd that may have started without that `slurm.conf`.
    #[serde(rename = "per_node")]
    NoForwarding,
}

impl AddressCache {
    /// The choice for nodes whose addresses change, once the controller has this release.
    pub fn for_release(self, version: Version) -> Self {
        match self {
            _ if version < Version(23, 11) => Self::Off,
            Self::Harmless | Self::OnlyInSlurmctld => Self::OnlyInSlurmctld,
            Self::Off | Self::NoForwarding => Self::NoForwarding,
        }
    }

    /// The choice for a compute node whose release may be older than the controller's.
    pub fn on_compute_node(self, version: Version) -> Self {
        if self == Self::OnlyInSlurmctld && version < Version(23, 11) { Self::Off } else { self }
    }

    pub fn is_slurmctld_told(self) -> bool {
        matches!(self, Self::OnlyInSlurmctld | Self::NoForwarding)
    }
}
