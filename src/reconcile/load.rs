//! The jobs and sessions that keep nodes from being removed. Pure.

use std::collections::{BTreeMap, BTreeSet};

use crate::slurm::QueuedJob;
use crate::store::nodes::{Model as Node, NodeRole};

/// What was on the nodes at one moment.
#[derive(Debug, Clone, Default)]
pub struct Load {
    pub jobs: Vec<QueuedJob>,
    /// The hostnames of the login nodes that answered, and had no session.
    idle_logins: BTreeSet<String>,
    /// How many jobs need each node, by hostname.
    job_counts: BTreeMap<String, usize>,
}

impl Load {
    pub fn new(jobs: Vec<QueuedJob>, idle_logins: BTreeSet<String>) -> Self {
        let mut job_counts = BTreeMap::new();
        for name in jobs.iter().flat_map(|job| job.nodes.iter().chain(&job.anchor)) {
            *job_counts.entry(name.clone()).or_default() += 1;
        }
        Self { jobs, idle_logins, job_counts }
    }

    /// A login node that did not answer counts as busy, since its sessions are unknown.
    pub fn is_on(&self, node: &Node) -> bool {
        self.job_counts.contains_key(&node.name)
            || (node.role == NodeRole::Login && !self.idle_logins.contains(&node.name))
    }

    /// The ids of the batch jobs on these nodes, which Slurm requeues if the nodes die.
    pub fn batch_jobs_on(&self, names: &[String]) -> Vec<String> {
        let names: BTreeSet<&String> = names.iter().collect();
        let is_there = |job: &&QueuedJob| {
            job.anchor.is_none() && job.nodes.iter().any(|node| names.contains(node))
        };
        self.jobs.iter().filter(is_there).map(|job| job.id.clone()).collect()
    }

    /// The least busy nodes whose jobs must end for only `tolerated` to be busy, and those jobs.
    pub fn in_the_way<'a>(
        &self,
        nodes: &[&'a Node],
        tolerated: usize,
    ) -> (Vec<&'a str>, Vec<QueuedJob>) {
        let mut busy: Vec<&str> =
            nodes.iter().filter(|node| self.is_on(node)).map(|node| node.name.as_str()).collect();
        busy.sort_by_key(|name| self.job_counts.get(*name));
        busy.truncate(busy.len().saturating_sub(tolerated));
        let jobs = self.jobs.iter().filter(|job| busy.iter().any(|node| job.needs(node)));
        let jobs = jobs.cloned().collect();
        (busy, jobs)
    }
}
