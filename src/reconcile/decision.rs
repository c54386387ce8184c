//! What a pass decides.

use super::action::{Action, Task};
use super::report::Report;
use super::state::ClusterState;
use super::target::Target;
use crate::clock::Time;
use crate::store::events::NewEvent;
use crate::store::fences;
use crate::store::nodes::Phase;

/// Record, then act: if a decision has changes, they are stored and the pass is made again. Only
/// the actions of a decision with no changes are started, so each follows from stored records.
#[derive(Default)]
pub struct Decision {
    pub changes: Changes,
    pub actions: Vec<(Task, Action)>,
    /// The running actions that are no longer wanted.
    pub cancellations: Vec<Task>,
    /// When the next pass is due, if nothing happens sooner.
    pub wake_time: Time,
    pub report: Report,
}

/// What is to be stored, in one transaction.
#[derive(Default)]
pub struct Changes {
    /// The cluster's whole state, if it has changed.
    pub state: Option<ClusterState>,
    /// By node id.
    pub phases: Vec<(String, Phase)>,
    pub ssh_endpoints: Vec<(String, String)>,
    /// The ids of the nodes that are gone, whose records and holds go too.
    pub releases: Vec<String>,
    /// The ids of the nodes that are to be replaced.
    pub retirements: Vec<String>,
    pub fences: Vec<fences::Model>,
    pub placements: Vec<PlacementRequest>,
    /// Whether background work is left, if that has changed.
    pub is_unsettled: Option<bool>,
    pub events: Vec<NewEvent>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.state.is_none()
            && self.phases.is_empty()
            && self.ssh_endpoints.is_empty()
            && self.releases.is_empty()
            && self.retirements.is_empty()
            && self.fences.is_empty()
            && self.placements.is_empty()
            && self.is_unsettled.is_none()
            && self.events.is_empty()
    }
}

/// New nodes that get hosts all together, or not at all.
pub struct PlacementRequest {
    /// The task under which a refusal is noted.
    pub task: Task,
    pub gangs: Vec<Gang>,
    /// Stored only if the nodes are placed.
    pub event: Option<NewEvent>,
}

/// New nodes of one group.
pub struct Gang {
    pub target: Target,
    pub is_dynamic: bool,
    /// The slots that must be used: those that Slurm has chosen, or those of lost nodes.
    pub slots: Vec<u32>,
    /// How many more nodes there are, which take any of the `spare_slots`.
    pub more: usize,
    pub spare_slots: Vec<u32>,
    /// When the job that has been given these nodes will have ended.
    pub needed_until: Option<Time>,
}
