//! A node's file system: a private layer over the base and the image's programs, and its mounts.
//!
//! Paths here are relative to the node's folder until the root has changed.

use std::ffi::CStr;
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode};
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, UnmountFlags, mount, mount_bind,
    mount_change, move_mount, unmount,
};

use super::mount_trees::{bind_read_only, copy_tree, set_attributes};
use super::spec::{Bind, BindKind, Devices, SandboxSpec};
use super::{enter, overlays};
use crate::error::{IoContext, Kind, Result};
use crate::provider::local::buckets::{FUSE, MOUNT_POINT};
use crate::provider::local::identity::Identity;
use crate::provider::local::paths::{BASE_LINK, IMAGE_LINK};
use crate::provider::nested_containers::allow_mounting_proc;

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];
const SAFE: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// Builds the node's file system and makes it this process's root.
///
/// `mounters` has an entry for each bind, with a pidfd for each bucket. `admin_map` is the user
/// namespace through which writable host folders are seen, if they need one.
pub fn enter(
    spec: &SandboxSpec,
    mounters: Vec<Option<OwnedFd>>,
    admin_map: Option<OwnedFd>,
) -> Result<()> {
    let &SandboxSpec { identity, ref devices, ref binds, ref hidden, .. } = spec;
    keep_mounts_private()?;
    let trees =
        binds.iter().zip(mounters).map(|(bind, mounter)| detach(bind, mounter, admin_map.as_ref()));
    let trees = trees.collect::<Result<Vec<_>>>()?;
    enter::become_root(identity)?;

    overlays::mount_root(identity, spec.shows_opt)?;
    mount_devices(devices, identity).doing("mount /dev")?;
    let has_cgroups = spec.cgroup.as_ref().is_some_and(|it| it.jobs.is_some());
    mount_kernel_views(has_cgroups).doing("mount /proc and /sys")?;
    change_root().doing("change the root")?;

    // Attach the binds after the root has changed, so that a link in a share resolves in the node
    // and not on the host.
    for (bind, tree) in binds.iter().zip(trees) {
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
        fs::create_dir_all(&bind.at)
            .and_then(|()| Ok(move_mount(tree, "", CWD, &bind.at, flags)?))
            .doing(format!("mount {}", bind.at.display()))?;
    }
    for path in hidden {
        mount("tmpfs", path, "tmpfs", SAFE | MountFlags::RDONLY, c"mode=755")
            .doing("hide the data folder")?;
    }
    Ok(())
}

pub fn probe(folder: &Path, identity: Identity) -> Result<()> {
    enter::unshare(rustix::thread::UnshareFlags::NEWNS).doing("make a mount namespace")?;
    keep_mounts_private()?;
    std::env::set_current_dir(folder)
        .and_then(|()| fs::create_dir_all(Path::new(BASE_LINK).join("usr")))
        .and_then(|()| symlink("/", IMAGE_LINK))
        .doing("use the data folder")?;
    overlays::mount_root(identity, false)?;
    unmount("root", UnmountFlags::DETACH).doing("unmount an overlay")
}

fn keep_mounts_private() -> Result<()> {
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .doing("unshare mounts")
}

fn tmpfs(at: &str, options: &CStr) -> std::io::Result<()> {
    fs::create_dir_all(at)?;
    Ok(mount("tmpfs", at, "tmpfs", SAFE, options)?)
}

