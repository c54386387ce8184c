//! A node's own view of cgroups, in which groups for its jobs can be made.

use std::ffi::CString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::mount::{MountFlags, mount};

pub const MOUNTS: &str = "/sys/fs/cgroup";
pub const V1_CONTROLLERS: [&str; 6] = ["cpuacct", "cpuset", "devices", "freezer", "memory", "pids"];
const V2_CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

pub struct Hierarchy {
    /// Such as `cpu,cpuacct`. It is empty for version 2.
    pub controllers: String,
    /// The folder of this process's group.
    pub own: PathBuf,
}

impl Hierarchy {
    /// The hierarchies that nodes use: the one of version 2, or else several of version 1.
    pub fn all() -> Vec<Self> {
        let is_unified = is_unified();
        let hierarchy = |line: &str| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let top = Path::new(MOUNTS).join(controllers);
            // In a container the mount may begin at that group.
            let own = Some(top.join(path.trim_start_matches('/'))).filter(|own| own.is_dir());
            Some(Self { controllers: controllers.into(), own: own.unwrap_or(top) })
        };
        let is_used = |it: &Self| match is_unified {
            true => it.is_unified(),
            false => V1_CONTROLLERS.iter().any(|name| it.has(name)),
        };
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        groups.lines().filter_map(hierarchy).filter(is_used).collect()
    }

    pub fn is_unified(&self) -> bool {
        self.controllers.is_empty()
    }

    pub fn has(&self, controller: &str) -> bool {
        self.controllers.split(',').any(|it| it == controller)
    }
}

pub fn is_unified() -> bool {
    Path::new(MOUNTS).join("cgroup.controllers").exists()
}

/// Mounts the part of each hierarchy that this process's cgroup namespace has.
pub fn mount_all(hierarchies: &[Hierarchy]) -> io::Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    if hierarchies.iter().any(Hierarchy::is_unified) {
        return Ok(mount("cgroup2", MOUNTS, "cgroup2", flags, None)?);
    }
    mount("tmpfs", MOUNTS, "tmpfs", flags, c"mode=755")?;
    for Hierarchy { controllers, .. } in hierarchies {
        let at = Path::new(MOUNTS).join(controllers);
        fs::create_dir(&at)?;
        mount("cgroup", &at, "cgroup", flags, CString::new(&**controllers)?.as_c_str())?;
        for name in controllers.split(',').filter(|name| name != controllers) {
            std::os::unix::fs::symlink(controllers, at.with_file_name(name))?;
        }
    }
    Ok(())
}

/// Lays out a version 2 group as systemd does the top of a machine, which is what Slurm expects.
pub fn lay_out(root: &Path) -> io::Result<()> {
    enable_controllers(root)?;
    let slice = root.join("system.slice");
    fs::create_dir_all(&slice).and_then(|()| enable_controllers(&slice))
}

/// Lets the children of a version 2 group have limits. The kernel allows that only for a group
/// without processes, so any that are in it move to a child.
pub fn enable_controllers(group: &Path) -> io::Result<()> {
    let available = fs::read_to_string(group.join("cgroup.controllers"))?;
    let wanted = available.split_whitespace().filter(|name| V2_CONTROLLERS.contains(name));
    let change = String::from_iter(wanted.map(|name| format!("+{name} ")));
    let enable = || fs::write(group.join("cgroup.subtree_control"), &change);
    match enable() {
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
        other => return other,
    }
    let child = group.join("init.scope");
    fs::create_dir_all(&child)?;
    for pid in fs::read_to_string(group.join("cgroup.procs"))?.lines() {
        // The process may have exited. If it is still there, the kernel refuses again below.
        let _ = fs::write(child.join("cgroup.procs"), pid);
    }
    enable()
}
