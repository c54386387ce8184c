//! Making a pod's container look like a machine, before the agent runs anything in it.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use rustix::mount::{UnmountFlags, unmount};
use rustix::thread::{CapabilitySet, UnshareFlags};

use crate::agent::{ENVIRONMENT_FILE, GPU_FOLDER};
use crate::provider::cgroup_namespace::{Hierarchy, MOUNTS, is_unified, lay_out, mount_all};

/// Variables that the runtime sets, and that say nothing about the image.
const NOT_FOR_JOBS: [&str; 5] = ["HOME", "HOSTNAME", "NVIDIA_VISIBLE_DEVICES", "PWD", "TERM"];
/// Slurm takes a little more than this for one variable from a task prolog.
const MAX_VARIABLE_BYTES: usize = 4000;

/// Links each declared GPU to its device file. A GPU that the device plugin did not provide gets a
/// placeholder link, so that the health check finds it missing.
pub fn link_gpus(declared: u32) -> io::Result<()> {
    let numbered = |folder: &str, prefix: &str| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let number =
            |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok();
        let mut numbers: Vec<u32> = entries.filter_map(number).collect();
        numbers.sort();
        Vec::from_iter(numbers.iter().map(|number| format!("{folder}/{prefix}{number}")))
    };
    // Other makers' GPUs have only a render node.
    let given = Some(numbered("/dev", "nvidia")).filter(|it| !it.is_empty());
    let given = given.unwrap_or_else(|| numbered("/dev/dri", "renderD"));
    fs::create_dir_all(GPU_FOLDER)?;
    (0..declared as usize).try_for_each(|index| {
        symlink(
            given.get(index).map_or("/dev/null", String::as_str),
            format!("{GPU_FOLDER}/gpu{index}"),
        )
    })
}

/// Replaces the runtime's read-only view of the container's cgroups with a writable one.
pub fn take_over_cgroups() -> io::Result<()> {
    let hierarchies = Hierarchy::all();
    // SAFETY: the only unsafe flag is FILES.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWCGROUP) }?;
    unmount(MOUNTS, UnmountFlags::DETACH)?;
    mount_all(&hierarchies)?;
    if is_unified() { lay_out(MOUNTS.as_ref()) } else { Ok(()) }
}

pub fn has_gpus_on_cgroup_v1() -> bool {
    !is_unified()
        && fs::read_link(format!("{GPU_FOLDER}/gpu0")).is_ok_and(|it| it != Path::new("/dev/null"))
}

pub fn share_environment(secrets: Option<&[String]>, nests_containers: bool) -> io::Result<()> {
    let line = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        let (name, value) = (name.to_str()?, value.to_str()?);
        let is_shell_name = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let is_public =
            secrets.map_or(name.ends_with("PATH"), |all| all.iter().all(|it| it != name));
        let is_for_jobs =
            is_public && !NOT_FOR_JOBS.contains(&name) && !name.starts_with("KUBERNETES_");
        let fits = !value.contains('\n') && name.len() + value.len() < MAX_VARIABLE_BYTES;
        (is_shell_name && is_for_jobs && fits).then(|| format!("{name}={value}\n"))
    };
    Path::new(ENVIRONMENT_FILE).parent().map_or(Ok(()), fs::create_dir_all)?;
    // Without FUSE, Apptainer cannot mount an image, and must be told to unpack it.
    let unpacks = (nests_containers && !Path::new("/dev/fuse").exists())
        .then(|| "APPTAINER_UNSQUASH=1\n".into());
    fs::write(
        ENVIRONMENT_FILE,
        String::from_iter(std::env::vars_os().filter_map(line).chain(unpacks)),
    )
}

/// Drops these for this process, which must have one thread, and for all that it starts.
pub fn drop_capabilities(names: &[String]) -> rustix::io::Result<()> {
    let mut sets = rustix::thread::capabilities(None)?;
    for capability in names.iter().filter_map(|name| CapabilitySet::from_name(name)) {
        rustix::thread::remove_capability_from_bounding_set(capability)?;
        for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
            set.remove(capability);
        }
    }
    rustix::thread::set_capabilities(None, sets)
}
