//! The names of the filters, and the set of them that a request ignores.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Filter {
    Enabled,
    Zone,
    Pool,
    Hosts,
    Tags,
    Groups,
    Network,
    Occupancy,
    Device,
    Cpu,
    Memory,
    Disk,
    Quota,
}

impl Filter {
    pub const NAMED: [(Self, &str); 13] = [
        (Self::Enabled, "enabled"),
        (Self::Zone, "zone"),
        (Self::Pool, "pool"),
        (Self::Hosts, "hosts"),
        (Self::Tags, "tags"),
        (Self::Groups, "groups"),
        (Self::Network, "network"),
        (Self::Occupancy, "occupancy"),
        (Self::Device, "device"),
        (Self::Cpu, "cpu"),
        (Self::Memory, "memory"),
        (Self::Disk, "disk"),
        (Self::Quota, "quota"),
    ];
}

/// The set of filters that a request ignores, as a bit mask. It is stored, so add new filters only
/// at the end of [`Filter`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ignored(u32);

impl Ignored {
    pub fn and(self, filters: impl IntoIterator<Item = Filter>) -> Self {
        Self(filters.into_iter().fold(self.0, |bits, filter| bits | 1 << filter as u32))
    }

    pub fn all_but(filter: Filter) -> Self {
        Self(!(1 << filter as u32))
    }

    pub fn enforces(self, filter: Filter) -> bool {
        self.0 >> filter as u32 & 1 == 0
    }
}
