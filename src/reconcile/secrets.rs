//! The keys that each cluster has to itself.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::Result;
use crate::keys::{SshKey, random_hex};
use crate::store::{clusters, from_json};

/// This type has no `Debug`, so that a key cannot end up in a log.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secrets {
    pub agent: String,
    pub munge: String,
    /// All login nodes share one host key, so that users can trust the cluster and not each node.
    pub ssh_host: SshKey,
}

impl Secrets {
    pub fn of(cluster: &clusters::Model) -> Result<Self> {
        from_json(&cluster.secrets, "record of the cluster's keys")
    }

    /// Signs what `scontrol token` prints. Whoever has MUNGE's key can already act as any user of the cluster.
    pub fn token_key(&self) -> String {
        Sha256::digest(format!("jwt:{}", self.munge))
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect()
    }

    pub fn generate() -> Result<Self> {
        Ok(Self { agent: random_hex(), munge: random_hex(), ssh_host: SshKey::generate()? })
    }
}
