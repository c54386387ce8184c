//! Partitions. They gain their nodes when those have passed the health check.

use std::time::Duration;

use crate::cluster::ClusterSpec;
use crate::error::Result;
use crate::nodes::{Load, Patience, Site};
use crate::words::some_of;

/// How long Slurm gets to cancel jobs in good order before their nodes are removed anyway.
const COURTESY: Duration = Duration::from_secs(2);

/// Makes the partitions as `spec` has them. One that it lacks is closed to new jobs.
pub async fn set(site: &Site, spec: &ClusterSpec, ids: &[String]) -> Result<String> {
    site.desire(|desired| {
        let layout = &mut desired.slurm;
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
    })
    .await?;
    site.sync().await?;
    // Slurm holds a job for good once its partition has no node that suits it.
    site.slurm(&site.nodes().await?)?
        .release_held_for("BadConstraints")
        .await
        .map(|()| some_of(ids))
}

/// Closes the partitions to new jobs, and lets those that they have run to their ends.
pub async fn drain(site: &Site, ids: &[String], patience: Patience<'_>) -> Result<String> {
    site.desire(|desired| desired.slurm.closing.extend(ids.iter().cloned())).await?;
    site.sync().await?;
    let blocking = |load: &Load| {
        let jobs: Vec<_> =
            load.jobs.iter().filter(|job| ids.iter().any(|id| job.is_in(id))).cloned().collect();
        (!jobs.is_empty()).then(|| (jobs, format!("in {}", some_of(ids))))
    };
    site.await_jobs(&blocking, patience).await.map(|()| some_of(ids))
}

pub async fn remove(site: &Site, ids: &[String]) -> Result<String> {
    remove_empty(site).await.map(|_| some_of(ids))
}

/// Removes the closed partitions that have no jobs, and says whether that was all of them.
pub async fn remove_empty(site: &Site) -> Result<bool> {
    let mut empty = site.desired().await?.slurm.closing;
    let closing = empty.len();
    if closing > 0 {
        let jobs = site.load().await?.jobs;
        empty.retain(|id| !jobs.iter().any(|job| job.is_in(id)));
    }
    if !empty.is_empty() {
        site.desire(|desired| {
            desired.slurm.partitions.retain(|id, _| !empty.contains(id));
            desired.slurm.closing.retain(|id| !empty.contains(id));
        })
        .await?;
    }
    site.sync().await.map(|()| empty.len() == closing)
}

/// Cancels the partitions' jobs and closes them. A cluster must go even if its controller is dead
/// or its state is damaged, so this never holds a deletion up.
pub async fn delete(site: &Site, ids: &[String]) -> Result<String> {
    let close = async {
        site.desire(|desired| desired.slurm.partitions.retain(|id, _| !ids.contains(id))).await?;
        site.slurm(&site.nodes().await?)?.cancel_jobs_in(&ids.join(",")).await?;
        site.sync().await
    };
    Ok(match tokio::time::timeout(COURTESY, close).await {
        Ok(Ok(())) => some_of(ids),
        Ok(Err(error)) => format!(
            "left to go with the controller: {}",
            error.message.lines().next().unwrap_or("")
        ),
        Err(_) => "left to go with the controller, which does not answer".into(),
    })
}
