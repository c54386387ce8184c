//! Where a stored resource really is.

use serde::{Deserialize, Serialize};

use crate::provider::Location;
use crate::store::from_json;
use crate::store::resources::Model as Record;

/// This is stored with each resource, so that editing the configuration moves nothing.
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
    // These two are the operator's, which Muster never changes or deletes.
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

/// Whether the storage is kept for a while after its last cluster has released it.
pub fn goes_to_trash(record: &Record) -> bool {
    record.mounted && !Backing::of(record).is_declared()
}
