//! Letting go of a cluster's storage, for the steps of an operation and for the reconciler.

use super::backing::Backing;
use super::claims;
use super::volumes::Storage;
use crate::cluster::ResourceName;
use crate::error::Result;
use crate::store::{Epoch, resources};
use crate::words::period;

/// Releases storage that no node of the cluster mounts, and says what became of it. Storage that a
/// node may have written to goes to the trash, even when a create is undone.
pub async fn release(storage: &Storage, epoch: &Epoch, name: &ResourceName) -> Result<String> {
    if let Some(record) = claims::held(storage, epoch, name).await? {
        storage.provider.volumes.detach_volume(&epoch.cluster, &record.id).await?;
    }
    let Some(record) = claims::begin_release(storage, epoch, name).await? else {
        return Ok("detached".into());
    };
    let (message, kept_for) = if Backing::of(&record).is_declared() {
        ("detached".into(), None)
    } else if storage.trash(&record).await? {
        let retention = storage.catalog.get().retention;
        (format!("in the trash for {} as {}", period(retention), record.id), Some(retention))
    } else if let Err(error) = storage.destroy(&record).await {
        // It holds nothing, so it need not hold up the cluster. Emptying the trash tries again.
        let why = error.message.lines().next().unwrap_or_default();
        (format!("to be removed later: {why}"), Some(Default::default()))
    } else if record.mounted {
        ("it was already gone".into(), None)
    } else {
        ("removed; it was never mounted".into(), None)
    };
    claims::finish_release(storage, epoch, record, kept_for).await.map(|()| message)
}

pub async fn revoke_access(storage: &Storage, epoch: &Epoch) -> Result<String> {
    let held = resources::of_cluster(storage.store.read(), &epoch.cluster).await?;
    if held.iter().any(|record| record.resource_name().kind.is_share()) {
        return Ok("kept until the last share is released".into());
    }
    storage.provider.volumes.revoke_share_access(&epoch.cluster).await.map(|()| "revoked".into())
}
