//! The base layer: what nodes see of an image besides its programs.
//!
//! It is an allow-list. It takes from `/etc` only what anyone may read, and from `/var` only the
//! package database, so the image's secrets, homes and services' data never appear in a node.

use std::collections::VecDeque;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::Path;

use crate::cluster::user::is_system_id;
use crate::error::{IoContext, Result};
use crate::provider::local::identity::Identity;
use crate::provider::local::paths::entries;

/// Folders that nodes see directly from the image. On most systems the others are links into `usr`.
pub const PROGRAM_FOLDERS: [&str; 7] = ["usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32"];

#[rustfmt::skip]
const EMPTY_FOLDERS: &[&str] = &[
    "dev", "home", "mnt", "opt", "proc", "root", "run", "srv", "sys", "tmp", "var/cache/apt",
    "var/cache/debconf", "var/empty/sshd", "var/lib/apt/lists", "var/lib/empty", "var/log/apt",
    "var/spool", "var/tmp",
];
/// Enough for a desktop's `/usr`. A CI runner's can have many times more, and take minutes to read.
const MAX_COPIED_FOLDERS: usize = 20_000;

/// Entries of `/etc` that are not copied, since they describe the image's own machine or Slurm.
#[rustfmt::skip]
const NOT_FROM_ETC: &[&str] = &[
    "fstab", "group", "group-", "hostname", "hosts", "machine-id", "munge", "nsswitch.conf",
    "passwd", "passwd-", "resolv.conf", "slurm", "subgid", "subuid",
];

/// ssh refuses to include a file that is not root's, and without root nothing in `/usr` is.
const SSH_INCLUDES: [&str; 2] = ["etc/crypto-policies/back-ends", "etc/ssh/ssh_config.d"];

pub fn build(image: &Path, slurm: Option<&Path>, base: &Path, identity: Identity) -> Result<()> {
    let draft = base.with_extension("new");
    let built = fill(image, &draft, identity).and_then(|()| {
        slurm.map_or(Ok(()), |layer| prefer_layer(image, layer, &draft))?;
        // The layer is only a cache, but without this sync a power cut could leave it half written
        // for good.
        rustix::fs::syncfs(fs::File::open(&draft)?)?;
        fs::rename(&draft, base)
    });
    let _ = fs::remove_dir_all(&draft);
    built.doing(format!("build a base layer from {}", image.display()))
}

fn fill(image: &Path, base: &Path, identity: Identity) -> io::Result<()> {
    EMPTY_FOLDERS.iter().try_for_each(|folder| fs::create_dir_all(base.join(folder)))?;
    for folder in ["tmp", "var/tmp"] {
        fs::set_permissions(base.join(folder), Permissions::from_mode(0o1777))?;
    }
    symlink("/run", base.join("var/run"))?;
    symlink("/run/lock", base.join("var/lock"))?;

    for name in PROGRAM_FOLDERS {
        let (from, to) = (image.join(name), base.join(name));
        match fs::read_link(&from) {
            Ok(target) => symlink(target, to)?,
            Err(_) if !from.is_dir() => {}
            Err(_) if identity == Identity::Root => fs::create_dir(to)?,
            // Without root, an overlay takes new files only in folders that the node's root owns.
            Err(_) => copy_folders(&from, &to)?,
        }
    }
    let etc = image.join("etc");
    let describes_the_image = |path: &Path| NOT_FROM_ETC.iter().any(|name| path == etc.join(name));
    copy_public(&etc, &base.join("etc"), &|entry| !describes_the_image(&entry.path()))?;
    if image.join("var/lib/dpkg").is_dir() {
        copy_public(&image.join("var/lib/dpkg"), &base.join("var/lib/dpkg"), &|_| true)?;
    }
    if identity != Identity::Root {
        SSH_INCLUDES
            .iter()
            .try_for_each(|folder| copy_linked_files(image, &base.join(folder), folder))?;
    }
    write_accounts(&etc, &base.join("etc"), identity)
}

/// Replaces each link into the image's `/usr` with a copy of its file.
fn copy_linked_files(image: &Path, copy: &Path, folder: &str) -> io::Result<()> {
    let usr = image.join("usr").canonicalize()?;
    for link in entries(copy) {
        let Ok(target) = fs::read_link(&link) else { continue };
        let in_image =
            target.strip_prefix("/").map_or(image.join(folder).join(&target), |it| image.join(it));
        if let Ok(real) = in_image.canonicalize()
            && real.starts_with(&usr)
            && let Ok(text) = fs::read(real)
        {
            fs::remove_file(&link).and_then(|()| fs::write(&link, text))?;
        }
    }
    Ok(())
}

