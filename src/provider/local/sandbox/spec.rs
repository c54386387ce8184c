//! The sandbox spec: all that a helper needs to know to start one node.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::provider::JobCgroups;
use crate::provider::local::identity::Identity;

/// How to set up one node. It holds a secret, so it goes in a file and not on the command line.
#[derive(Serialize, Deserialize)]
pub struct SandboxSpec {
    pub hostname: String,
    pub identity: Identity,
    pub network: PathBuf,
    pub subnet: Ipv4Net,
    pub address: Ipv4Addr,
    pub binds: Vec<Bind>,
    pub devices: Devices,
    /// The CPUs that the node may use. Empty means all of them.
    pub cpus: Vec<u32>,
    #[serde(default)]
    pub cgroup: Option<CgroupSpec>,
    /// Paths in the node at which the data folder would otherwise show.
    pub hidden: Vec<PathBuf>,
    /// Whether the node sees the image's `/opt`, as it does that of a stored image.
    #[serde(default)]
    pub shows_opt: bool,
    #[serde(default)]
    pub host_ports: Vec<u16>,
    pub ssh_endpoint: Option<SocketAddr>,
    pub secret: String,
}

#[derive(Serialize, Deserialize)]
pub struct CgroupSpec {
    pub name: String,
    /// Whether the helper starts in a scope that systemd has delegated to it.
    pub is_in_scope: bool,
    /// The node's memory, if it is held to that.
    pub memory_mib: Option<i64>,
    pub denied_devices: Vec<PathBuf>,
    pub jobs: Option<JobCgroups>,
}

/// The devices that a node has besides the standard ones.
#[derive(Debug, Serialize, Deserialize)]
pub struct Devices {
    pub passed: Vec<PathBuf>,
    /// The target of each of the node's GPU links.
    pub gpus: Vec<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Bind {
    pub source: PathBuf,
    pub at: PathBuf,
    pub kind: BindKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BindKind {
    Volume,
    /// A bucket. The bind's source is the folder of the bucket's mounter.
    Bucket,
    /// A host folder, in which `admin` acts as the server's user.
    Writable,
    ReadOnly,
}
