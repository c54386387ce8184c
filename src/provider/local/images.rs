//! The store of images. Each is a folder with its `root` and a record, and appears by a rename, so
//! it is whole or absent.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::backend::Backend;
use super::paths::{IMAGE_LINK, IMAGE_ROOT, SLURM_LINK, entries, make_private, write_json};
use super::sandbox::PROGRAM_FOLDERS;
use crate::agent::NODE_PATH;
use crate::cluster::SlurmRelease;
use crate::cluster::image::check_image_name;
use crate::error::{Error, IoContext, Kind, Result};
use crate::images::StoredImage;
use crate::words::{quoted, suggest};

const RECORD: &str = "image.json";
const DRAFT_PREFIX: &str = ".draft-";

/// A folder in which an image is being made. One that nobody has locked is a leftover.
pub(super) struct Draft {
    pub(super) folder: PathBuf,
    lock: File,
}

impl Backend {
    /// The root folder of a node's image, which is a path, a stored image's name, or absent.
    pub(super) fn image_root(&self, image: Option<&str>) -> PathBuf {
        match image.unwrap_or("/") {
            path if path.starts_with('/') => path.into(),
            name => self.paths.images().join(name).join(IMAGE_ROOT),
        }
    }

    pub(super) fn stored_image(&self, name: &str) -> Option<StoredImage> {
        check_image_name(name).ok()?;
        serde_json::from_slice(&fs::read(self.paths.images().join(name).join(RECORD)).ok()?).ok()
    }

    pub(super) fn stored_images(&self) -> Vec<StoredImage> {
        let folders = entries(&self.paths.images());
        folders.filter_map(|folder| self.stored_image(folder.file_name()?.to_str()?)).collect()
    }

    pub(super) fn check_image(&self, image: &str) -> Result<(), String> {
        if let Some(release) = SlurmRelease::of_layer(image) {
            return Err(format!(
                "{} is no whole image; use `muster-slurm: \"{}\"`",
                quoted(image),
                release.name
            ));
        }
        if !image.starts_with('/') && self.stored_image(image).is_none() {
            return Err(self.no_image(image).message);
        }
        check_root(&self.image_root(Some(image))).map_err(|why| format!("{} {why}", quoted(image)))
    }

    pub(super) fn new_draft(&self) -> Result<Draft> {
        // This lock keeps `remove_leftover_images` from seeing the draft before it has its own.
        let _all = lock(&self.paths.images())?;
        let folder = self.draft_path();
        make_private(&folder.join("scratch"))?;
        Ok(Draft { lock: lock(&folder)?, folder })
    }

    pub(super) fn publish_image(
        &self,
        draft: &Draft,
        name: &str,
        origin: String,
    ) -> Result<StoredImage> {
        let root = draft.folder.join(IMAGE_ROOT);
        if SlurmRelease::of_layer(name).is_none() {
            check_root(&root)
                .and_then(|()| check_links(&root))
                .map_err(|why| Kind::Invalid.because(format!("the image {why}")))?;
        }
        self.remove_tree(&draft.scratch())?;
        let image = StoredImage {
            name: name.into(),
            origin,
            size_bytes: size_of_tree(&root),
            has_slurm: has_slurm(&root),
            create_time: chrono::Utc::now(),
        };
        write_json(&draft.folder.join(RECORD), &image)?;
        // Without this, a power cut could leave the image half written for good.
        rustix::fs::syncfs(&draft.lock).doing("write the image")?;
        match fs::rename(&draft.folder, self.paths.images().join(name)) {
            Err(error) if error.kind() == std::io::ErrorKind::DirectoryNotEmpty => {
                Err(name_is_taken(name))
            }
            renamed => renamed.doing("store the image").map(|()| image),
        }
    }

    pub(super) fn withdraw_image(&self, name: &str) -> Result<()> {
        let folder = self.paths.images().join(name);
        if check_image_name(name).is_err() || !folder.is_dir() {
            return Err(self.no_image(name));
        }
        let root = folder.join(IMAGE_ROOT);
        let mut links = entries(&self.paths.nodes())
            .flat_map(|node| [IMAGE_LINK, SLURM_LINK].map(|it| node.join(it)));
        if links.any(|link| fs::read_link(link).is_ok_and(|target| target == root)) {
            let why = format!(
                "nodes still run on `{name}`\nhint: `muster orphan list` shows those of no cluster"
            );
            return Err(Kind::Precondition.because(why));
        }
        self.withdraw_bases(&root, || self.draft_path())?;
        fs::rename(folder, self.draft_path()).doing("remove the image")
    }

