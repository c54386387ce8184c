//! Volumes are folders. A cluster's share access is a folder of links to the ones it may mount.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use super::layout::{make_private, relink};
use super::sandbox::Task;
use super::{Identity, Machine};
use crate::cluster::user::ADMIN_UID;
use crate::error::{IoContext, Result};
use crate::provider::Writers;

impl Machine {
    pub(super) fn grant_share_access(&self, cluster: &str) -> Result<()> {
        make_private(&self.layout.access(cluster))
    }

    pub(super) fn attach_share(&self, cluster: &str, volume: &str) -> Result<()> {
        relink(&self.layout.access(cluster).join(volume), &self.layout.volume(volume))
    }

    pub(super) fn create_volume(&self, id: &str, writers: Writers) -> Result<()> {
        let folder = self.layout.volume(id);
        if folder.exists() {
            return Ok(());
        }
        // It gets its name last, so that a volume that exists is whole, and is never touched again.
        let draft = folder.with_extension("new");
        make_private(&draft)?;
        let mode = match writers {
            Writers::Everyone => 0o1777,
            Writers::Administrator => 0o755,
            Writers::Daemons => 0o700,
        };
        // Without root, the server's own files are already the administrator's.
        let owner =
            (self.identity == Identity::Root && writers != Writers::Daemons).then_some(ADMIN_UID);
        chown(&draft, owner, owner)
            .and_then(|()| fs::set_permissions(&draft, fs::Permissions::from_mode(mode)))
            .and_then(|()| fs::rename(&draft, &folder))
            .doing("create the volume")
    }

    pub(super) fn trash_volume(&self, id: &str) -> Result<bool> {
        let (from, to) = (self.layout.volume(id), self.layout.trashed(id));
        match fs::rename(&from, &to) {
            Err(error) if error.kind() == ErrorKind::NotFound && !from.exists() => Ok(()),
            // A startup script may have given the top folder away.
            Err(error) if self.lacks_rights(&error) => {
                Task::Rename { from, to, identity: self.identity }.run()
            }
            other => other.doing("move the volume to the trash"),
        }?;
        Ok(self.layout.trashed(id).exists())
    }

    pub(super) fn remove_volume(&self, id: &str) -> Result<()> {
        let folder = self.layout.volume(id);
        let places = [folder.with_extension("new"), folder, self.layout.trashed(id)];
        places.iter().try_for_each(|place| self.remove_tree(place))
    }

    /// Follows no link. Mounts exist only inside nodes, so it cannot cross into a share either.
    pub(super) fn remove_tree(&self, path: &Path) -> Result<()> {
        match fs::remove_dir_all(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) if self.lacks_rights(&error) => {
                Task::Remove { path: path.into(), identity: self.identity }.run()
            }
            other => other.doing(format!("remove {}", path.display())),
        }
    }

    /// Whether the nodes' root could do what the server's user could not.
    fn lacks_rights(&self, error: &std::io::Error) -> bool {
        error.kind() == ErrorKind::PermissionDenied && self.identity != Identity::Root
    }
}
