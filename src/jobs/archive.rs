//! Keeping jobs that have ended, after Slurm has forgotten them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::queue::Queue;
use super::{Job, Queues, submit};
use crate::error::Result;
use crate::nodes::Site;
use crate::store::{self, Store, from_json, jobs, to_json};

const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
/// Slurm keeps a job for five minutes, unless a profile sets `MinJobAge`.
const LONGEST_PAUSE: u64 = 60;

impl Queues {
    /// Stores the cluster's jobs as they end, until it is dropped.
    pub fn archive(&self, site: Site) -> impl Future<Output = ()> + use<> {
        let queue = self.of(&site);
        async move {
            let mut stored = HashMap::new();
            loop {
                if let Err(error) = sweep(&site, &queue, &mut stored).await {
                    tracing::debug!(error = error.message.lines().next(), "jobs not archived");
                }
                let profile = site.desired().await.map(|it| it.slurm.profile).unwrap_or_default();
                let age = profile.setting("MinJobAge").and_then(|age| age.parse::<u64>().ok());
                let pause = age.filter(|age| *age > 0).map_or(LONGEST_PAUSE, |age| age / 3);
                tokio::time::sleep(Duration::from_secs(pause.clamp(1, LONGEST_PAUSE))).await;
            }
        }
    }
}

async fn sweep(site: &Site, queue: &Queue, stored: &mut HashMap<u32, Arc<Job>>) -> Result<()> {
    let mut ended = queue.all(&super::controller(site).await?).await?.jobs;
    ended.retain(|job| job.has_ended());
    let row = |job: &Arc<Job>| jobs::Model {
        cluster: site.uid().into(),
        id: job.id.into(),
        leader: job.leader().into(),
        submission: submit::submission_of(&job.user, &job.command, &job.state, &job.batch_host),
        end_time: store::now().min(job.end_time.saturating_mul(1_000_000)),
        job: to_json(job),
    };
    let new: Vec<_> =
        ended.iter().filter(|job| stored.get(&job.id) != Some(job)).map(row).collect();
    if !new.is_empty() {
        // With no lease, since any server would write the same.
        let tx = site.fleet.store.begin().await?;
        jobs::put(&tx, &new).await?;
        tx.commit().await?;
    }
    *stored = ended.into_iter().map(|job| (job.id, job)).collect();
    Ok(())
}

pub async fn family(site: &Site, id: u32) -> Result<Vec<Arc<Job>>> {
    let rows = jobs::family(site.db(), site.uid(), id.into()).await?;
    rows.iter().map(|row| from_json(&row.job, "job")).collect()
}

/// A damaged one has only its id.
pub async fn below(site: &Site, id: u32, limit: usize) -> Result<Vec<(u32, Option<Arc<Job>>)>> {
    let rows = jobs::below(site.db(), site.uid(), id.into(), limit as u64).await?;
    Ok(rows.iter().map(|row| (row.id as u32, from_json(&row.job, "job").ok())).collect())
}

pub async fn forget_old(store: &Store) -> Result<()> {
    let tx = store.begin().await?;
    jobs::remove_old(&tx, store::now() - KEPT_FOR.as_micros() as i64).await?;
    tx.commit().await
}
