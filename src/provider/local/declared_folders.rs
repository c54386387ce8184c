//! Telling an operator's share from the bare folder that is left when its mount is missing.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::paths::{Paths, make_private, write_json};
use crate::cluster::names::digest;
use crate::error::{IoContext, Kind, Result};
use crate::mounts::{self, Mount};

/// Fails unless the folder is on the mount that `/etc/fstab` has for it, and on the one that it
/// was on when it was last used. A mount that has been added since is remembered in its place.
pub fn require_mounted(paths: &Paths, folder: &Path) -> Result<()> {
    // Looking into the folder has an automounter mount it.
    let _ = std::fs::read_dir(folder);
    let real = folder.canonicalize().doing(format!("find {}", folder.display()))?;
    let Some(present) = mounts::holding(mounts::mounted(), &real) else { return Ok(()) };
    let is_missing = |expected: &Mount| {
        expected.point != present.point && expected.point.starts_with(&present.point)
    };
    let folder = folder.display();
    if let Some(Mount { point, .. }) = mounts::holding(mounts::in_fstab(), &real).filter(is_missing)
    {
        return Err(Kind::Precondition.because(format!(
            "{folder} is on {} by /etc/fstab, and nothing is mounted there",
            point.display()
        )));
    }
    let file = paths.known_mounts().join(digest(real.as_os_str().as_bytes()));
    let known =
        std::fs::read(&file).ok().and_then(|json| serde_json::from_slice::<Mount>(&json).ok());
    match known {
        Some(known) if known == present => Ok(()),
        Some(known) if is_missing(&known) || known.point == present.point => {
            Err(Kind::Precondition.because(format!(
                "{folder} was on the {} file system at {}, which is not mounted\n\
                 hint: mount it, or if it has moved for good, remove {}",
                known.file_system,
                known.point.display(),
                file.display()
            )))
        }
        _ => make_private(&paths.known_mounts()).and_then(|()| write_json(&file, &present)),
    }
}
