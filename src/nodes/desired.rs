//! The state that steps and keepers change, and that the writer renders.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Site, accounting, scale, trouble};
use crate::cluster::NodeTemplate;
use crate::error::Result;
use crate::slurm::{AddressCache, Layout};
use crate::store::{Db, Tx, clusters, from_json, to_json};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Desired {
    /// The restart digest of the layout that slurmctld has read. Absent during a restart.
    pub loaded: Option<String>,
    pub slurm: Layout,
    /// By digest, as node records refer to them.
    pub templates: BTreeMap<String, NodeTemplate>,
    /// Whether login nodes accept users' stored SSH keys.
    pub os_login: bool,
    /// By nodeset.
    pub offers: BTreeMap<String, scale::Offer>,
    pub troubles: BTreeMap<String, trouble::Trouble>,
    /// Static nodes that were evicted while Slurm could not be told.
    pub unreported: BTreeSet<String>,
    /// The users that slurmdbd has been told of.
    pub enrolled: BTreeMap<String, accounting::Rank>,
    pub address_cache: AddressCache,
    /// The ids of the nodes that may have been drained because their hosts are cordoned.
    pub cordoned: BTreeSet<String>,
}

impl Desired {
    pub fn needs_restart(&self) -> bool {
        self.loaded != Some(self.slurm.restart_digest())
    }
}

impl Site {
    pub async fn desired(&self) -> Result<Desired> {
        self.desired_in(self.db()).await
    }

    pub(super) async fn desired_in(&self, db: &impl Db) -> Result<Desired> {
        from_json(&clusters::desired(db, self.uid()).await?, "state of the cluster")
    }

    /// Stores a change. It reaches nodes at the next [`sync`](Self::sync).
    pub async fn desire(&self, change: impl FnOnce(&mut Desired)) -> Result<()> {
        let tx = self.begin().await?;
        self.desire_in(&tx, change).await?;
        tx.commit().await
    }

    pub(super) async fn desire_in(&self, tx: &Tx, change: impl FnOnce(&mut Desired)) -> Result<()> {
        let mut desired = self.desired_in(&**tx).await?;
        change(&mut desired);
        clusters::set_desired(tx, self.uid(), to_json(&desired)).await
    }

    /// Has the keeper's next round look over every part.
    pub async fn unsettle(&self) -> Result<()> {
        let tx = self.begin().await?;
        clusters::mark_unsettled(&tx, self.uid()).await?;
        tx.commit().await
    }
}
