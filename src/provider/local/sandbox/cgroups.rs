//! Making a node's cgroups, and showing the node its part of them.
//!
//! The group `muster-ID` has the node's limits, and the node cannot see it. Its child `node` is the
//! root of the node's cgroup namespace.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::spec::CgroupSpec;
use crate::error::{IoContext, Result};
use crate::provider::JobCgroups;
use crate::provider::cgroup_namespace::{
    Hierarchy, MOUNTS, enable_controllers, lay_out, mount_all,
};
use crate::provider::local::paths::{CGROUPS_FILE, entries, write_json};

/// Extra memory for a node's daemons, so that jobs can have all that the machine type declares.
const HEADROOM_MIB: i64 = 256;
/// Where the script that confines jobs looks for the hierarchies.
const SCRIPTS_FOLDER: &str = "/run/muster/cgroup";

pub struct NodeCgroups {
    hierarchies: Vec<Hierarchy>,
    /// The group `muster-ID` in each hierarchy.
    groups: Vec<PathBuf>,
    jobs: Option<JobCgroups>,
}

impl NodeCgroups {
    /// Creates the groups, records them in the current folder, and moves this process into them.
    pub fn join(spec: &CgroupSpec, cpus: &[u32]) -> Result<Self> {
        let hierarchies = Hierarchy::all();
        // On version 2, the server's own group has processes, and so no children with limits.
        let parent = |it: &Hierarchy| match it.is_unified() && !spec.is_in_scope {
            true => MOUNTS.into(),
            false => it.own.clone(),
        };
        let groups = Vec::from_iter(hierarchies.iter().map(|it| parent(it).join(&spec.name)));
        write_json(&Path::new(".").join(CGROUPS_FILE), &groups)?;
        let cpus = Vec::from_iter(cpus.iter().map(u32::to_string)).join(",");
        for (hierarchy, group) in hierarchies.iter().zip(&groups) {
            let joined = match hierarchy.is_unified() {
                true => join_v2(group, spec, &cpus),
                false => join_v1(hierarchy, group, spec, &cpus),
            };
            joined.doing(format!("set up {}", group.display()))?;
        }
        Ok(Self { hierarchies, groups, jobs: spec.jobs })
    }

    /// Makes room for jobs' groups. Call this once the cgroup namespace is made, and before forking.
    pub fn prepare_for_jobs(&self) -> io::Result<()> {
        match &self.groups[..] {
            [group] if self.jobs.is_some() => lay_out(&group.join("node")),
            _ => Ok(()),
        }
    }

    /// Call this once the root has changed.
    pub fn mount(&self) -> io::Result<()> {
        let Some(jobs) = self.jobs else { return Ok(()) };
        mount_all(&self.hierarchies)?;
        if jobs == JobCgroups::ByDaemon {
            return give_to_root(MOUNTS.as_ref());
        }
        let (links, mounts) = (Path::new(SCRIPTS_FOLDER), Path::new(MOUNTS));
        fs::create_dir_all(links)?;
        if self.hierarchies.iter().any(Hierarchy::is_unified) {
            // A task moves itself to its job's group, which takes write access here.
            fs::set_permissions(mounts.join("cgroup.procs"), fs::Permissions::from_mode(0o666))?;
            return symlink(mounts, links.join("unified"));
        }
        ["cpuset", "devices", "memory"]
            .iter()
            .try_for_each(|it| symlink(mounts.join(it), links.join(it)))
    }
}

/// Without root, the server's user made the groups. That is `admin` in the node, whose jobs could
/// then move themselves out of their limits.
fn give_to_root(path: &Path) -> io::Result<()> {
    if fs::metadata(path)?.uid() == 0 {
        return Ok(());
    }
    chown(path, Some(0), Some(0))?;
    entries(path).try_for_each(|entry| give_to_root(&entry))
}

fn join_v2(group: &Path, spec: &CgroupSpec, cpus: &str) -> io::Result<()> {
    fs::create_dir_all(group.join("node"))?;
    fs::write(group.join("node/cgroup.procs"), "0")?;
    enable_controllers(&group.join(".."))?;
    enable_controllers(group)?;
    // systemd delegates no cpusets to ordinary users.
    if !cpus.is_empty() {
        ["cpuset.cpus", "node/cpuset.cpus"]
            .iter()
            .try_for_each(|it| set_if_there(group, it, cpus))?;
    }
    let Some(limit) = memory_limit(spec) else { return Ok(()) };
    fs::write(group.join("memory.max"), limit)?;
    set_if_there(group, "memory.swap.max", "0")
}

fn join_v1(hierarchy: &Hierarchy, group: &Path, spec: &CgroupSpec, cpus: &str) -> io::Result<()> {
    let set = |file: &str, value: &str| fs::write(group.join(file), value);
    fs::create_dir_all(group)?;
    if hierarchy.has("cpuset") {
        let inherited = |file: &str| fs::read_to_string(hierarchy.own.join(file));
        set("cgroup.clone_children", "1")?;
        set("cpuset.mems", &inherited("cpuset.mems")?)?;
        set("cpuset.cpus", &if cpus.is_empty() { inherited("cpuset.cpus")? } else { cpus.into() })?;
    }
    if let Some(limit) = memory_limit(spec).filter(|_| hierarchy.has("memory")) {
        set("memory.limit_in_bytes", &limit)?;
        set_if_there(group, "memory.memsw.limit_in_bytes", &limit)?;
    }
    if hierarchy.has("devices") {
        for device in spec.denied_devices.iter().filter_map(|file| fs::metadata(file).ok()) {
            let (major, minor) =
                (rustix::fs::major(device.rdev()), rustix::fs::minor(device.rdev()));
            set("devices.deny", &format!("c {major}:{minor} rwm"))?;
        }
    }
    fs::create_dir_all(group.join("node"))?;
    // This process has one thread, and moving a thread spares a slow lock that `cgroup.procs` takes.
    set("node/tasks", "0")
}

fn memory_limit(spec: &CgroupSpec) -> Option<String> {
    spec.memory_mib.map(|mib| format!("{}M", mib + HEADROOM_MIB))
}

fn set_if_there(group: &Path, file: &str, value: &str) -> io::Result<()> {
    if group.join(file).exists() { fs::write(group.join(file), value) } else { Ok(()) }
}
