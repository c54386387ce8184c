//! A disk that fills up, and stays full.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, unmount,
};
use tempfile::TempDir;

use crate::harness::{Runner, World, eventually, is_root, need, specs};

const HOLD: &[&str] = &["placement", "schedule", "--machine-type", "muster-small"];

/// Takes the whole disk and whatever is freed on it, as a job that keeps writing would.
struct Hog {
    file: PathBuf,
    alive: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl Hog {
    fn start(world: &World) -> Self {
        let file = world.root.join("hog");
        let mut open = File::create(&file).unwrap();
        let mut fill = move || io::copy(&mut io::repeat(0), &mut open).unwrap_err();
        assert_eq!(fill().kind(), io::ErrorKind::StorageFull);
        let (alive, ended) = mpsc::channel();
        let thread = thread::spawn(move || {
            while ended.recv_timeout(Duration::from_millis(1)) == Err(RecvTimeoutError::Timeout) {
                fill();
            }
        });
        Self { file, alive, thread }
    }

    fn give_back(self) {
        drop(self.alive);
        self.thread.join().unwrap();
        // Another test's child has the file open until its exec, so removing it may free nothing yet.
        File::create(&self.file).unwrap();
        fs::remove_file(self.file).unwrap();
    }
}

/// Only the thread that made it, and what that starts, can see it.
pub struct SmallDisk(TempDir);

impl SmallDisk {
    pub fn new(size: &CStr) -> Self {
        // SAFETY: this thread's descriptors stay shared. Its mounts end with it.
        unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNS) }.unwrap();
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        let folder = TempDir::with_prefix_in("muster-disk.", "/var/tmp").unwrap();
        mount("tmpfs", folder.path(), "tmpfs", MountFlags::empty(), size).unwrap();
        Self(folder)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Always with the embedded database.
    fn start_world(&self) -> World {
        World::unstarted_in(self.0.path(), Runner::Us).started()
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        unmount(self.0.path(), UnmountFlags::DETACH).unwrap();
    }
}

#[test]
fn a_disk_that_fills_during_an_operation_fails_it_clearly_and_loses_nothing() {
    need!(is_root().then_some(()), "root");
    let disk = SmallDisk::new(c"size=400m");
    let mut world = disk.start_world();
    world.create("c", &specs::basic("c", 1)).ok();
    world.sh("c", "echo kept >file").ok();
    let before = world.get("c")["orchestrator"].take();
    let gated = specs::with_startup(
        specs::basic("c", 2),
        "cd /home/admin; touch waiting.$(hostname); until [ -e go ]; do sleep .05; done; head -c 50M /dev/zero >/data",
    );
    let operation = world.begin_update("c", &gated);
    eventually("both scripts to run", || {
        (world.sh("c", "ls | grep waiting | wc -l").ok() == "2").then_some(())
    });
    let hog = Hog::start(&world);
    world.sh("c", "touch go").ok();
    let ended = world.finish(&operation);
    assert!(ended["error"]["message"].to_string().contains("disk is full"), "{ended:#}");
    assert_eq!(world.get("c")["orchestrator"], before);

    hog.give_back();
    assert_eq!(world.compute_nodes("c"), ["c-n-0"]);
    world.restart();
    assert_eq!(world.sql("pragma integrity_check"), "ok");
    assert_eq!(world.sh("c", "srun cat file").ok(), "kept");
    world.update("c", &gated).ok();
    world.delete("c");
    world.assert_nothing_left();
}

#[test]
fn on_a_full_disk_delete_and_purge_work_and_other_changes_are_refused_whole() {
    need!(is_root().then_some(()), "root");
    let disk = SmallDisk::new(c"size=400m");
    let world = disk.start_world();
    world.create("c", &specs::basic("c", 1)).ok();
    let created = world.newest_operation();
    let hog = Hog::start(&world);
    world.create("d", &specs::basic("d", 1)).fails_with(&["disk is full"]);
    world.update("c", &specs::basic("c", 2)).fails_with(&["disk is full"]);
    world.muster(HOLD).fails_with(&["disk is full"]);
    assert_eq!(world.newest_operation(), created);
    world.delete("c");
    assert_eq!(world.trashed_storage().len(), 1);
    world.muster(&["storage", "purge", "c", "--yes"]).ok();
    world.muster(&["cluster", "purge", "c", "--yes"]).ok();
    assert!(world.on_disk("trash").is_empty());
    hog.give_back();
    world.assert_nothing_left();
}

#[test]
fn the_reserve_is_not_taken_from_a_disk_that_it_would_fill() {
    need!(is_root().then_some(()), "root");
    let disk = SmallDisk::new(c"size=28m");
    let world = disk.start_world();
    world.muster(HOLD).ok();
}
