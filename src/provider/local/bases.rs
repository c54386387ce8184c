//! The cache of base layers: one for each image, made again when the image's packages change.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::backend::Backend;
use super::helper::HelperCommand;
use super::images::check_root;
use super::paths::{BASE_LINK, entries, relink};
use crate::cluster::names::digest;
use crate::error::{IoContext, Kind, Result};

/// Raise this when what goes into a base layer changes.
const CONTENTS_VERSION: u32 = 1;
const WATCHED: [&str; 6] = [
    "etc",
    "etc/alternatives",
    "etc/ld.so.cache",
    "usr/local/bin",
    "usr/local/sbin",
    "var/lib/dpkg/status",
];

fn family_of(root: &Path) -> String {
    digest(root.as_os_str().as_encoded_bytes())
}

impl Backend {
    /// Links a node's folder to the image's base layer, which is built if need be.
    pub(super) fn adopt_base(&self, node: &Path, image: &Path, slurm: Option<&Path>) -> Result<()> {
        check_root(image).map_err(|why| {
            Kind::Precondition.because(format!("the image {} {why}", image.display()))
        })?;
        let changed =
            WATCHED.map(|path| fs::metadata(image.join(path)).and_then(|m| m.modified()).ok());
        let family = family_of(image);
        let slurm_changed =
            slurm.map(|layer| (layer, fs::metadata(layer).and_then(|it| it.modified()).ok()));
        let version = digest(format!(
            "{CONTENTS_VERSION} {changed:?} {slurm_changed:?} {:?} {}",
            self.identity,
            env!("CARGO_PKG_VERSION")
        ));
        let family = format!("{family}-{}", slurm.map_or("own".into(), family_of));
        let base = self.paths.bases().join(format!("{family}-{version}"));

        // The helper that builds a layer inherits this lock, so the next server waits for a helper
        // that has outlived a killed one.
        let lock = File::open(self.paths.bases()).and_then(|folder| folder.lock().map(|()| folder));
        let lock = lock.doing("lock the base layers")?;
        if !base.exists() {
            self.drop_unused_bases(&family);
            HelperCommand::Base {
                image: image.into(),
                slurm: slurm.map(Into::into),
                base: base.clone(),
                identity: self.identity,
            }
            .run_holding(lock.try_clone().doing("share a lock")?)?;
        }
        relink(&node.join(BASE_LINK), &base)
    }

    /// Moves away every base layer that was made from this image or this layer of Slurm.
    pub(super) fn withdraw_bases(
        &self,
        root: &Path,
        new_place: impl Fn() -> PathBuf,
    ) -> Result<()> {
        let family = family_of(root);
        let mut bases =
            entries(&self.paths.bases()).filter(|base| base.to_string_lossy().contains(&family));
        // Its owner may be a subordinate uid, so it is moved by a helper.
        bases.try_for_each(|from| {
            HelperCommand::Rename { from, to: new_place(), identity: self.identity }.run()
        })
    }

    fn drop_unused_bases(&self, family: &str) {
        let links = entries(&self.paths.nodes()).map(|node| node.join(BASE_LINK));
        let used: HashSet<_> = links.filter_map(|link| fs::read_link(link).ok()).collect();
        for base in entries(&self.paths.bases()).filter(|base| !used.contains(base)) {
            if base.file_name().is_some_and(|name| is_of_family(&name.to_string_lossy(), family))
                && let Err(error) = self.remove_tree(&base)
            {
                tracing::warn!(%error, "an old base layer remains");
            }
        }
    }
}

/// Names are `IMAGE-SLURM-VERSION`, or `IMAGE-VERSION` if an earlier release of Muster made them.
fn is_of_family(name: &str, family: &str) -> bool {
    name.rsplit_once('-').is_some_and(|(start, _)| family.starts_with(start))
}
