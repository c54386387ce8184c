//! Writes of one statement, for a caller to whom a transaction and its wait for the disk would cost too much.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sea_orm::{ConnectionTrait, StatementBuilder};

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
        let (Some(writer), Some(file)) = (self.quick_writer.clone(), &self.file) else {
            // PostgreSQL needs no lock for it, so any connection will do.
            return Ok(self.readers.execute(statement).await.map(drop)?);
        };
        let _turn = self.write_lock.lock().await;
        writer.connection.execute(statement).await?;
        if !writer.is_sync_due.swap(true, Ordering::SeqCst) {
            let log = suffixed(file, "-wal");
            tokio::task::spawn_blocking(move || {
                std::thread::sleep(SYNC_AFTER);
                writer.is_sync_due.store(false, Ordering::SeqCst);
                File::open(log)?.sync_data()
            });
        }
        Ok(())
    }
}
