//! A hold: the resources that one copy has on one host.

use serde::{Deserialize, Serialize};

use super::Amounts;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hold {
    pub id: String,
    pub host: String,
    pub project: String,
    /// The resource name of the cluster whose node has this hold, or empty if no node has it. The
    /// node and the hold have the same id.
    pub cluster: String,
    pub owner: String,
    pub group: String,
    /// The id of the decision that made this hold.
    pub decision: String,
    pub state: HoldState,
    /// Why the hold was evicted.
    pub reason: String,
    pub spot: bool,
    pub slot: Option<Slot>,
    pub claim: Claim,
    pub create_time: i64,
    /// When the hold expires. Committing clears this, except for a flex-start node, which expires
    /// in any case.
    pub end_time: Option<i64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldState {
    #[default]
    Held,
    Committed,
    /// The hold keeps capacity for a reservation, and no request is using it.
    Reserved,
    /// The hold has lost its resources. It stays on record until its node has been stopped.
    Evicted,
}

/// The reservation that a hold belongs to, and returns to when it is released.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub reservation: String,
    /// A digest of the reservation's zone and machine type when the hold was made.
    pub version: String,
}

/// The resources that a hold has. Devices and disks are named and not indexed, so that a claim
/// stays valid when its host changes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub cpu_milli: i64,
    pub memory_mib: i64,
    pub whole_host: bool,
    pub cpu_ids: Vec<u32>,
    pub devices: Vec<DeviceClaim>,
    pub disks: Vec<DiskClaim>,
    /// The amounts of fleet-wide resources.
    pub shared: Vec<(Shared, i64)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeviceClaim {
    pub id: String,
    pub is_gpu: bool,
    pub milli: i64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DiskClaim {
    pub backend: String,
    pub medium: String,
    pub size_mib: i64,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shared {
    Addresses(String),
    DiskMib(String),
}

/// A new id. Ids sort by creation time, which keeps the store's indexes compact.
pub fn new_id() -> String {
    crate::ids::ordered()
}

impl Hold {
    pub fn is_direct(&self) -> bool {
        self.cluster.is_empty() && self.state != HoldState::Reserved
    }
}

impl Claim {
    pub fn amounts(&self) -> Amounts {
        Amounts {
            cpu_milli: self.cpu_milli,
            memory_mib: self.memory_mib,
            disk_mib: self.disks.iter().map(|disk| disk.size_mib).sum(),
            gpu_milli: self.devices.iter().filter(|it| it.is_gpu).map(|it| it.milli).sum(),
        }
    }
}
