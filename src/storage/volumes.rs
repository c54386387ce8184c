//! Making, trashing and destroying what backs a resource: a volume of the provider's, or a bucket.

use std::sync::Arc;

use super::backing::Backing;
use super::catalog::StorageCatalog;
use super::s3::S3;
use crate::error::{Kind, Result};
use crate::live::Live;
use crate::provider::{Place, Provider, Volume, Writers};
use crate::store::Store;
use crate::store::resources::Model as Record;

pub struct Storage {
    pub store: Store,
    pub provider: Provider,
    pub catalog: Live<StorageCatalog>,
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

    /// Makes the storage, or checks that it is there. What exists is left as it is.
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

    /// Destroys the storage with its contents, unless it is the operator's.
    pub async fn destroy(&self, record: &Record) -> Result<()> {
        match Backing::of(record) {
            Backing::DeclaredFolder(_) | Backing::DeclaredBucket { .. } => Ok(()),
            Backing::Bucket { endpoint, name } => self.s3(&endpoint)?.destroy(&name).await,
            _ => self.provider.volumes.remove_volume(self.volume(record)?).await,
        }
    }

    /// Where a person would look for the contents.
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

    fn s3(&self, endpoint: &str) -> Result<Arc<S3>> {
        self.catalog.get().s3.clone().filter(|s3| s3.endpoint() == endpoint).ok_or_else(|| {
            Kind::Precondition.because(format!(
                "the bucket is at {endpoint}, which is no longer the configuration's `s3`"
            ))
        })
    }
}
