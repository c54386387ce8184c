//! Which release of Slurm a node has.

use serde::{Deserialize, Serialize};

use super::Slurm;
use crate::error::{Kind, Result};
use crate::words::quoted;

/// A release's year and month, such as 24 and 11.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(pub u32, pub u32);

impl Slurm {
    /// This needs no daemon and no files.
    pub async fn version(&self) -> Result<Version> {
        let said = self
            .output(["slurmctld", "-V"])
            .await
            .map_err(|error| error.within("the image has no usable Slurm"))?;
        let mut numbers =
            said.split_whitespace().last().unwrap_or_default().split('.').map(str::parse);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(year)), Some(Ok(month))) => Ok(Version(year, month)),
            _ => Err(Kind::Precondition
                .because(format!("`slurmctld -V` gives no version: {}", quoted(&said)))),
        }
    }
}
