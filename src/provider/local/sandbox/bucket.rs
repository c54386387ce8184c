//! Starting a bucket's mounter (its s3fs process), and reaching that mount from a node.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;

use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::thread::{
    CapabilitySet, ThreadNameSpaceType, UnshareFlags, move_into_thread_name_spaces,
};

use super::{enter, network};
use crate::error::{IoContext, Kind, Result};
use crate::provider::local::buckets::{KEYS, MOUNT_POINT, MOUNTER};
use crate::provider::local::detached_process::DetachedProcess;
use crate::provider::local::identity::Identity;
use crate::provider::local::programs::find_program;
use crate::provider::s3fs;

/// Detaches and executes s3fs. It stays on the host's network, but joins the nodes' user namespace,
/// without which they could not use the mount.
pub fn serve(folder: &Path, network: &Path, identity: Identity, bucket: [&str; 3]) -> Result<()> {
    if identity != Identity::Root {
        move_into_thread_name_spaces(network::holder(network)?.as_fd(), ThreadNameSpaceType::USER)
            .doing("enter the network's user namespace")?;
        keep_the_right_to_mount().doing("keep the right to mount")?;
    }
    enter::unshare(UnshareFlags::NEWNS).doing("make a mount namespace")?;
    // Follow the host's unmounts, so that this namespace keeps no file system busy.
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
        .doing("unshare mounts")?;
    std::env::set_current_dir(folder).doing("enter the mounter's folder")?;

    let mut mounter = std::process::Command::new(find_program(MOUNTER).unwrap_or_default());
    // s3fs stages files in `TMPDIR` until they are uploaded, and `/tmp` is often small.
    mounter
        .args(s3fs::arguments(MOUNT_POINT.as_ref(), KEYS.as_ref(), folder, bucket))
        .env("TMPDIR", folder)
        .env("HOME", folder);
    enter::detach(&DetachedProcess::new(folder, MOUNTER))?.announce();
    Err(mounter.exec()).doing(format!("run {MOUNTER}"))
}

/// Makes `CAP_SYS_ADMIN` ambient. A process that is not root loses all other capabilities when it
/// executes a program.
fn keep_the_right_to_mount() -> rustix::io::Result<()> {
    let mut sets = rustix::thread::capabilities(None)?;
    sets.inheritable = CapabilitySet::SYS_ADMIN;
    rustix::thread::set_capabilities(None, sets)?;
    rustix::thread::configure_capability_in_ambient_set(CapabilitySet::SYS_ADMIN, true)
}

/// Returns a pidfd for the mounter. Call this before entering a PID namespace.
pub fn find(folder: &Path) -> Result<OwnedFd> {
    let found = DetachedProcess::new(folder, MOUNTER).find()?;
    found
        .map(|(_, process)| process)
        .ok_or_else(|| Kind::Unavailable.because(format!("{MOUNTER} has died")))
}

/// Runs `work` in a mounter's mount namespace, then returns to the current namespace and folder.
pub fn in_mount_namespace<T>(
    mounter: &OwnedFd,
    work: impl FnOnce() -> std::io::Result<T>,
) -> std::io::Result<T> {
    let (home, here) = (File::open("/proc/self/ns/mnt")?, File::open(".")?);
    move_into_thread_name_spaces(mounter.as_fd(), ThreadNameSpaceType::MOUNT)?;
    let result = work();
    rustix::thread::move_into_link_name_space(home.as_fd(), None)?;
    rustix::process::fchdir(here)?;
    result
}
