//! The moves that bring nodes into being, and end them. Each records before it acts.

use std::time::Duration;

use super::wake::BOOT_TIME_ERROR;
use super::{Group, ProgressReporter, Site, Target, ids, on};
use crate::cluster::{Capacity, NodeTemplate};
use crate::error::{Kind, Result};
use crate::slurm::SlurmdStarts;
use crate::store::nodes::{self, Model as Node, NodeRole, Phase};
use crate::store::now;
use crate::wait::Poll;
use crate::words::some_of;

const JOIN_WITHIN: Duration = Duration::from_secs(120);

impl Site {
    pub async fn members(&self, group: Group<'_>) -> Result<Vec<Node>> {
        let mut nodes = self.nodes().await?;
        nodes.retain(|node| group.holds(node) && node.phase != Phase::Evicted);
        Ok(nodes)
    }

    pub(super) async fn set_phase(&self, nodes: &[Node], phase: Phase) -> Result<()> {
        if nodes.iter().all(|node| node.phase == phase) {
            return Ok(());
        }
        let tx = self.begin().await?;
        nodes::set_phase(&tx, &ids(nodes), phase).await?;
        tx.commit().await
    }

    /// Boots the target's placed nodes, and waits until Slurm knows them.
    pub(super) async fn join(&self, target: &Target<'_>, say: ProgressReporter<'_>) -> Result<()> {
        let mut new = self.members(target.group).await?;
        new.retain(|node| node.phase == Phase::Placed && !node.dynamic && target.is_current(node));
        if !new.is_empty() {
            if self.desired().await?.needs_restart() && target.group != Group::Controller {
                say("restarting slurmctld, to tell it of the nodes' racks".into());
                self.sync().await?;
            }
            self.bring_up(&new, &target.template, Phase::Joined, say).await?;
        }
        self.sync().await
    }

    /// Takes placed nodes to `phase`, and commits their holds.
    pub(super) async fn bring_up(
        &self,
        nodes: &[Node],
        template: &NodeTemplate,
        phase: Phase,
        say: ProgressReporter<'_>,
    ) -> Result<()> {
        self.fleet
            .finish_evictions_on(&Vec::from_iter(nodes.iter().map(|node| &node.host)))
            .await?;
        let are_compute = nodes.iter().any(|node| node.role == NodeRole::Compute);
        if are_compute {
            self.report_evictions().await?;
        }
        let earlier = self.slurmd_starts(&Vec::from_iter(nodes)).await?;
        self.boot(nodes, template, say).await?;
        if are_compute {
            self.await_registration(nodes, earlier, say).await?;
        }
        self.commit(nodes, template, phase).await
    }

    pub(super) async fn commit(
        &self,
        nodes: &[Node],
        template: &NodeTemplate,
        phase: Phase,
    ) -> Result<()> {
        let end_time = match template.capacity {
            Capacity::FlexStart(duration) => Some(now() + duration.as_micros() as i64),
            _ => None,
        };
        let tx = self.begin().await?;
        nodes::set_phase(&tx, &ids(nodes), phase).await?;
        let mut ledger = self.fleet.placement.open(&tx).await?;
        nodes.iter().for_each(|node| ledger.commit(&node.id, end_time));
        ledger.save(&tx).await?;
        tx.commit().await
    }

    /// Ends nodes with whatever runs on them, and frees their hosts. Slurm is not told.
    pub async fn destroy(&self, ids: &[&str]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        self.stop(ids).await?;
        self.release(ids).await
    }

    pub(super) async fn stop(&self, ids: &[&str]) -> Result<()> {
        let tx = self.begin().await?;
        nodes::set_phase(&tx, ids, Phase::Stopping).await?;
        tx.commit().await?;
        // A launch that has already checked the record is waited for.
        drop(self.memory.launches.write().await);
        let removals = ids.iter().map(|id| self.fleet.provider.compute.remove_node(id));
        futures::future::join_all(removals).await.into_iter().collect()
    }

    pub(super) async fn release(&self, ids: &[&str]) -> Result<()> {
        for id in ids {
            self.memory.agents.lock().unwrap().remove(*id);
            self.memory.written.forget(id);
            self.memory.failed_revivals.lock().unwrap().remove(*id);
        }
        let tx = self.begin().await?;
        nodes::remove(&tx, ids).await?;
        let mut ledger = self.fleet.placement.open(&tx).await?;
        ids.iter().for_each(|id| ledger.release(id));
        ledger.save(&tx).await?;
        tx.commit().await
    }

    async fn await_registration(
        &self,
        nodes: &[Node],
        mut known: SlurmdStarts,
        say: ProgressReporter<'_>,
    ) -> Result<()> {
        let slurm = self.slurm(&self.nodes().await?)?;
        let poll = Poll::up_to(JOIN_WITHIN);
        loop {
            let states = slurm.nodes().await?;
            let mut absent = Vec::new();
            for node in nodes {
                match states.get(&node.name) {
                    Some(state) if state.is_refused() && !state.is_drained_by_operator() => {
                        let why = format!("Slurm refuses it ({}): {}", state.state, state.reason);
                        return Err(self.blame(node, Kind::Precondition, why).await);
                    }
                    Some(state) if state.is_registered() => {}
                    _ => absent.push(node),
                }
            }
            let Some(first) = absent.first() else { return Ok(()) };
            futures::future::try_join_all(absent.iter().map(|node| self.check_slurmd(node)))
                .await?;
            // Any sooner, and the second start could be dated too early as well.
            if poll.elapsed() > BOOT_TIME_ERROR {
                self.restart_ignored(&absent, &mut known).await?;
                say(format!(
                    "waiting for Slurm to hear from {}",
                    some_of(absent.iter().map(|n| &n.name))
                ));
            }
            if !poll.again().await {
                let why = format!("slurmd did not register within {JOIN_WITHIN:?}");
                return Err(self.blame(first, Kind::Deadline, why).await);
            }
        }
    }

    async fn check_slurmd(&self, node: &Node) -> Result<()> {
        let daemons = self.agent(node)?.status().await.map_err(on(node))?.daemons;
        match daemons.iter().find(|daemon| daemon.name == "slurmd").and_then(|d| d.last_exit_code) {
            Some(code) => Err(self
                .blame(node, Kind::Precondition, format!("slurmd exited with code {code}"))
                .await),
            None => Ok(()),
        }
    }

    /// An error that carries the node's last words, since undoing will destroy its logs.
    pub async fn blame(&self, node: &Node, kind: Kind, why: String) -> crate::error::Error {
        on(node)(kind.because(why + &self.log_tails(node, &["prolog", "epilog", "slurmd"]).await))
    }
}
