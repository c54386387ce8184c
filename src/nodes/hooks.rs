//! Changing prologs and epilogs. One that fails drains its node and holds its job, so a new one is
//! tried before users' jobs meet it.

use std::time::Duration;

use super::{Group, Site, Target, on};
use crate::cluster::ClusterSpec;
use crate::error::{Kind, Result};
use crate::pb::agent::{ApplyRequest, Command, File};
use crate::slurm::NodeState;
use crate::store::nodes::{Model as Node, NodeRole, Phase};
use crate::words::last_lines;

const TRIAL: &str = "/var/lib/muster/trial";
const LIMIT: Duration = Duration::from_secs(300);
/// Runs `$1` with what Slurm gives a `$2`, as far as a job has it. Outside a job, the id is 0.
const RUN: &str = r#"export SLURM_SCRIPT_CONTEXT=$2_slurmd SLURM_JOB_ID=${SLURM_JOB_ID:-0} SLURMD_NODENAME=$(hostname)
export SLURM_JOBID=$SLURM_JOB_ID SLURM_JOB_UID=$(id -u) SLURM_UID=$(id -u) SLURM_JOB_GID=$(id -g) SLURM_JOB_USER=$(id -un)
exec "$1" 2>&1"#;

impl Site {
    /// Runs changed scripts on a node that stays: in a job, if that node is idle.
    /// Nodes that are yet to start meet them in the health check.
    pub async fn try_hooks(&self, wanted: &ClusterSpec) -> Result<()> {
        let (nodes, in_use) = (self.nodes().await?, self.desired().await?.slurm);
        if nodes.iter().all(|node| node.role != NodeRole::Compute)
            || (&in_use.prologs, &in_use.epilogs) == (&wanted.prologs, &wanted.epilogs)
        {
            return Ok(());
        }
        let (slurm, stays) = (self.slurm(&nodes)?, |node: &&Node| {
            Target::of(wanted, Group::Nodeset(&node.nodeset)).is_current(node)
        });
        let states = slurm.nodes().await?;
        let is =
            |node: &Node, test: fn(&NodeState) -> bool| states.get(&node.name).is_some_and(test);
        let serving = nodes.iter().filter(|node| {
            node.role == NodeRole::Compute
                && node.phase == Phase::Serving
                && is(node, NodeState::is_registered)
        });
        let Some(node) = serving.filter(stays).min_by_key(|node| !is(node, NodeState::is_idle))
        else {
            return Ok(());
        };

        let agent = self.agent(node)?;
        for (hook, scripts) in [("prolog", &wanted.prologs), ("epilog", &wanted.epilogs)] {
            for (index, script) in scripts.iter().enumerate() {
                agent
                    .apply(ApplyRequest {
                        files: vec![File::text(TRIAL, 0o700, script.text())],
                        ..Default::default()
                    })
                    .await?;
                let words = ["/bin/sh", "-c", RUN, "trial", TRIAL, hook].map(String::from).to_vec();
                let outcome = match slurm.run_if_idle(&node.name, words.clone(), LIMIT).await? {
                    Some(outcome) => outcome,
                    None => agent.run(Command::new(words), LIMIT).await?,
                };
                if !outcome.succeeded() {
                    let said = last_lines("its output ends", &outcome.stdout_text());
                    let why = format!(
                        "{hook}_bash_scripts[{index}] exited with code {} in a trial{said}",
                        outcome.exit_code
                    );
                    return Err(on(node)(Kind::Precondition.because(why)));
                }
            }
        }
        Ok(())
    }

    /// Puts back the nodes and jobs that scripts which are now gone took out.
    pub async fn forgive_hooks(&self) -> Result<()> {
        let slurm = self.slurm(&self.nodes().await?)?;
        let blames_a_hook = |state: &NodeState| {
            state.is_drained() && ["Prolog error", "Epilog error"].contains(&&*state.reason)
        };
        let states = slurm.nodes().await?.into_iter();
        slurm
            .resume(
                &states
                    .filter(|(_, state)| blames_a_hook(state))
                    .map(|(name, _)| name)
                    .collect::<Vec<_>>(),
            )
            .await?;
        slurm.release_held_for("launch failed requeued held").await
    }
}
