//! The keys that each cluster has to itself.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::keys::{SshKey, random_hex};

/// Has no `Debug`, so that it cannot end up in a log.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secrets {
    pub agent: String,
    pub munge: String,
    /// One for all login nodes, so that users can trust the cluster and not each node.
    pub ssh_host: SshKey,
}

impl Secrets {
    pub fn generate() -> Result<Self> {
        Ok(Self { agent: random_hex(), munge: random_hex(), ssh_host: SshKey::generate()? })
    }
}
