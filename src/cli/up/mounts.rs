//! `--mount`: the labels that show folders of this machine, and the Pythons that they need, on nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::cli::input::active_environment;
use crate::cli::output::note;
use crate::cluster::label;

type Labels = BTreeMap<String, String>;

/// Folders of this machine, by where nodes are to have them.
#[derive(Default)]
pub struct Mounts(BTreeMap<PathBuf, PathBuf>);

impl Mounts {
    /// Reads arguments of the form `SRC[:DST]`.
    pub fn parse(arguments: &[PathBuf]) -> Result<Self> {
        let mut mounts = Self::default();
        for argument in arguments {
            // A folder's own name may hold a colon.
            let split =
                argument.to_str().filter(|_| !argument.exists()).and_then(|it| it.rsplit_once(':'));
            let source = split.map_or(&**argument, |(source, _)| source.as_ref());
            let real = source
                .canonicalize()
                .with_context(|| format!("cannot mount {}", source.display()))?;
            if rustix::process::geteuid().is_root()
                && std::os::unix::fs::MetadataExt::uid(&real.metadata()?) != 0
            {
                note(format!(
                    "warning: {} is not root's, so jobs may be unable to write there; run Muster as its owner",
                    real.display()
                ));
            }
            if let Some((_, at)) = split {
                ensure!(
                    at.starts_with('/'),
                    "in `--mount SRC:DST`, DST must be an absolute path, not `{at}`"
                );
                mounts.add(Path::new(at).components().collect(), real)?;
                continue;
            }
            // Behind a symlink, the shell's `$PWD` differs from the real path. Scripts use both, so
            // mount both.
            let pwd = std::env::var_os("PWD").map(PathBuf::from).unwrap_or_default();
            let typed: PathBuf = pwd.join(source).components().collect();
            let is_plain = typed.is_absolute() && !typed.iter().any(|part| part == "..");
            if is_plain && typed != real && typed.canonicalize().is_ok_and(|path| path == real) {
                mounts.add(typed.clone(), typed)?;
            }
            mounts.add(real.clone(), real)?;
        }
        Ok(mounts)
    }

    fn add(&mut self, at: PathBuf, source: PathBuf) -> Result<()> {
        let other = self.0.insert(at.clone(), source.clone());
        ensure!(
            other.is_none_or(|it| it == source),
            "two folders cannot both be at {}",
            at.display()
        );
        Ok(())
    }

    /// Adds these mounts to a cluster's. Each takes the place of any at the same path.
    pub fn apply(&self, labels: &mut Labels) -> Result<()> {
        for (at, source) in &self.0 {
            let present =
                mount_points(labels).into_iter().find(|(_, known)| known == at).map(|(key, _)| key);
            let key = match present {
                Some(key) if key.starts_with(label::MOUNT) => key,
                read_only => {
                    read_only.and_then(|key| labels.remove(&key));
                    unused_key(labels, label::MOUNT)
                }
            };
            let point_key = key.replacen(label::MOUNT, label::MOUNT_POINT, 1);
            labels.remove(&point_key);
            labels.extend((at != source).then_some((point_key, text(at)?)));
            labels.insert(key, text(source)?);
        }
        let active = active_environment().map(|(_, path)| path).filter(|_| !self.0.is_empty());
        let pythons = self.0.values().chain(&active).flat_map(|folder| linked_pythons(folder));
        for folder in BTreeSet::from_iter(pythons.chain(active.clone())) {
            if !is_shown(labels, &folder) {
                note(format!(
                    "Also showing {}, read-only, which a virtualenv needs.",
                    folder.display()
                ));
                labels.insert(unused_key(labels, label::READ_ONLY_MOUNT), text(&folder)?);
            }
        }
        Ok(())
    }
}

/// Whether a cluster with these labels has something at this path that comes from this machine.
pub fn is_shown(labels: &Labels, path: &Path) -> bool {
    path.starts_with("/usr") || mount_points(labels).iter().any(|(_, at)| path.starts_with(at))
}

/// The key of each label that mounts a folder, and where nodes have that folder.
fn mount_points(labels: &Labels) -> Vec<(String, PathBuf)> {
    let is_mount =
        |key: &&String| key.starts_with(label::MOUNT) || key.starts_with(label::READ_ONLY_MOUNT);
    let point = |key: &String| {
        labels.get(&key.replacen(label::MOUNT, label::MOUNT_POINT, 1)).unwrap_or(&labels[key])
    };
    labels.keys().filter(is_mount).map(|key| (key.clone(), point(key).into())).collect()
}

pub fn unused_key(labels: &Labels, prefix: &str) -> String {
    (1..)
        .map(|number| format!("{prefix}{number}"))
        .find(|key| !labels.contains_key(key))
        .unwrap_or_default()
}

fn text(path: &Path) -> Result<String> {
    Ok(path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))?.into())
}

/// The Python installations that the virtualenvs in a folder link to. pyenv, uv and conda install
/// them under home folders, which nodes do not see.
fn linked_pythons(folder: &Path) -> Vec<PathBuf> {
    let children = |folder: &Path| {
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let mut found = Vec::new();
    for environment in children(folder).chain([folder.to_owned()]) {
        let Ok(settings) = std::fs::read_to_string(environment.join("pyvenv.cfg")) else {
            continue;
        };
        let home =
            settings.lines().find_map(|line| line.strip_prefix("home = ")).map(PathBuf::from);
        let real_home = environment
            .join("bin/python")
            .canonicalize()
            .ok()
            .and_then(|python| python.parent().map(Path::to_owned));
        let prefixes = home.iter().chain(&real_home).filter_map(|bin| bin.parent());
        // A checkout's `pyvenv.cfg` can name any folder, so mount only a real Python installation.
        let is_python = |prefix: &&Path| {
            prefix.parent().is_some()
                && children(&prefix.join("lib")).any(|lib| lib.join("os.py").is_file())
        };
        found.extend(prefixes.filter(is_python).map(Path::to_owned));
    }
    found
}
