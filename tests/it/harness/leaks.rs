//! What a server has left on the machine, seen from outside it.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process};

use super::{Runner, World, eventually};

fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

impl World {
    /// The contents of one of the provider's folders, such as `nodes`.
    pub fn on_disk(&self, kind: &str) -> Vec<PathBuf> {
        children(&self.data().join("local"))
            .iter()
            .flat_map(|owner| children(&owner.join(kind)))
            .collect()
    }

    /// The folders in the trash, without those that hold deleted clusters' queues.
    pub fn trashed_storage(&self) -> Vec<PathBuf> {
        let mut folders = self.on_disk("trash");
        folders.retain(|folder| !folder.join("clustername").exists());
        folders
    }

    pub fn node_folder(&self, name: &str) -> PathBuf {
        let id = self.sql(&format!("select id from nodes where name = '{name}'"));
        self.on_disk("nodes").into_iter().find(|folder| folder.ends_with(&id)).unwrap()
    }

    pub fn agent_pid(&self, name: &str) -> Pid {
        let pid = fs::read_to_string(self.node_folder(name).join("agent.pid")).unwrap();
        Pid::from_raw(pid.parse().unwrap()).unwrap()
    }

    /// Kills a node behind the server's back.
    pub fn kill_node(&self, name: &str) {
        if self.runner == Runner::OnKubernetes {
            return self.kill_pod(name);
        }
        let pid = self.agent_pid(name);
        kill_process(pid, Signal::KILL).unwrap();
        eventually("the node to die", || (!self.processes().contains(&pid)).then_some(()));
    }

    /// Those that name the data folder, or hold a lock in it. Every other process of a node dies
    /// with the node's first.
    pub fn processes(&self) -> Vec<Pid> {
        let data = self.data().to_string_lossy().into_owned();
        let ours = |process: &PathBuf| {
            let named = fs::read(process.join("cmdline")).unwrap_or_default();
            String::from_utf8_lossy(&named).contains(&data)
                || fs::read_link(process.join("fd/0")).is_ok_and(|stdin| stdin.starts_with(&data))
        };
        let pid = |process: PathBuf| Pid::from_raw(process.file_name()?.to_str()?.parse().ok()?);
        children(Path::new("/proc")).into_iter().filter(ours).filter_map(pid).collect()
    }

    /// Those of the nodes that still have folders.
    pub fn cgroups(&self) -> Vec<PathBuf> {
        let listed = |node: PathBuf| {
            serde_json::from_slice::<Vec<PathBuf>>(&fs::read(node.join("cgroups.json")).ok()?).ok()
        };
        self.on_disk("nodes").into_iter().filter_map(listed).flatten().collect()
    }

    pub(super) fn remove_cgroups(&self) {
        for group in self.cgroups() {
            eventually("a cgroup to go", || {
                // Without root, jobs' groups belong to a subordinate uid.
                let mut find = self.command(if super::is_root() { "env" } else { "unshare" });
                find.args(["--map-root-user", "--map-auto"].iter().filter(|_| !super::is_root()));
                super::run(find.arg("find").arg(&group).args(["-depth", "-type", "d", "-delete"]));
                (!group.exists()).then_some(())
            });
        }
    }

    pub fn kill_leftovers(&self) {
        eventually("the leftovers to die", || {
            let alive = self.processes();
            for pid in &alive {
                let _ = kill_process(*pid, Signal::KILL);
            }
            alive.is_empty().then_some(())
        });
    }

    /// Only the trash may hold anything, and all of that must be on record.
    #[track_caller]
    pub fn assert_nothing_left(&self) {
        let trashed = match self.runner {
            Runner::OnKubernetes => self.await_only_volumes(),
            _ => self.on_disk("trash").len(),
        };
        // A killed server's helper finishes the base layer, which is the image's and no cluster's.
        let makes_base = |pid: &Pid| {
            let named = fs::read(format!("/proc/{}/cmdline", pid.as_raw_nonzero()));
            String::from_utf8_lossy(&named.unwrap_or_default()).contains("\0{\"base\":")
        };
        eventually("the base layer", || (!self.processes().iter().any(makes_base)).then_some(()));
        assert_eq!(self.processes(), [], "processes are left");
        let name = self.root.extension().unwrap().to_str().unwrap();
        assert!(
            !fs::read_to_string("/proc/thread-self/mountinfo").unwrap().contains(name),
            "mounts are left"
        );
        for kind in ["access", "addresses", "mounters", "networks", "nodes", "ssh-ports", "volumes"]
        {
            assert_eq!(self.on_disk(kind), [] as [PathBuf; 0]);
        }
        let tables = [
            "clusters",
            "nodes",
            "holds",
            "resource_references",
            "resources where purge_time is null",
        ];
        let counts = tables.map(|table| format!("(select count(*) from {table})")).join(", ");
        let rows = self.sql(&format!("select {counts}, (select count(*) from resources)"));
        assert_eq!(rows, format!("0|0|0|0|0|{trashed}"), "rows of {tables:?} and the trash");
    }
}
