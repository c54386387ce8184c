//! Running a job of Muster's own, which must neither wait long nor stay in the queue.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::error::Result;
use crate::pb::agent::Outcome;
use crate::reconcile::ports::SlurmPort;
use crate::slurm::{self, QueuedJob, SlurmChange};
use crate::wait::ProgressReporter;

/// This is long enough for prologs and epilogs that do real work.
pub const JOB_LIMIT: Duration = Duration::from_secs(300);
/// The nodes are idle, so a job that has not started by then is held back by a policy.
const START_WITHIN: Duration = Duration::from_secs(10);
const LOOK_PERIOD: Duration = Duration::from_secs(2);

pub enum OwnJob {
    Ran(Outcome),
    /// With the reason. The job is no longer queued.
    HeldBack(String),
}

pub async fn run(
    slurm: &dyn SlurmPort,
    nodes: &[String],
    task: Vec<String>,
    report: ProgressReporter<'_>,
) -> Result<OwnJob> {
    let (why, queued) = tokio::select! {
        biased;
        outcome = slurm.run_on_each(nodes, task, JOB_LIMIT) => {
            let outcome = outcome?;
            return Ok(slurm::policy_refusal(&outcome).map_or(OwnJob::Ran(outcome), OwnJob::HeldBack));
        }
        held = until_held_back(slurm, &nodes[0], report) => held,
    };
    slurm.change(&SlurmChange::CancelJobs(queued)).await?;
    Ok(OwnJob::HeldBack(why))
}

/// Returns why the job has not started in time, and its id if it has one. Never returns if it does start.
async fn until_held_back(
    slurm: &dyn SlurmPort,
    node: &String,
    report: ProgressReporter<'_>,
) -> (String, Vec<String>) {
    let began = Instant::now();
    loop {
        sleep(LOOK_PERIOD).await;
        let Ok(mut jobs) = slurm.jobs().await else { continue };
        jobs.retain(|job| job.anchor.is_some() && job.required_nodes.contains(node));
        if !jobs.iter().all(QueuedJob::is_pending) {
            return std::future::pending().await;
        }
        let why = match jobs.first() {
            Some(job) => format!("the job waits for `{}`", job.reason),
            None => "Slurm does not take the job".into(),
        };
        if began.elapsed() >= START_WITHIN {
            return (why, jobs.into_iter().map(|job| job.id).collect());
        }
        if !jobs.is_empty() {
            report(why);
        }
    }
}
