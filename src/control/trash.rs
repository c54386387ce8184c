//! What a delete keeps of a cluster, for as long as the trash keeps its storage.

use crate::cluster::ResourceName;
use crate::error::Result;
use crate::operation::Operation;
use crate::storage::goes_to_trash;
use crate::store::{Tx, clusters, deleted_clusters, resources, revisions, to_json};

/// The name and the id of each volume that held a deleted cluster's data.
pub type Volumes = Vec<(ResourceName, String)>;

/// Records a cluster that is in service as its delete begins.
pub async fn keep_for_undelete(
    tx: &Tx,
    cluster: &clusters::Model,
    delete: &Operation,
) -> Result<()> {
    revisions::add(tx, &delete.record).await?;
    let held = resources::of_cluster(&**tx, &cluster.uid).await?;
    let (state, others): (Vec<_>, Vec<_>) =
        held.into_iter().partition(|it| it.resource_name() == cluster.controller_state());
    let Some(volume) = state.into_iter().next().map(|state| state.id) else { return Ok(()) };
    // The controller's volume now goes to the trash, like the storage that nodes have mounted.
    resources::mark_mounted(tx, vec![volume.clone()]).await?;
    let storage = others.into_iter().filter(goes_to_trash).map(|it| (it.resource_name(), it.id));
    let clusters::Model { uid, name, create_time, spec, model, desired, secrets, .. } =
        cluster.clone();
    let row = deleted_clusters::Model {
        delete_time: delete.record.create_time,
        deleter: delete.record.caller.clone().unwrap_or_default(),
        storage: to_json(&Volumes::from_iter(storage)),
        volume,
        uid,
        name,
        create_time,
        spec,
        model,
        desired,
        secrets,
    };
    deleted_clusters::put(tx, row).await
}
