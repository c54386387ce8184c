//! Storage that no cluster has: bringing it back, and destroying it.

use super::{Backing, Storage};
use crate::clock::now;
use crate::cluster::ResourceName;
use crate::error::{Kind, Result};
use crate::provider::Writers;
use crate::store::resources::{self, Model as Record};
use crate::store::{Tx, references};
use crate::words::some_of;

impl Storage {
    /// Takes it out of the trash, for clusters to import as `name`.
    pub async fn restore(&self, id: &str, name: ResourceName) -> Result<Record> {
        let tx = self.store.begin().await?;
        let record = resources::get(&*tx, id).await?;
        match record.purge_time {
            None => {
                let users = references::cluster_names(&*tx, id).await?;
                let held = if users.is_empty() {
                    String::new()
                } else {
                    format!("; nodes of {} still have it", some_of(users))
                };
                return Err(Kind::Precondition.because(format!("it is not in the trash{held}")));
            }
            Some(time) if time <= now() => {
                return Err(Kind::Precondition.because("it is being purged"));
            }
            Some(_) => {}
        }
        if resources::alive(&*tx, &name).await?.is_some()
            || self.catalog.get().declared.contains_key(&name)
        {
            return Err(Kind::AlreadyExists.because(format!(
                "{name} exists again; restore this one under another name, with `--as`"
            )));
        }
        let record = Record {
            live_name: Some(name.name.clone()),
            name: name.name,
            purge_time: None,
            ..record
        };
        resources::update(&tx, record.clone()).await?;
        tx.commit().await?;
        // If this part is lost, the first import does it.
        self.create(&record, Writers::Everyone).await.map(|()| record)
    }

    /// Destroys storage that no cluster has.
    pub async fn purge(&self, id: &str) -> Result<()> {
        let tx = self.store.begin().await?;
        let record = resources::get(&*tx, id).await?;
        let users = references::cluster_names(&*tx, id).await?;
        if !users.is_empty() {
            return Err(Kind::Precondition.because(format!(
                "{} is in use by {}",
                record.resource_name(),
                some_of(users)
            )));
        }
        self.finish_off(tx, record).await
    }

    /// Destroys what has been in the trash for its whole retention time.
    pub async fn empty_trash(&self) -> Result<()> {
        for Record { id, name, .. } in resources::expired(self.store.read(), now()).await? {
            let tx = self.store.begin().await?;
            // It may have been restored since the list was read.
            let record = resources::get(&*tx, &id)
                .await
                .ok()
                .filter(|it| it.purge_time.is_some_and(|time| time <= now()));
            let Some(record) = record else { continue };
            match self.finish_off(tx, record).await {
                Ok(()) => tracing::info!(volume = id, name, "purged"),
                Err(error) => tracing::warn!(volume = id, %error, "not purged"),
            }
        }
        Ok(())
    }

    /// Marks it as expired first, so that a half-destroyed volume can never be restored.
    async fn finish_off(&self, tx: Tx, record: Record) -> Result<()> {
        resources::update(
            &tx,
            Record { live_name: None, purge_time: Some(now()), ..record.clone() },
        )
        .await?;
        tx.commit().await?;
        self.destroy(&record).await.map_err(|error| match Backing::of(&record) {
            Backing::Own => error,
            _ => error.within("the purge will be tried again"),
        })?;
        let tx = self.store.begin().await?;
        resources::remove(&tx, &record.id).await?;
        tx.commit().await
    }
}
