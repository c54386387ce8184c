//! Bringing a group to its target without ending a job: grow first, then drain, then remove.
//!
//! Every move looks at what is there and does what is missing. The same moves therefore do a step,
//! repeat it after a crash, undo it (with the old target), and finish it in the background.

use std::time::Duration;

use super::{Group, Say, Site, Target, ids};
use crate::error::{Kind, Result};
use crate::placement::Request;
use crate::slurm::{Job, NodeState};
use crate::store::nodes::{Model as Node, Phase, Role};
use crate::wait::Poll;
use crate::words::{count, some_of};

/// Marks the drains that are Muster's. An operator's own are never touched.
const DRAIN_REASON: &str = "Muster is removing this node";

/// How long a wait for jobs may last, and whom it keeps informed.
#[derive(Clone, Copy)]
pub struct Patience<'a> {
    pub left: Duration,
    pub say: Say<'a>,
}

/// What keeps nodes from being removed, at one moment.
#[derive(Default)]
pub struct Load {
    pub jobs: Vec<Job>,
    with_sessions: Vec<String>,
}

impl Load {
    pub fn is_on(&self, node: &Node) -> bool {
        self.with_sessions.contains(&node.name) || self.jobs.iter().any(|job| job.needs(&node.name))
    }

    pub fn jobs_on(&self, nodes: &[Node]) -> Vec<Job> {
        self.jobs
            .iter()
            .filter(|job| nodes.iter().any(|node| job.needs(&node.name)))
            .cloned()
            .collect()
    }
}

impl Site {
    pub async fn load(&self) -> Result<Load> {
        let nodes = self.nodes().await?;
        let mut with_sessions = Vec::new();
        // Sessions first: one that ends after this may have started a job.
        drop(self.memory.door.write().await);
        for login in nodes.iter().filter(|node| node.role == Role::Login && node.phase.is_up()) {
            if self.agent(login)?.status().await.is_ok_and(|status| status.sessions > 0) {
                with_sessions.push(login.name.clone());
            }
        }
        Ok(Load { jobs: self.slurm(&nodes)?.jobs().await?, with_sessions })
    }

    /// Gives the group its count of joined nodes of the target's template. On a full fleet it
    /// replaces outdated nodes one at a time, and leaves busy ones if only a script or mount differs.
    pub async fn grow(&self, target: &Target<'_>, patience: Patience<'_>) -> Result<()> {
        self.reprieve(target).await?;
        loop {
            let missing = target.missing(&self.members(target.group).await?);
            let refusal = match missing {
                0 => break,
                _ => match self.place(target, missing).await {
                    Err(error) if error.kind == Kind::Exhausted => error,
                    placed => break placed?,
                },
            };
            let mut outdated = self.members(target.group).await?;
            outdated.retain(|node| !target.is_current(node));
            let hosts = self.fleet.provider.hosts().await?;
            let mut sketch = self.fleet.placement.sketch(&hosts).await?;
            // Nothing is removed unless removing would make enough room.
            if outdated.is_empty()
                || sketch.fit(Request::new(&target.template, missing), &ids(&outdated)).is_err()
            {
                return Err(refusal);
            }
            match self.place(target, 1).await {
                Err(error) if error.kind == Kind::Exhausted => {
                    if !self.make_room(target, &outdated, patience).await? {
                        break;
                    }
                }
                placed => {
                    placed?;
                    self.join(target, patience.say).await?;
                    self.prove(Some(target.group), patience.say).await?;
                }
            }
        }
        self.join(target, patience.say).await
    }

    /// Removes one outdated node, or says that all are busy and need not be waited for.
    async fn make_room(
        &self,
        target: &Target<'_>,
        outdated: &[Node],
        patience: Patience<'_>,
    ) -> Result<bool> {
        let load = self.load().await?;
        let idle = outdated.iter().find(|node| !load.is_on(node));
        self.drain(idle.map_or(outdated, std::slice::from_ref)).await?;
        if idle.is_none() {
            if self.may_linger(target, outdated).await? == outdated.len() {
                return Ok(false);
            }
            self.await_idle(outdated, outdated.len() - 1, patience).await?;
        }
        self.sweep(target.group).await.map(|_| true)
    }

    /// Takes back draining nodes that the target wants after all.
    pub async fn reprieve(&self, target: &Target<'_>) -> Result<()> {
        let members = self.members(target.group).await?;
        let going = target.surplus(&members, |_| false);
        let kept = |node: &Node| node.phase == Phase::Draining && !going.contains(node);
        let kept: Vec<Node> = members.into_iter().filter(kept).collect();
        if !kept.is_empty() {
            let slurm = self.slurm(&self.nodes().await?)?;
            let states = slurm.nodes().await?;
            let ours = kept
                .iter()
                .filter(|node| states.get(&node.name).is_some_and(|it| it.reason == DRAIN_REASON));
            let ours: Vec<String> = ours.map(|node| node.name.clone()).collect();
            slurm.resume(&ours).await?;
            // Slurm gives them no job until they have answered its next ping. A dead one never will.
            let poll = Poll::up_to(Duration::from_secs(10));
            let is_silent = |(name, state): (&String, &NodeState)| {
                ours.contains(name) && !state.is_registered()
            };
            while slurm.nodes().await?.iter().any(is_silent) && poll.again().await {}
        }
        self.set_phase(&kept, Phase::Serving).await
    }

