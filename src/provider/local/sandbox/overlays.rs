//! The overlays that make a node's root: a private layer over the base, a release of Slurm, and the
//! image's programs. Paths here are relative to the node's folder.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, mount};

use super::base::PROGRAM_FOLDERS;
use super::mount_trees::bind_read_only;
use crate::cluster::names::digest;
use crate::error::{IoContext, Kind, Result};
use crate::provider::local::identity::Identity;
use crate::provider::local::paths::{BASE_LINK, IMAGE_LINK, SLURM_LINK, entries};

const ALL_LAYERS: [&str; 3] = [BASE_LINK, SLURM_LINK, IMAGE_LINK];
const OWN_LAYERS: [&str; 2] = [BASE_LINK, SLURM_LINK];
const ALTERNATIVES: &str = "etc/alternatives";

/// Mounts them all at `root`.
pub fn mount_root(identity: Identity, shows_opt: bool) -> Result<()> {
    let image = Path::new(IMAGE_LINK).canonicalize().doing("find the image")?;
    let in_image =
        |mount: crate::mounts::Mount| Some(mount.point.strip_prefix(&image).ok()?.into());
    let overlays = Overlays {
        identity,
        image_mounts: crate::mounts::mounted().into_iter().filter_map(in_image).collect(),
    };
    fs::create_dir_all("root").doing("create the node's root")?;
    overlays.overlay("".as_ref(), &[BASE_LINK])?;

    // Programs that the host gains later show in `/usr`, and many are links that lead through this
    // folder. A node that restarts may have changed it without an overlay, and then keeps that.
    let follows_host =
        image == Path::new("/") && !Path::new("top.upper").join(ALTERNATIVES).exists();
    let more = shows_opt.then_some("opt").into_iter().chain(follows_host.then_some(ALTERNATIVES));
    let is_folder = |name: &&str| {
        Path::new(BASE_LINK).join(name).symlink_metadata().is_ok_and(|it| it.is_dir())
    };
    PROGRAM_FOLDERS
        .into_iter()
        .chain(more)
        .filter(is_folder)
        .try_for_each(|it| overlays.stack(it.as_ref()))
}

struct Overlays {
    identity: Identity,
    /// The mount points in the image, relative to its root.
    image_mounts: Vec<PathBuf>,
}

impl Overlays {
    /// Shows one folder of all the layers. An overlay hides what is mounted below its layers, such
    /// as WSL's GPU driver, so those mounts are added one by one.
    fn stack(&self, folder: &Path) -> Result<()> {
        let is_below = |path: &Path, top: &Path| path != top && path.starts_with(top);
        let mut below = Vec::from_iter(self.image_mounts.iter().filter(|it| is_below(it, folder)));
        if !below.is_empty() && self.identity != Identity::Root {
            // Without root, Linux refuses such a layer, since it would uncover what the mounts hide.
            self.overlay(folder, &OWN_LAYERS)?;
            let mut children = entries(&Path::new(IMAGE_LINK).join(folder));
            return children
                .try_for_each(|it| self.graft(&folder.join(it.file_name().unwrap_or_default())));
        }
        self.overlay(folder, &ALL_LAYERS)?;
        below.sort();
        below.dedup_by(|later, first| later.starts_with(first));
        below.into_iter().try_for_each(|path| self.graft(path))
    }

    /// Shows one entry of the image, unless a layer above has replaced it.
    fn graft(&self, path: &Path) -> Result<()> {
        let (source, target) = (Path::new(IMAGE_LINK).join(path), Path::new("root").join(path));
        let is_replaced = OWN_LAYERS.iter().any(|layer| hides_lower(&Path::new(layer).join(path)));
        let Some(kind) = source.symlink_metadata().ok().filter(|_| !is_replaced) else {
            return Ok(());
        };
        let what = format!("show /{}", path.display());
        if target.symlink_metadata().is_err() {
            let made = match fs::read_link(&source) {
                Ok(link) => std::os::unix::fs::symlink(link, &target),
                Err(_) if kind.is_dir() => fs::create_dir_all(&target),
                Err(_) => fs::File::create(&target).map(drop),
            };
            made.doing(&what)?;
        }
        // Not every file system can be a layer of an overlay.
        if kind.is_symlink() || (kind.is_dir() && self.stack(path).is_ok()) {
            return Ok(());
        }
        bind_read_only(&source, &target).doing(what)
    }

    fn overlay(&self, folder: &Path, layers: &[&str]) -> Result<()> {
        let lower =
            layers.iter().map(|layer| Path::new(layer).join(folder)).filter(|it| it.is_dir());
        let lower = Vec::from_iter(lower.map(|it| escaped(&it))).join(&b':');
        if lower.is_empty() {
            return Ok(());
        }
        let name = match folder.iter().count() {
            0 => "top".into(),
            1 => folder.display().to_string(),
            _ => digest(folder.as_os_str().as_bytes()),
        };
        let (upper, work) = (format!("{name}.upper"), format!("{name}.work"));
        // `volatile` skips syncing a disk that nobody will read after a crash of the machine, and
        // leaves a mark in the work folder that would stop the next mount.
        let _ = fs::remove_dir_all(&work);
        fs::create_dir_all(&upper)
            .and_then(|()| fs::create_dir(&work))
            .doing("create the node's disk")?;
        let unprivileged = if self.identity == Identity::Root { "" } else { ",userxattr" };
        let options = format!("upperdir={upper},workdir={work},volatile{unprivileged},lowerdir=");
        let options = std::ffi::CString::new([options.into_bytes(), lower].concat())
            .doing("name the layers")?;
        let at = Path::new("root").join(folder);
        mount("overlay", at, "overlay", MountFlags::NODEV, options.as_c_str()).map_err(|error| {
            Kind::Precondition.because(format!(
                "cannot mount an overlay: {error}; the data folder must be on a local file system \
                 such as ext4, XFS or Btrfs, and not itself on an overlay"
            ))
        })
    }
}

/// Whether this entry of a layer hides the same one in the layers below.
fn hides_lower(path: &Path) -> bool {
    let is_opaque = |name| rustix::fs::lgetxattr(path, name, &mut [0; 1]).is_ok();
    path.symlink_metadata().is_ok_and(|entry| !entry.is_dir())
        || ["trusted.overlay.opaque", "user.overlay.opaque"].into_iter().any(is_opaque)
}

fn escaped(path: &Path) -> Vec<u8> {
    let escape = |byte: &u8| b",:\\".contains(byte).then_some(b'\\').into_iter().chain([*byte]);
    path.as_os_str().as_bytes().iter().flat_map(escape).collect()
}
