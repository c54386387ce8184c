//! `muster backup` and `muster restore`, which work on the data folder and need no server.

use std::path::Path;

use anyhow::{Result, anyhow, bail};

use super::global::Global;
use super::output::{confirm, note};
use crate::server::backup;

pub async fn save(global: &Global, file: &Path) -> Result<()> {
    if global.data_dir.is_none()
        && super::client::named_server()
            .is_some_and(|url| global.data_dir().ok().and_then(|it| it.server_url()) != Some(url))
    {
        bail!(
            "a backup is made from a data folder, and MUSTER_SERVER may be another's\nhint: on the server's machine, give its --data-dir"
        );
    }
    backup::save(&global.data_dir()?, file).await?;
    note(format!(
        "Saved to {}. It holds the server's keys, and nothing of shares or buckets.",
        file.display()
    ));
    Ok(())
}

pub async fn restore(global: &Global, file: &Path) -> Result<()> {
    let data_dir = global.data_dir()?;
    let database = backup::database_of(&data_dir)?;
    anyhow::ensure!(file.is_file(), "there is no file {}", file.display());
    let _claim = data_dir
        .claim(false)
        .await
        .map_err(|error| anyhow!("{error}\nhint: end its process first; clusters keep running"))?;
    if database.exists() && !global.yes {
        confirm(&format!(
            "Replace {}? What was made since the backup becomes an orphan.",
            database.display()
        ))?;
    }
    let aside = backup::restore(&data_dir, file).await?;
    note(
        "Restored. Start the server; `muster orphan list` then shows what the backup does not know.",
    );
    aside.inspect(|old| note(format!("The database that it replaced is {}.", old.display())));
    Ok(())
}
