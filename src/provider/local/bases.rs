//! The cache of base layers: one for each image, made again when the image's packages change.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::Path;

use super::backend::Backend;
use super::helper::HelperCommand;
use super::paths::{BASE_LINK, entries, relink};
use crate::cluster::names::digest;
use crate::error::{IoContext, Kind, Result};

const WATCHED: [&str; 4] = ["etc", "etc/alternatives", "etc/ld.so.cache", "var/lib/dpkg/status"];

impl Backend {
    /// Links a node's folder to the image's base layer, which is built if need be.
    pub(super) fn adopt_base(&self, node: &Path, image: &Path) -> Result<()> {
        if !image.join("usr").is_dir() || !image.join("etc").is_dir() {
            let message = format!("the image {} is not a root file system", image.display());
            return Err(Kind::Precondition.because(message));
        }
        let changed =
            WATCHED.map(|path| fs::metadata(image.join(path)).and_then(|m| m.modified()).ok());
        let family = digest(image.as_os_str().as_encoded_bytes());
        let version =
            digest(format!("{changed:?} {:?} {}", self.identity, env!("CARGO_PKG_VERSION")));
        let base = self.paths.bases().join(format!("{family}-{version}"));

        // The helper that builds a layer inherits this lock, so the next server waits for a helper
        // that has outlived a killed one.
        let lock = File::open(self.paths.bases()).and_then(|folder| folder.lock().map(|()| folder));
        let lock = lock.doing("lock the base layers")?;
        if !base.exists() {
            self.drop_unused_bases(&family);
            HelperCommand::Base {
                image: image.into(),
                base: base.clone(),
                identity: self.identity,
            }
            .run_holding(lock.try_clone().doing("share a lock")?)?;
        }
        relink(&node.join(BASE_LINK), &base)
    }

    fn drop_unused_bases(&self, family: &str) {
        let links = entries(&self.paths.nodes()).map(|node| node.join(BASE_LINK));
        let used: HashSet<_> = links.filter_map(|link| fs::read_link(link).ok()).collect();
        for base in entries(&self.paths.bases()).filter(|base| !used.contains(base)) {
            if base.file_name().is_some_and(|name| name.to_string_lossy().starts_with(family))
                && let Err(error) = self.remove_tree(&base)
            {
                tracing::warn!(%error, "an old base layer remains");
            }
        }
    }
}
