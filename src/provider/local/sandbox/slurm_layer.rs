//! Making a layer from Debian's packages that gives any root one release of Slurm.
//!
//! The layer's programs get their own loader and libraries, in a folder that nothing else looks in.
//! So they run on any distribution, and jobs see only the root's own libraries.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::enter;
use crate::error::{IoContext, Kind, Result};
use crate::images::debian::{Package, for_each_entry};
use crate::provider::local::identity::Identity;
use crate::provider::local::paths::{IMAGE_ROOT, entries};
use crate::words::last_lines;

#[rustfmt::skip]
pub const SLURM_PACKAGES: [&str; 12] = [
    "slurmctld", "slurmd", "slurm-client", "slurmdbd", "slurmrestd", "slurm-wlm-basic-plugins",
    "slurm-wlm-jwt-plugin", "slurm-wlm-mysql-plugin",
    "munge", "openssh-server", "mariadb-server-core", "patchelf",
];
const RUNTIME: &str = "usr/lib/slurm-runtime";
const BINARY_FOLDERS: [&str; 3] = ["usr/bin", "usr/sbin", "usr/lib/openssh"];
/// MariaDB's tables and messages are in one of these, depending on its version.
const MARIADB_FOLDERS: [&str; 2] = ["usr/share/mysql", "usr/share/mariadb"];
const PATCHELF: &str = "../scratch/patchelf";

fn library_folder() -> String {
    format!("lib/{}-linux-gnu", std::env::consts::ARCH)
}

fn plugin_folder() -> String {
    format!("usr/{}/slurm-wlm", library_folder())
}

pub fn build(draft: &Path, packages: &[Package], identity: Identity) -> Result<()> {
    let files = packages
        .iter()
        .map(|it| File::open(&it.file))
        .collect::<io::Result<Vec<_>>>()
        .doing("read a package")?;
    std::env::set_current_dir(draft).doing("enter the image's folder")?;
    enter::as_nodes_root(identity)?;
    fs::create_dir(IMAGE_ROOT)
        .and_then(|()| std::env::set_current_dir(IMAGE_ROOT))
        .doing("create the layer")?;
    for (Package { name, .. }, file) in packages.iter().zip(files) {
        for_each_entry(file, u64::MAX, |path, entry| match destination(name, path) {
            Some(to) if !entry.header().entry_type().is_dir() => write(entry, &to),
            _ => Ok(()),
        })
        .doing(format!("unpack the package {name}"))?;
    }
    // Debian's alternatives would make these links.
    for program in
        entries("usr/sbin".as_ref()).chain(entries("usr/bin".as_ref())).collect::<Vec<_>>()
    {
        if let Some(usual) = program.to_str().and_then(|it| it.strip_suffix("-wlm")) {
            symlink(program.file_name().unwrap_or_default(), usual)
                .doing(format!("create {usual}"))?;
        }
    }
    use_own_libraries()?;
    // Plugins and tables of another version, in the root below, must not show through.
    let attribute =
        if identity == Identity::Root { "trusted.overlay.opaque" } else { "user.overlay.opaque" };
    for folder in MARIADB_FOLDERS.into_iter().chain([&*plugin_folder()]) {
        fs::create_dir_all(folder).doing(format!("create {folder}"))?;
        rustix::fs::setxattr(folder, attribute, b"y", rustix::fs::XattrFlags::empty())
            .doing(format!("make {folder} opaque"))?;
    }
    Ok(())
}

/// Where a package's file goes in the layer, if it is needed.
fn destination(package: &str, path: &Path) -> Option<PathBuf> {
    let (folder, name) = (path.parent()?, path.file_name()?.to_str()?);
    if path.iter().any(|part| part == "..") {
        return None;
    }
    if folder.strip_prefix("usr").unwrap_or(folder) == Path::new(&library_folder()) {
        return name.contains(".so").then(|| Path::new(RUNTIME).join(name));
    }
    let is_program = BINARY_FOLDERS.iter().any(|it| folder == *it);
    let is_needed = match package {
        "patchelf" => return (is_program && name == package).then(|| PATCHELF.into()),
        "openssh-server" => is_program && name.starts_with("sshd"),
        "mariadb-server-core" => {
            (is_program && name == "mariadbd")
                || MARIADB_FOLDERS.iter().any(|it| path.starts_with(it))
        }
        _ => {
            folder == Path::new(&plugin_folder())
                || (is_program && SLURM_PACKAGES.contains(&package))
        }
    };
    is_needed.then(|| path.into())
}

fn write(entry: &mut tar::Entry<impl Read>, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to.with_file_name(""))?;
    match entry.link_name()? {
        // All libraries are in one folder now, and Debian's hard links are within a folder.
        Some(target) if to.starts_with(RUNTIME) || entry.header().entry_type().is_hard_link() => {
            let name = target.file_name().filter(|name| Some(*name) != to.file_name());
            name.map_or(Ok(()), |name| symlink(name, to))
        }
        _ => entry.unpack(to).map(drop),
    }
}

/// Points the programs at the layer's loader and libraries. A `DT_RPATH` serves the plugins too,
/// provided that they have no run path of their own.
fn use_own_libraries() -> Result<()> {
    let is_loader = |path: &PathBuf| {
        path.file_name().is_some_and(|it| it.to_string_lossy().starts_with("ld-linux"))
    };
    let loader = entries(RUNTIME.as_ref()).find(is_loader);
    let loader =
        loader.ok_or_else(|| Kind::Precondition.because("Debian's packages have no loader"))?;
    let patch = |options: &[&str], folders: &[&str]| {
        let files =
            folders.iter().flat_map(|folder| entries(folder.as_ref())).filter(|it| is_elf(it));
        let mut patchelf = Command::new(&loader);
        let output =
            patchelf.args(["--library-path", RUNTIME, PATCHELF]).args(options).args(files).output();
        let output = output.doing("run patchelf; is the data folder mounted `noexec`?")?;
        if !output.status.success() {
            let said = last_lines("it said", &String::from_utf8_lossy(&output.stderr));
            return Err(Kind::Precondition.because(format!("patchelf failed{said}")));
        }
        Ok(())
    };
    let plugins = plugin_folder();
    patch(&["--remove-rpath"], &[&plugins])?;
    patch(&["--set-interpreter", &format!("/{}", loader.display())], &BINARY_FOLDERS)?;
    patch(&["--force-rpath", "--set-rpath", &format!("/{RUNTIME}:/{plugins}")], &BINARY_FOLDERS)
}

fn is_elf(path: &Path) -> bool {
    let mut start = [0; 4];
    !path.is_symlink()
        && File::open(path).and_then(|mut it| it.read_exact(&mut start)).is_ok()
        && start == *b"\x7fELF"
}
