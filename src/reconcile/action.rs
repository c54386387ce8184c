//! The work that `decide` asks for, and what comes back from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::load::Load;
use super::render::{HeldFiles, Part};
use super::state::{AccountLevel, HookTrial};
use super::target::Group;
use super::upgrade::UpgradeStage;
use crate::clock::Time;
use crate::cluster::ResourceName;
use crate::cluster::accounts::Accounts;
use crate::cluster::health_check::{HealthCheck, Occasion};
use crate::error::Error;
use crate::slurm::{Overview, Reservation, SlurmChange, SlurmdStarts, Version};
use crate::store::nodes::Model as Node;

/// What an action occupies. At most one action runs for each task, and failures back off by task,
/// so one frozen node delays only its own tasks.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    /// The processes of the node with this id.
    Node(String),
    /// The files of the node with this id.
    Files(String),
    HealthCheck(Group),
    /// The health checks' scripts on the node with this id.
    CheckScripts(String),
    /// Reading Slurm and changing it take turns, so a view always shows Muster's earlier changes.
    Slurm,
    /// Restarting or stopping slurmctld.
    Slurmctld,
    HookTrial,
    Accounting,
    Storage,
    // No action runs for the rest. They only have failures.
    Change(SlurmChange),
    Place(Group),
    /// Placing the dynamic nodes of the job with this id.
    Wake(String),
}

#[derive(Clone)]
pub enum Action {
    /// Starts the node, and waits until its agent answers.
    Launch(Node),
    /// Writes the node's files, and runs its startup script. With `probes`, checks the result.
    Prepare {
        node: Node,
        probes: bool,
    },
    /// Starts the daemon that lets work in: slurmctld, sshd or slurmd.
    StartDaemon(Node),
    /// Restarts slurmd, so that it registers again. `start` is the start time that Slurm ignored.
    RestartSlurmd {
        node: Node,
        start: Option<String>,
    },
    /// Fails with `error` and the ends of the node's logs, which its removal would destroy.
    Diagnose {
        node: Node,
        error: Error,
    },
    /// Kills the node and keeps its disk.
    Stop(Node),
    Remove(Node),
    Guard {
        node: Node,
        is_guarded: bool,
    },
    WriteFiles {
        node: Node,
        parts: Vec<Part>,
        held: HeldFiles,
    },
    /// Runs the probe in one job on the nodes `by_job`, and through their agents on the rest.
    Check {
        by_job: Vec<Node>,
        directly: Vec<Node>,
        cancels_old_job: bool,
    },
    RunChecks {
        node: Node,
        checks: Vec<HealthCheck>,
        occasion: Occasion,
        /// When the run was decided on. Its results are no older.
        time: Time,
    },
    ReadSlurm(Query),
    ChangeSlurm(Vec<SlurmChange>),
    /// Has Slurm's own parser read the new `slurm.conf`.
    CheckSettings,
    RestartSlurmctld,
    /// Has every slurmd read its files again.
    Reconfigure,
    /// Stops slurmctld in good order, so that a successor on another host takes up its queue.
    StopSlurmctld(Node),
    /// Takes the controller through one stage of an upgrade.
    Upgrade(Node, UpgradeStage),
    TryHooks {
        node: Node,
        trial: HookTrial,
    },
    Enrol(Vec<String>),
    /// Changes slurmdbd's accounts from those that it is recorded to have been given to these.
    GiveAccounts(Accounts),
    SetLevel {
        user: String,
        level: AccountLevel,
    },
    ReleaseStorage {
        names: Vec<ResourceName>,
        revokes_access: bool,
    },
}

/// What an action that succeeded has found out.
#[derive(Default)]
pub enum Outcome {
    #[default]
    Done,
    Launched {
        ssh_endpoint: Option<String>,
        /// Absent for a node that has the controller's image.
        release: Option<Version>,
    },
    /// `slurmd_start` is when a dynamic node's slurmd last reported, before this boot.
    Prepared {
        slurmd_start: Option<String>,
    },
    /// `why_no_job` names the policy for which all nodes were checked directly, if there was one.
    Checked {
        why_no_job: Option<String>,
    },
    /// One for each check that was run.
    Verdicts(Vec<Option<CheckFailure>>),
    Read(Box<SlurmView>),
    /// All that slurmdbd has now, as it shows it.
    Accounts(Accounts),
    /// One result for each change, up to the first transient failure.
    Changed(Vec<Result<(), Error>>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct CheckFailure {
    /// What the script said, on one line.
    pub message: String,
    /// The node's devices, as far as they can be fenced one by one.
    pub devices: Vec<String>,
    /// Those of them that the script named.
    pub named_devices: Vec<String>,
}

/// What a read of Slurm must include, besides the states of nodes and partitions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Needs {
    pub load: bool,
    pub slurmd_starts: bool,
    pub reservations: bool,
}

impl Needs {
    pub const STATES: Self = Self { load: false, slurmd_starts: false, reservations: false };
    pub const LOAD: Self = Self { load: true, ..Self::STATES };
    pub const SLURMD_STARTS: Self = Self { slurmd_starts: true, ..Self::STATES };
    pub const RESERVATIONS: Self = Self { reservations: true, ..Self::STATES };

    pub fn and(self, other: Self) -> Self {
        Self {
            load: self.load || other.load,
            slurmd_starts: self.slurmd_starts || other.slurmd_starts,
            reservations: self.reservations || other.reservations,
        }
    }

    pub fn covers(self, other: Self) -> bool {
        self.and(other) == self
    }
}

#[derive(Clone, Default)]
pub struct Query {
    pub needs: Needs,
    /// The login nodes to ask about their sessions.
    pub logins: Vec<Node>,
}

/// One read of Slurm. States are read before jobs, so a node that shows as drained and without
/// jobs cannot have taken one in between. What `needs` did not ask for is empty.
#[derive(Debug, Clone, Default)]
pub struct SlurmView {
    pub begin_time: Time,
    pub needs: Needs,
    pub states: Overview,
    pub load: Load,
    /// The ids of the login nodes that were already draining when their sessions were counted.
    pub closed_logins: BTreeSet<String>,
    pub slurmd_starts: SlurmdStarts,
    pub reservations: Vec<Reservation>,
}

/// An action that has not ended yet.
#[derive(Clone)]
pub struct Started {
    pub action: Arc<Action>,
    pub time: Time,
}

pub type Running = BTreeMap<Task, Started>;
