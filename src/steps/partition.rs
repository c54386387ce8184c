//! Partitions. They gain their nodes when those have passed the health check.

use std::time::Duration;

use super::context::Context;
use crate::cluster::ClusterSpec;
use crate::error::Result;
use crate::slurm::{PartitionState, QueuedJob, SlurmChange};
use crate::words::some_of;

/// How long Slurm gets to cancel jobs in good order before their nodes are removed anyway.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);

/// Makes the partitions as `spec` has them. A partition that it lacks is closed to new jobs.
pub async fn set(cx: &Context<'_>, spec: &ClusterSpec, ids: &[String]) -> Result<String> {
    let store = cx.wishes.store(|state| {
        let layout = &mut state.slurm;
        for id in ids {
            if let Some(partition) = spec.partitions.get(id) {
                layout.partitions.insert(id.clone(), partition.clone());
                layout.closing.remove(id);
            } else if layout.partitions.contains_key(id) {
                layout.closing.insert(id.clone());
            }
        }
        // Slurm has one default, so it moves for all partitions at once.
        for (id, partition) in &mut layout.partitions {
            partition.default = spec.partitions.get(id).is_some_and(|it| it.default);
        }
    });
    store.await?;
    cx.until_in_sync().await.map(|()| some_of(ids))
}

/// Closes the partitions to new jobs, and lets those that they have run to their ends.
pub async fn drain(cx: &Context<'_>, spec: &ClusterSpec, ids: &[String]) -> Result<String> {
    cx.wishes.store(|state| state.slurm.closing.extend(ids.iter().cloned())).await?;
    cx.until(|status| {
        let mut jobs = status.report.closing_jobs.clone()?;
        jobs.retain(|job| ids.iter().any(|id| job.is_in(id)));
        match jobs.is_empty() {
            true => Some(Ok(some_of(ids))),
            false => cx.wait_for_jobs(&jobs, &format!("in {}", some_of(ids)), spec.drain_timeout),
        }
    })
    .await
}

/// Removes the closed partitions that have no jobs. The reconciler removes the rest later.
pub async fn remove_empty(cx: &Context<'_>, ids: &[String]) -> Result<String> {
    let jobs = cx.until(|status| match status.records.state.slurm.closing.is_empty() {
        true => Some(Ok(Vec::new())),
        false => status.report.closing_jobs.clone().map(Ok),
    });
    let jobs = jobs.await?;
    cx.wishes.store(|state| state.remove_empty_partitions(&jobs)).await?;
    cx.until_in_sync().await.map(|()| some_of(ids))
}

/// Ends the jobs that have started, or that wait with an `srun`. Waiting batch jobs stay in the queue,
/// for an undelete, and the partitions go with the controller. A cluster must go even if its
/// controller is dead or its state is damaged, so this never holds a deletion up.
pub async fn delete(cx: &Context<'_>, ids: &[String]) -> Result<String> {
    let cancel = async {
        let slurm = cx.ports.slurm(&cx.records().await?)?;
        let mut jobs = slurm.jobs().await?;
        if jobs.iter().any(QueuedJob::is_pending) {
            for id in slurm.overview().await?.partitions.into_keys() {
                let settings = [("State".into(), PartitionState::Inactive.as_str().into())].into();
                slurm.change(&SlurmChange::SetPartition { id, settings, exists: true }).await?;
            }
            jobs = slurm.jobs().await?;
        }
        jobs.retain(|job| !job.is_pending() || job.anchor.is_some());
        slurm.change(&SlurmChange::CancelJobs(jobs.into_iter().map(|job| job.id).collect())).await
    };
    Ok(match tokio::time::timeout(CANCEL_TIMEOUT, cancel).await {
        Ok(Ok(())) => some_of(ids),
        Ok(Err(error)) => {
            format!(
                "left to go with the controller: {}",
                error.message.lines().next().unwrap_or("")
            )
        }
        Err(_) => "left to go with the controller, which does not answer".into(),
    })
}
