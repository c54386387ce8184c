//! The jobs that Slurm has, as far as changes to a cluster care.

use std::time::Duration;

use super::hostlist::unfold;
use super::{Scope, Slurm};
use crate::error::Result;
use crate::wait::Poll;

const FIELDS: [&str; 12] = [
    "JobArrayID",
    "UserName",
    "State",
    "Reason",
    "Partition",
    "NodeList",
    "ReqNodes",
    "NumNodes",
    "Feature",
    "WorkDir",
    "BatchFlag",
    "AllocNodes",
];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct QueuedJob {
    pub id: String,
    pub user: String,
    pub state: String,
    pub reason: String,
    pub partitions: Vec<String>,
    pub nodes: Vec<String>,
    pub required_nodes: Vec<String>,
    pub fewest_nodes: u32,
    /// Its `--constraint`.
    pub features: String,
    pub workdir: String,
    /// The node of the `srun` or `salloc` that it would die with.
    pub anchor: Option<String>,
}

impl QueuedJob {
    pub fn is_pending(&self) -> bool {
        self.state == "PENDING"
    }

    pub fn needs(&self, node: &str) -> bool {
        self.nodes.iter().chain(&self.anchor).any(|name| name == node)
    }

    pub fn is_in(&self, partition: &str) -> bool {
        self.partitions.iter().any(|name| name == partition)
    }
}

impl Slurm {
    /// Those that have not finished.
    pub async fn jobs(&self) -> Result<Vec<QueuedJob>> {
        let listing = self.listing(&FIELDS, Scope::Unfinished).await?;
        Ok(listing.rows()?.iter().filter_map(|row| row.first_chunk().map(parse)).collect())
    }

    pub async fn cancel(&self, ids: &[String]) -> Result<()> {
        self.output(
            ["scancel".to_owned(), "--quiet".into()]
                .into_iter()
                .chain(ids.iter().map(|id| bare(id))),
        )
        .await
        .map(drop)
    }

    /// Slurm refuses those that asked not to be requeued, which is no failure here.
    pub async fn requeue(&self, ids: &[String]) {
        for id in ids {
            let _ = self.output(["scontrol", "requeue", id]).await;
        }
    }

    pub async fn batch_jobs_on(&self, nodes: &[String]) -> Result<Vec<String>> {
        let is_there = |job: &QueuedJob| {
            job.anchor.is_none() && job.nodes.iter().any(|node| nodes.contains(node))
        };
        Ok(self.jobs().await?.into_iter().filter(is_there).map(|job| job.id).collect())
    }

    /// Shortens, in the background, the wait of jobs that have lost their nodes.
    pub fn hasten_when_safe(&self, ids: Vec<String>) {
        if ids.is_empty() {
            return;
        }
        let slurm = Self(self.0.clone());
        tokio::spawn(async move {
            if let Err(error) = slurm.outwait_kills_and_hasten(ids).await {
                tracing::warn!(%error, "requeued jobs will wait for Slurm's own two minutes");
            }
        });
    }

    async fn outwait_kills_and_hasten(&self, mut ids: Vec<String>) -> Result<()> {
        // Slurm sets a requeued job's delay, and sends no new order, once the job has left its nodes.
        let poll = Poll::up_to(Duration::from_secs(40));
        let is_leaving = |jobs: &[QueuedJob], id: &String| {
            jobs.iter()
                .any(|job| job.id == *id && ["COMPLETING", "CONFIGURING"].contains(&&*job.state))
        };
        let mut jobs = self.jobs().await?;
        while ids.iter().any(|id| is_leaving(&jobs, id)) && poll.again().await {
            jobs = self.jobs().await?;
        }
        ids.retain(|id| !is_leaving(&jobs, id));
        tokio::time::sleep(latest_kill(&jobs)).await;
        self.hasten(&ids).await;
        Ok(())
    }

    /// Removes the two minutes that a requeued job would wait.
    async fn hasten(&self, ids: &[String]) {
        for id in ids {
            let _ =
                self.output(["scontrol", "update", &format!("JobId={id}"), "StartTime=now"]).await;
        }
    }

    /// Lets the jobs that Slurm itself has held for this reason be considered again.
    pub async fn release_held_for(&self, reason: &str) -> Result<()> {
        for job in self.jobs().await?.iter().filter(|job| job.is_pending() && job.reason == reason)
        {
            let _ = self.output(["scontrol", "release", &bare(&job.id)]).await;
            self.hasten(&[bare(&job.id)]).await;
        }
        Ok(())
    }
}

/// By default slurmctld tries for up to 12 seconds to tell a dead node to kill a job. The order names
/// no run, so a node that is back by then would kill the next one. For a job wider than Slurm's tree,
/// it spends that long on a branch's head before it tries the rest.
fn latest_kill(queue: &[QueuedJob]) -> Duration {
    const TREE_WIDTH: u32 = 16;
    // Of any job, since a waiting array's tasks are not listed under their own ids.
    let is_wide = queue.iter().any(|job| job.fewest_nodes > TREE_WIDTH);
    Duration::from_secs(if is_wide { 30 } else { 15 })
}

/// Slurm shows an array's limit as `[1-9%2]`, which its commands do not take.
fn bare(id: &str) -> String {
    id.split_once('%').map_or(id.into(), |(start, _)| format!("{start}]"))
}

fn parse(fields: &[&str; FIELDS.len()]) -> QueuedJob {
    let [
        id,
        user,
        state,
        reason,
        partitions,
        nodes,
        required,
        count,
        features,
        workdir,
        batch,
        origin,
    ] = *fields;
    QueuedJob {
        id: id.into(),
        user: user.into(),
        state: state.into(),
        reason: reason.into(),
        partitions: partitions.split(',').map(String::from).collect(),
        nodes: unfold(nodes),
        required_nodes: unfold(required),
        fewest_nodes: count.split('-').next().and_then(|fewest| fewest.parse().ok()).unwrap_or(1),
        features: features.into(),
        workdir: workdir.into(),
        anchor: (batch == "0").then(|| origin.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::{QueuedJob, latest_kill};

    #[test]
    fn the_order_to_kill_a_wide_job_can_take_two_rounds() {
        let wait = |fewest_nodes| {
            latest_kill(&[QueuedJob { fewest_nodes, ..QueuedJob::default() }]).as_secs()
        };
        assert_eq!([wait(16), wait(17)], [15, 30]);
    }
}
