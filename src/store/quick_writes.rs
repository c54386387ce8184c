//! Writes of one statement, for a caller to whom a transaction and its wait for the disk would cost too much.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sea_orm::{ConnectionTrait, StatementBuilder};
use tokio::sync::MutexGuard;

use super::Store;
use super::connection::Connection;
use super::database::{Database, suffixed};
use crate::error::Result;

const SYNC_AFTER: Duration = Duration::from_millis(100);

/// A connection to the embedded database whose commits do not wait for the disk.
pub struct QuickWriter {
    connection: Connection,
    is_sync_due: AtomicBool,
}

impl QuickWriter {
    pub(super) async fn open(database: &Database) -> Result<Arc<Self>> {
        let connection = database.connect(1).await?;
        connection.execute_unprepared("pragma synchronous = normal").await?;
        Ok(Self { connection, is_sync_due: AtomicBool::new(false) }.into())
    }
}

impl Store {
    /// The write outlives this process at once, and a loss of power a moment later. It must change nothing that is cached.
    pub(super) async fn write_quickly(&self, statement: &impl StatementBuilder) -> Result<()> {
        match self.begin_quick_writes().await {
            Some(writes) => writes.connection().execute(statement).await?,
            // PostgreSQL needs no lock for it, so any connection will do.
            None => self.readers.execute(statement).await?,
        };
        Ok(())
    }

    /// Keeps other writers out until the result is dropped. Returns `None` on PostgreSQL.
    pub(super) async fn begin_quick_writes(&self) -> Option<QuickWrites<'_>> {
        let (writer, file) = (self.quick_writer.as_ref()?, self.file.as_deref()?);
        Some(QuickWrites { writer, file, _turn: self.write_lock.lock().await })
    }
}

/// A turn at the embedded database. Each statement commits alone, and the disk is synced soon after.
pub(super) struct QuickWrites<'a> {
    writer: &'a Arc<QuickWriter>,
    file: &'a Path,
    _turn: MutexGuard<'a, ()>,
}

impl QuickWrites<'_> {
    pub fn connection(&self) -> &Connection {
        &self.writer.connection
    }
}

impl Drop for QuickWrites<'_> {
    fn drop(&mut self) {
        if !self.writer.is_sync_due.swap(true, Ordering::SeqCst) {
            let (writer, log) = (self.writer.clone(), suffixed(self.file, "-wal"));
            std::thread::spawn(move || {
                std::thread::sleep(SYNC_AFTER);
                writer.is_sync_due.store(false, Ordering::SeqCst);
                File::open(log)?.sync_data()
            });
        }
    }
}
