//! The state that the local provider's blocking work shares.

use std::net::IpAddr;
use std::sync::{Mutex, OnceLock};

use ipnet::Ipv4Net;

use super::addresses::AddressPool;
use super::identity::Identity;
use super::paths::Paths;

/// The local provider's blocking side, which runs on worker threads. The files beside this one add
/// its methods.
pub(super) struct Backend {
    pub(super) paths: Paths,
    pub(super) identity: Identity,
    pub(super) subnet: Ipv4Net,
    pub(super) publish_address: IpAddr,
    /// Whether nodes' resource limits are enforced, and not only declared.
    pub(super) is_strict: bool,
    /// Whether a strict host's nodes can have cgroups.
    pub(super) has_cgroups: bool,
    /// Whether systemd makes scopes for a server that is root.
    pub(super) has_scopes: OnceLock<bool>,
    pub(super) addresses: AddressPool,
    /// Held while a network's processes are started.
    pub(super) networks: Mutex<()>,
    /// Held while a bucket's s3fs is started.
    pub(super) mounters: Mutex<()>,
}
