//! `muster storage`.

use anyhow::{Result, bail};

use super::client::{Client, all_pages};
use super::output::{confirm, enum_label, id, local_time, note, table};
use crate::pb::muster::{self as pb, Volume, volume::State};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List shares and buckets, with those in the trash
    List {
        /// Such as 'state = TRASHED'
        #[arg(long, default_value = "", hide_default_value = true)]
        filter: String,
    },
    /// List the storage pools, and how full they are
    Pools,
    /// Take a share or bucket out of the trash, for clusters to import as an existing resource
    Restore {
        /// Its id, or what specs called it
        volume: String,
        /// What specs will call it [default: the same as before]
        #[arg(long = "as", value_name = "NAME")]
        resource: Option<String>,
    },
    /// Destroy a share or bucket that no cluster has
    Purge {
        /// Its id, or what specs called it
        volume: String,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<()> {
        let format = client.global.output;
        match self {
            Self::List { filter } => {
                let list = pb::ListVolumesResponse {
                    volumes: list(client, &filter).await?,
                    ..Default::default()
                };
                let heading = ["ID", "KIND", "RESOURCE", "GB", "POOL", "STATE"];
                format.print(&list, |list| Ok(table(heading, list.volumes.iter().map(row))))
            }
            Self::Pools => {
                let list =
                    client.storage().list_storage_pools(pb::ListStoragePoolsRequest {}).await?;
                let heading = ["POOL", "FOR", "GB", "USED", "IN TRASH", "FREE"];
                format.print(list.get_ref(), |list| {
                    Ok(table(heading, list.storage_pools.iter().map(pool_row)))
                })
            }
            Self::Restore { volume, resource } => {
                let name = find(client, &volume).await?.name;
                let request =
                    pb::RestoreVolumeRequest { name, resource: resource.unwrap_or_default() };
                let restored = client.storage().restore_volume(request).await?;
                note("Restored. A cluster can import it as an existing resource, by this name:");
                format.print(restored.get_ref(), |volume| Ok(volume.resource.clone()))
            }
            Self::Purge { volume } => {
                let Volume { name, resource, clusters, .. } = find(client, &volume).await?;
                if !client.global.yes && clusters.is_empty() {
                    confirm(&format!("Destroy {resource} and all that it holds?"))?;
                }
                client.storage().purge_volume(pb::PurgeVolumeRequest { name }).await?;
                note(format!("Destroyed {resource}."));
                Ok(())
            }
        }
    }
}

async fn list(client: &Client, filter: &str) -> Result<Vec<Volume>> {
    let parent = client.global.project_scope();
    all_pages(async |page_token| {
        let request = pb::ListVolumesRequest {
            parent: parent.clone(),
            page_size: 1000,
            page_token,
            filter: filter.into(),
        };
        let page = client.storage().list_volumes(request).await?.into_inner();
        Ok((page.volumes, page.next_page_token))
    })
    .await
}

/// Finds a volume by id or name. If several volumes have had the name, picks the one that is not in
/// use, provided that there is just one.
async fn find(client: &Client, given: &str) -> Result<Volume> {
    let mut found = list(client, "").await?;
    found.retain(|it| {
        [&it.name, &it.resource].iter().any(|name| *name == given || id(name) == given)
    });
    if found.iter().any(|volume| volume.state() != State::InUse) {
        found.retain(|volume| volume.state() != State::InUse);
    }
    match found.as_slice() {
        [only] => Ok(only.clone()),
        [] => bail!("there is no volume `{given}`\nhint: `muster storage list` shows them"),
        several => bail!(
            "`{given}` could be several; give the id of one\n{}",
            table(["ID", "KIND", "RESOURCE", "GB", "POOL", "STATE"], several.iter().map(row))
        ),
    }
}

fn row(volume: &Volume) -> [String; 6] {
    let state = match volume.state() {
        State::Trashed => format!("in the trash until {}", local_time(volume.purge_time)),
        State::InUse => format!(
            "used by {}",
            crate::words::some_of(volume.clusters.iter().map(|name| id(name)))
        ),
        other => enum_label(other.as_str_name()),
    };
    [
        id(&volume.name).into(),
        enum_label(volume.kind().as_str_name()),
        volume.resource.clone(),
        if volume.capacity_gb > 0 { volume.capacity_gb.to_string() } else { String::new() },
        if volume.declared { "(declared)".into() } else { volume.pool.clone() },
        state,
    ]
}

fn pool_row(pool: &pb::StoragePool) -> [String; 6] {
    let kinds: Vec<String> = pool.kinds().map(|kind| enum_label(kind.as_str_name())).collect();
    let [capacity, used, trashed, free] =
        [pool.capacity_gb, pool.used_gb, pool.trashed_gb, pool.free_gb].map(|gb| gb.to_string());
    [id(&pool.name).into(), kinds.join(", "), capacity, used, trashed, free]
}
