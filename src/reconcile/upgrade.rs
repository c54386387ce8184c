//! The record of a controller that is getting another image.

use serde::{Deserialize, Serialize};

use crate::slurm::Version;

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
