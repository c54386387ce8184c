//! Partitions. They gain their nodes when those have passed the health check.

use std::time::Duration;

use crate::cluster::ClusterSpec;
use crate::error::Result;
use crate::nodes::Site;
use crate::words::some_of;

/// How long Slurm gets to cancel jobs in good order before their nodes are removed anyway.
const COURTESY: Duration = Duration::from_secs(2);

pub async fn create(site: &Site, spec: &ClusterSpec, ids: &[String]) -> Result<String> {
    let wanted = spec.partitions.clone().into_iter().filter(|(id, _)| ids.contains(id));
    site.desire(|desired| desired.slurm.partitions.extend(wanted)).await?;
    site.sync().await.map(|()| some_of(ids))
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
