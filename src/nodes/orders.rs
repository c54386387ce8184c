//! What an operator can ask of single nodes.

use super::{Event, Group, Site};
use crate::error::{Kind, Result};
use crate::slurm::OWN_REASON;
use crate::store::clusters;
use crate::store::nodes::{self, Model as Node, NodeRole, Phase};

impl Site {
    /// It is Slurm's own drain, so it is the same as one made with `scontrol`.
    pub async fn drain_for(
        &self,
        user: &str,
        name: &str,
        node: Option<&Node>,
        reason: &str,
    ) -> Result<()> {
        self.dynamic_group(name, node).await?;
        if node.is_some_and(|node| node.role != NodeRole::Compute) {
            return Err(Kind::Precondition.because("only compute nodes can be drained"));
        }
        // A reason that began like Muster's own would be taken for one.
        let reason = if reason.starts_with(OWN_REASON) {
            format!("{user}: {reason}")
        } else {
            reason.into()
        };
        self.slurm(&self.nodes().await?)?.drain(&[name.into()], &reason).await?;
        self.note(Event::by(user, "drain_node", name, reason)).await;
        Ok(())
    }

    /// The nodeset whose dynamic node has this name. Only such a node, asleep, may lack a record.
    async fn dynamic_group(&self, name: &str, node: Option<&Node>) -> Result<Option<String>> {
        let desired = self.desired().await?;
        let has_it = |(id, slots): &(&String, &crate::slurm::Slots)| {
            slots.dynamic().any(|slot| self.name.compute_node(id, slot) == name)
        };
        let nodeset = desired
            .slurm
            .nodesets
            .iter()
            .find(has_it)
            .map(|(id, _)| Group::Nodeset(id).to_string());
        if node.is_none() && nodeset.is_none() {
            return Err(Kind::NotFound
                .because(format!("the cluster has no node {}", crate::words::quoted(name))));
        }
        Ok(nodeset)
    }

    /// Also has the keeper try again at its next round, if it had given up.
    pub async fn resume_for(&self, user: &str, name: &str, node: Option<&Node>) -> Result<()> {
        if node.is_some_and(|node| node.retired) {
            return Err(Kind::Precondition
                .because("the node is being replaced, which cannot be taken back"));
        }
        let nodeset = self.dynamic_group(name, node).await?;
        for subject in nodeset.as_deref().into_iter().chain([name]) {
            self.forget_trouble(subject).await?;
        }
        if node.is_none_or(|node| node.role == NodeRole::Compute) {
            let (slurm, names) = (self.slurm(&self.nodes().await?)?, [name.to_owned()]);
            match node {
                _ if !slurm
                    .nodes()
                    .await?
                    .get(name)
                    .is_some_and(|state| state.is_drained_by_operator()) => {}
                Some(node) if node.phase != Phase::Draining => slurm.resume(&names).await?,
                // The keeper decides whether it may have jobs.
                _ => slurm.drain(&names, super::converge::DRAIN_REASON).await?,
            }
        }
        self.note(Event::by(user, "resume_node", name, "")).await;
        Ok(())
    }

    /// Has the keeper replace the nodes: each gets a successor, and goes when it is idle.
    pub async fn retire_for(&self, user: &str, retiring: &[Node], why: &str) -> Result<()> {
        let tx = self.begin().await?;
        nodes::retire(&tx, &super::ids(retiring)).await?;
        self.desire_in(&tx, |desired| {
            desired.troubles.retain(|name, _| !retiring.iter().any(|node| node.name == *name))
        })
        .await?;
        clusters::mark_unsettled(&tx, self.uid()).await?;
        tx.commit().await?;
        for node in retiring {
            self.note(Event::by(user, "retire_node", &node.name, why)).await;
        }
        Ok(())
    }

    /// Removes the nodes whose removal was recorded and not finished.
    pub async fn finish_removals(&self) -> Result<()> {
        let mut stopping = self.nodes().await?;
        stopping.retain(|node| node.phase == Phase::Stopping);
        self.destroy(&super::ids(&stopping)).await
    }
}
