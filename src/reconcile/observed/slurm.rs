//! What has been seen of the cluster's Slurm.

use std::collections::BTreeMap;

use crate::clock::Time;
use crate::reconcile::action::{Needs, SlurmView};
use crate::reconcile::records::Records;
use crate::slurm::{PartitionConf, SlurmChange};

#[derive(Default)]
pub struct SlurmFacts {
    /// A read that has just ended. It is dropped once a pass has acted on it.
    pub view: Option<SlurmView>,
    /// Changes that Slurm has just taken. They are dropped in the same way.
    pub done: Vec<SlurmChange>,
    /// When the last read began, and what it included. Absent if slurmctld has started since.
    pub last_read: Option<(Time, Needs)>,
    /// Whether anything has happened since the last read began that may have changed Slurm.
    pub is_stale: bool,
    /// When that last happened. Polling slows down as this recedes.
    pub change_time: Time,
    /// The last batch of changes, and when it ended.
    pub last_batch: (Vec<SlurmChange>, Time),
    /// The partitions' settings as Muster last gave them. Absent if that is not known.
    pub partitions: Option<BTreeMap<String, PartitionConf>>,
    /// When each node was last undrained, by hostname.
    pub undrain_times: BTreeMap<String, Time>,
    /// How far slurmctld's restart for the layout with this digest has come.
    pub restart: Option<(String, Restart)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Restart {
    SettingsChecked,
    Restarted,
    Reconfigured,
}

impl SlurmFacts {
    pub fn touch(&mut self, now: Time) {
        (self.is_stale, self.change_time) = (true, now);
    }

    /// A slurmctld that has just started has its partitions from its file, and its nodes' states
    /// from whenever it last saved them.
    pub(super) fn forget_slurmctld(&mut self, now: Time) {
        (self.view, self.last_read, self.partitions) = (None, None, None);
        self.touch(now);
    }

    pub fn restart_of(&self, records: &Records) -> Option<Restart> {
        let (digest, stage) = self.restart.as_ref()?;
        (*digest == records.layout_digest).then_some(*stage)
    }
}
