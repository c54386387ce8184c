//! The records of networks and storage, which clusters may share.

use std::time::Duration;

use crate::cluster::{Resource, ResourceName};
use crate::error::{Kind, Result};
use crate::nodes::Site;
use crate::storage::Usage;
use crate::store::resources::{self, Model as Record};
use crate::store::{Db, Tx, new_id, now, references, to_json};

/// A cluster's reference to a resource.
pub struct Claim {
    pub record: Record,
    /// Whether no other cluster has one.
    pub is_sole: bool,
}

/// Records the cluster's reference, and the resource too if it is new. Nothing is made yet.
pub async fn claim(site: &Site, wanted: &Resource) -> Result<Claim> {
    let tx = site.begin().await?;
    let record = match held_in(&*tx, site, &wanted.name).await? {
        Some(record) => record,
        None => {
            let record = find_or_record(site, &tx, wanted).await?;
            if wanted.owner.as_deref().is_some_and(|owner| owner != record.project) {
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

async fn find_or_record(site: &Site, tx: &Tx, wanted: &Resource) -> Result<Record> {
    let (catalog, id) = (&site.fleet.storage.catalog, new_id());
    let alive = resources::alive(&**tx, &wanted.name).await?;
    let mut usage = Usage::load(&**tx, catalog).await?;
    let backing = catalog.provide(wanted, alive.as_ref(), &id, &mut usage)?;
    if let Some(alive) = alive {
        return Ok(alive);
    }
    let record = Record {
        id,
        kind: wanted.name.kind.into(),
        name: wanted.name.name.clone(),
        live_name: Some(wanted.name.name.clone()),
        project: catalog.project_of(wanted, &site.name).into(),
        capacity_gb: wanted.capacity_gb as i64,
        backing: to_json(&backing.unwrap_or_default()),
        mounted: false,
        create_time: now(),
        purge_time: None,
    };
    resources::insert(tx, record.clone()).await.map(|()| record)
}

/// Drops the cluster's reference, and leaves the resource as it is.
pub async fn let_go(site: &Site, record: &Record) -> Result<()> {
    let tx = site.begin().await?;
    references::remove(&tx, site.uid(), &record.id).await?;
    tx.commit().await
}

/// The cluster's record of a resource, if it has one.
pub async fn held(site: &Site, name: &ResourceName) -> Result<Option<Record>> {
    held_in(site.db(), site, name).await
}

async fn held_in(db: &impl Db, site: &Site, name: &ResourceName) -> Result<Option<Record>> {
    let held = resources::of_cluster(db, site.uid()).await?;
    Ok(held.into_iter().find(|record| record.resource_name() == *name))
}

/// Drops the reference if another cluster has one too. If it is the last, frees the resource's
/// name so that no cluster can import it, and gives the record for the caller to remove.
pub async fn begin_release(site: &Site, name: &ResourceName) -> Result<Option<Record>> {
    let tx = site.begin().await?;
    let Some(mut record) = held_in(&*tx, site, name).await? else {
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
