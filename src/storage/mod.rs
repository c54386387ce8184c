//! Where shares and buckets really are, and their lives outside any cluster: trash and restore.

mod catalog;
mod s3;
mod trash;

use std::time::Duration;

pub use catalog::{Declared, Pool, StorageCatalog, Usage};
pub use s3::S3;
use serde::{Deserialize, Serialize};

use crate::error::{Kind, Result};
use crate::provider::{Location, Place, Provider, Volume, Writers};
use crate::store::resources::Model as Record;
use crate::store::{Store, from_json};

pub struct Storage {
    pub store: Store,
    pub provider: Provider,
    pub catalog: StorageCatalog,
    /// How long the trash keeps things.
    pub retention: Duration,
}

/// Stored with each resource, so that editing the configuration moves nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backing {
    /// Wherever the provider keeps its own things.
    #[default]
    Own,
    Pool {
        name: String,
        path: Location,
    },
    Bucket {
        endpoint: String,
        name: String,
    },
    // The operator's, which Muster never changes or deletes.
    DeclaredFolder(Location),
    DeclaredBucket {
        endpoint: String,
        name: String,
    },
}

impl Backing {
    /// A damaged record points at nothing, so that its cluster can go and no data does.
    pub fn of(record: &Record) -> Self {
        from_json(&record.backing, "place of a volume").unwrap_or_default()
    }

    pub fn is_declared(&self) -> bool {
        matches!(self, Self::DeclaredFolder(_) | Self::DeclaredBucket { .. })
    }
}

/// Whether its last release keeps it for a while.
pub fn goes_to_trash(record: &Record) -> bool {
    record.mounted && !Backing::of(record).is_declared()
}

impl Storage {
    pub fn volume(&self, record: &Record) -> Result<Volume> {
        let place = match Backing::of(record) {
            Backing::Own => Place::Own,
            Backing::Pool { path, .. } => Place::Pool(path),
            Backing::DeclaredFolder(path) => Place::Folder(path),
            Backing::Bucket { endpoint, name } | Backing::DeclaredBucket { endpoint, name } => {
                Place::Bucket(self.s3(&endpoint)?.access(&name))
            }
        };
        Ok(Volume {
            id: record.id.clone(),
            place,
            was_used: record.mounted,
            capacity_gb: record.capacity_gb as u64,
        })
    }

    /// Makes it, or checks that it is there. What exists is left as it is.
    pub async fn create(&self, record: &Record, writers: Writers) -> Result<()> {
        self.provider.volumes.create_volume(self.volume(record)?, writers).await?;
        match Backing::of(record) {
            Backing::Bucket { endpoint, name } => self.s3(&endpoint)?.create(&name).await,
            Backing::DeclaredBucket { endpoint, name } => self.s3(&endpoint)?.require(&name).await,
            _ => Ok(()),
        }
    }

    /// Says whether there is anything to keep. A bucket stays where it is, so S3 may be down.
    pub async fn trash(&self, record: &Record) -> Result<bool> {
        match Backing::of(record) {
            Backing::Bucket { .. } if record.mounted => Ok(true),
            Backing::Bucket { endpoint, name } => {
                Ok(async { self.s3(&endpoint)?.is_empty(&name).await }.await != Ok(true))
            }
            _ => self.provider.volumes.trash_volume(self.volume(record)?).await,
        }
    }

    /// Destroys it with its contents, unless it is the operator's.
    pub async fn destroy(&self, record: &Record) -> Result<()> {
        match Backing::of(record) {
            Backing::DeclaredFolder(_) | Backing::DeclaredBucket { .. } => Ok(()),
            Backing::Bucket { endpoint, name } => self.s3(&endpoint)?.destroy(&name).await,
            _ => self.provider.volumes.remove_volume(self.volume(record)?).await,
        }
    }

    /// Where a person would look for its contents.
    pub fn locate(&self, record: &Record) -> String {
        match Backing::of(record) {
            Backing::Bucket { name, .. } | Backing::DeclaredBucket { name, .. } => {
                format!("s3://{name}")
            }
            _ => self
                .volume(record)
                .map(|it| self.provider.volumes.locate_volume(&it))
                .unwrap_or_default(),
        }
    }

    fn s3(&self, endpoint: &str) -> Result<&S3> {
        self.catalog.s3.as_ref().filter(|s3| s3.endpoint() == endpoint).ok_or_else(|| {
            Kind::Precondition.because(format!(
                "the bucket is at {endpoint}, which is no longer the configuration's `s3`"
            ))
        })
    }
}
