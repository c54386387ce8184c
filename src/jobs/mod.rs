//! One model of a cluster's jobs. Each REST version, and gRPC, is a view of it.

mod archive;
mod description;
mod directives;
mod job;
mod losses;
mod output;
mod paths;
mod queue;
mod refusal;
mod request_ids;
pub mod rest;
mod selector;
mod signal;
mod slurmrestd;
mod submit;
mod update;
mod usage;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use archive::forget_old;
pub use description::{Description, Setting};
pub use job::Job;
pub use output::Reading;
pub use refusal::{Answer, Refusal};
pub use selector::Selector;
pub use signal::Signal;
pub use submit::Receipt;

pub use crate::slurm::{RestRequest, RestResponse};

use self::queue::{Queue, Snapshot};
use crate::error::{Kind, Result};
use crate::sessions::ClusterAccess;
use crate::slurm::{Code, Slurm};
use crate::wait::Poll;

/// Slurm keeps a job for five minutes, unless a profile sets `MinJobAge`.
const LONGEST_PAUSE: u64 = 60;

/// What the server remembers of each cluster's queue, for as long as anything uses it.
#[derive(Default)]
pub struct Queues(crate::keyed::Keyed<Queue>);

impl Queues {
    fn of(&self, cluster: &ClusterAccess) -> Arc<Queue> {
        self.0.share(&cluster.uid)
    }

    pub fn open(&self, cluster: ClusterAccess, visitor: Visitor) -> Jobs {
        Jobs { queue: self.of(&cluster), cluster, visitor }
    }

    /// Stores the cluster's jobs as they end or are lost, also if nobody reads them, until it is dropped.
    pub fn archive(&self, cluster: ClusterAccess) -> impl Future<Output = ()> + use<> {
        let queue = self.of(&cluster);
        async move {
            loop {
                let stored = store_jobs(&queue, &cluster).await;
                if let Err(error) = stored.and(losses::record(&cluster, &[]).await) {
                    tracing::debug!(error = error.message.lines().next(), "jobs not archived");
                }
                let profile = cluster.state().await.map(|it| it.slurm.profile).unwrap_or_default();
                let age = profile.setting("MinJobAge").and_then(|age| age.parse::<u64>().ok());
                let pause = age.filter(|age| *age > 0).map_or(LONGEST_PAUSE, |age| age / 3);
                tokio::time::sleep(Duration::from_secs(pause.clamp(1, LONGEST_PAUSE))).await;
            }
        }
    }

    /// Reads the queue once, and stores its ended jobs and the usage of all.
    pub async fn archive_now(&self, cluster: &ClusterAccess) -> Result<()> {
        store_jobs(&self.of(cluster), cluster).await
    }

    /// The cluster's jobs, from a read that is no older than `age`.
    pub async fn recent(&self, cluster: &ClusterAccess, age: Duration) -> Result<Snapshot> {
        self.of(cluster).recent(cluster, age).await
    }
}

async fn store_jobs(queue: &Queue, cluster: &ClusterAccess) -> Result<()> {
    let read = async { usage::record(cluster, &queue.all(cluster).await?).await }.await;
    read.and(queue.backlog.store(cluster).await)
}

#[derive(Debug, Clone)]
pub struct Visitor {
    pub user: String,
    /// False for an identity of single sign-on that has never needed an account.
    pub has_account: bool,
    /// May run jobs.
    pub is_user: bool,
    /// May signal and change anyone's job, and read its output.
    pub is_editor: bool,
    /// False where Slurm's `PrivateData` hides others' jobs.
    pub sees_all: bool,
    pub has_cluster_token: bool,
    /// Whether the cluster has a slurmdbd, which must know of them.
    pub is_accounted: bool,
}

/// One cluster's jobs, as one caller may see and act on them.
#[derive(Clone)]
pub struct Jobs {
    cluster: ClusterAccess,
    queue: Arc<Queue>,
    visitor: Visitor,
}

impl Jobs {
    /// Tells the accounting whether the visitor is an editor, if their token says.
    async fn enrol(&self) {
        if self.visitor.is_accounted && !self.visitor.has_cluster_token {
            self.cluster.enrol(&self.visitor.user, self.visitor.is_editor).await;
        }
    }

    async fn slurm(&self) -> Result<Slurm> {
        self.cluster.slurm().await
    }

    fn sees(&self, job: &Job) -> bool {
        self.visitor.sees_all || job.user == self.visitor.user
    }

    fn require_owner(&self, job: &Job) -> Answer<()> {
        if self.visitor.is_editor || job.user == self.visitor.user {
            return Ok(());
        }
        let why =
            format!("job {} is `{}`'s, and `{}` is no editor", job.id, job.user, self.visitor.user);
        Err(Refusal::new(Kind::Denied, Code::DENIED, why))
    }

    /// The jobs that Slurm has now.
    pub async fn current(&self) -> Result<Snapshot> {
        self.current_since(Instant::now()).await
    }

    /// Like [`Self::current`], but any read that began after `time` will do.
    pub async fn current_since(&self, time: Instant) -> Result<Snapshot> {
        let mut snapshot = self.queue.recent(&self.cluster, time.elapsed()).await?;
        snapshot.jobs.retain(|job| self.sees(job));
        Ok(snapshot)
    }