    /// Closes the surplus nodes to new work, and gives them.
    pub async fn drain_surplus(&self, target: &Target<'_>) -> Result<Vec<Node>> {
        let members = self.members(target.group).await?;
        if target.surplus(&members, |_| false).is_empty() {
            return Ok(Vec::new());
        }
        let load = self.load().await?;
        let surplus = target.surplus(&members, |node| load.is_on(node));
        self.drain(&surplus).await.map(|()| surplus)
    }

    async fn drain(&self, nodes: &[Node]) -> Result<()> {
        let (served, unproven): (Vec<_>, Vec<_>) =
            nodes.iter().cloned().partition(|node| node.phase.has_served());
        self.set_phase(&unproven, Phase::Stopping).await?;
        self.set_phase(&served, Phase::Draining).await?;
        let slurm = self.slurm(&self.nodes().await?)?;
        let states = slurm.nodes().await?;
        let open = served
            .iter()
            .filter(|node| states.get(&node.name).is_some_and(|state| !state.is_drained()));
        slurm.drain(&open.map(|node| node.name.clone()).collect::<Vec<_>>(), DRAIN_REASON).await
    }

    /// How many of `going` may stay busy after the operation: those that are only being replaced
    /// by nodes of the same size. Login nodes always may.
    pub async fn may_linger(&self, target: &Target<'_>, going: &[Node]) -> Result<usize> {
        if target.group == Group::Login {
            return Ok(going.len());
        }
        let templates = self.desired().await?.templates;
        let is_alike = |node: &&Node| {
            templates.get(&node.template).is_some_and(|old| old.is_sized_like(&target.template))
        };
        Ok(going
            .iter()
            .filter(|node| !target.is_current(node))
            .filter(is_alike)
            .count()
            .min(target.count))
    }

    /// Waits until at most `tolerated` of the nodes have jobs.
    pub async fn await_idle(
        &self,
        nodes: &[Node],
        tolerated: usize,
        patience: Patience<'_>,
    ) -> Result<()> {
        let blocking = |load: &Load| {
            let busy: Vec<Node> = nodes.iter().filter(|node| load.is_on(node)).cloned().collect();
            (busy.len() > tolerated).then(|| {
                (load.jobs_on(&busy), format!("on {}", some_of(busy.iter().map(|node| &node.name))))
            })
        };
        self.await_jobs(&blocking, patience).await
    }

    /// Waits until `blocking` gives no jobs. Meanwhile an operator can see them, and end them.
    pub async fn await_jobs(
        &self,
        blocking: &(dyn Fn(&Load) -> Option<(Vec<Job>, String)> + Sync),
        patience: Patience<'_>,
    ) -> Result<()> {
        let poll = Poll::up_to(patience.left);
        let mut awaited;
        while let Some((jobs, place)) = blocking(&self.load().await?) {
            let what = format!(
                "{} {place}: {}",
                count(jobs.len(), "job"),
                some_of(jobs.iter().map(|job| &job.id))
            );
            awaited = std::sync::Arc::new(jobs);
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

    /// Removes the group's draining nodes that are idle, and gives those that are not.
    pub async fn sweep(&self, group: Group<'_>) -> Result<Vec<Node>> {
        let mut going = self.members(group).await?;
        going.retain(|node| matches!(node.phase, Phase::Draining | Phase::Stopping));
        if going.is_empty() {
            return Ok(going);
        }
        // Again, in case the server died between recording a drain and telling Slurm.
        self.drain(&going).await?;
        let load = self.load().await?;
        let (busy, idle): (Vec<_>, Vec<_>) =
            going.into_iter().partition(|node| node.phase == Phase::Draining && load.is_on(node));
        if !idle.is_empty() {
            // Killed first, or slurmd could register again and bring its slot back to life.
            self.stop(&ids(&idle)).await?;
            let computes = idle.iter().filter(|node| node.role == Role::Compute);
            self.slurm(&self.nodes().await?)?
                .vacate(&computes.map(|node| node.name.clone()).collect::<Vec<_>>())
                .await?;
            self.sync().await?;
            self.release(&ids(&idle)).await?;
        }
        Ok(busy)
    }

    /// All the moves at once, waiting for no job. Gives the nodes that are left to finish theirs.
    pub async fn settle(&self, target: &Target<'_>, say: Say<'_>) -> Result<Vec<Node>> {
        // Nodes that never served hold no job, and may hold the room that is needed.
        let members = self.members(target.group).await?;
        let mut unproven = target.surplus(&members, |_| false);
        unproven.retain(|node| !node.phase.has_served());
        self.set_phase(&unproven, Phase::Stopping).await?;
        self.reprieve(target).await?;
        self.sweep(target.group).await?;

        self.grow(target, Patience { left: Duration::ZERO, say }).await?;
        self.prove(Some(target.group), say).await?;
        self.drain_surplus(target).await?;
        self.sweep(target.group).await
    }
}
