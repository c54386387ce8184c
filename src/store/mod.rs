//! Durable records, in embedded SQLite or in PostgreSQL, through sea-orm.
//!
//! Reads go to a pool. Writes go through [`Tx`], one at a time even across replicas, so a
//! transaction never has to be retried. Columns that hold JSON belong to the modules above, so a
//! damaged one spoils only its own record.

pub mod backup;
mod cache;
pub mod clusters;
mod connection;
mod database;
pub mod decisions;
pub mod deleted_clusters;
pub mod events;
pub mod fences;
pub mod groups;
pub mod holds;
pub mod hosts;
pub mod jobs;
mod leader;
pub mod leader_commands;
mod migrations;
pub mod nodes;
pub mod observations;
pub mod operations;
mod quick_writes;
pub mod references;
pub mod requests;
mod reserve;
pub mod resources;
pub mod revisions;
pub mod settings;
pub mod submissions;
pub mod tokens;
pub mod usage;
pub mod users;
pub mod windows;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use database::Database;
pub use leader::{LeaderGuard, Replica};
use sea_orm::ConnectionTrait;
use sea_orm_migration::MigratorTrait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, OwnedMutexGuard, watch};

use self::connection::Connection;
use self::quick_writes::QuickWriter;
use crate::error::{Kind, Result};

/// Makes PostgreSQL's writers run one at a time, as SQLite's do. The number is `muster` in ASCII.
/// After `stall`, PostgreSQL ends the transaction of a replica that has stopped in the middle of it.
fn lock_writers(stall: Duration) -> String {
    let stall = stall.as_millis();
    format!(
        "set local idle_in_transaction_session_timeout = {stall}; set local tcp_user_timeout = {stall}; \
         set local statement_timeout = '60s'; set local client_min_messages = error; \
         select pg_advisory_xact_lock(120351215281522)"
    )
}

/// Keeps a statement within the databases' limits on parameters.
const ROWS_AT_ONCE: usize = 500;

/// A connection or a transaction.
pub trait Db: ConnectionTrait {}
impl<T: ConnectionTrait> Db for T {}

#[derive(Clone)]
pub struct Store {
    writer: Arc<Connection>,
    readers: Arc<Connection>,
    /// Present if the database is embedded.
    quick_writer: Option<Arc<QuickWriter>>,
    /// Writers wait here and not in the pool, whose time limit is for a database that is away.
    write_lock: Arc<Mutex<()>>,
    cache: Arc<cache::Cache>,
    /// Is marked as changed when this server has stored events, or learns that another has.
    pub new_events: watch::Sender<()>,
    /// Present if the database is embedded.
    file: Option<std::path::PathBuf>,
    /// Present if other servers may share the database.
    replica: Option<Arc<Replica>>,
    /// The number of the simulated server that has this store.
    #[cfg(test)]
    simulated: Option<u32>,
}

/// The right to change one cluster. A delete or a new leader starts the next epoch, and the store
/// and the agents then refuse changes that carry this one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Epoch {
    pub cluster: String,
    pub number: i64,
}

impl Store {
    /// A replica that has stalled for `timeout` stops being the leader. It loses its transaction sooner.
    pub async fn open(database: &Database, timeout: Duration) -> Result<Self> {
        let connect = async |connections| database.connect(connections).await.map(Arc::new);
        let is_shared = database.file().is_none();
        let (writer, readers) = (connect(1).await?, connect(if is_shared { 8 } else { 4 }).await?);
        let replica = match is_shared {
            true => {
                let pools = vec![writer.clone(), readers.clone()];
                Some(Replica::new(database.connect(1).await?, pools, timeout).into())
            }
            false => None,
        };
        // SQLite keeps its other files beside a link's target.
        let file = database.file().map(|file| file.canonicalize().unwrap_or(file.into()));
        let cache = cache::Cache::new(replica.is_none()).into();
        let store = Self {
            writer,
            readers,
            quick_writer: if is_shared { None } else { Some(QuickWriter::open(database).await?) },
            write_lock: Arc::default(),
            cache,
            new_events: Default::default(),
            file,
            replica,
            #[cfg(test)]
            simulated: None,
        };
        let migrate = || async {
            let tx = store.begin().await?;
            migrations::require_known(&tx).await?;
            migrations::Migrator::up(tx.as_transaction(), None).await?;
            tx.commit().await
        };
        store.persist(migrate).await.map_err(|error| error.within(database.name()))?;
        store.keep_reserve();
        Ok(store)
    }

