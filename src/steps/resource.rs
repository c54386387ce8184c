//! The records of networks and storage, which clusters may share.

use std::time::Duration;

use crate::cluster::{Resource, ResourceName};
use crate::error::{Kind, Result};
use crate::nodes::{Fleet, Site};
use crate::store::resources::{self, Model as Record};
use crate::store::{new_id, now, references};

/// A cluster's reference to a resource.
pub struct Claim {
    pub record: Record,
    /// Whether no other cluster has one.
    pub is_sole: bool,
}

/// Refuses a resource that cannot be had, given the one of its name that is `alive`.
pub fn check_available(wanted: &Resource, alive: Option<&Record>) -> Result<()> {
    match alive {
        Some(_) if !wanted.existing => Err(Kind::AlreadyExists.because(format!(
            "{}: {} already exists; choose another name, or import it as an existing one",
            wanted.field, wanted.name
        ))),
        None if wanted.existing && !wanted.stand_in => Err(Kind::NotFound.because(format!(
            "{}: there is no {}; only one that another cluster has made can be imported",
            wanted.field, wanted.name
        ))),
        _ => Ok(()),
    }
}

/// Records the cluster's reference, and the resource too if it is new. Nothing is made yet.
pub async fn claim(site: &Site, wanted: &Resource) -> Result<Claim> {
    let tx = site.begin().await?;
    let held = resources::of_cluster(&*tx, site.uid()).await?;
    let record = match held.into_iter().find(|record| record.resource_name() == wanted.name) {
        Some(record) => record,
        None => {
            let alive = resources::alive(&*tx, &wanted.name).await?;
            check_available(wanted, alive.as_ref())?;
            let record = alive.clone().unwrap_or_else(|| Record {
                id: new_id(),
                kind: wanted.name.kind.into(),
                name: wanted.name.name.clone(),
                live_name: Some(wanted.name.name.clone()),
                project: wanted.project(&site.name).into(),
                capacity_gb: wanted.capacity_gb as i64,
                mounted: false,
                create_time: now(),
                purge_time: None,
            });
            if alive.is_none() {
                resources::insert(&tx, record.clone()).await?;
            } else if wanted.owner.as_deref().is_some_and(|owner| owner != record.project) {
                // The caller's right was checked against another resource of this name, or none.
                return Err(Kind::Aborted.because(format!("{} has changed hands", wanted.name)));
            }
            let reference =
                references::Model { cluster: site.uid().into(), resource: record.id.clone() };
            references::insert(&tx, reference).await?;
            record
        }
    };
    let is_sole = references::count(&*tx, &record.id).await? == 1;
    tx.commit().await.map(|()| Claim { record, is_sole })
}

/// The cluster's record of a resource, if it has one.
pub async fn held(site: &Site, name: &ResourceName) -> Result<Option<Record>> {
    let held = resources::of_cluster(site.db(), site.uid()).await?;
    Ok(held.into_iter().find(|record| record.resource_name() == *name))
}

/// Drops the reference if another cluster has one too. If it is the last, frees the resource's
/// name so that no cluster can import it, and gives the record for the caller to remove.
pub async fn begin_release(site: &Site, name: &ResourceName) -> Result<Option<Record>> {
    let tx = site.begin().await?;
    let held = resources::of_cluster(&*tx, site.uid()).await?;
    let Some(mut record) = held.into_iter().find(|record| record.resource_name() == *name) else {
        return Ok(None);
    };
    if references::count(&*tx, &record.id).await? > 1 {
        references::remove(&tx, site.uid(), &record.id).await?;
        return tx.commit().await.map(|()| None);
    }
    record.live_name = None;
    resources::update(&tx, record.clone()).await?;
    tx.commit().await.map(|()| Some(record))
}

/// Drops the last reference. The record stays only if its resource is in the trash.
pub async fn finish_release(site: &Site, record: Record, kept_for: Option<Duration>) -> Result<()> {
    let tx = site.begin().await?;
    references::remove(&tx, site.uid(), &record.id).await?;
    match kept_for {
        Some(time) => {
            resources::update(
                &tx,
                Record { purge_time: Some(now() + time.as_micros() as i64), ..record },
            )
            .await?;
        }
        None => resources::remove(&tx, &record.id).await?,
    }
    tx.commit().await
}

/// Destroys what has been in the trash for its whole retention time.
pub async fn empty_trash(fleet: &Fleet) -> Result<()> {
    for record in resources::expired(fleet.store.read(), now()).await? {
        if let Err(error) = fleet.provider.remove_volume(&record.id).await {
            tracing::warn!(volume = record.id, %error, "not purged");
            continue;
        }
        let tx = fleet.store.begin().await?;
        resources::remove(&tx, &record.id).await?;
        tx.commit().await?;
        tracing::info!(volume = record.id, name = record.name, "purged");
    }
    Ok(())
}
