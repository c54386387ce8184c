//! Keeping jobs that have ended, after Slurm has forgotten them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::job::Job;
use crate::error::Result;
use crate::sessions::ClusterAccess;
use crate::slurm::SCRIPT_FOLDER;
use crate::store::{Store, from_json, jobs, submissions, to_json};

const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
const LONGEST_BACKLOG: usize = 10_000;

/// Ended jobs wait here until the database takes them, which may be after Slurm has forgotten them.
#[derive(Default)]
pub struct Backlog(Mutex<BTreeMap<u32, Arc<Job>>>);

impl Backlog {
    pub fn add(&self, ended: impl IntoIterator<Item = Arc<Job>>) {
        let mut unstored = self.0.lock().unwrap();
        // Before adding, so that a database that works gets all that one read finds.
        while unstored.len() > LONGEST_BACKLOG {
            unstored.pop_first();
        }
        unstored.extend(ended.into_iter().map(|job| (job.id, job)));
    }

    pub async fn store(&self, cluster: &ClusterAccess) -> Result<()> {
        let waiting = self.0.lock().unwrap().clone();
        if waiting.is_empty() {
            return Ok(());
        }
        cluster.store().require_room()?;
        // This needs no epoch, since any server would write the same.
        let tx = cluster.store().begin_uncached().await?;
        for some in Vec::from_iter(waiting.values()).chunks(500) {
            jobs::put(&tx, &Vec::from_iter(some.iter().map(|job| row(cluster, job)))).await?;
        }
        tx.commit().await?;
        self.0.lock().unwrap().retain(|id, job| waiting.get(id) != Some(job));
        Ok(())
    }
}

/// What tells a job that Muster submitted from all others. Slurm keeps a failed record of some that
/// it refused, which must not answer a repeat.
pub fn submission_of(user: &str, command: &str, state: &str, batch_host: &str) -> Option<String> {
    if state == "FAILED" && super::values::word(batch_host).is_empty() {
        return None;
    }
    let (key, _) = command.strip_prefix(SCRIPT_FOLDER)?.strip_prefix('/')?.split_once('/')?;
    Some(format!("{user}/{key}"))
}

pub fn row(cluster: &ClusterAccess, job: &Job) -> jobs::Model {
    let now = crate::clock::now();
    jobs::Model {
        cluster: cluster.uid.clone(),
        id: job.id.into(),
        leader: job.leader().into(),
        submission: submission_of(&job.user, &job.command, &job.state, &job.batch_host),
        end_time: if job.has_ended() {
            now.min(job.end_time.saturating_mul(1_000_000))
        } else {
            now
        },
        job: to_json(job),
    }
}

pub async fn family(cluster: &ClusterAccess, id: u32) -> Result<Vec<Arc<Job>>> {
    let rows = jobs::family(cluster.store().read(), &cluster.uid, id.into()).await?;
    rows.iter().map(|row| from_json(&row.job, "job")).collect()
}

/// Those of the jobs with these ids that are stored and can be read.
pub async fn among(cluster: &ClusterAccess, ids: &[u32]) -> Result<Vec<Arc<Job>>> {
    let rows = jobs::among(cluster.store().read(), &cluster.uid, ids).await?;
    Ok(rows.iter().filter_map(|row| from_json(&row.job, "job").ok()).collect())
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
    let (tx, time) =
        (store.begin_uncached().await?, crate::clock::now() - KEPT_FOR.as_micros() as i64);
    jobs::remove_old(&tx, time).await?;
    submissions::remove_old(&tx, time).await?;
    tx.commit().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_long_a_backlog_loses_its_oldest_but_only_after_a_try() {
        let backlog = Backlog::default();
        let ids = || Vec::from_iter(backlog.0.lock().unwrap().keys().copied());
        backlog.add((1..=10_002).map(|id| Job { id, ..Job::default() }.into()));
        assert_eq!(ids().len(), 10_002);
        backlog.add([]);
        assert_eq!((ids().len(), ids()[0]), (10_000, 3));
    }
}
