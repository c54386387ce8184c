//! Restarting slurmctld, for the few changes that it cannot take while it runs.
//!
//! A job that is allocated while slurmctld shuts down never launches, so scheduling is paused
//! first. Submitting keeps working: Slurm's commands wait for the controller to return.

use std::sync::Arc;
use std::time::Duration;

use super::boot::start_slurmctld;
use super::{Site, on};
use crate::error::Result;
use crate::slurm::{Slurm, accounting};
use crate::store::nodes::{Model as Node, NodeRole};
use crate::wait::Poll;

/// How long launches that were already under way take to reach their nodes.
const SETTLING: Duration = Duration::from_millis(500);

impl Site {
    /// Stops slurmctld in good order, for the next one to take up its queue.
    pub(super) async fn retire_slurmctld(&self, controller: &Node) -> Result<()> {
        let slurm = Slurm(self.agent(controller)?);
        slurm.0.status().await?;
        self.desire(|desired| desired.loaded = None).await?;
        pause(&slurm).await?;
        slurm.0.stop_daemon("slurmctld").await?;
        stop_accounting(&slurm).await
    }

    /// Returns with scheduling still paused. The caller holds the writer's turn.
    pub(super) async fn restart_controller(&self, nodes: &[Node], was_sound: bool) -> Result<()> {
        let slurm = self.slurm(nodes)?;
        let paused = Arc::new(self.render(nodes, true).await?);
        // Most mistakes show here, and then the running slurmctld is never touched.
        slurm.check_syntax(&paused.slurm_conf).await?;
        self.desire(|desired| desired.loaded = None).await?;

        let agent = &slurm.0;
        let runs =
            agent.status().await?.daemons.iter().any(|it| it.name == "slurmctld" && it.running);
        // After a restart that broke off, slurmctld may be past answering, and is paused already.
        if runs
            && let Err(error) = pause(&slurm).await
            && was_sound
        {
            return Err(error);
        }
        agent.stop_daemon("slurmctld").await?;
        if paused.accounting.is_empty() {
            stop_accounting(&slurm).await?;
        }
        // The controller first, so that the other nodes never see a file that it has refused.
        for controller in nodes.iter().filter(|node| node.role == NodeRole::Controller) {
            self.write(controller, &paused).await?;
            start_slurmctld(agent, &paused).await.map_err(on(controller))?;
        }
        self.write_all(nodes, &paused).await?;
        // slurmd forwards messages by its own table of nodes, which this makes it read again.
        slurm.reconfigure().await
    }
}

async fn stop_accounting(slurm: &Slurm) -> Result<()> {
    for daemon in accounting::DAEMONS.into_iter().rev() {
        slurm.0.stop_daemon(daemon).await?;
    }
    Ok(())
}

async fn pause(slurm: &Slurm) -> Result<()> {
    for id in slurm.partitions().await?.into_keys() {
        slurm.set_partition(&id, &[("State".into(), "DOWN".into())].into(), true).await?;
    }
    let poll = Poll::up_to(Duration::from_secs(10));
    let mut jobs = slurm.jobs().await?;
    while jobs.iter().any(|job| job.state == "CONFIGURING") && poll.again().await {
        jobs = slurm.jobs().await?;
    }
    if jobs.iter().any(|job| !job.is_pending()) {
        tokio::time::sleep(SETTLING).await;
    }
    Ok(())
}
