//! What has been seen of the fleet.

use std::collections::{BTreeMap, BTreeSet};

use crate::placement::FailureLimit;
use crate::reconcile::target::Group;
use crate::store::windows::Window;

/// What placement says about the cluster's hosts, holds and missing nodes.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct FleetFacts {
    /// The hosts of the cluster's nodes that take no new nodes.
    pub closed_hosts: BTreeMap<String, HostClosure>,
    /// The hosts of the cluster's nodes on which evicted nodes of any cluster may still run.
    pub evicting_hosts: BTreeSet<String>,
    /// Why each of the cluster's evicted holds was evicted, by id.
    pub evicted: BTreeMap<String, String>,
    /// By id, the nodes that are on fenced hardware, each with a sentence that says so.
    pub fenced: BTreeMap<String, String>,
    /// The maintenance windows of the hosts of the cluster's nodes.
    pub windows: Vec<Window>,
    pub failure_limit: FailureLimit,
    /// Of the hosts of nodes whose health checks fail, those that the limit allows to be fenced.
    pub fenceable_hosts: BTreeSet<String>,
    pub hosts_with_fenceable_devices: BTreeSet<String>,
    /// The room for each group that lacks static nodes.
    pub room: BTreeMap<Group, Room>,
    /// The room for each nodeset that has sleeping dynamic nodes.
    pub dynamic_room: BTreeMap<String, Room>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostClosure {
    /// The host's nodes are to leave as they fall idle.
    Cordoned,
    /// The host is disabled, lost or refusing. Its nodes stay for as long as they live.
    Unusable,
    /// The provider no longer has it. The same holds for its nodes.
    Gone,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Room {
    /// How many of the missing nodes would fit now.
    pub fitting: usize,
    /// Why the rest would not.
    pub refusal: String,
    pub fits_without_outdated: bool,
    /// Whether all would fit if every other cluster and caller left.
    pub fits_alone: bool,
}
