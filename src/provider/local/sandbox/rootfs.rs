//! A node's file system: a private layer over the base and the image's programs, and its mounts.
//!
//! Paths here are relative to the node's folder until the root has changed.

use std::ffi::CStr;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::CWD;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount,
    mount_bind, mount_change, move_mount, open_tree, unmount,
};

use super::base::PROGRAM_FOLDERS;
use super::enter;
use super::spec::{Bind, BindKind, Devices, SandboxSpec};
use crate::error::{IoContext, Kind, Result};
use crate::provider::local::buckets::MOUNT_POINT;
use crate::provider::local::identity::Identity;
use crate::provider::local::paths::{BASE_LINK, IMAGE_LINK, SLURM_LINK};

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

    fs::create_dir_all("root").doing("create the node's root")?;
    overlay("top", BASE_LINK, "root", identity)?;
    for name in PROGRAM_FOLDERS.into_iter().chain(spec.shows_opt.then_some("opt")) {
        if fs::symlink_metadata(Path::new(BASE_LINK).join(name)).is_ok_and(|entry| entry.is_dir()) {
            let layers = [BASE_LINK, SLURM_LINK, IMAGE_LINK].map(|layer| format!("{layer}/{name}"));
            let lower = Vec::from_iter(layers.into_iter().filter(|it| Path::new(it).is_dir()));
            overlay(name, &lower.join(":"), &format!("root/{name}"), identity)?;
        }
    }
    mount_devices(devices, identity).doing("mount /dev")?;
    mount_kernel_views().doing("mount /proc and /sys")?;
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
        .and_then(|()| fs::create_dir("root"))
        .doing("use the data folder")?;
    overlay("usr", "/usr", "root", identity)?;
    unmount("root", UnmountFlags::empty()).doing("unmount an overlay")
}

fn keep_mounts_private() -> Result<()> {
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .doing("unshare mounts")
}

fn overlay(layer: &str, lower: &str, at: &str, identity: Identity) -> Result<()> {
    let (upper, work) = (format!("{layer}.upper"), format!("{layer}.work"));
    // `volatile` skips syncing a disk that nobody will read after a crash of the machine, and
    // leaves a mark in the work folder that would stop the next mount.
    let _ = fs::remove_dir_all(&work);
    fs::create_dir_all(&upper)
        .and_then(|()| fs::create_dir(&work))
        .doing("create the node's disk")?;
    let unprivileged = if identity == Identity::Root { "" } else { ",userxattr" };
    let options =
        format!("lowerdir={lower},upperdir={upper},workdir={work},volatile{unprivileged}");
    let options = std::ffi::CString::new(options).doing("name the layers")?;
    mount("overlay", at, "overlay", MountFlags::NODEV, options.as_c_str()).map_err(|error| {
        Kind::Precondition.because(format!(
            "cannot mount an overlay: {error}; the data folder must be on a local file system \
             such as ext4, XFS or Btrfs, and not itself on an overlay"
        ))
    })
}

fn tmpfs(at: &str, options: &CStr) -> std::io::Result<()> {
    fs::create_dir_all(at)?;
    Ok(mount("tmpfs", at, "tmpfs", SAFE, options)?)
}

fn mount_devices(devices: &Devices, identity: Identity) -> std::io::Result<()> {
    tmpfs("root/run", c"mode=755")?;
    tmpfs("root/run/lock", c"mode=1777")?;
    tmpfs("root/dev", c"mode=755")?;
    tmpfs("root/dev/shm", c"mode=1777")?;
    let in_node = |path: &Path| Path::new("root").join(path.strip_prefix("/").unwrap_or(path));
    for device in DEVICES.map(|name| Path::new("/dev").join(name)).iter().chain(&devices.passed) {
        File::create(in_node(device))?;
        mount_bind(device, in_node(device))?;
    }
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

fn mount_kernel_views() -> std::io::Result<()> {
    let inert = SAFE | MountFlags::NOEXEC;
    mount("proc", "root/proc", "proc", inert, None)?;
    mount("sysfs", "root/sys", "sysfs", inert | MountFlags::RDONLY, None)?;
    // Make these read-only, since most of their settings apply to the whole machine.
    for path in
        ["root/proc/sys", "root/proc/sysrq-trigger"].into_iter().filter(|p| Path::new(p).exists())
    {
        let tree = copy_tree(Path::new(path))?;
        set_attributes(&tree, libc::MOUNT_ATTR_RDONLY, None)?;
        move_mount(tree, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    }
    Ok(())
}

fn change_root() -> std::io::Result<()> {
    std::env::set_current_dir("root")?;
    rustix::process::pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")
}

fn copy_tree(path: &Path) -> std::io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE;
    Ok(open_tree(CWD, path, flags)?)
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

fn set_attributes(tree: &OwnedFd, attr_set: u64, id_map: Option<&OwnedFd>) -> std::io::Result<()> {
    let userns_fd = id_map.map_or(0, |namespace| namespace.as_raw_fd() as u64);
    let attributes = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd };
    let (flags, size) = (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE, size_of::<libc::mount_attr>());
    // SAFETY: the path and the attributes outlive the call, and the size is theirs.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &attributes,
            size,
        )
    };
    if result < 0 { Err(std::io::Error::last_os_error()) } else { Ok(()) }
}
