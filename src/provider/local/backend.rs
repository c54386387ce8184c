//! The state that the local provider's blocking work shares.

use std::net::IpAddr;
use std::sync::Mutex;

use ipnet::Ipv4Net;

use super::addresses::AddressPool;
use super::cgroups::Cgroups;
use super::identity::Identity;
use super::paths::Paths;

/// The blocking side of the provider.
pub(super) struct Backend {
    pub(super) paths: Paths,
    pub(super) identity: Identity,
    pub(super) subnet: Ipv4Net,
    pub(super) publish_address: IpAddr,
    /// Whether nodes really get what placement gave them.
    pub(super) is_strict: bool,
    pub(super) cgroups: Option<Cgroups>,
    pub(super) addresses: AddressPool,
    /// Held while a network's processes are started.
    pub(super) networks: Mutex<()>,
    /// Held while a bucket is mounted.
    pub(super) mounters: Mutex<()>,
}
