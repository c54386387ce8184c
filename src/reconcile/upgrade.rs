//! The record of a controller that is getting another image, and of which Slurm each node has.

use serde::{Deserialize, Serialize};

use super::phase::ClusterPhase;
use super::records::Records;
use super::state::ClusterState;
use crate::error::{Kind, Result};
use crate::slurm::Version;
use crate::store::nodes::Model as Node;

/// It exists from the first step until a controller of either image serves again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Upgrade {
    /// The digest of the new controller's template.
    pub digest: String,
    /// The release of the old controller.
    pub from: Version,
    /// How far the running step wants the reconciler to go.
    pub goal: UpgradeStage,
    /// Whether the old daemons have stopped and their state is copied. No slurmctld may then start
    /// before the update is committed or given up.
    pub is_copied: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UpgradeStage {
    /// Unless the new spec is committed, the old image comes back.
    Back,
    /// Other nodes try the image, and the controller is left alone.
    Try,
    /// The controller's daemons stop, and their state is copied.
    Copy,
    /// The new controller starts slurmdbd, which converts the accounting.
    Slurmdbd,
    /// The new controller tries slurmctld on a copy of the queue.
    Slurmctld,
}

impl ClusterState {
    pub fn abandon_upgrade(&mut self) {
        self.upgrade.iter_mut().for_each(|upgrade| upgrade.goal = UpgradeStage::Back);
    }

    /// Zero if it is not known, as in a cluster whose controller the first release of Muster started.
    pub fn release_of(&self, node: &Node) -> Version {
        self.releases.get(&node.template).copied().unwrap_or(self.slurm_version)
    }

    /// Fails unless a controller of release `to` could take over the state and the nodes.
    pub fn check_upgrade(&self, nodes: &[Node], from: Version, to: Version) -> Result<()> {
        from.check_upgrade_to(to)?;
        let mut releases =
            nodes.iter().filter_map(|node| Some((node, *self.releases.get(&node.template)?)));
        match releases.find(|(_, release)| *release < from && !to.supports(*release)) {
            Some((node, release)) => Err(Kind::Precondition.because(format!(
                "{} has Slurm {release}, which is too old for a controller of {to}\n\
                 hint: wait until it has been replaced, or give its nodeset a newer image first",
                node.name
            ))),
            None => Ok(()),
        }
    }
}

impl Records {
    /// The upgrade, if it is neither committed nor given up.
    pub fn pending_upgrade(&self) -> Option<&Upgrade> {
        self.state.upgrade.as_ref().filter(|upgrade| {
            self.phase == ClusterPhase::Updating
                && upgrade.goal != UpgradeStage::Back
                && self.spec.as_ref().is_some_and(|spec| spec.controller.digest() != upgrade.digest)
        })
    }

    /// Whether a node of this release is too new for the controller, which is about to be replaced.
    pub fn awaits_upgrade_to(&self, release: Version) -> bool {
        self.pending_upgrade().is_some_and(|upgrade| release > upgrade.from)
    }
}
