//! Taking back what was changed without Muster.

use std::time::Duration;

use super::{Caller, Control};
use crate::cluster::ClusterName;
use crate::error::{Kind, Result};
use crate::pb::muster::Drift;
use crate::reconcile::{Checkup, added_partitions, revert_drift};
use crate::store::events::NewEvent;
use crate::wait::Poll;

const REVERT_TIMEOUT: Duration = Duration::from_secs(60);

/// Describes the drift, with one line for each difference.
pub fn describe(drift: &[Drift]) -> String {
    Vec::from_iter(drift.iter().map(Drift::to_string)).join("\n")
}

impl Control {
    /// Returns what had drifted, once it is as Muster set it again.
    pub async fn revert_drift(&self, caller: &Caller, name: &ClusterName) -> Result<Vec<Drift>> {
        let checkup = self.check_up(name).await?;
        let (records, drift) = (checkup.records(), &checkup.health.drift);
        if drift.is_empty() {
            let unknown =
                |why| Kind::Precondition.because(format!("the drift is not known, since {why}"));
            return checkup.drift_error.map_or(Ok(Vec::new()), |why| Err(unknown(why)));
        }
        self.require_no_jobs_in_added_partitions(&checkup).await?;
        let event = NewEvent::by(&caller.actor(), "revert_drift", &name.id, &describe(drift));
        self.order(&records.row, &[], vec![event], |state| revert_drift(state, drift)).await?;

        let poll = Poll::up_to(REVERT_TIMEOUT);
        while poll.again().await {
            let state = self.records(name).await?.state;
            if state.needs_restart()
                || state.accounts.is_changing()
                || !state.node_orders.is_empty()
                || !state.closed_partitions.is_empty()
            {
                continue;
            }
            let after = self.check_up(name).await?;
            if after.drift_error.is_none()
                && !after.health.drift.iter().any(|it| drift.contains(it))
            {
                return Ok(drift.clone());
            }
        }
        Err(Kind::Unavailable.because(
            "the revert is stored, and has not ended yet\nhint: `muster cluster health` says what is in the way",
        ))
    }

    /// Slurm ends the jobs of a partition that its file does not have.
    async fn require_no_jobs_in_added_partitions(&self, checkup: &Checkup) -> Result<()> {
        for id in added_partitions(&checkup.health.drift) {
            let jobs = self.ports().slurm(checkup.records())?.jobs().await?;
            if let Some(job) = jobs.iter().find(|job| job.is_in(id)) {
                return Err(Kind::Precondition.because(format!(
                    "partition `{id}` would go, and job {} is in it\nhint: wait for its jobs, or add it to the spec",
                    job.id
                )));
            }
        }
        Ok(())
    }
}