    pub(super) fn remove_leftover_images(&self) -> Result<()> {
        let all = lock(&self.paths.images())?;
        let is_draft = |folder: &PathBuf| {
            folder.file_name().is_some_and(|it| it.to_string_lossy().starts_with(DRAFT_PREFIX))
        };
        let claim = |folder: PathBuf| {
            let lock = File::open(&folder).ok().filter(|it| it.try_lock().is_ok())?;
            Some(Draft { folder, lock })
        };
        let leftovers =
            Vec::from_iter(entries(&self.paths.images()).filter(is_draft).filter_map(claim));
        drop(all);
        leftovers.iter().try_for_each(|draft| self.remove_tree(&draft.folder))
    }

    fn draft_path(&self) -> PathBuf {
        self.paths.images().join(format!("{DRAFT_PREFIX}{}", crate::ids::random()))
    }

    fn no_image(&self, name: &str) -> Error {
        let nearest = suggest(name, self.stored_images().into_iter().map(|image| image.name));
        Kind::NotFound.because(format!("the server has no image {}{nearest}", quoted(name)))
    }
}

impl Draft {
    /// A folder for files that are not part of the image.
    pub(super) fn scratch(&self) -> PathBuf {
        self.folder.join("scratch")
    }
}

pub(super) fn name_is_taken(name: &str) -> Error {
    Kind::AlreadyExists.because(format!(
        "image `{name}` already exists\nhint: choose another name, or delete it first"
    ))
}

pub(super) fn has_slurm(root: &Path) -> bool {
    ["munged", "slurmctld", "slurmd", "srun", "sshd"].into_iter().all(|it| is_installed(root, it))
}

/// Whether a node on this root would find the program.
pub(super) fn is_installed(root: &Path, name: &str) -> bool {
    // Nodes see only the host's program folders, so a link from there to `/opt` leads nowhere. In
    // an image, a link's absolute target makes sense only inside the node.
    let is_usable = |program: PathBuf| match root == Path::new("/") {
        true => program
            .canonicalize()
            .is_ok_and(|real| PROGRAM_FOLDERS.iter().any(|it| real.starts_with(root.join(it)))),
        false => program.symlink_metadata().is_ok(),
    };
    NODE_PATH.split(':').any(|folder| is_usable(root.join(&folder[1..]).join(name)))
}

pub(super) fn check_root(root: &Path) -> Result<(), String> {
    match ["usr", "etc"].into_iter().find(|name| !root.join(name).is_dir()) {
        Some(name) => Err(format!("is not a root file system: it has no folder `{name}`")),
        None => Ok(()),
    }
}

/// The server reads these from outside any node, where a link could lead it to its own files.
fn check_links(root: &Path) -> Result<(), String> {
    let folder = File::open(root).map_err(|error| format!("cannot be read: {error}"))?;
    let leads_out = |name: &&str| {
        let (flags, beneath) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::BENEATH);
        let opened = rustix::fs::openat2(&folder, *name, flags, Mode::empty(), beneath);
        opened.is_err_and(|error| error == rustix::io::Errno::XDEV)
    };
    match ["usr", "etc", "opt", "etc/passwd", "etc/group", "var/lib/dpkg"]
        .into_iter()
        .find(leads_out)
    {
        Some(name) => Err(format!("has a link at `{name}` that leads outside its root")),
        None => Ok(()),
    }
}

fn lock(folder: &Path) -> Result<File> {
    File::open(folder).and_then(|file| file.lock().map(|()| file)).doing("lock the images")
}

fn size_of_tree(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(entry) if entry.is_dir() => entries(path).map(|child| size_of_tree(&child)).sum(),
        Ok(entry) => entry.size() / entry.nlink().max(1),
        Err(_) => 0,
    }
}
