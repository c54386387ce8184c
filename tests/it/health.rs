//! Whenever a user's job cannot run, health says why, and Muster's own jobs trip over no policy.

use std::fs;

use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use serde_json::json;

use crate::full_disk::SmallDisk;
use crate::harness::{Runner, World, is_root, need, specs, step};
use crate::settings::config_with;
use crate::updates::cluster_of;

impl World {
    #[track_caller]
    fn assert_health(&self, state: &str, cause: &str) {
        let health = self.muster(&["cluster", "health", "c"]).stdout;
        assert!(health.starts_with(state) && health.contains(cause), "{health}");
    }
}

#[test]
fn each_obstacle_is_named_for_as_long_as_it_lasts() {
    let (world, spec) = cluster_of(1);
    need!(world.has_many_users().then_some(()), "root or subordinate uids");
    world.muster(&["user", "create", "ann"]).ok();
    let reserve = "scontrol create reservation reservation=r start=now duration=60 users=root flags=maint nodes=ALL";
    let conf = "/etc/slurm/slurm.conf";
    for (harm, mend, state, cause) in [
        (
            "scontrol update partition=main state=DOWN",
            "scontrol update partition=main state=UP",
            "unavailable",
            "partition main: it is DOWN",
        ),
        (
            "scontrol update partition=main state=DRAIN",
            "scontrol update partition=main state=UP",
            "unavailable",
            "it is DRAIN",
        ),
        (
            "scontrol update partition=main rootonly=YES",
            "scontrol update partition=main rootonly=NO",
            "degraded",
            "`RootOnly=YES`",
        ),
        (
            "scontrol update partition=main allowgroups=root",
            "scontrol update partition=main allowgroups=ann",
            "degraded",
            "`AllowGroups=root`",
        ),
        (
            "scontrol update partition=main default=NO",
            "scontrol update partition=main default=YES",
            "degraded",
            "no default partition",
        ),
        ("chmod 0 /home/ann", "chmod 750 /home/ann", "degraded", "batch jobs fail: ann"),
        (reserve, "scontrol delete reservation=r", "degraded", "can start a job: in a reservation"),
        (
            "mv /home/ann /home/away",
            "mv /home/away /home/ann",
            "degraded",
            "have no home to write to, so their batch jobs fail: ann",
        ),
        ("chmod a-w /home/admin", "chmod u+w /home/admin", "unavailable", "admin cannot write"),
        (
            &format!("echo Typo=1 >>{conf}"),
            &format!("sed -i /^Typo/d {conf}"),
            "unavailable",
            "Typo",
        ),
    ] {
        world.sh_as_root("c", harm).ok();
        world.await_health("c", cause);
        world.assert_health(state, cause);
        if state == "unavailable" {
            world.update("c", &spec).fails_with(&["`c` is unavailable", cause]);
        }
        world.sh_as_root("c", mend).ok();
        world.await_health("c", "healthy");
    }
    world.sh_as_root("c", "umount --lazy /home").ok();
    world.assert_health("unavailable", "c-login-001: the home of admin, /home/admin, is missing");
}

#[test]
fn a_request_id_that_is_repeated_reports_no_change_that_was_not_made() {
    let (world, _) = cluster_of(1);
    let update = |nodes| {
        let words = ["cluster", "update", "c", "--yes", "--request-id", "r"];
        world.with_spec(&words, &specs::basic("c", nodes))
    };
    assert!(update(2).stderr.contains("is updated"));
    assert!(update(2).stderr.contains("nothing was changed now"));
    update(3).fails_with(&["request_id", "with another spec"]);
    assert_eq!(world.compute_nodes("c").len(), 2);
}

#[test]
fn a_full_queue_is_named_and_stops_no_update() {
    let world = World::with_config(&config_with(json!({"slurm": {"MaxJobCount": 10}})));
    world.create("c", &specs::basic("c", 1)).ok();
    let submit = || world.muster(&["job", "submit", "c", "--sbatch=--hold", "--wrap", "true"]);
    let refusal = std::iter::repeat_with(submit).take(11).find(|it| it.code != 0);
    refusal.unwrap().fails_with(&["queue is full", "MaxJobCount"]);
    world.assert_health("unavailable", "its queue is full");
    let ended = world.finish(&world.begin_update("c", &specs::basic("c", 2)));
    assert_eq!(
        step(&ended, "check-cluster-health")["message"],
        "checked 1 node without a job, since the queue is full"
    );
}

