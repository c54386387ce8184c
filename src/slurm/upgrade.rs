//! Copying a controller's state before an upgrade, and trying another slurmctld on the copy.

use std::time::Duration;

use super::Slurm;
use crate::error::{Kind, Result};
use crate::words::last_lines;

const SCRIPT: &str = include_str!("upgrade.sh");
/// Years of accounting take long to copy.
const LIMIT: Duration = Duration::from_secs(3600);

impl Slurm {
    /// Copies the queue and the accounting. The controller's daemons must have stopped.
    pub async fn copy_state(&self) -> Result<()> {
        self.upgrade_script("copy", "the queue and the accounting could not be copied").await
    }

    /// Fails unless this node's slurmctld starts and answers with the copied queue.
    pub async fn try_slurmctld(&self) -> Result<()> {
        self.upgrade_script("try", "the new slurmctld does not work with a copy of the queue").await
    }

    async fn upgrade_script(&self, verb: &str, failure: &str) -> Result<()> {
        let outcome = self.run(["bash", "-c", SCRIPT, "upgrade", verb], LIMIT).await?;
        if outcome.succeeded() {
            return Ok(());
        }
        Err(Kind::Precondition
            .because(failure.to_owned() + &last_lines("it said", &outcome.stderr_text())))
    }
}
