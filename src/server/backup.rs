//! Backing up and restoring a data folder's embedded database. Neither needs a server.

use std::path::{Path, PathBuf};

use crate::data_dir::DataDir;
use crate::error::{Kind, Result};
use crate::store::backup;

pub fn database_of(data_dir: &DataDir) -> Result<PathBuf> {
    let database = data_dir.last_start().map_or(Some(data_dir.database()), |last| last.database);
    database.ok_or_else(|| {
        Kind::Precondition
            .because("this server's store is in PostgreSQL; use pg_dump and pg_restore")
    })
}

pub async fn save(data_dir: &DataDir, file: &Path) -> Result<()> {
    backup::save(&database_of(data_dir)?, file).await
}

/// Gives where the database that it replaced has been put. The caller has claimed the folder.
pub async fn restore(data_dir: &DataDir, file: &Path) -> Result<Option<PathBuf>> {
    let (owner, aside) = backup::restore(file, &database_of(data_dir)?).await?;
    data_dir.make_home_of(&owner).map(|()| aside)
}
