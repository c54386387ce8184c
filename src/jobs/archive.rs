//! Keeping jobs that have ended, after Slurm has forgotten them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::queue::Queue;
use super::{Job, Queues, submit};
use crate::error::Result;
use crate::sessions::ClusterAccess;
use crate::store::{Store, from_json, jobs, to_json};

const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
/// Slurm keeps a job for five minutes, unless a profile sets `MinJobAge`.
const LONGEST_PAUSE: u64 = 60;
const LONGEST_BACKLOG: usize = 10_000;

impl Queues {
    /// Stores the cluster's jobs as they end, until it is dropped.
    pub fn archive(&self, cluster: ClusterAccess) -> impl Future<Output = ()> + use<> {
        let queue = self.of(&cluster);
        async move {
            let mut backlog = Backlog::default();
            loop {
                if let Err(error) = sweep(&cluster, &queue, &mut backlog).await {
                    tracing::debug!(error = error.message.lines().next(), "jobs not archived");
                }
                let profile = cluster.state().await.map(|it| it.slurm.profile).unwrap_or_default();
                let age = profile.setting("MinJobAge").and_then(|age| age.parse::<u64>().ok());
                let pause = age.filter(|age| *age > 0).map_or(LONGEST_PAUSE, |age| age / 3);
                tokio::time::sleep(Duration::from_secs(pause.clamp(1, LONGEST_PAUSE))).await;
            }
        }
    }
}

/// Ended jobs wait here until the database takes them, which may be after Slurm has forgotten them.
#[derive(Default)]
struct Backlog {
    last_seen: HashMap<u32, Arc<Job>>,
    unstored: BTreeMap<u32, Arc<Job>>,
}

impl Backlog {
    fn see(&mut self, jobs: Vec<Arc<Job>>) {
        // Before adding, so that a database that works gets all that one sweep finds.
        while self.unstored.len() > LONGEST_BACKLOG {
            self.unstored.pop_first();
        }
        let ended: HashMap<_, _> =
            jobs.into_iter().filter(|job| job.has_ended()).map(|job| (job.id, job)).collect();
        let new = ended.iter().filter(|(id, job)| self.last_seen.get(id) != Some(job));
        self.unstored.extend(new.map(|(id, job)| (*id, job.clone())));
        self.last_seen = ended;
    }
}

async fn sweep(cluster: &ClusterAccess, queue: &Queue, backlog: &mut Backlog) -> Result<()> {
    backlog.see(queue.all(&cluster.slurm().await?).await?.jobs);
    if backlog.unstored.is_empty() {
        return Ok(());
    }
    cluster.store().require_room()?;
    let row = |job: &Arc<Job>| jobs::Model {
        cluster: cluster.uid.clone(),
        id: job.id.into(),
        leader: job.leader().into(),
        submission: submit::submission_of(&job.user, &job.command, &job.state, &job.batch_host),
        end_time: crate::clock::now().min(job.end_time.saturating_mul(1_000_000)),
        job: to_json(job),
    };
    let rows: Vec<_> = backlog.unstored.values().map(row).collect();
    // This needs no epoch, since any server would write the same.
    let tx = cluster.store().begin().await?;
    jobs::put(&tx, &rows).await?;
    tx.commit().await?;
    backlog.unstored.clear();
    Ok(())
}

pub async fn family(cluster: &ClusterAccess, id: u32) -> Result<Vec<Arc<Job>>> {
    let rows = jobs::family(cluster.store().read(), &cluster.uid, id.into()).await?;
    rows.iter().map(|row| from_json(&row.job, "job")).collect()
}

/// A damaged one has only its id.
pub async fn below(
    cluster: &ClusterAccess,
    id: u32,
    limit: usize,
) -> Result<Vec<(u32, Option<Arc<Job>>)>> {
    let rows = jobs::below(cluster.store().read(), &cluster.uid, id.into(), limit as u64).await?;
    Ok(rows.iter().map(|row| (row.id as u32, from_json(&row.job, "job").ok())).collect())
}

pub async fn forget_old(store: &Store) -> Result<()> {
    let tx = store.begin().await?;
    jobs::remove_old(&tx, crate::clock::now() - KEPT_FOR.as_micros() as i64).await?;
    tx.commit().await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(id: u32, state: &str) -> Arc<Job> {
        Job { id, state: state.into(), ..Job::default() }.into()
    }

    #[test]
    fn an_ended_job_waits_until_it_is_stored_even_if_slurm_forgets_it() {
        let mut backlog = Backlog::default();
        backlog.see(vec![job(1, "FAILED"), job(2, "RUNNING")]);
        backlog.see(vec![job(2, "COMPLETED"), job(3, "PENDING")]);
        assert_eq!(Vec::from_iter(backlog.unstored.keys()), [&1, &2]);
        backlog.unstored.clear();
        backlog.see(vec![job(2, "COMPLETED"), job(3, "CANCELLED")]);
        assert_eq!(Vec::from_iter(backlog.unstored.keys()), [&3]);
    }

    #[test]
    fn too_long_a_backlog_loses_its_oldest_but_only_after_a_try() {
        let mut backlog = Backlog::default();
        backlog.see((1..=10_002).map(|id| job(id, "COMPLETED")).collect());
        assert_eq!(backlog.unstored.len(), 10_002);
        backlog.see(Vec::new());
        assert_eq!((backlog.unstored.len(), backlog.unstored.keys().next()), (10_000, Some(&3)));
    }
}
