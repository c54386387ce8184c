//! The server's one log of who did what, and why. Writers take turns, so the events' numbers have
//! no gaps and follow the order of their commits.

use std::sync::atomic::Ordering;

use sea_orm::entity::prelude::*;
use sea_orm::{QueryOrder, QuerySelect, QueryTrait};

use super::{Db, ROWS_AT_ONCE, Store, Tx, settings};
use crate::clock::{self, Time};
use crate::cluster::ClusterName;
use crate::error::Result;
use crate::metrics;
use crate::words::clip_bytes;

/// The released name of the actor that is Muster itself.
pub const AUTOMATIC: &str = "keeper";
const MAX_TEXT_BYTES: usize = 16 << 10;
const TRIMMED_AT_ONCE: i64 = 10_000;
/// The setting that holds when this log took over the events of release 0.1.0, which had no age limit.
pub(super) const IMPORT_TIME: &str = "events_import_time";

#[derive(Clone, Debug, Default, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "event_log")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub number: i64,
    pub time: i64,
    /// Empty for an event of the whole server.
    pub project: String,
    /// The cluster's name, or empty.
    pub cluster: String,
    pub actor: String,
    pub kind: String,
    pub subject: String,
    pub reason: String,
}

super::bare_entity!();

/// An event that has yet to be stored.
#[derive(Debug, Clone, PartialEq)]
pub struct NewEvent {
    pub actor: String,
    pub kind: &'static str,
    pub subject: String,
    pub reason: String,
}

impl NewEvent {
    pub fn by(actor: &str, kind: &'static str, subject: &str, reason: &str) -> Self {
        Self { actor: actor.into(), kind, subject: subject.into(), reason: reason.into() }
    }

    /// Something that Muster did by itself.
    pub fn automatic(kind: &'static str, subject: &str, reason: &str) -> Self {
        Self::by(AUTOMATIC, kind, subject, reason)
    }

    /// The row for an event about `resource`, which is a resource name, or empty for the server.
    pub fn about(&self, resource: &str) -> Model {
        let parts = Vec::from_iter(resource.split('/').take(6));
        let text = |text: &str| super::storable(&clip_bytes(text, MAX_TEXT_BYTES));
        let (project, cluster) = match parts[..] {
            ["projects", project, "locations", _, "clusters", _] => (project, parts.join("/")),
            ["projects", project, ..] => (project, String::new()),
            _ => ("", String::new()),
        };
        Model {
            project: text(project),
            cluster: text(&cluster),
            actor: text(&self.actor),
            kind: self.kind.into(),
            subject: text(&self.subject),
            reason: text(&self.reason),
            ..Model::default()
        }
    }

    /// Adds a cluster's events to a transaction. A failure is only logged, since no node or job may
    /// wait on the record of it.
    pub async fn store_all(events: &[Self], tx: &Tx, cluster: &ClusterName) {
        if events.is_empty() {
            return;
        }
        let name = cluster.to_string();
        let added = async {
            tx.execute_unprepared("savepoint events").await?;
            let added = add(tx, events.iter().map(|event| event.about(&name)).collect()).await;
            if added.is_err() {
                tx.execute_unprepared("rollback to savepoint events").await?;
            }
            added
        };
        if let Err(error) = added.await {
            tracing::warn!(%cluster, %error, "events not stored");
        }
    }
}

pub async fn add(tx: &Tx, rows: Vec<Model>) -> Result<()> {
    tx.has_events.store(true, Ordering::SeqCst);
    append(&**tx, rows).await
}

/// Adds events that belong to no transaction, without waiting for the embedded database's disk.
pub async fn add_quickly(store: &Store, rows: Vec<Model>) -> Result<()> {
    // Any token can cause such events, and the database's reserve is for the operations that make room.
    store.require_room()?;
    let Some(writes) = store.begin_quick_writes().await else {
        let tx = store.begin_uncached().await?;
        add(&tx, rows).await?;
        return tx.commit().await;
    };
    append(writes.connection(), rows).await?;
    store.new_events.send_replace(());
    Ok(())
}

async fn append(db: &impl Db, mut rows: Vec<Model>) -> Result<()> {
    let (last, time) = (newest(db).await?.map_or(0, |row| row.number), clock::now());
    for (number, row) in (last + 1..).zip(&mut rows) {
        (row.number, row.time) = (number, time);
    }
    for rows in rows.chunks(ROWS_AT_ONCE) {
        let rows = rows.iter().map(|row| ActiveModel::from(row.clone()).reset_all());
        Entity::insert_many(rows).exec_without_returning(db).await?;
    }
    for Model { cluster, actor, kind, subject, reason, .. } in &rows {
        // Only the first line is logged: the rest may quote what a user's script printed.
        tracing::info!(cluster, actor, kind, subject, reason = reason.lines().next(), "event");
        metrics::count_event(kind);
    }
    Ok(())
}

pub async fn get(db: &impl Db, number: i64) -> Result<Option<Model>> {
    Ok(Entity::find_by_id(number).one(db).await?)
}

pub async fn newest(db: &impl Db) -> Result<Option<Model>> {
    Ok(Entity::find().order_by_desc(Column::Number).one(db).await?)
}

pub async fn oldest(db: &impl Db) -> Result<Option<Model>> {
    Ok(Entity::find().order_by_asc(Column::Number).one(db).await?)
}

pub async fn after(db: &impl Db, number: i64, limit: u64) -> Result<Vec<Model>> {
    let later = Entity::find().filter(Column::Number.gt(number));
    Ok(later.order_by_asc(Column::Number).limit(limit).all(db).await?)
}

/// A part of the log that has an index of its own.
pub enum Index {
    All,
    Project(String),
    Cluster(String),
    Kind(String),
}

/// The newest events of `index` that come before `number`.
pub async fn before(db: &impl Db, index: &Index, number: i64, limit: u64) -> Result<Vec<Model>> {
    let condition = match index {
        Index::All => None,
        Index::Project(id) => Some(Column::Project.eq(id)),
        Index::Cluster(name) => Some(Column::Cluster.eq(name)),
        Index::Kind(kind) => Some(Column::Kind.eq(kind)),
    };
    let earlier = Entity::find().filter(Column::Number.lt(number));
    let query = earlier.apply_if(condition, |query, condition| query.filter(condition));
    Ok(query.order_by_desc(Column::Number).limit(limit).all(db).await?)
}

/// Removes the events from before `time`. The newest always stays, since the numbers go on from it.
pub async fn remove_older(store: &Store, time: Time) -> Result<()> {
    let db = store.read();
    let import_time = settings::get(db, IMPORT_TIME).await?.and_then(|it| it.parse::<Time>().ok());
    if import_time.is_some_and(|import_time| import_time > time) {
        return Ok(());
    }
    let kept = Entity::find().filter(Column::Time.gte(time)).order_by_asc(Column::Number);
    let first_kept = kept.one(db).await?.or(newest(db).await?).map_or(0, |row| row.number);
    let mut first = oldest(db).await?.map_or(0, |row| row.number);
    while first < first_kept {
        first = first_kept.min(first + TRIMMED_AT_ONCE);
        let tx = store.begin_uncached().await?;
        Entity::delete_many().filter(Column::Number.lt(first)).exec(&*tx).await?;
        tx.commit().await?;
    }
    Ok(())
}
