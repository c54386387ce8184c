//! Removing the provider's files when no server runs.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::helper::HelperCommand;
use super::identity::Identity;
use super::paths::entries;
use crate::error::{IoContext, Kind, Result};

/// Removes the data folder's `local`. An ordinary user needs a helper for that, since nodes'
/// files belong to subordinate uids.
pub fn remove_as_nodes_root(local: &Path) -> Result<()> {
    let mut in_use = entries(local)
        .flat_map(|owner| ["nodes", "networks"].map(|it| owner.join(it)))
        .flat_map(|it| entries(&it));
    if let Some(folder) = in_use.next() {
        return Err(Kind::Precondition.because(format!(
            "{} may still be running, so nothing was removed\nhint: with a server started again, `muster orphan remove` destroys it",
            folder.display()
        )));
    }
    let identity = Identity::detect();
    // Each database has a folder here, which is named by its id.
    let is_ours = |path: &PathBuf| {
        path.file_name().is_some_and(|name| uuid::Uuid::try_parse(&name.to_string_lossy()).is_ok())
    };
    for path in entries(local).filter(is_ours) {
        match fs::remove_dir_all(&path) {
            Err(error)
                if error.kind() == ErrorKind::PermissionDenied && identity != Identity::Root =>
            {
                HelperCommand::Remove { path, identity }.run()?
            }
            other => other.doing(format!("remove {}", path.display()))?,
        }
    }
    let _ = fs::remove_dir(local);
    Ok(())
}
