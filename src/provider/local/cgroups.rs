//! Whether this server can give nodes cgroups, and removing those of a node that has died.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use super::helper::HelperCommand;
use super::identity::Identity;
use super::paths::{CGROUPS_FILE, entries};
use crate::error::{IoContext, Result};
use crate::provider::cgroup_namespace::{Hierarchy, MOUNTS, V1_CONTROLLERS, is_unified};
use crate::systemd;

const REMOVAL_TIMEOUT: Duration = Duration::from_secs(10);

/// The lowest memory limit of the server's cgroup and its ancestors, in bytes.
pub fn own_memory_limit() -> u64 {
    let limit = |group: &Path| {
        let read = |file| fs::read_to_string(group.join(file)).ok()?.trim().parse().ok();
        read("memory.max").or_else(|| read("memory.limit_in_bytes"))
    };
    let hierarchies = Hierarchy::all();
    hierarchies.iter().flat_map(|it| it.own.ancestors()).filter_map(limit).min().unwrap_or(u64::MAX)
}

/// Fails with the reason if nodes cannot have cgroups.
pub fn check(identity: Identity) -> Result<(), String> {
    let require =
        |needed: &[&str], has: &dyn Fn(&str) -> bool| match needed.iter().find(|it| !has(it)) {
            Some(name) => Err(format!("the `{name}` controller is not available")),
            None => Ok(()),
        };
    let available = match (identity, is_unified()) {
        (Identity::Single, _) => {
            return Err("the server is not root, and has no subordinate uids".into());
        }
        (Identity::Subordinate { .. }, false) => {
            return Err("the server is not root, and this machine has version 1 cgroups".into());
        }
        (Identity::Subordinate { .. }, true) => systemd::delegated_controllers()
            .map_err(|why| format!("the server is not root, and {why}"))?,
        (Identity::Root, true) => {
            check_writable(MOUNTS.as_ref())?;
            fs::read_to_string(Path::new(MOUNTS).join("cgroup.controllers")).unwrap_or_default()
        }
        (Identity::Root, false) => {
            let hierarchies = Hierarchy::all();
            require(&V1_CONTROLLERS, &|name| hierarchies.iter().any(|it| it.has(name)))?;
            return hierarchies.iter().try_for_each(|it| check_writable(&it.own));
        }
    };
    require(&["cpu", "memory", "pids"], &|name| available.split_whitespace().any(|it| it == name))
}

fn check_writable(group: &Path) -> Result<(), String> {
    rustix::fs::access(group, rustix::fs::Access::WRITE_OK)
        .map_err(|error| format!("cannot write in {}: {error}", group.display()))
}

/// The groups that were made for the node in this folder.
fn of_node(folder: &Path) -> Vec<PathBuf> {
    let json = fs::read(folder.join(CGROUPS_FILE)).unwrap_or_default();
    serde_json::from_slice(&json).unwrap_or_default()
}

/// A group and all below it, the deepest first.
fn tree(group: &Path) -> Vec<PathBuf> {
    let children = entries(group).filter(|entry| entry.is_dir());
    children.flat_map(|child| tree(&child)).chain([group.into()]).collect()
}

/// Thaws the node's suspended jobs. On version 1 they cannot be killed until then.
pub fn thaw(folder: &Path) {
    let freezers = of_node(folder).into_iter().filter(|group| group.join("freezer.state").exists());
    for group in freezers.flat_map(|group| tree(&group)) {
        let _ = fs::write(group.join("freezer.state"), "THAWED");
    }
}

/// Removes the cgroups of the dead node in this folder.
pub fn remove(folder: &Path, identity: Identity) -> Result<()> {
    thaw(folder);
    for group in of_node(folder).into_iter().filter(|group| group.exists()) {
        if identity == Identity::Root {
            remove_tree(&group)?;
            continue;
        }
        // The jobs' groups belong to a subordinate uid, so systemd has failed to remove the scope.
        HelperCommand::RemoveCgroup { group: group.clone(), identity }.run()?;
        if let Some(scope) = group.parent() {
            systemd::stop(&scope.file_name().unwrap_or_default().to_string_lossy());
            remove_tree(scope)?;
        }
    }
    Ok(())
}

/// This retries, since the last processes may take a moment to exit.
pub fn remove_tree(group: &Path) -> Result<()> {
    let started = Instant::now();
    while group.exists() {
        let removed: io::Result<()> = tree(group).iter().try_for_each(fs::remove_dir);
        if started.elapsed() > REMOVAL_TIMEOUT {
            return removed.doing(format!("remove {}", group.display()));
        }
        if removed.is_err() {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
    Ok(())
}
