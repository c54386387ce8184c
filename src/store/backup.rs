//! Copying the embedded database, and putting a copy back. It holds every key too.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sea_orm::{ConnectionTrait, DbBackend, Statement};
use tempfile::{NamedTempFile, TempPath};

use super::database::suffixed;
use super::{Database, Db, Store, clusters, resources, settings};
use crate::clock::now;
use crate::error::{IoContext, Kind, Result};

const RESTORE_TIME: &str = "restore_time";
/// How long the trash is kept after a restore, for an operator to find what has come back into use.
const TRASH_GRACE: Duration = Duration::from_secs(90 * 24 * 3600);

/// When the database was last restored, or 0.
pub async fn restore_time(db: &impl Db) -> Result<i64> {
    Ok(settings::get(db, RESTORE_TIME).await?.and_then(|time| time.parse().ok()).unwrap_or(0))
}

/// Safe while a server runs. Never replaces a file.
pub async fn save(database: &Path, backup: &Path) -> Result<()> {
    if !database.is_file() {
        return Err(
            Kind::NotFound.because(format!("there is no database at {}", database.display()))
        );
    }
    let (draft, what) = (draft_beside(backup)?, format!("write {}", backup.display()));
    copy(database, &draft).await?;
    draft.persist_noclobber(backup).map_err(|failure| failure.error).doing(what)
}

/// Gives the id of the backup's owner, and where the database that it replaced has been put.
/// No server may be running.
pub async fn restore(backup: &Path, database: &Path) -> Result<(String, Option<PathBuf>)> {
    // Opening it would change it, so a copy is checked.
    let folder = tempfile::tempdir_in(folder_of(database)).doing("make a copy of the backup")?;
    let trial = folder.path().join("trial");
    fs::write(&trial, fs::read(backup).doing(format!("read {}", backup.display()))?)
        .doing("copy the backup")?;
    // A plain copy of a database may have its last commits there.
    if suffixed(backup, "-wal").exists() {
        fs::copy(suffixed(backup, "-wal"), suffixed(&trial, "-wal")).doing("copy the backup")?;
    }
    let unfit = |why: &str| {
        Kind::Invalid.because(format!(
            "{} is not a backup that this Muster can use: {why}",
            backup.display()
        ))
    };
    let owner = prepare(&trial).await.map_err(|error| {
        unfit(error.message.rsplit([':', ')']).next().map(str::trim).unwrap_or_default())
    })?;
    let draft = draft_beside(database)?;
    copy(&trial, &draft).await?;

    // So that what is put aside is one whole file, unless it is damaged.
    if database.exists() {
        let _ = checkpoint(database).await;
    }
    let aside = database.exists().then(|| suffixed(database, &format!(".before-{}", now() / 1000)));
    for suffix in
        ["", "-wal", "-shm"].into_iter().filter(|suffix| suffixed(database, suffix).exists())
    {
        match &aside {
            Some(aside) => fs::rename(suffixed(database, suffix), suffixed(aside, suffix)),
            None => fs::remove_file(suffixed(database, suffix)),
        }
        .doing("put the old database aside")?;
    }
    draft.persist(database).map_err(|failure| failure.error).doing("put the backup in place")?;
    Ok((owner, aside))
}

async fn prepare(file: &Path) -> Result<String> {
    let store = Store::open(&Database::Sqlite(file.into()), Duration::ZERO).await?;
    let check = store
        .read()
        .query_one_raw(Statement::from_string(DbBackend::Sqlite, "pragma integrity_check"))
        .await?;
    if check.and_then(|row| row.try_get_by_index::<String>(0).ok()).as_deref() != Some("ok") {
        return Err(Kind::Damaged.because("it is damaged"));
    }
    let owner = settings::get(store.read(), "owner").await?;
    let owner = owner.ok_or_else(|| Kind::Invalid.because("no server has used it"))?;
    let tx = store.begin().await?;
    // Running nodes refuse a lower number than they have seen, and they have seen later ones.
    clusters::set_epochs(&tx, now()).await?;
    // What was in the trash then may have been taken out and used since.
    resources::keep_trash_until(&tx, crate::clock::after(now(), TRASH_GRACE)).await?;
    settings::put(&tx, vec![(RESTORE_TIME, now().to_string())]).await?;
    tx.commit().await.map(|()| owner)
}

async fn checkpoint(file: &Path) -> Result<()> {
    let database = Database::Sqlite(file.into()).connect(1).await?;
    database.execute_unprepared("pragma wal_checkpoint(truncate)").await?;
    Ok(database.close().await?)
}

async fn copy(from: &Path, to: &Path) -> Result<()> {
    let source = Database::Sqlite(from.into()).connect(1).await?;
    let into = to.to_str().ok_or_else(|| Kind::Invalid.because("the path must be UTF-8"))?;
    source
        .execute_raw(Statement::from_sql_and_values(
            DbBackend::Sqlite,
            "vacuum into ?",
            [into.into()],
        ))
        .await?;
    source.close().await?;
    fs::File::open(to).and_then(|file| file.sync_all()).doing("write the copy")
}

fn folder_of(file: &Path) -> PathBuf {
    std::path::absolute(file).ok().and_then(|it| it.parent().map(Into::into)).unwrap_or_default()
}

/// Only its owner can read it.
fn draft_beside(file: &Path) -> Result<TempPath> {
    let draft = NamedTempFile::new_in(folder_of(file));
    draft.map(NamedTempFile::into_temp_path).doing(format!("write beside {}", file.display()))
}
