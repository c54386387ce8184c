//! Volumes are folders. A cluster's share access is a folder of links to the ones it may mount.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use super::backend::Backend;
use super::declared_folders::require_mounted;
use super::helper::HelperCommand;
use super::identity::Identity;
use super::paths::{entries, make_private, relink};
use crate::cluster::user::ADMIN_UID;
use crate::error::{IoContext, Kind, Result};
use crate::provider::{Location, Place, Volume, Writers};

impl Backend {
    pub(super) fn grant_share_access(&self, cluster: &str) -> Result<()> {
        make_private(&self.paths.access(cluster))
    }

    pub(super) fn attach_share(&self, cluster: &str, volume: &Volume) -> Result<()> {
        relink(&self.paths.access(cluster).join(&volume.id), &self.paths.volume(volume))
    }

    pub(super) fn detach_volume(&self, cluster: &str, id: &str) -> Result<()> {
        self.unmount_bucket(cluster, id)?;
        self.remove_tree(&self.paths.access(cluster).join(id))
    }

    pub(super) fn create_volume(&self, volume: &Volume, writers: Writers) -> Result<()> {
        match &volume.place {
            Place::Bucket(_) => return super::buckets::check_mountable(),
            Place::Folder(_) => return self.check_volume(volume),
            Place::Pool(path) => {
                require_folder(path).and_then(|()| self.require_volume_root(volume))?
            }
            Place::Own => {}
        }
        let folder = self.paths.volume(volume);
        if folder.exists() {
            return Ok(());
        }
        if let Some(trashed) = self.paths.trashed(volume).filter(|trashed| trashed.exists()) {
            return self.rename(&trashed, &folder);
        }
        // The folder is renamed into place last, so a volume that exists is complete and its owner
        // and mode are never set again.
        let draft = folder.with_extension("new");
        make_private(&draft)?;
        // Without root, the server's own files are already the administrator's.
        let owner =
            (self.identity == Identity::Root && writers != Writers::Daemons).then_some(ADMIN_UID);
        chown(&draft, owner, owner)
            .and_then(|()| fs::set_permissions(&draft, fs::Permissions::from_mode(writers.mode())))
            .and_then(|()| fs::rename(&draft, &folder))
            .doing("create the volume")
    }

    pub(super) fn check_volume(&self, volume: &Volume) -> Result<()> {
        let folder = self.paths.volume(volume);
        match &volume.place {
            Place::Bucket(_) => return Ok(()),
            Place::Folder(location) => {
                return require_folder(location)
                    .and_then(|()| require_mounted(&self.paths, &folder));
            }
            Place::Own | Place::Pool(_) if folder.exists() => return Ok(()),
            Place::Own | Place::Pool(_) => self.require_volume_root(volume)?,
        }
        let fate = match self.paths.trashed(volume).filter(|trashed| trashed.exists()) {
            Some(_) => "is in the trash",
            None => "is gone",
        };
        Err(Kind::Precondition.because(format!(
            "its folder, {}, {fate}\nhint: if the cluster was deleted after the backup that has been \
             restored, delete it again; `muster storage list` then shows what can be restored",
            folder.display()
        )))
    }

    pub(super) fn trash_volume(&self, volume: &Volume) -> Result<bool> {
        let (folder, Some(trashed)) = (self.paths.volume(volume), self.paths.trashed(volume))
        else {
            return Ok(false);
        };
        if !volume.was_used && entries(&folder).next().is_none() {
            return Ok(false);
        }
        if folder.exists() {
            self.rename(&folder, &trashed)?;
        }
        // A pool that is not mounted just now may still hold the volume.
        Ok(trashed.exists() || self.require_volume_root(volume).is_err())
    }

    pub(super) fn remove_volume(&self, volume: &Volume) -> Result<()> {
        let (folder, Some(trashed)) = (self.paths.volume(volume), self.paths.trashed(volume))
        else {
            return Ok(());
        };
        self.require_volume_root(volume)?;
        [folder.with_extension("new"), folder, trashed]
            .iter()
            .try_for_each(|place| self.remove_tree(place))
    }

    /// Fails if a used volume's pool is not mounted, which would otherwise look like an empty pool.
    fn require_volume_root(&self, volume: &Volume) -> Result<()> {
        match self
            .paths
            .volume_root(volume)
            .filter(|volume_root| volume.was_used && !volume_root.exists())
        {
            Some(volume_root) => Err(Kind::Precondition
                .because(format!("{} is missing; is its pool mounted?", volume_root.display()))),
            None => Ok(()),
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        to.parent().map_or(Ok(()), make_private)?;
        match fs::rename(from, to) {
            // A startup script may have changed the owner of the volume's top folder.
            Err(error) if self.lacks_rights(&error) => {
                HelperCommand::Rename { from: from.into(), to: to.into(), identity: self.identity }
                    .run()
            }
            other => other.doing(format!("move {}", from.display())),
        }
    }

    /// Removes a folder and its contents, without following links. Mounts exist only inside nodes,
    /// so this cannot cross into a share either.
    pub(super) fn remove_tree(&self, path: &Path) -> Result<()> {
        match fs::remove_dir_all(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) if self.lacks_rights(&error) => {
                HelperCommand::Remove { path: path.into(), identity: self.identity }.run()
            }
            other => other.doing(format!("remove {}", path.display())),
        }
    }

    /// Whether the nodes' root could do what the server's user could not.
    fn lacks_rights(&self, error: &std::io::Error) -> bool {
        error.kind() == ErrorKind::PermissionDenied && self.identity != Identity::Root
    }
}

fn require_folder(location: &Location) -> Result<()> {
    let missing = || format!("{location}, which the configuration names, is not a folder");
    location
        .folder()
        .is_some_and(Path::is_dir)
        .then_some(())
        .ok_or_else(|| Kind::Precondition.because(missing()))
}
