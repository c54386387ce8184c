//! The paths of the provider's files, under `DATA/local/OWNER`.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::data_dir::write_atomically;
use crate::error::{IoContext, Result};
use crate::provider::{Location, Place, Volume};

/// The agent's socket. This and the names below are files in a node's folder.
pub const AGENT_SOCKET: &str = "agent.sock";
/// The stem of the agent's lock, pid and log files.
pub const AGENT: &str = "agent";
pub const SPEC_FILE: &str = "orders.json";
/// Lists the node's cgroups, whose paths depend on where it was started.
pub const CGROUPS_FILE: &str = "cgroups.json";
pub const SSH_ENDPOINT: &str = "ssh-endpoint";
/// Links to the lower layers. Mount options name the links, so no path needs escaping.
pub const BASE_LINK: &str = "base";
pub const SLURM_LINK: &str = "slurm";
pub const IMAGE_LINK: &str = "image";
/// The root file system in a stored image's folder.
pub const IMAGE_ROOT: &str = "root";

const FOLDERS: [&str; 10] = [
    "access",
    "addresses",
    "bases",
    "images",
    "mounters",
    "networks",
    "nodes",
    "ssh-ports",
    "trash",
    "volumes",
];

pub struct Paths {
    data_dir: PathBuf,
    root: PathBuf,
    owner: String,
}

impl Paths {
    pub fn create(data_dir: &Path, owner: &str) -> Result<Self> {
        let data_dir = data_dir.canonicalize().doing("find the data folder")?;
        let root = data_dir.join("local").join(owner);
        FOLDERS.iter().try_for_each(|folder| make_private(&root.join(folder)))?;
        Ok(Self { data_dir, root, owner: owner.into() })
    }

    /// Stores and returns `wanted` as the setting `name`. While any network exists, the stored
    /// value is kept and returned instead, since the networks were made with it.
    pub fn keep_while_in_use<T>(&self, name: &str, wanted: T, what: &str) -> Result<T>
    where
        T: Serialize + DeserializeOwned + PartialEq,
    {
        let file = self.root.join(format!("{name}.json"));
        let in_use =
            fs::read_dir(self.root.join("networks")).is_ok_and(|mut all| all.next().is_some());
        let earlier = fs::read(&file).ok().and_then(|text| serde_json::from_slice::<T>(&text).ok());
        match earlier.filter(|_| in_use) {
            Some(earlier) => {
                if earlier != wanted {
                    tracing::warn!("{what} changed; the old value holds until no cluster is left");
                }
                Ok(earlier)
            }
            None => write_json(&file, &wanted).map(|()| wanted),
        }
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    pub fn access(&self, cluster: &str) -> PathBuf {
        self.root.join("access").join(cluster)
    }

    pub fn addresses(&self) -> PathBuf {
        self.root.join("addresses")
    }

    pub fn known_mounts(&self) -> PathBuf {
        self.root.join("mounts")
    }

    pub fn locks(&self) -> PathBuf {
        self.root.join("locks")
    }

    pub fn bases(&self) -> PathBuf {
        self.root.join("bases")
    }

    pub fn images(&self) -> PathBuf {
        self.root.join("images")
    }

    pub fn network(&self, id: &str) -> PathBuf {
        self.root.join("networks").join(id)
    }

    pub fn nodes(&self) -> PathBuf {
        self.root.join("nodes")
    }

    pub fn node(&self, id: &str) -> PathBuf {
        self.nodes().join(id)
    }

    pub fn ssh_ports(&self, cluster: &str) -> PathBuf {
        self.root.join("ssh-ports").join(cluster)
    }

    pub fn mounter(&self, cluster: &str, volume: &str) -> PathBuf {
        self.root.join("mounters").join(format!("{cluster}-{volume}"))
    }

    pub fn mounted_buckets(&self, cluster: &str) -> Vec<String> {
        let id = |folder: PathBuf| {
            Some(folder.file_name()?.to_str()?.strip_prefix(cluster)?.strip_prefix('-')?.to_owned())
        };
        entries(&self.root.join("mounters")).filter_map(id).collect()
    }

    /// The folder that holds `volumes` and `trash`, or `None` for storage that Muster did not
    /// create.
    pub fn volume_root(&self, volume: &Volume) -> Option<PathBuf> {
        match &volume.place {
            Place::Own => Some(self.root.clone()),
            Place::Pool(location) => {
                Some(location.folder()?.join(format!("muster-{}", self.owner)))
            }
            Place::Folder(_) | Place::Bucket(_) => None,
        }
    }

    pub fn trashed(&self, volume: &Volume) -> Option<PathBuf> {
        Some(self.volume_root(volume)?.join("trash").join(&volume.id))
    }

    pub fn volume(&self, volume: &Volume) -> PathBuf {
        match &volume.place {
            Place::Folder(Location::Folder(path)) => path.clone(),
            _ => self
                .volume_root(volume)
                .unwrap_or(self.root.clone())
                .join("volumes")
                .join(&volume.id),
        }
    }
}

pub fn make_private(folder: &Path) -> Result<()> {
    let what = format!("create {}", folder.display());
    DirBuilder::new().recursive(true).mode(0o700).create(folder).doing(what)
}

pub fn write_json(file: &Path, value: &impl Serialize) -> Result<()> {
    write_atomically(file, &serde_json::to_vec(value).doing("encode a record")?, 0o600)
}

/// The paths in a folder; none if it cannot be read.
pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Points `link` at `target`, whatever it pointed at before.
pub fn relink(link: &Path, target: &Path) -> Result<()> {
    let _ = fs::remove_file(link);
    std::os::unix::fs::symlink(target, link).doing(format!("create {}", link.display()))
}