    /// A store on a database that is migrated already. `connect` is told whether it is for writing.
    #[cfg(test)]
    pub fn simulated(
        server: u32,
        connect: fn(bool) -> sea_orm::DatabaseConnection,
        write_lock: Arc<Mutex<()>>,
        is_replica: bool,
    ) -> Self {
        let connect = |is_writer| Connection::pool(connect(is_writer), None);
        // Nothing in a simulation takes so long, so it needs no heartbeats.
        let timeout = Duration::from_secs(1 << 24);
        let replica = is_replica.then(|| Replica::new(connect(false), Vec::new(), timeout).into());
        let (writer, readers, cache) =
            (connect(true).into(), connect(false).into(), cache::Cache::new(!is_replica).into());
        Self {
            writer,
            readers,
            quick_writer: None,
            write_lock,
            cache,
            new_events: Default::default(),
            file: None,
            replica,
            simulated: Some(server),
        }
    }

    #[cfg(test)]
    pub async fn close(self) {
        self.writer.close().await.and(self.readers.close().await).unwrap();
    }

    pub fn replica(&self) -> Option<&Replica> {
        self.replica.as_deref()
    }

    pub fn read(&self) -> &Connection {
        &self.readers
    }

    pub async fn begin(&self) -> Result<Tx> {
        let (writer, write_lock) =
            (self.writer.clone(), self.write_lock.clone().lock_owned().await);
        if !self.is_reachable() {
            return Err(Kind::Unavailable.because("the database is unreachable"));
        }
        let (stall, cache) = (self.replica().map(|it| it.timeout / 2), self.cache.clone());
        let new_events = self.new_events.clone();
        #[cfg(test)]
        let simulated = self.simulated;
        // In a task of its own, so that a cancelled caller never leaves the connection half begun.
        let begin = tokio::spawn(async move {
            let tx = Tx {
                inner: writer.begin().await?,
                write_lock,
                cache,
                only: None,
                has_events: AtomicBool::new(false),
                new_events,
                #[cfg(test)]
                simulated,
            };
            if let Some(stall) = stall {
                tx.execute_unprepared(&lock_writers(stall)).await?;
            }
            Ok(tx)
        });
        begin.await?
    }

    /// The same as [`begin_for`](Self::begin_for), but it fails if the epoch is over or the cluster gone.
    pub async fn begin_as(&self, epoch: &Epoch) -> Result<Tx> {
        let tx = self.begin_for(&epoch.cluster).await?;
        if clusters::epoch_number(&*tx, &epoch.cluster).await? != Some(epoch.number) {
            return Err(Kind::Aborted.because("another operation has taken over the cluster"));
        }
        Ok(tx)
    }

    /// Begins a transaction that changes no other cluster's row, nodes or operations, which spares
    /// what is cached of those.
    pub async fn begin_for(&self, cluster: &str) -> Result<Tx> {
        Ok(Tx { only: Some(cluster.into()), ..self.begin().await? })
    }

    /// Begins a transaction that changes nothing that is cached, such as jobs, events or usage.
    pub async fn begin_uncached(&self) -> Result<Tx> {
        const NO_CLUSTER: &str = "";
        self.begin_for(NO_CLUSTER).await
    }
}

/// A write transaction. Dropping it rolls it back.
pub struct Tx {
    inner: Connection,
    write_lock: OwnedMutexGuard<()>,
    cache: Arc<cache::Cache>,
    /// The only cluster whose rows this may change, if that is known.
    only: Option<String>,
    has_events: AtomicBool,
    new_events: watch::Sender<()>,
    #[cfg(test)]
    simulated: Option<u32>,
}

impl Tx {
    pub async fn commit(self) -> Result<()> {
        let Self { inner, write_lock, cache, only, has_events, new_events, .. } = self;
        let commit = async { Ok(inner.commit().await?) };
        #[cfg(test)]
        let commit = crate::simulation::around_commit(self.simulated, commit);
        let commit = async move {
            let committed = cache.forget_around(only.as_deref(), commit).await;
            drop(write_lock);
            // A commit that reports a failure may have taken effect too.
            if has_events.load(Ordering::SeqCst) {
                new_events.send_replace(());
            }
            committed
        };
        tokio::spawn(commit).await?
    }
}

