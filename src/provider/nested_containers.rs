//! What a job needs of its node in order to start a container without root.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use rustix::mount::{MountFlags, mount};

const FOLDER: &str = "run/muster-whole-proc/proc";

/// Linux lets a user namespace mount `/proc` only if the node has a `/proc` with no part covered.
/// This mounts one, in a folder that only root can enter.
pub fn allow_mounting_proc(root: &Path) -> std::io::Result<()> {
    let folder = root.join(FOLDER);
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    Ok(mount("proc", folder, "proc", flags, None)?)
}