fn mount_devices(devices: &Devices, identity: Identity) -> std::io::Result<()> {
    tmpfs("root/run", c"mode=755")?;
    tmpfs("root/run/lock", c"mode=1777")?;
    mount("tmpfs", "root/dev", "tmpfs", MountFlags::NOSUID, c"mode=755")?;
    tmpfs("root/dev/shm", c"mode=1777")?;
    let in_node = |path: &Path| Path::new("root").join(path.strip_prefix("/").unwrap_or(path));
    for device in DEVICES.map(|name| Path::new("/dev").join(name)).iter().chain(&devices.passed) {
        File::create(in_node(device))?;
        mount_bind(device, in_node(device))?;
    }
    add_fuse(&in_node(FUSE.as_ref()), identity)?;
    let gpu_folder = in_node(crate::agent::GPU_FOLDER.as_ref());
    fs::create_dir(&gpu_folder)?;
    for (index, device) in devices.gpus.iter().enumerate() {
        symlink(device, gpu_folder.join(format!("gpu{index}")))?;
    }
    fs::create_dir("root/dev/pts")?;
    // An sshd without root can use only a terminal that already belongs to the group `tty`.
    let options = match identity {
        Identity::Single => c"newinstance,ptmxmode=666,mode=620",
        _ => c"newinstance,ptmxmode=666,mode=620,gid=5",
    };
    mount("devpts", "root/dev/pts", "devpts", MountFlags::NOSUID, options)?;
    DEVICE_LINKS.iter().try_for_each(|(name, target)| symlink(target, format!("root/dev/{name}")))
}

/// Apptainer mounts its images through FUSE.
fn add_fuse(at: &Path, identity: Identity) -> std::io::Result<()> {
    let Ok(device) = fs::metadata(FUSE) else { return Ok(()) };
    if identity != Identity::Root {
        return File::create(at).and_then(|_| Ok(mount_bind(FUSE, at)?));
    }
    // A host without udev leaves its own for root alone.
    rustix::fs::mknodat(CWD, at, FileType::CharacterDevice, Mode::empty(), device.rdev())?;
    fs::set_permissions(at, fs::Permissions::from_mode(0o666))
}

fn mount_kernel_views(has_cgroups: bool) -> std::io::Result<()> {
    let inert = SAFE | MountFlags::NOEXEC;
    mount("proc", "root/proc", "proc", inert, None)?;
    allow_mounting_proc("root".as_ref())?;
    mount("sysfs", "root/sys", "sysfs", inert | MountFlags::RDONLY, None)?;
    // crun insists on a file system here, even if the node has no cgroups.
    if !has_cgroups {
        mount("tmpfs", "root/sys/fs/cgroup", "tmpfs", inert | MountFlags::RDONLY, c"mode=755")?;
    }
    // Make these read-only, since most of their settings apply to the whole machine.
    for path in
        ["root/proc/sys", "root/proc/sysrq-trigger"].into_iter().filter(|p| Path::new(p).exists())
    {
        bind_read_only(path.as_ref(), path.as_ref())?;
    }
    Ok(())
}

fn change_root() -> std::io::Result<()> {
    std::env::set_current_dir("root")?;
    rustix::process::pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")
}

/// A copy of the source's mounts that is attached nowhere yet.
fn detach(bind: &Bind, mounter: Option<OwnedFd>, admin_map: Option<&OwnedFd>) -> Result<OwnedFd> {
    let at = bind.at.display();
    let tree = match mounter {
        Some(mounter) => super::bucket::in_mount_namespace(&mounter, || {
            copy_tree(&bind.source.join(MOUNT_POINT))
        }),
        None => copy_tree(&bind.source),
    };
    let tree = tree.doing(format!("open the storage for {at}"))?;
    let read_only = if bind.kind == BindKind::ReadOnly { libc::MOUNT_ATTR_RDONLY } else { 0 };
    let safe = libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
    set_attributes(&tree, safe | read_only, None).doing(format!("restrict {at}"))?;
    if bind.kind == BindKind::Writable && admin_map.is_some() {
        set_attributes(&tree, libc::MOUNT_ATTR_IDMAP, admin_map).map_err(|error| {
            Kind::Precondition.because(format!(
                "cannot let `admin` write to {at}: its file system has no id-mapped mounts \
                 ({error}); run the server as an ordinary user, which needs none"
            ))
        })?;
    }
    Ok(tree)
}