    /// Up to `limit` of the `current` and the archived, the highest id first, from under `id`.
    pub async fn below(
        &self,
        current: &[Arc<Job>],
        id: u32,
        limit: usize,
    ) -> Result<Vec<(u32, Option<Arc<Job>>)>> {
        let live = Vec::from_iter(current.iter().rev().filter(|job| job.id < id).take(limit));
        let mut stored = archive::below(&self.cluster, id, limit).await?;
        let readable = Vec::from_iter(stored.iter().filter_map(|(_, job)| job.clone()));
        if self.fail_lost_jobs(&readable, current).await? {
            stored = archive::below(&self.cluster, id, limit).await?;
        }
        let mut all = BTreeMap::from_iter(
            stored.into_iter().map(|(id, job)| (id, job.filter(|it| it.has_ended()))),
        );
        for job in live {
            let known = all.entry(job.id).or_default();
            *known = Some(stored_end_or_live(known.take(), job));
        }
        let show = |(id, job): (u32, Option<Arc<Job>>)| (id, job.filter(|job| self.sees(job)));
        Ok(all.into_iter().rev().take(limit).map(show).collect())
    }

    /// The parts that are meant: at least one, and the job of that very id first.
    pub async fn find(&self, selector: Selector) -> Answer<Vec<Arc<Job>>> {
        // In this order, so that a job which Slurm forgets in between is still found.
        let read = self.queue.family(&self.cluster, selector.id);
        let live = self.queue.read_as(&self.visitor.user, read).await?;
        let mut stored = archive::family(&self.cluster, selector.id).await?;
        if self.fail_lost_jobs(&stored, &live).await? {
            stored = archive::family(&self.cluster, selector.id).await?;
        }
        let was_submitted =
            live.is_empty() && stored.iter().any(|job| self.sees(job) && !job.has_ended());
        let mut by_id = BTreeMap::from_iter(
            stored.into_iter().filter(|it| it.has_ended()).map(|it| (it.id, it)),
        );
        for job in live {
            let known = by_id.remove(&job.id);
            by_id.insert(job.id, stored_end_or_live(known, &job));
        }
        let mut parts: Vec<_> = by_id
            .into_values()
            .filter(|job| self.sees(job))
            .filter_map(|job| selector.pick(job))
            .collect();
        parts.sort_by_key(|job| job.id != selector.id);
        if parts.is_empty() {
            let why = match was_submitted {
                true => {
                    format!("job {selector} has ended, and Slurm forgot it before Muster saw how")
                }
                false => format!("there is no job {selector}"),
            };
            return Err(Refusal::new(Kind::NotFound, Code::UNKNOWN_JOB, why));
        }
        Ok(parts)
    }

    /// The parts of those of the jobs that exist, from one read of the queue.
    pub async fn find_each(&self, selectors: &[Selector]) -> Result<Vec<Arc<Job>>> {
        let (current, mut found) = (self.current().await?.jobs, Vec::new());
        for selector in selectors {
            let mut parts =
                Vec::from_iter(current.iter().filter_map(|job| selector.pick(job.clone())));
            if parts.is_empty() {
                let stored = archive::family(&self.cluster, selector.id).await?.into_iter();
                parts.extend(
                    stored
                        .filter(|job| job.has_ended() && self.sees(job))
                        .filter_map(|job| selector.pick(job)),
                );
            }
            found.extend(parts);
        }
        Ok(found)
    }

    /// Stores as failed those of the pending records that a crash has lost. Returns whether any may have changed.
    async fn fail_lost_jobs(&self, stored: &[Arc<Job>], live: &[Arc<Job>]) -> Result<bool> {
        let is_absent = |job: &&Arc<Job>| live.binary_search_by_key(&job.id, |it| it.id).is_err();
        let absent = stored.iter().filter(|job| !job.has_ended()).filter(is_absent);
        let absent = Vec::from_iter(absent.map(|job| job.id));
        if !absent.is_empty() {
            losses::record(&self.cluster, &absent).await?;
        }
        Ok(!absent.is_empty())
    }

    /// The part that says most of how the whole is doing, once all have ended or `limit` has passed.
    pub async fn wait(&self, selector: Selector, limit: Duration) -> Answer<Arc<Job>> {
        let poll = Poll::up_to(limit);
        loop {
            let rank = |job: &Arc<Job>| {
                (job.has_ended(), job.state == "COMPLETED", job.array_task.unwrap_or(u32::MAX))
            };
            match self.find(selector).await.map(|parts| parts.into_iter().min_by_key(rank)) {
                Ok(Some(job)) if job.has_ended() || poll.elapsed() >= limit => return Ok(job),
                Err(refusal) if !refusal.error.is_transient() || poll.elapsed() >= limit => {
                    return Err(refusal);
                }
                _ => pause(&poll).await,
            }
        }
    }

    /// The controller's name, and whether slurmctld answers there.
    pub async fn ping(&self) -> (String, bool) {
        let ping = async { self.slurm().await?.ping().await };
        (self.cluster.name.controller(), ping.await.unwrap_or(false))
    }

    /// Slurm's, such as `22.05.8`. Empty if it cannot be had.
    pub async fn release(&self) -> String {
        self.queue.release(&self.cluster).await
    }
}

fn stored_end_or_live(stored: Option<Arc<Job>>, live: &Arc<Job>) -> Arc<Job> {
    stored.filter(|stored| stored.overrules(live)).unwrap_or_else(|| live.clone())
}

/// Each look at a job runs a command on the controller, so even the first pauses are not short.
async fn pause(poll: &Poll) {
    tokio::join!(poll.again(), tokio::time::sleep(Duration::from_millis(40)));
}
