//! The jobs and sessions that keep nodes from being removed, and waiting for them.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{ProgressReporter, Site};
use crate::error::{Kind, Result};
use crate::slurm::QueuedJob;
use crate::store::nodes::{Model as Node, NodeRole};
use crate::wait::Poll;
use crate::words::{count, some_of};

/// Until when jobs are waited for, if at all, and who is kept informed.
#[derive(Clone, Copy)]
pub struct Patience<'a> {
    until: Option<Instant>,
    pub say: ProgressReporter<'a>,
}

impl<'a> Patience<'a> {
    pub fn lasting(time: Duration, say: ProgressReporter<'a>) -> Self {
        Self { until: Some(Instant::now() + time), say }
    }

    pub fn none(say: ProgressReporter<'a>) -> Self {
        Self { until: None, say }
    }

    pub fn waits(&self) -> bool {
        self.until.is_some()
    }
}

/// What is on the nodes at one moment.
#[derive(Default)]
pub struct Load {
    pub jobs: Vec<QueuedJob>,
    with_sessions: Vec<String>,
}

impl Load {
    pub fn is_on(&self, node: &Node) -> bool {
        self.with_sessions.contains(&node.name) || self.jobs.iter().any(|job| job.needs(&node.name))
    }

    /// The least busy nodes whose jobs must end for only `tolerated` to be busy, and those jobs.
    pub fn in_the_way<'a>(
        &self,
        nodes: &'a [Node],
        tolerated: usize,
    ) -> (Vec<&'a str>, Vec<QueuedJob>) {
        let mut busy: Vec<&str> =
            nodes.iter().filter(|node| self.is_on(node)).map(|node| node.name.as_str()).collect();
        busy.sort_by_cached_key(|node| self.jobs.iter().filter(|job| job.needs(node)).count());
        busy.truncate(busy.len().saturating_sub(tolerated));
        let jobs = self
            .jobs
            .iter()
            .filter(|job| busy.iter().any(|node| job.needs(node)))
            .cloned()
            .collect();
        (busy, jobs)
    }
}

/// Jobs that are in the way, and what they hold up.
type Obstacle = (Vec<QueuedJob>, String);

impl Site {
    pub async fn load(&self) -> Result<Load> {
        let nodes = self.nodes().await?;
        let mut with_sessions = Vec::new();
        // Sessions first: one that ends after this may have started a job.
        drop(self.memory.door.write().await);
        for login in nodes.iter().filter(|node| node.role == NodeRole::Login && node.phase.is_up())
        {
            if self.agent(login)?.status().await.is_ok_and(|status| status.sessions > 0) {
                with_sessions.push(login.name.clone());
            }
        }
        Ok(Load { jobs: self.slurm(&nodes)?.jobs().await?, with_sessions })
    }

    /// Waits until at most `tolerated` of the nodes have jobs.
    pub async fn await_idle(
        &self,
        nodes: &[Node],
        tolerated: usize,
        patience: Patience<'_>,
    ) -> Result<()> {
        let blocking = |load: &Load| {
            let (busy, jobs) = load.in_the_way(nodes, tolerated);
            (!busy.is_empty()).then(|| (jobs, format!("on {}", some_of(busy))))
        };
        self.await_jobs(&blocking, patience).await
    }

    /// Waits until `blocking` gives no jobs. Meanwhile an operator can see them, and end them.
    pub async fn await_jobs(
        &self,
        blocking: &(dyn Fn(&Load) -> Option<Obstacle> + Sync),
        patience: Patience<'_>,
    ) -> Result<()> {
        let poll =
            Poll::up_to(patience.until.map_or(Duration::ZERO, |until| until - Instant::now()));
        let mut awaited;
        while let Some((jobs, place)) = blocking(&self.load().await?) {
            let what = format!(
                "{} {place}: {}",
                count(jobs.len(), "job"),
                some_of(jobs.iter().map(|job| &job.id))
            );
            awaited = Arc::new(jobs);
            self.memory.note_awaited(&awaited);
            (patience.say)(format!("waiting for {what}"));
            if !poll.again().await {
                let hint = "raise the label `muster-drain-timeout`, or use `muster operation end-jobs` while it waits";
                return Err(
                    Kind::Deadline.because(format!("timed out waiting for {what}\nhint: {hint}"))
                );
            }
        }
        Ok(())
    }
}
