//! One copy's share of one host.

use serde::{Deserialize, Serialize};

use super::Amounts;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hold {
    pub id: String,
    pub host: String,
    pub project: String,
    /// The resource name of the cluster whose node has it, and shares its id. Else empty.
    pub cluster: String,
    pub owner: String,
    pub group: String,
    /// The id of the decision that made it.
    pub decision: String,
    pub state: HoldState,
    /// Why it was evicted.
    pub reason: String,
    pub spot: bool,
    pub slot: Option<Slot>,
    pub claim: Claim,
    pub create_time: i64,
    /// When it lapses: unless it is committed first, or for a flex-start node, in any case.
    pub end_time: Option<i64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldState {
    #[default]
    Held,
    Committed,
    /// A reservation's, which nobody has drawn.
    Reserved,
    /// It has nothing any more, and remains until its node has been stopped.
    Evicted,
}

/// The reservation that a hold goes back to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub reservation: String,
    /// A digest of the zone and the machine type that the reservation had.
    pub version: String,
}

/// Things are named, and not numbered, so that a claim stays right when its host changes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub cpu_milli: i64,
    pub memory_mib: i64,
    pub whole_host: bool,
    pub cpu_ids: Vec<u32>,
    pub devices: Vec<DeviceClaim>,
    pub disks: Vec<DiskClaim>,
    /// Amounts of what belongs to the whole fleet.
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

/// In the order of time, which keeps the store's indexes compact.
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
