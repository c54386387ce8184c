//! What a pass says of its progress, for the steps and callers that wait on it.

use std::collections::BTreeMap;

use super::target::Group;
use crate::error::Error;
use crate::slurm::QueuedJob;

/// How far a group is from its target, at the target's stage.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Standing {
    /// The pass had no fresh view of Slurm to judge by.
    #[default]
    Unknown,
    /// Work is under way. The text says what it waits for, and may be empty.
    Working(String),
    /// `place` says where the jobs are, such as `on c-n-3`.
    AwaitsJobs {
        jobs: Vec<QueuedJob>,
        place: String,
    },
    AwaitsRoom(String),
    /// New nodes have failed, and will be tried again after a back-off.
    BacksOff(String),
    /// The waiting step must deal with this error. Nothing is tried until it stores a new target.
    Failed(Error),
    /// Nothing more can be done now. The named nodes go in the background as they fall idle.
    Done {
        lingering: Vec<String>,
    },
}

impl Standing {
    pub fn working() -> Self {
        Self::Working(String::new())
    }

    pub fn done() -> Self {
        Self::Done { lingering: Vec::new() }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Report {
    pub groups: BTreeMap<Group, Standing>,
    pub hook_trial: Standing,
    pub upgrade: Standing,
    /// Done also while some accounts wait for their jobs before they go.
    pub accounts: Standing,
    /// The reason that no health job ran on a compute node, by its id.
    pub direct_checks: BTreeMap<String, String>,
    /// The jobs in the closing partitions, once Slurm has been seen to refuse new ones there.
    pub closing_jobs: Option<Vec<QueuedJob>>,
    /// Whether Slurm, and the files of every node that answers, agree with the records.
    pub is_in_sync: bool,
    /// Whether every node that answers has the present accounts and keys.
    pub are_users_in_sync: bool,
    /// Whether slurmdbd, if the cluster has one, knows every user at the right level.
    pub are_users_enrolled: bool,
    /// Why not, if slurmdbd has been tried.
    pub accounting_error: Option<Error>,
    pub is_releasing_storage: bool,
    /// A refusal that keeps Slurm or files from agreeing with the records, such as Slurm's of a setting.
    pub refusal: Option<Error>,
    /// Why the provider will not remove a node.
    pub removal_error: Option<Error>,
    /// A fault that the reconciler is waiting out, such as a controller that is down.
    pub outage: Option<String>,
}

impl Report {
    /// Keeps what an earlier pass over the same records knew, where this one could not tell.
    pub fn inherit(&mut self, earlier: &Self) {
        for (group, standing) in &mut self.groups {
            if *standing == Standing::Unknown {
                *standing = earlier.groups.get(group).cloned().unwrap_or_default();
            }
        }
        if self.accounts == Standing::Unknown {
            self.accounts.clone_from(&earlier.accounts);
        }
        if self.closing_jobs.is_none() {
            self.closing_jobs.clone_from(&earlier.closing_jobs);
        }
    }
}
