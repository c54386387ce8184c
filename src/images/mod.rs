//! Getting the contents of images from elsewhere: Debian's mirrors, OCI archives and registries.
//! The local provider unpacks and stores what these modules find.

mod compression;
pub mod debian;
mod download;
pub mod oci;

use std::path::PathBuf;

pub use compression::decompressed;
pub use download::Downloads;
use serde::{Deserialize, Serialize};

use crate::cluster::SlurmRelease;

/// Where a new image comes from.
pub enum ImageSource {
    /// Only Slurm and the daemons that it needs, to lay over another root.
    SlurmLayer {
        release: SlurmRelease,
        mirror: Option<String>,
    },
    /// A whole Debian, with Slurm and these other packages.
    Debian {
        release: SlurmRelease,
        packages: Vec<String>,
        mirror: Option<String>,
    },
    /// A root folder, a tar file of one, or an OCI archive or layout.
    Path(PathBuf),
    Registry {
        reference: oci::Reference,
        login: Option<oci::Login>,
    },
}

/// What is recorded beside a stored image.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredImage {
    pub name: String,
    /// Where it came from, for a person to read.
    pub origin: String,
    pub size_bytes: u64,
    pub has_slurm: bool,
    pub create_time: chrono::DateTime<chrono::Utc>,
}

/// This machine's architecture, which Debian and OCI call by the same name.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}
