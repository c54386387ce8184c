//! Room for the embedded database on a full disk. Jobs can fill the disk, and the delete that would
//! free it must be stored first.

use std::fs::File;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use super::Store;
use super::database::suffixed;
use crate::error::{Kind, Result};

/// About as much write-ahead log as SQLite's first index covers. A second index needs disk too.
const BYTES: u64 = 16 << 20;

impl Store {
    /// Every commit goes to the write-ahead log, so the blocks are given to that file, past its
    /// end. Blocks that were only freed when needed would go to whatever is filling the disk.
    pub fn keep_reserve(&self) {
        // Taking it must not be what fills the disk, and ext4 keeps what a failed attempt got.
        let Some(file) = self.file.as_deref().filter(|file| has_room(file, 2 * BYTES)) else {
            return;
        };
        // SQLite locks its other files, but not this one, so closing it drops no lock.
        let log = File::options().write(true).open(suffixed(file, "-wal"));
        if let Err(error) =
            log.and_then(|log| Ok(fallocate(log, FallocateFlags::KEEP_SIZE, 0, BYTES)?))
        {
            tracing::debug!(%error, "no disk is reserved for the database");
        }
    }

    /// For work that could use up the reserve, and that frees nothing.
    pub fn require_room(&self) -> Result<()> {
        if self.file.as_deref().is_none_or(|file| has_room(file, BYTES)) {
            return Ok(());
        }
        Err(Kind::Exhausted.because(
            "the server's disk is full\nhint: free some of it; deleting clusters and purging the trash still work",
        ))
    }
}

fn has_room(file: &Path, bytes: u64) -> bool {
    // Some file systems give no size at all.
    !statvfs(file).is_ok_and(|disk| disk.f_blocks > 0 && disk.f_bavail * disk.f_frsize < bytes)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;
    use std::time::Duration;

    use super::*;
    use crate::store::{Database, settings};

    #[tokio::test]
    async fn the_reserve_follows_a_link_and_outlasts_checkpoints() {
        let folder = tempfile::tempdir().unwrap();
        let (file, link) = (folder.path().join("db"), folder.path().join("link"));
        std::os::unix::fs::symlink(&file, &link).unwrap();
        let store = Store::open(&Database::Sqlite(link), Duration::ZERO).await.unwrap();
        for letter in 'a'..='l' {
            let tx = store.begin().await.unwrap();
            settings::put(&tx, vec![("large", String::from(letter).repeat(1 << 20))])
                .await
                .unwrap();
            tx.commit().await.unwrap();
        }
        assert!(file.metadata().unwrap().len() > 1 << 20, "there was no checkpoint");
        let log = suffixed(&file, "-wal").metadata().unwrap();
        assert!(log.len() < BYTES / 2 && log.blocks() * 512 >= BYTES, "{log:?}");
    }
}
