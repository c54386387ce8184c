//! Stopping slurmctld in good order, and starting it again.

use std::time::Duration;

use super::boot::start_slurmctld;
use super::context::{Context, lacks};
use crate::error::{Kind, Result};
use crate::reconcile::ports::AgentPort;
use crate::reconcile::render::{HeldFiles, Part};
use crate::reconcile::upgrade::UpgradeStage;
use crate::slurm::{PartitionState, SlurmChange, accounting};
use crate::store::nodes::Model as Node;
use crate::wait::Poll;

/// How long launches that were already under way take to reach their nodes.
const LAUNCH_TIME: Duration = Duration::from_millis(500);
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

/// Returns with scheduling still paused. Only the controller gets the new files here, so that no
/// other node ever sees one that slurmctld has refused.
pub async fn restart(cx: &Context) -> Result<()> {
    let node = cx.records.controller().ok_or_else(|| lacks("its controller"))?;
    let agent = cx.agent(node)?;
    let daemons = agent.status().await?.daemons;
    // A slurmctld that keeps exiting, as one does on settings that it refuses, cannot be paused.
    let is_sound = daemons.iter().any(|it| it.name == "slurmctld" && it.running && !it.given_up);
    // Nor can one whose `slurm.conf` breaks every command, which is no transient failure.
    if is_sound
        && let Err(error) = pause(cx).await
        && error.is_transient()
    {
        let daemons = agent.status().await?.daemons;
        if daemons.iter().any(|it| it.name == "slurmctld" && it.last_exit_code.is_none()) {
            return Err(error);
        }
    }
    agent.stop_daemon("slurmctld").await?;
    if cx.rendering.accounting.is_empty() {
        stop_accounting(&*agent).await?;
    }
    agent.apply(cx.rendering.request(node, &[Part::Slurm], &HeldFiles::new())).await?;
    start_slurmctld(cx, node).await.map_err(node.in_errors())
}

/// Lets slurmctld save its state. The move goes ahead even if that fails, since the controller may
/// be moving because it does not answer.
pub async fn stop_for_move(cx: &Context, node: &Node) {
    let stop = async {
        let agent = cx.agent(node)?;
        pause(cx).await?;
        agent.stop_daemon("slurmctld").await?;
        stop_accounting(&*agent).await
    };
    let _ = tokio::time::timeout(STOP_TIMEOUT, stop).await;
}

pub async fn upgrade(cx: &Context, node: &Node, stage: UpgradeStage) -> Result<()> {
    let (agent, slurm) = (cx.agent(node)?, cx.ports.slurm_on(&cx.records, node)?);
    let runs = async |name: &str| -> Result<bool> {
        Ok(agent.status().await?.daemons.iter().any(|it| it.name == name && it.running))
    };
    match stage {
        UpgradeStage::Back | UpgradeStage::Try => Ok(()),
        UpgradeStage::Copy => {
            if runs("slurmctld").await? {
                pause(cx).await?;
            }
            agent.stop_daemon("slurmctld").await?;
            stop_accounting(&*agent).await?;
            slurm.copy_state().await
        }
        UpgradeStage::Slurmdbd => {
            for daemon in &cx.rendering.accounting {
                // slurmdbd listens only when it has converted every record, however long that takes.
                while let Err(error) = agent.start_daemon(daemon.clone()).await {
                    if error.kind != Kind::Deadline || !runs(&daemon.name).await? {
                        return Err(error);
                    }
                }
            }
            Ok(())
        }
        UpgradeStage::Slurmctld => slurm.try_slurmctld().await,
    }
}

async fn stop_accounting(agent: &dyn AgentPort) -> Result<()> {
    for daemon in accounting::DAEMONS.into_iter().rev() {
        agent.stop_daemon(daemon).await?;
    }
    Ok(())
}

/// Stops the partitions from starting jobs, and waits for the jobs that are just starting.
async fn pause(cx: &Context) -> Result<()> {
    let slurm = cx.slurm()?;
    for (id, partition) in slurm.overview().await?.partitions {
        let paused = PartitionState::of(partition.state.takes_jobs(), false);
        let settings = [("State".into(), paused.as_str().into())].into();
        slurm.change(&SlurmChange::SetPartition { id, settings, exists: true }).await?;
    }
    let poll = Poll::up_to(Duration::from_secs(10));
    let mut jobs = slurm.jobs().await?;
    while jobs.iter().any(|job| job.state == "CONFIGURING") && poll.again().await {
        jobs = slurm.jobs().await?;
    }
    if jobs.iter().any(|job| !job.is_pending()) {
        tokio::time::sleep(LAUNCH_TIME).await;
    }
    Ok(())
}
