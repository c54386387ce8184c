//! Unpacking one layer of an image over those below it.

use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use super::enter;
use crate::error::{IoContext, Kind, Result};
use crate::images::decompressed;
use crate::provider::local::identity::Identity;
use crate::provider::local::paths::{IMAGE_ROOT, entries};
use crate::words::quoted;

/// A file of this prefix removes the file that the rest of its name names.
const WHITEOUT: &str = ".wh.";
/// A file of this name removes all that lower layers have in its folder.
const OPAQUE: &str = ".wh..wh..opq";

/// Unpacks standard input into the draft's root.
pub fn run(draft: &Path, identity: Identity) -> Result<()> {
    std::env::set_current_dir(draft).doing("enter the image's folder")?;
    enter::as_nodes_root(identity)?;
    // Each entry is checked below. This is a second guard, in case a check is ever wrong.
    rustix::process::chroot(".").doing("confine the unpacking")?;
    let root = Path::new("/").join(IMAGE_ROOT);
    fs::create_dir_all(&root).doing("create the image's root")?;
    unpack(io::stdin(), &root, identity != Identity::Single)
        .map_err(|error| Kind::Invalid.because(error.to_string()))?;
    fs::set_permissions(root, fs::Permissions::from_mode(0o755)).doing("open the image's root")
}

fn unpack(layer: impl Read, root: &Path, keeps_owners: bool) -> io::Result<()> {
    let mut archive = tar::Archive::new(decompressed(layer)?);
    archive.set_preserve_permissions(true);
    archive.set_preserve_ownerships(keeps_owners);
    let mut written = HashSet::new();
    for entry in archive.entries()? {
        let mut entry =
            entry.map_err(|_| io::Error::other("it is not a tar file, or is damaged"))?;
        let name = quoted(&entry.path()?.to_string_lossy());
        apply(&mut entry, root, &mut written).map_err(|error| {
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
            io::Error::other(format!("cannot unpack {name}: {}", causes.last().unwrap_or(&error)))
        })?;
    }
    // Reading to the end checks the compression's checksum, and lets a program that writes here finish.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

fn apply(
    entry: &mut tar::Entry<impl Read>,
    root: &Path,
    written: &mut HashSet<PathBuf>,
) -> io::Result<()> {
    let (path, kind) = (inside(root, &entry.path()?)?, entry.header().entry_type());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_special = kind.is_character_special() || kind.is_block_special() || kind.is_fifo();
    if path == root || is_special || kind.is_pax_global_extensions() {
        return Ok(());
    }
    if name == OPAQUE {
        return remove_lower(&path.with_file_name(""), written);
    }
    if let Some(hidden) = name.strip_prefix(WHITEOUT) {
        if ["", ".", ".."].contains(&hidden) {
            return Err(leads_outside());
        }
        return remove(&path.with_file_name(hidden));
    }
    if !(kind.is_dir() && path.symlink_metadata().is_ok_and(|old| old.is_dir())) {
        remove(&path)?;
    }
    written.extend(path.ancestors().map(PathBuf::from));
    match entry.link_name()?.filter(|_| kind.is_hard_link()) {
        Some(target) => {
            fs::create_dir_all(path.with_file_name(""))?;
            fs::hard_link(inside(root, &target)?, path)
        }
        None => entry.unpack_in(root).map(drop),
    }
}

/// The path of an entry in the root. Fails if its name, or a link among its folders, leads outside.
fn inside(root: &Path, name: &Path) -> io::Result<PathBuf> {
    let mut path = root.to_owned();
    for part in name.components() {
        if path.is_symlink() && !path.canonicalize().is_ok_and(|real| real.starts_with(root)) {
            return Err(leads_outside());
        }
        match part {
            Component::Normal(part) => path.push(part),
            Component::ParentDir => return Err(leads_outside()),
            _ => {}
        }
    }
    Ok(path)
}

fn leads_outside() -> io::Error {
    io::Error::other("it leads outside the image's root, so the image is refused")
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(entry) if entry.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

fn remove_lower(folder: &Path, written: &HashSet<PathBuf>) -> io::Result<()> {
    entries(folder).try_for_each(|path| match written.contains(&path) {
        true if path.is_symlink() => Ok(()),
        true => remove_lower(&path, written),
        false => remove(&path),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is a folder `a/`, a symbolic link `a -> b`, a hard link `a => b`, or a file.
    fn layer(lines: &[&str]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for line in lines {
            let (name, kind, target) = match *Vec::from_iter(line.split(' ')) {
                [name, "->", target] => (name, tar::EntryType::Symlink, target),
                [name, "=>", target] => (name, tar::EntryType::Link, target),
                _ if line.ends_with('/') => (*line, tar::EntryType::Directory, ""),
                _ => (*line, tar::EntryType::Regular, ""),
            };
            // The builder's own methods refuse the names that these tests need.
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
            header.set_entry_type(kind);
            header.set_mode(0o755);
            header.set_size(0);
            header.set_cksum();
            builder.append(&header, io::empty()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn files(folder: &Path) -> Vec<String> {
        let output = std::process::Command::new("find")
            .args([".", "!", "-type", "d"])
            .current_dir(folder)
            .output();
        let mut names = Vec::from_iter(
            String::from_utf8(output.unwrap().stdout).unwrap().lines().map(|it| it[2..].to_owned()),
        );
        names.sort();
        names
    }

    #[test]
    fn a_layer_replaces_and_removes_what_is_below_it() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let lower = [
            "gone/file",
            "opaque/old",
            "opaque/kept/old",
            "was-folder/file",
            "was-file",
            "lib -> usr",
            "usr/",
        ];
        let upper = [
            ".wh.gone",
            "opaque/kept/new",
            "opaque/.wh..wh..opq",
            "was-folder",
            "was-file/",
            "/was-file/new",
            "lib/a",
            "b => ./lib/a",
        ];
        for lines in [&lower[..], &upper] {
            unpack(&*layer(lines), &root, false).unwrap();
        }
        assert_eq!(
            files(&root),
            ["b", "lib", "opaque/kept/new", "usr/a", "was-file/new", "was-folder"]
        );
    }

    #[test]
    fn every_way_out_of_the_root_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let outside = folder.path().canonicalize().unwrap();
        fs::write(outside.join("secret"), "").unwrap();
        let absolute = format!("link -> {}", outside.display());
        for lines in [
            &["../new"][..],
            &["a/../../new"],
            &["link -> ..", "link/new"],
            &[&absolute, "link/new"],
            &["link -> ../absent", "link/new"],
            &["link -> ..", "link/.wh.secret"],
            &["link -> ..", "link/.wh..wh..opq"],
            &[".wh..."],
            &["copy => ../secret"],
            &["link -> ..", "copy => link/secret"],
        ] {
            fs::create_dir(outside.join("root")).unwrap();
            let error = unpack(&*layer(lines), &outside.join("root"), false).unwrap_err();
            assert!(error.to_string().contains("outside the image's root"), "{lines:?}: {error}");
            fs::remove_dir_all(outside.join("root")).unwrap();
            assert_eq!(files(&outside), ["secret"], "{lines:?}");
        }
    }
}
