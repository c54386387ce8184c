//! What has been seen of one node.

use std::collections::BTreeMap;

use crate::clock::Time;
use crate::pb::agent::{DaemonStatus, StatusResponse};
use crate::reconcile::action::CheckFailure;
use crate::reconcile::render::HeldFiles;
use crate::reconcile::upgrade::UpgradeStage;
use crate::slurm::{NodeState, Version};
use crate::store::nodes::Phase;

#[derive(Default)]
pub struct NodeFacts {
    /// The recorded phase that the other facts belong to, and when it was first seen.
    pub phase: Phase,
    pub phase_time: Time,
    pub agent: AgentFact,
    /// Rises when earlier answers of the agent no longer count, which restarts the node's watch.
    pub incarnation: u64,
    pub boot: Boot,
    /// Whether this server or an earlier one may have started the daemon that lets work in.
    pub may_have_work: bool,
    /// What a launch or a health check that is slow last said that it waits for.
    pub progress: Option<String>,
    pub ssh_endpoint: Option<String>,
    /// The release of Slurm that the node has, if it was asked at its launch.
    pub release: Option<Version>,
    /// The last stage of an upgrade that this controller has been through.
    pub upgrade_stage: Option<UpgradeStage>,
    /// When this dynamic node's slurmd had started, the last time that Slurm ignored its report.
    pub slurmd_start: Option<String>,
    pub files: HeldFiles,
    pub check: Option<PassedCheck>,
    /// The last result of each health check since the node booted, by name.
    pub check_results: BTreeMap<String, CheckResult>,
    /// Whether a health job of this server may have been left on the node.
    pub had_health_job: bool,
    /// Whether the node was stopped, or removed, in its present phase.
    pub is_stopped: bool,
    pub is_guarded: Option<bool>,
    /// The node's state in the last view of Slurm. Nothing is destroyed on the strength of this.
    pub last_slurm_state: Option<NodeState>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum AgentFact {
    /// The agent has not been asked yet.
    #[default]
    Unknown,
    /// `log` is the end of the log of a daemon that the agent has given up restarting.
    Answers {
        status: StatusResponse,
        log: String,
    },
    /// The agent does not answer, and the provider cannot say that the node is dead.
    Silent,
    Dead,
}

/// How far this server has taken a node's boot. Each stage may be repeated after a crash.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Boot {
    #[default]
    NotLaunched,
    Launched,
    Prepared(Time),
    Started(Time),
}

#[derive(Debug, Clone)]
pub struct PassedCheck {
    pub time: Time,
    pub generation: u64,
    /// Why the node was checked through its agent. Absent if it ran a job.
    pub why_no_job: Option<String>,
}

#[derive(Debug, Clone)]
pub struct CheckResult {
    pub time: Time,
    pub failure: Option<CheckFailure>,
}

impl NodeFacts {
    pub fn daemon(&self, name: &str) -> Option<&DaemonStatus> {
        let AgentFact::Answers { status, .. } = &self.agent else { return None };
        status.daemons.iter().find(|daemon| daemon.name == name)
    }

    /// Whether the node's agent should be running, and so is worth watching.
    pub fn expects_agent(&self) -> bool {
        match self.phase {
            Phase::Placed | Phase::Restarting => self.boot != Boot::NotLaunched,
            Phase::Evicted => !self.is_stopped,
            phase => phase.is_up(),
        }
    }

    /// A new watch finds out within seconds if the agent has frozen, where an old one takes a minute.
    pub(super) fn restart_watch(&mut self) {
        self.incarnation += 1;
    }

    pub(super) fn ask_agent_again(&mut self) {
        self.agent = AgentFact::Unknown;
        self.restart_watch();
    }

    pub(super) fn forget_boot(&mut self) {
        (self.boot, self.files, self.check) = Default::default();
        (self.progress, self.is_guarded, self.check_results) = Default::default();
        self.ask_agent_again();
    }
}