/// Hides the image's own Slurm wherever `PATH` would find it before the layer's, as in `/usr/local`.
fn prefer_layer(image: &Path, layer: &Path, base: &Path) -> io::Result<()> {
    let programs =
        ["usr/sbin", "usr/bin"].into_iter().flat_map(|folder| entries(&layer.join(folder)));
    for program in programs.filter_map(|it| it.strip_prefix(layer).map(Path::to_owned).ok()) {
        for folder in ["usr/local/sbin", "usr/local/bin"] {
            let rival = Path::new(folder).join(program.file_name().unwrap_or_default());
            if image.join(&rival).symlink_metadata().is_ok() {
                fs::create_dir_all(base.join(folder))?;
                symlink(Path::new("/").join(&program), base.join(rival))?;
            }
        }
    }
    Ok(())
}

/// Copies a tree without its files, the folders nearest to the top first.
fn copy_folders(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    let (mut queue, mut count) = (VecDeque::from([(from.to_owned(), to.to_owned())]), 0);
    while let Some((from, to)) = queue.pop_front() {
        // A folder that cannot be read is made all the same: sshd refuses one that is not root's.
        let children = fs::read_dir(from).into_iter().flatten().flatten();
        for entry in children.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())) {
            count += 1;
            if count > MAX_COPIED_FOLDERS {
                return Ok(());
            }
            let copy = to.join(entry.file_name());
            let others_may = entry.metadata().map_or(0, |it| it.permissions().mode() & 0o005);
            fs::DirBuilder::new().mode(0o700 | others_may << 3 | others_may).create(&copy)?;
            queue.push_back((entry.path(), copy));
        }
    }
    Ok(())
}

fn copy_public(from: &Path, to: &Path, wanted: &dyn Fn(&fs::DirEntry) -> bool) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)?.flatten().filter(wanted) {
        let Ok(metadata) = entry.metadata() else { continue };
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        let mode = metadata.permissions().mode();
        if metadata.is_symlink() {
            symlink(fs::read_link(from)?, to)?;
        } else if metadata.is_dir() && mode & 0o005 == 0o005 {
            copy_public(&from, &to, wanted)?;
        } else if metadata.is_file() && mode & 0o004 != 0 {
            fs::copy(from, to)?;
        }
    }
    Ok(())
}

/// Writes the account files with the image's system accounts, and none of its personal ones.
fn write_accounts(from: &Path, etc: &Path, identity: Identity) -> io::Result<()> {
    let system_rows = |file: &str| -> io::Result<Vec<Vec<String>>> {
        let text = String::from_utf8_lossy(&fs::read(from.join(file))?).into_owned();
        let rows = text.lines().map(|line| line.split(':').map(String::from).collect::<Vec<_>>());
        Ok(rows.filter(|row| row.len() >= 4 && row[2].parse().is_ok_and(is_system_id)).collect())
    };
    let mut users = system_rows("passwd")?;
    // sshd needs this account, which an image without an sshd of its own lacks.
    if !users.iter().any(|row| row[0] == "sshd") {
        let mut uids = (100..1000).rev().map(|uid| uid.to_string());
        let uid = uids.find(|uid| users.iter().all(|row| row[2] != *uid)).unwrap_or_default();
        users.push(
            ["sshd", "*", &uid, "65534", "", "/run/sshd", "/usr/sbin/nologin"]
                .map(String::from)
                .into(),
        );
    }
    let users = users.iter().map(|row| format!("{}:*:{}\n", row[0], row[2..].join(":")));
    let groups = system_rows("group")?;
    // With one gid, sshd could not give a terminal to the `tty` group, and would refuse to open it.
    let groups = groups.iter().filter(|row| identity != Identity::Single || row[0] != "tty");
    let groups = groups.map(|row| format!("{}:*:{}:\n", row[0], row[2]));

    fs::write(etc.join("passwd"), users.collect::<String>())?;
    fs::write(etc.join("group"), groups.collect::<String>())?;
    fs::write(
        etc.join("nsswitch.conf"),
        "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n",
    )
}
