//! Reads a cluster's queue. Every read runs `squeue`; only the jobs' parsed details are cached.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::job::{COLUMNS, Job};
use super::values::{id, number};
use crate::cluster::validate::HEALTH_PARTITION;
use crate::error::Result;
use crate::slurm::{Scope, Slurm};

/// How long a job's details are cached. A change in its `squeue` row refreshes them sooner, but
/// details can change without the row.
const DETAILS_TTL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Queue {
    cache: Mutex<HashMap<u32, CachedJob>>,
    hasher: RandomState,
    /// The last read of the whole queue, and when it began. Holding this lock serializes such
    /// reads.
    last: tokio::sync::Mutex<Option<(Instant, Snapshot)>>,
    /// A lock for each request key, held from the lookup of the request id until the job is
    /// submitted.
    pub submissions: crate::keyed::KeyedMutex,
    pub release: tokio::sync::OnceCell<String>,
}

struct CachedJob {
    row: u64,
    read: Instant,
    job: Arc<Job>,
}

#[derive(Clone)]
pub struct Snapshot {
    /// The jobs, sorted by id.
    pub jobs: Vec<Arc<Job>>,
    /// When a change was last noticed, in seconds since 1970. It is never earlier than the change.
    pub change_time: i64,
}

impl Queue {
    /// Reads the whole queue. Callers that wait for the lock together share one read.
    pub async fn all(&self, slurm: &Slurm) -> Result<Snapshot> {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        if let Some((_, snapshot)) = last.as_ref().filter(|(began, _)| *began >= asked) {
            return Ok(snapshot.clone());
        }
        let began = Instant::now();
        let jobs = self.read(slurm, Scope::All).await?;
        let is_listed = |id: &u32| jobs.binary_search_by_key(id, |job| job.id).is_ok();
        self.cache.lock().unwrap().retain(|id, _| is_listed(id));
        let change_time = match last.as_ref() {
            Some((_, earlier)) if earlier.jobs == jobs => earlier.change_time,
            _ => chrono::Utc::now().timestamp(),
        };
        Ok(last.insert((began, Snapshot { jobs, change_time })).1.clone())
    }

    /// Reads the job with this id, including its array tasks or heterogeneous components.
    pub async fn family(&self, slurm: &Slurm, id: u32) -> Result<Vec<Arc<Job>>> {
        self.read(slurm, Scope::Id(id)).await
    }

    async fn read(&self, slurm: &Slurm, scope: Scope<'_>) -> Result<Vec<Arc<Job>>> {
        let listing = slurm.listing(&COLUMNS, scope).await?;
        let (mut jobs, mut changed) = (Vec::new(), Vec::new());
        for row in listing.rows()? {
            let [job, considered, partition, ..] = row[..] else { continue };
            if partition == HEALTH_PARTITION {
                continue;
            }
            // Leave `LastSchedEval` out of the hash: it changes whenever the scheduler considers a
            // pending job, though nothing else does.
            let hash = self.hasher.hash_one(&row[2..]);
            match self.cached(id(job), hash, number(considered)) {
                Some(job) => jobs.push(job),
                None => changed.push((id(job), hash, row)),
            }
        }
        let details = slurm.details(&Vec::from_iter(changed.iter().map(|(id, ..)| *id))).await?;
        let mut cache = self.cache.lock().unwrap();
        for (id, hash, row) in changed {
            let job = Arc::new(Job::read(&row, details.get(&id).unwrap_or(&Default::default())));
            if details.contains_key(&id) {
                cache.insert(id, CachedJob { row: hash, read: Instant::now(), job: job.clone() });
            }
            jobs.push(job);
        }
        jobs.sort_by_key(|job| job.id);
        Ok(jobs)
    }

    fn cached(&self, id: u32, row: u64, last_considered: i64) -> Option<Arc<Job>> {
        let mut cache = self.cache.lock().unwrap();
        let is_current = |entry: &&mut CachedJob| {
            entry.row == row && (entry.job.has_ended() || entry.read.elapsed() < DETAILS_TTL)
        };
        let job = &mut cache.get_mut(&id).filter(is_current)?.job;
        if job.last_considered != last_considered {
            Arc::make_mut(job).last_considered = last_considered;
        }
        Some(job.clone())
    }
}
