//! How steps and operators get a cluster changed: they store what they want, and wait.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::handle::Status;
use super::state::ClusterState;
use super::supervisor::Reconcilers;
use crate::error::{Kind, Result};
use crate::store::{Epoch, Tx, clusters, to_json};

/// How long a step waits for a controller that is down, or for a provider that is away.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(600);

/// Changes what is wanted of a cluster, as part of a transaction. The new generation makes the
/// reconciler drop any decision that it had made from the older records.
pub async fn store_wish(tx: &Tx, uid: &str, change: impl FnOnce(&mut ClusterState)) -> Result<()> {
    let mut state = ClusterState::decode(&clusters::desired(&**tx, uid).await?)?;
    state.generation += 1;
    change(&mut state);
    clusters::set_desired(tx, uid, to_json(&state)).await
}

/// An operation's right to say what its cluster should be.
pub struct Wishes<'a> {
    pub reconcilers: &'a Reconcilers,
    pub epoch: &'a Epoch,
}

impl Wishes<'_> {
    /// Fails if another operation or leader has taken the cluster over.
    pub async fn begin(&self) -> Result<Tx> {
        self.reconcilers.ports.store.begin_as(self.epoch).await
    }

    pub async fn store(&self, change: impl FnOnce(&mut ClusterState)) -> Result<()> {
        let tx = self.begin().await?;
        store_wish(&tx, &self.epoch.cluster, change).await?;
        tx.commit().await
    }

    /// Waits until `condition` gives an outcome for a pass that knows of every wish so far.
    pub async fn until<T>(
        &self,
        mut condition: impl FnMut(&Arc<Status>) -> Option<Result<T>>,
    ) -> Result<T> {
        let handle = self.reconcilers.handle(&self.epoch.cluster);
        let mut outage_start = None;
        let or_outage = |status: &Arc<Status>| {
            let Some(outage) = &status.report.outage else {
                outage_start = None;
                return condition(status);
            };
            let has_lasted =
                outage_start.get_or_insert_with(Instant::now).elapsed() > OUTAGE_TIMEOUT;
            let too_long =
                || Kind::Deadline.because(format!("gave up after {OUTAGE_TIMEOUT:?}: {outage}"));
            condition(status).or_else(|| has_lasted.then(|| Err(too_long())))
        };
        handle.until(handle.reload(), or_outage).await
    }
}
