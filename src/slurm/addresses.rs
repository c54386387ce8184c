//! Keeping Slurm from using an address that a node no longer has.

use serde::{Deserialize, Serialize};

use super::Slurm;
use crate::error::{Kind, Result};

/// Slurm's daemons remember each name's address. How that is dealt with depends on the release.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AddressCache {
    /// Addresses never change.
    #[default]
    Harmless,
    /// Before 23.11, a setting turns it off.
    Off,
    /// Since then slurmctld must be told of each change, and slurmd must pass no message on.
    PerNode,
}

impl Slurm {
    /// Finds how the node's release of Slurm remembers addresses. This needs no daemon and no files.
    pub async fn address_cache(&self) -> Result<AddressCache> {
        let said = self
            .output(["slurmctld", "-V"])
            .await
            .map_err(|error| error.within("the image has no usable Slurm"))?;
        let mut numbers =
            said.split_whitespace().last().unwrap_or_default().split('.').map(str::parse::<u32>);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(year)), Some(Ok(month))) if (year, month) < (23, 11) => Ok(AddressCache::Off),
            (Some(Ok(_)), Some(Ok(_))) => Ok(AddressCache::PerNode),
            _ => Err(Kind::Precondition.because(format!(
                "`slurmctld -V` gives no version: {}",
                crate::words::quoted(&said)
            ))),
        }
    }
}