#[test]
fn a_reservation_stops_no_update_and_leaves_no_job_in_the_queue() {
    let (world, _) = cluster_of(1);
    let reserve = |options: &str| {
        let script = format!(
            "scontrol create reservation users=root flags=maint,ignore_jobs,overlap nodes=ALL duration=60 {options}"
        );
        world.sh_as_root("c", &script).ok()
    };
    reserve("start=now+7days");
    assert!(world.update("c", &specs::basic("c", 2)).stderr.contains("a job ran on 1 node"));

    reserve("start=now+4minutes");
    let update = world.begin_update("c", &specs::basic("c", 3));
    world.await_message(&update, "check-cluster-health", "the job waits for");
    let said = step(&world.finish(&update), "check-cluster-health")["message"].to_string();
    assert!(said.contains("checked 1 node without a job, since the job waits for"), "{said}");
    assert_eq!(world.sh_as_root("c", "squeue -ah").ok(), "");
    assert_eq!(world.sh("c", "srun -t1 -N3 hostname | wc -l").ok(), "3");
}

#[test]
fn a_declared_share_that_is_full_or_not_mounted_is_named_and_no_node_starts_on_its_bare_folder() {
    need!(is_root().then_some(()), "root");
    let disk = SmallDisk::new(c"size=1m");
    let share = disk.path().join("share");
    fs::create_dir(&share).unwrap();
    let mount_share = || mount("tmpfs", &share, "tmpfs", MountFlags::empty(), c"size=8m").unwrap();
    mount_share();
    let name = "projects/default/locations/lab-a/instances/homes";
    let declared = json!([{"kind": "filestore", "name": name, "path": share}]);
    let world = World::unstarted(Runner::Us)
        .configured(json!({"rehearsal": true, "existing_resources": declared}));
    let mut spec = specs::basic("c", 1);
    spec["storageResources"]["home"]["config"] = json!({"existingFilestore": {"filestore": name}});
    world.create("c", &spec).ok();
    world.sh("c", "cat /dev/zero >hog").fails_with(&["No space"]);
    world.assert_health("degraded", "the disk at `/home` is full");
    world.sh("c", "rm hog").ok();
    world.assert_health("healthy", "");

    unmount(&share, UnmountFlags::DETACH).unwrap();
    world.assert_health("degraded", "which is not mounted");
    world.kill_node("c-n-0");
    world.await_health("c", "the volume for /home");
    assert_eq!(fs::read_dir(&share).unwrap().count(), 0);
    mount_share();
    world.await_health("c", "healthy");
}

#[test]
fn a_host_that_has_left_the_configuration_is_named() {
    let fleet =
        |name| format!("rehearsed_hosts: [{{name: {name}, zone: lab-a, cpus: 64, memory: 1TiB}}]");
    let mut world = World::with_config(&fleet("old"));
    world.create("c", &specs::basic("c", 1)).ok();
    fs::write(world.root.join("config.yaml"), fleet("new")).unwrap();
    world.restart();
    world.assert_health("degraded", "its host `old` is no longer in the fleet");
}

#[test]
fn a_cluster_that_a_restore_brings_back_says_what_is_gone_and_can_be_deleted() {
    let mut world = World::unstarted(Runner::Us).started();
    world.create("c", &specs::basic("c", 1)).ok();
    world.sh("c", "echo kept >note").ok();
    world.muster(&["backup", "saved"]).ok();
    world.delete("c");
    world.kill();
    world.muster(&["restore", "saved", "--yes"]).ok();
    world.restart();
    world.assert_health("unavailable", "is in the trash");
    world.delete("c");
    world.assert_nothing_left();
    assert_eq!(fs::read(world.trashed_storage()[0].join("admin/note")).unwrap(), b"kept\n");
}
