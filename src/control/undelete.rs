//! Bringing a deleted cluster back from the trash, or ending that chance.

use std::sync::Arc;

use super::changes::require_absent;
use super::host_access::check_settings_access;
use super::intent::Intent;
use super::trash::Volumes;
use super::{Caller, Control, Role};
use crate::cluster::{ClusterName, ClusterSpec};
use crate::error::{Error, Kind, Result, Violations};
use crate::ids;
use crate::operation::{Operation, Verb, plan};
use crate::pb::muster::UndeleteClusterRequest;
use crate::reconcile::ClusterState;
use crate::slurm::Layout;
use crate::store::{Db, Tx, clusters, deleted_clusters, from_json, jobs, resources, to_json};
use crate::words::quoted;

/// The deleted cluster of this name that has this id, or without one, the last that was deleted.
async fn find_deleted(
    db: &impl Db,
    name: &ClusterName,
    id: &str,
) -> Result<deleted_clusters::Model> {
    let all = deleted_clusters::named(db, &name.to_string()).await?.into_iter();
    all.map(|(deleted, _)| deleted).find(|it| id.is_empty() || it.volume == id).ok_or_else(|| {
        let which = if id.is_empty() { String::new() } else { format!(" with the id {}", quoted(id)) };
        Kind::NotFound.because(format!(
            "the trash has no cluster `{name}`{which}\nhint: `muster cluster list --deleted` shows what it has"
        ))
    })
}

impl Control {
    pub async fn undelete_cluster(
        self: Arc<Self>,
        caller: Caller,
        request: UndeleteClusterRequest,
    ) -> Result<Operation> {
        tokio::spawn(async move { self.undelete(&caller, request).await }).await?
    }

    /// This is a create whose steps take the volumes out of the trash, and whose undo puts them back.
    async fn undelete(
        &self,
        caller: &Caller,
        request: UndeleteClusterRequest,
    ) -> Result<Operation> {
        let name = ClusterName::parse(&request.name).map_err(|why| Error::invalid("name", why))?;
        let intent = Intent {
            digest: Some("undelete".into()),
            ..Intent::new(Verb::Create, name.clone(), request.request_id, caller)
        };
        intent.check().map_err(|why| Error::invalid("request_id", why))?;
        let tx = self.store.begin().await?;
        if let Some(first) = intent.first_answer(&tx).await? {
            return Ok(first);
        }
        self.store.require_room()?;
        require_absent(clusters::find(&*tx, &name).await?).map_err(|error| {
            error
                .kind
                .because(format!("{}\nhint: delete it, and then choose with --id", error.message))
        })?;
        let deleted = find_deleted(&*tx, &name, &request.id).await?;
        let mut cluster = clusters::Model {
            uid: ids::random(),
            name: deleted.name.clone(),
            project: name.project.clone(),
            location: name.location.clone(),
            create_time: deleted.create_time,
            update_time: crate::clock::now(),
            spec: deleted.spec.clone(),
            model: deleted.model.clone(),
            secrets: deleted.secrets.clone(),
            epoch: 1,
            ..Default::default()
        };
        let (mut spec, mut violations) = (cluster.cluster_spec()?, Violations::default());
        self.check_host_access(caller, &Default::default(), &cluster.sent(), &mut violations)?;
        violations.finish()?;
        check_settings_access(caller, None, &spec)?;

        let mut volumes =
            volumes_left(&tx, caller, &deleted, &spec, request.allow_missing_storage).await?;
        let reclaimed = Vec::from_iter(volumes.iter().map(|(name, _)| name.clone()));
        self.check_resources(&*tx, caller, Role::Editor, &name, &mut spec, &reclaimed).await?;
        volumes.push((cluster.controller_state(), deleted.volume.clone()));
        let state = state_for_undelete(ClusterState::decode(&deleted.desired)?, &spec, volumes);
        (cluster.model, cluster.desired) = (to_json(&spec), to_json(&state));

        let mut operation = Operation::new(Verb::Create, &name, &cluster.uid, plan::create(&spec));
        operation.record.purpose = Some("undelete".into());
        jobs::move_all(&tx, &deleted.uid, &cluster.uid).await?;
        deleted_clusters::put(&tx, deleted_clusters::Model { uid: cluster.uid.clone(), ..deleted })
            .await?;
        let epoch = cluster.epoch();
        clusters::insert(&tx, cluster).await?;
        self.start(tx, &intent, operation, epoch).await
    }

    pub async fn purge_cluster(&self, name: &ClusterName, id: &str) -> Result<()> {
        let deleted = find_deleted(self.store.read(), name, id).await?;
        self.ports().storage.purge(&deleted.volume).await.map(drop)
    }
}

/// The deleted cluster's storage that is in the trash, or that is in use under the same name.
async fn volumes_left(
    tx: &Tx,
    caller: &Caller,
    deleted: &deleted_clusters::Model,
    spec: &ClusterSpec,
    may_lack: bool,
) -> Result<Volumes> {
    let mut left = Volumes::new();
    let recorded: Volumes = from_json(&deleted.storage, "storage of the deleted cluster")?;
    for (name, id) in recorded.into_iter().filter(|(name, _)| spec.resource(name).is_some()) {
        let record = match resources::get(&**tx, &id).await {
            Err(error) if error.kind == Kind::NotFound => None,
            found => Some(found?),
        };
        let is_left =
            |it: &resources::Model| it.is_restorable() || it.live_name.as_ref() == Some(&name.name);
        let Some(record) = record.filter(is_left) else {
            if may_lack {
                continue;
            }
            return Err(Kind::Precondition.because(format!(
                "{name} has been purged or renamed\nhint: --allow-missing-storage brings the cluster back without its contents"
            )));
        };
        caller.require(Role::Editor, &record.project).map_err(|error| error.within(&name))?;
        if resources::alive(&**tx, &name).await?.is_some_and(|alive| alive.id != id) {
            return Err(Kind::AlreadyExists.because(format!(
                "other storage has become {name}\nhint: `muster storage list` shows which cluster has it"
            )));
        }
        left.push((name, id));
    }
    Ok(left)
}

/// Keeps only what describes the saved queue and accounting.
fn state_for_undelete(
    old: ClusterState,
    spec: &ClusterSpec,
    undeleted_volumes: Volumes,
) -> ClusterState {
    // Slurm ends a saved job whose partition is not in its file when it starts.
    let slurm =
        Layout { partitions: spec.partitions.clone(), closing: Default::default(), ..old.slurm };
    let ClusterState { enrolled, wanted_levels, ids_after_crash, ordered_drains, .. } = old;
    ClusterState {
        slurm,
        enrolled,
        wanted_levels,
        ids_after_crash,
        ordered_drains,
        undeleted_volumes,
        ..Default::default()
    }
}
