//! Getting Slurm to count a dynamic node as booted. It ignores a boot from before it asked for one.

use std::time::Duration;

use super::{Site, on};
use crate::error::Result;
use crate::slurm::{Daemons, NodeState, SlurmdStarts};
use crate::store::nodes::Model as Node;
use crate::wait::Poll;

/// Slurm 22.05 may date a boot this much too early: it subtracts the whole seconds of two clocks.
pub(super) const BOOT_TIME_ERROR: Duration = Duration::from_secs(1);

impl Site {
    /// Slurm asks up to a second after giving the node to a job.
    pub(super) async fn await_request_to_boot(&self, node: &Node) -> Result<()> {
        let (slurm, poll) =
            (self.slurm(&self.nodes().await?)?, Poll::up_to(Duration::from_secs(10)));
        while !slurm.nodes().await?.get(&node.name).is_some_and(NodeState::is_powering_up)
            && poll.again().await
        {}
        Ok(())
    }

    /// Restarts each slurmd that has reported since `known` without its node powering up. One that
    /// has yet to report is left, since it may be about to get its job.
    pub(super) async fn restart_ignored(
        &self,
        nodes: &[&Node],
        known: &mut SlurmdStarts,
    ) -> Result<()> {
        let heard = self.slurmd_starts(nodes).await?;
        let is_new = |name| heard.get(name).is_some_and(|start| known.get(name) != Some(start));
        let restart = async |node: &Node| {
            tracing::info!(node = node.name, "Slurm has not woken it, so slurmd starts again");
            let agent = self.agent(node)?;
            agent.stop_daemon("slurmd").await.map_err(on(node))?;
            agent.start_daemon(Daemons::slurmd(true)).await.map_err(on(node))
        };
        let mut restarts = Vec::new();
        for node in nodes {
            if is_new(&node.name) {
                restarts.push(restart(node));
            }
        }
        futures::future::try_join_all(restarts).await?;
        known.extend(heard);
        Ok(())
    }

    /// When slurmd last started on each dynamic one that is powered down or powering up.
    pub(super) async fn slurmd_starts(&self, nodes: &[&Node]) -> Result<SlurmdStarts> {
        let dynamic = nodes.iter().filter(|node| node.dynamic);
        let names: Vec<_> = dynamic.map(|node| node.name.clone()).collect();
        if names.is_empty() {
            return Ok(SlurmdStarts::new());
        }
        self.slurm(&self.nodes().await?)?.slurmd_starts_of_sleepers(&names).await
    }
}
