//! Enforcing a node's resource limits with cgroups.
//!
//! The group `muster-ID` has the limits, and the node cannot see it. The node sees only the child
//! group `node`, where its daemons are in `system` and each job gets a group beside them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use super::gpus::Gpu;
use super::paths::entries;
use crate::error::{IoContext, Result};

const MOUNTS: &str = "/sys/fs/cgroup";
const UNIFIED: &str = "unified";
const CONTROLLERS: &str = "+cpuset +memory";
/// Extra memory for a node's daemons, so that jobs can have all that the machine type declares.
const HEADROOM_MIB: i64 = 256;

/// Each hierarchy's name, and the group under which nodes' groups are made.
#[derive(Debug, Clone)]
pub struct Cgroups(Vec<(&'static str, PathBuf)>);

pub struct CgroupLimits<'a> {
    pub cpus: &'a [u32],
    pub memory_mib: i64,
    pub others_gpus: &'a [Gpu],
}

/// The server's own cgroup: in `controller`'s version 1 hierarchy, or in version 2 if `controller`
/// is empty.
fn own_group(controller: &str) -> Option<PathBuf> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let path = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|it| it == controller).then_some(path)
    })?;
    let top = Path::new(MOUNTS).join(controller);
    // In a container the mount may begin at that group.
    Some(Some(top.join(path.trim_start_matches('/'))).filter(|own| own.is_dir()).unwrap_or(top))
}

/// The lowest memory limit of the server's cgroup and its ancestors, in bytes.
pub fn own_memory_limit() -> u64 {
    let limits = [("memory", "memory.limit_in_bytes"), ("", "memory.max")].into_iter().filter_map(
        |(controller, file)| {
            let read =
                |group: &Path| fs::read_to_string(group.join(file)).ok()?.trim().parse().ok();
            own_group(controller)?.ancestors().filter_map(read).min()
        },
    );
    limits.min().unwrap_or(u64::MAX)
}

impl Cgroups {
    /// Tests cgroups by creating and removing one. The error says why they cannot be used.
    pub fn detect() -> Result<Self, String> {
        if !rustix::process::geteuid().is_root() {
            return Err("the server is not root".into());
        }
        let cgroups = if Path::new(MOUNTS).join("cgroup.controllers").exists() {
            // Version 2 allows no groups with controllers below one that has processes.
            Self(vec![(UNIFIED, MOUNTS.into())])
        } else {
            let own = |name| {
                own_group(name)
                    .map(|group| (name, group))
                    .ok_or(format!("there is no {name} controller"))
            };
            Self(["cpuset", "memory", "devices"].into_iter().map(own).collect::<Result<_, _>>()?)
        };
        let id = format!("probe-{}", crate::ids::random());
        let cpu = rustix::thread::sched_getcpu() as u32;
        let made =
            cgroups.create(&id, &CgroupLimits { cpus: &[cpu], memory_mib: 0, others_gpus: &[] });
        made.and(remove(&cgroups.groups(&id))).map(|()| cgroups).map_err(|error| error.message)
    }

    pub fn is_unified(&self) -> bool {
        self.0[0].0 == UNIFIED
    }

    pub fn groups(&self, id: &str) -> Vec<PathBuf> {
        self.0.iter().map(|(_, parent)| parent.join(format!("muster-{id}"))).collect()
    }

    /// Creates a node's cgroups. Returns each hierarchy's name, and the group that the node may
    /// see.
    pub fn create(&self, id: &str, limits: &CgroupLimits) -> Result<Vec<(&'static str, PathBuf)>> {
        let make = |((name, parent), group): (&(&'static str, PathBuf), PathBuf)| {
            create_in(name, parent, &group, limits).doing(format!("set up {}", group.display()))?;
            Ok((*name, group.join("node")))
        };
        self.0.iter().zip(self.groups(id)).map(make).collect()
    }
}

fn create_in(
    hierarchy: &str,
    parent: &Path,
    group: &Path,
    limits: &CgroupLimits,
) -> io::Result<()> {
    let cpus = limits.cpus.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    let (memory, node) = (format!("{}M", limits.memory_mib + HEADROOM_MIB), group.join("node"));
    let set = |file: &str, value: &str| fs::write(group.join(file), value);
    let set_if_there =
        |file: &str, value: &str| if group.join(file).exists() { set(file, value) } else { Ok(()) };
    if hierarchy == UNIFIED {
        fs::write(parent.join("cgroup.subtree_control"), CONTROLLERS)?;
    }
    fs::create_dir_all(group)?;
    match hierarchy {
        "cpuset" => {
            set("cgroup.clone_children", "1")?;
            set("cpuset.mems", &fs::read_to_string(parent.join("cpuset.mems"))?)?;
            set("cpuset.cpus", &cpus)?;
        }
        "memory" => {
            set("memory.limit_in_bytes", &memory)?;
            set_if_there("memory.memsw.limit_in_bytes", &memory)?;
        }
        "devices" if !node.exists() => {
            for device in limits.others_gpus.iter().filter_map(|gpu| fs::metadata(gpu.file()).ok())
            {
                set(
                    "devices.deny",
                    &format!(
                        "c {}:{} rwm",
                        rustix::fs::major(device.rdev()),
                        rustix::fs::minor(device.rdev())
                    ),
                )?;
            }
        }
        UNIFIED => {
            set("cpuset.cpus", &cpus)?;
            set("memory.max", &memory)?;
            set_if_there("memory.swap.max", "0")?;
            set("cgroup.subtree_control", CONTROLLERS)?;
            fs::create_dir_all(&node)?;
            set("node/cpuset.cpus", &cpus)?;
            set("node/cgroup.subtree_control", CONTROLLERS)?;
            // A task moves itself from `system` to its job's group, which takes write access here.
            fs::set_permissions(
                node.join("cgroup.procs"),
                std::os::unix::fs::PermissionsExt::from_mode(0o666),
            )?;
        }
        _ => {}
    }
    fs::create_dir_all(node.join("system"))
}

/// Removes a dead node's cgroups. It retries, since the last processes may take a moment to exit.
pub fn remove(groups: &[PathBuf]) -> Result<()> {
    fn remove_tree(group: &Path) -> io::Result<()> {
        entries(group).filter(|entry| entry.is_dir()).try_for_each(|child| remove_tree(&child))?;
        fs::remove_dir(group)
    }
    let started = Instant::now();
    for group in groups {
        while group.exists()
            && let Err(error) = remove_tree(group)
        {
            if started.elapsed() > Duration::from_secs(10) {
                return Err(error).doing(format!("remove {}", group.display()));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }
    Ok(())
}
