//! The phases of a node and of a cluster. One function owns the transitions of each.

use crate::store::clusters;
use crate::store::nodes::Phase;

/// What moves a node from one [`Phase`] to the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transition {
    /// A new node's daemons run, and Slurm knows it.
    Join,
    /// The node has passed its health check.
    Admit,
    /// The node died or failed to boot again, and will be restarted on its host.
    Fail,
    /// The node's back-off is over, and Slurm knows that its jobs are gone.
    Restart,
    Drain,
    CancelDrain,
    /// The node is no longer wanted, and holds no work.
    Remove,
    /// The node goes at once, with whatever runs on it: it is dead, or it has lost its hold.
    Evict,
}

/// The phase that follows, or `None` if the transition does not apply to a node in this phase.
pub fn next_phase(phase: Phase, transition: Transition) -> Option<Phase> {
    use Phase::*;
    match (phase, transition) {
        (Stopping | Evicted, _) => None,
        (Placed, Transition::Join) => Some(Joined),
        (Placed | Joined | Restarting, Transition::Admit) => Some(Serving),
        (Serving | Restarting, Transition::Fail) => Some(Down),
        (Down, Transition::Restart) => Some(Restarting),
        (Serving, Transition::Drain) => Some(Draining),
        (Draining, Transition::CancelDrain) => Some(Serving),
        (_, Transition::Remove) => Some(Stopping),
        (_, Transition::Evict) => Some(Evicted),
        _ => None,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClusterPhase {
    /// A create or a delete is running. Only the groups that its steps have asked for are kept up.
    CreatingOrDeleting,
    /// A create or a delete ended halfway. Removals that are on record are finished, and no more.
    Abandoned,
    /// The cluster is held to its spec.
    Ready,
    /// The cluster is held to the targets that the update's steps have stored.
    Updating,
    /// An update ended halfway. Dead nodes come back, and all else waits for the next update.
    Degraded,
}

impl ClusterPhase {
    /// Operations move a cluster between phases, as they start and end.
    pub fn of(cluster: &clusters::Model) -> Self {
        match (cluster.kept, &cluster.operation, &cluster.degraded) {
            (false, Some(_), _) => Self::CreatingOrDeleting,
            (false, None, _) => Self::Abandoned,
            (true, Some(_), _) => Self::Updating,
            (true, None, Some(_)) => Self::Degraded,
            (true, None, None) => Self::Ready,
        }
    }

    /// Whether the cluster is between the end of its create and the start of its delete.
    pub fn is_in_service(self) -> bool {
        matches!(self, Self::Ready | Self::Updating | Self::Degraded)
    }

    pub fn has_operation(self) -> bool {
        matches!(self, Self::CreatingOrDeleting | Self::Updating)
    }
}