impl std::ops::Deref for Tx {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.inner
    }
}

/// Stored as bytes, so that whatever a column comes to hold, its row can still be read.
pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("records are plain data")
}

/// Says only where the damage is: the text may hold scripts or keys.
pub fn from_json<T: DeserializeOwned>(json: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| {
        Kind::Damaged.because(format!("the stored {what} is damaged at byte {}", error.column()))
    })
}

/// For text that may quote a script's output. PostgreSQL takes no NUL.
fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

/// One stretch of a list, after the last row already seen.
#[derive(Debug, Clone, Default)]
pub struct Page {
    pub by_create_time: bool,
    pub descending: bool,
    /// The creation time, in microseconds, and the name of that row.
    pub after: Option<(i64, String)>,
    pub limit: u64,
}

impl Page {
    fn apply<E: sea_orm::EntityTrait>(
        &self,
        mut query: sea_orm::Select<E>,
        create_time: E::Column,
        name: E::Column,
    ) -> sea_orm::Select<E> {
        use sea_orm::sea_query::ExprTrait;
        use sea_orm::{ColumnTrait, Order, QueryFilter, QueryOrder, QuerySelect};
        let beyond = |column: E::Column, value: sea_orm::Value| match self.descending {
            true => ColumnTrait::lt(&column, value),
            false => ColumnTrait::gt(&column, value),
        };
        if let Some((time, last)) = self.after.clone() {
            let by_name = beyond(name, last.into());
            query = query.filter(match self.by_create_time {
                true => beyond(create_time, time.into())
                    .or(ColumnTrait::eq(&create_time, time).and(by_name)),
                false => by_name,
            });
        }
        let order = if self.descending { Order::Desc } else { Order::Asc };
        if self.by_create_time {
            query = query.order_by(create_time, order.clone());
        }
        query.order_by(name, order).limit(self.limit)
    }
}

pub fn time(micros: i64) -> chrono::DateTime<chrono::Utc> {
    chrono::DateTime::from_timestamp_micros(micros).unwrap_or_default()
}

/// Completes an entity that has no relations, since every query here names its own tables.
macro_rules! bare_entity {
    () => {
        #[derive(Copy, Clone, Debug, EnumIter, DeriveRelation)]
        pub enum Relation {}

        impl ActiveModelBehavior for ActiveModel {}
    };
}
use bare_entity;

/// The same, for one whose rows are inserted one at a time.
macro_rules! plain_entity {
    () => {
        super::bare_entity!();

        pub async fn insert(tx: &super::Tx, row: Model) -> crate::error::Result<()> {
            Entity::insert(ActiveModel::from(row).reset_all())
                .exec_without_returning(&**tx)
                .await?;
            Ok(())
        }
    };
}
use plain_entity;

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_database_that_a_newer_release_has_upgraded_is_neither_opened_nor_led() {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::Sqlite(folder.path().join("db"));
        let store = Store::open(&database, Duration::ZERO).await.unwrap();
        let upgrade = "insert into seaql_migrations values ('9999_later', 0)";
        store.read().execute_unprepared(upgrade).await.unwrap();
        let refusals = [
            store.become_leader("").await.err(),
            Store::open(&database, Duration::ZERO).await.err(),
        ];
        assert!(refusals.into_iter().all(|it| it.unwrap().message.contains("a newer Muster")));
    }

    #[tokio::test]
    async fn an_epoch_that_was_taken_over_cannot_write() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&Database::Sqlite(folder.path().join("a?b%20.db")), Duration::ZERO)
            .await
            .unwrap();
        let cluster = clusters::Model { uid: crate::ids::random(), epoch: 1, ..Default::default() };
        let old = cluster.epoch();
        let tx = store.begin().await.unwrap();
        clusters::insert(&tx, cluster).await.unwrap();
        tx.commit().await.unwrap();

        let tx = store.begin_as(&old).await.unwrap();
        let new = clusters::next_epoch(&tx, &old.cluster).await.unwrap();
        tx.commit().await.unwrap();

        assert_eq!(store.begin_as(&old).await.err().unwrap().kind, Kind::Aborted);
        assert!(store.begin_as(&new).await.is_ok());
    }
}
