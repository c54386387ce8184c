//! The sandbox spec: all that a helper needs to know to start one node.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::provider::local::identity::Identity;

/// Written to a file, since it holds a secret.
#[derive(Serialize, Deserialize)]
pub struct SandboxSpec {
    pub hostname: String,
    pub identity: Identity,
    pub network: PathBuf,
    pub subnet: Ipv4Net,
    pub address: Ipv4Addr,
    pub binds: Vec<Bind>,
    pub devices: Devices,
    /// Empty for any.
    pub cpus: Vec<u32>,
    pub cgroups: Vec<PathBuf>,
    /// Paths in the node at which the data folder would otherwise show.
    pub hidden: Vec<PathBuf>,
    pub publish_ssh_on: Option<IpAddr>,
    pub secret: String,
}

/// What a node's `/dev` has besides the usual.
#[derive(Debug, Serialize, Deserialize)]
pub struct Devices {
    pub passed: Vec<PathBuf>,
    /// What each of its GPUs' links leads to.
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
    /// Its source is the folder of its mounter.
    Bucket,
    /// A host folder, in which `admin` acts as the server's user.
    Writable,
    ReadOnly,
}
