//! Pools, buckets, the operator's own storage, and the trash.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::{Runner, S3, SECRET, World, each, is_root, need, specs, tool};

const SHARES: &str = "projects/default/locations/lab-a/instances";

fn folder(world: &World, name: &str) -> PathBuf {
    let folder = world.root.join(name);
    fs::create_dir(&folder).unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    folder
}

fn volumes(world: &World) -> Value {
    world.muster(&["storage", "list", "-o", "json"]).json()["volumes"].take()
}

fn importing(mut spec: Value, id: &str, share: &str) -> Value {
    spec["storageResources"][id] =
        json!({"config": {"existingFilestore": {"filestore": format!("{SHARES}/{share}")}}});
    spec
}

#[test]
fn pools_are_filled_refused_when_full_and_freed_by_a_purge() {
    let world = World::unstarted(Runner::Us);
    let pools = json!({
        "big": {"path": folder(&world, "big"), "capacity": "1500GiB"},
        "small": {"path": folder(&world, "small"), "capacity": "1TiB", "kinds": ["filestore"]},
    });
    let world = world.configured(json!({"rehearsal": true, "storage_pools": pools}));
    for id in ["a", "b"] {
        world.create(id, &specs::basic(id, 1)).ok();
    }
    assert_eq!(each(&volumes(&world), "pool"), ["big", "small"]);
    world.sh("a", "srun touch note").ok();
    let place = PathBuf::from(&each(&volumes(&world), "uri")[0]);
    assert!(place.starts_with(world.root.join("big")) && place.join("admin/note").exists());

    world
        .create("c", &specs::basic("c", 1))
        .fails_with(&["needs 1024 GB", "`big`, has 476 of 1500 free"]);
    world.muster(&["storage", "purge", "a"]).fails_with(&["in use by", "clusters/a"]);
    world.delete("a");
    world.create("c", &specs::basic("c", 1)).fails_with(&["1024 GB of it is in the trash"]);
    assert_eq!(
        each(
            &world.muster(&["storage", "pools", "-o", "json"]).json()["storagePools"],
            "trashedGb"
        ),
        ["1024", ""]
    );
    let trashed = PathBuf::from(&each(&volumes(&world), "uri")[0]);
    world.muster(&["storage", "purge", "a"]).fails_with(&["nothing was changed"]);
    assert!(trashed.join("admin/note").exists());
    world.muster(&["storage", "purge", "a", "--yes"]).ok();
    assert!(!trashed.exists());
    world.create("c", &specs::basic("c", 1)).ok();
}

#[test]
fn a_restored_share_can_be_imported_and_outlasts_a_failed_attempt() {
    let world = World::start();
    for note in ["first", "second"] {
        world.create("c", &specs::basic("c", 1)).ok();
        world.sh("c", &format!("echo {note} >note")).ok();
        world.delete("c");
    }
    world.muster(&["storage", "restore", "c"]).fails_with(&["could be several"]);
    let ids = each(&volumes(&world), "name");
    assert_eq!(world.muster(&["storage", "restore", &ids[1]]).ok(), format!("{SHARES}/c"));
    world.muster(&["storage", "restore", &ids[1]]).fails_with(&["not in the trash"]);
    world.muster(&["storage", "restore", &ids[0]]).fails_with(&["under another name"]);
    world.muster(&["storage", "restore", &ids[0], "--as", "old"]).ok();

    let spec = importing(specs::basic("d", 1), "home", "old");
    world.create("d", &specs::with_startup(spec.clone(), "exit 1")).fails_with(&["code 1"]);
    assert_eq!(each(&volumes(&world), "state"), ["UNUSED", "UNUSED"]);
    world.create("d", &spec).ok();
    assert_eq!(world.sh("d", "srun cat note").ok(), "first");
    world.delete("d");
    assert_eq!(each(&volumes(&world), "state"), ["TRASHED", "UNUSED"]);
}

#[test]
fn imported_shares_keep_their_contents_through_detach_and_delete() {
    let world = World::unstarted(Runner::Us);
    let [one, two] = ["one", "two"].map(|name| folder(&world, name));
    let network = "projects/default/global/networks/campus";
    let declared = json!([
        {"kind": "filestore", "name": format!("{SHARES}/one"), "path": one},
        {"kind": "filestore", "name": format!("{SHARES}/two"), "path": two},
        {"kind": "network", "name": network},
    ]);
    let host = json!({"name": "h", "zone": "lab-a", "cpus": 64, "memory": "1TiB"});
    let world = world.configured(
        json!({"rehearsed_hosts": [host], "existing_resources": declared, "trash_retention": "0s"}),
    );
    world.create("one", &specs::basic("one", 1)).fails_with(&["instances/one` already exists"]);

    let mut kept =
        specs::with_mount(importing(specs::basic("c", 1), "two", "two"), "two", "/x/data");
    kept["networkResources"]["net"]["config"] = json!({"existingNetwork": {"network": network, "subnetwork": "projects/default/regions/lab/subnetworks/s"}});
    world
        .create("c", &specs::with_mount(importing(kept.clone(), "one", "one"), "one", "/data"))
        .ok();
    let job = world.occupy("c", "", "echo 1 >>/data/log; echo 2 >>/x/data/log");
    assert_eq!(world.plan("c", &kept).get("trashedStorage"), None);
    world.update("c", &kept).ok();
    world.release("c", &job);
    world.await_settled();
    world.occupy("c", "", "echo 2 >>/x/data/log");
    world.muster(&["storage", "purge", "two", "--yes"]).fails_with(&["in use"]);
    world.delete("c");

    assert!(fs::read_to_string(one.join("log")).unwrap().starts_with("1\n"));
    assert!(fs::read_to_string(two.join("log")).unwrap().starts_with("2\n"));
    assert!(!each(&volumes(&world), "resource").iter().any(|name| !name.ends_with("/c")));
}

/// Some machines keep the device for root.
fn fuse() -> Option<fs::File> {
    fs::File::options().read(true).write(true).open("/dev/fuse").ok()
}

fn buckets_work(runner: Runner) {
    need!(fuse(), "access to /dev/fuse");
    let mut s3 = S3::start(&need!(tool("services/bin/weed"), "SeaweedFS"));
    let declared = json!([{"kind": "bucket", "name": "datasets", "project": "default"}]);
    let world = World::unstarted(runner)
        .configured(json!({"rehearsal": true, "s3": s3.section(), "existing_resources": declared}));
    let mut spec = specs::with_bucket(specs::basic("c", 2), "theirs");
    spec["storageResources"]["theirs"]["config"] =
        json!({"existingBucket": {"bucket": "datasets"}});
    spec["storageResources"]["home"]["config"] = json!({"newBucket": {"bucket": "homes"}});
    world.create("c", &spec).ok();

    let job = "srun -w c-n-0 sh -c 'mkdir d; cat /theirs/set/one >\"d/a b+c\"; echo ours >/theirs/result'; srun -w c-n-1 cat d/*";
    assert_eq!(world.sh("c", job).ok(), "theirs");
    let ours = each(&volumes(&world), "uri")
        .into_iter()
        .find_map(|uri| uri.strip_prefix("s3://muster-").map(|rest| format!("muster-{rest}")))
        .unwrap();
    let object = format!("{ours}/admin/d/a%20b%2Bc");
    assert_eq!(s3.request("GET", &object, "").ok(), "theirs");
    let command_line = |pid| fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap();
    assert!(
        !(world.processes().into_iter().map(command_line).collect::<String>() + &world.log())
            .contains(SECRET)
    );

    world.delete("c");
    assert_eq!(world.processes(), []);
    world.muster(&["storage", "restore", "homes"]).ok();
    spec["storageResources"]["home"]["config"] = json!({"existingBucket": {"bucket": "homes"}});
    world.create("c", &spec).ok();
    assert_eq!(world.sh("c", "cat d/*").ok(), "theirs");
    world.delete("c");
    world.muster(&["storage", "purge", "homes", "--yes"]).ok();
    assert!(s3.request("GET", &object, "").stdout.contains("NoSuchBucket"));
    assert_eq!(s3.request("GET", "datasets/result", "").ok(), "ours");
    world.assert_nothing_left();

    world.create("c", &specs::with_bucket(specs::basic("c", 1), "b")).ok();
    s3.stop();
    world.delete("c");
    world
        .muster(&["storage", "purge", "c-b", "--yes"])
        .fails_with(&["cannot reach http://127.0.0.1"]);
}

#[test]
fn buckets_are_real() {
    buckets_work(Runner::Us);
}

#[test]
fn buckets_are_real_for_ordinary_users() {
    need!(is_root().then_some(()), "root, to become another user");
    buckets_work(Runner::Ordinary { subordinate_ids: true });
    buckets_work(Runner::Ordinary { subordinate_ids: false });
}

#[test]
fn a_file_larger_than_the_disk_goes_into_a_bucket() {
    need!(fuse().filter(|_| is_root()), "root, to mount");
    let s3 = S3::start(&need!(tool("services/bin/weed"), "SeaweedFS"));
    let mut world =
        World::unstarted(Runner::Us).configured(json!({"rehearsal": true, "s3": s3.section()}));
    world.mounts = "mount -t tmpfs -o size=320m none data/local/*/mounters".into();
    world.restart();
    let mut spec = specs::basic("c", 0);
    spec["storageResources"]["home"]["config"] = json!({"newBucket": {"bucket": "homes"}});
    world.create("c", &spec).ok();
    let script = "data() { seq 40000000; }; data | dd of=large bs=1M iflag=fullblock; data | cmp - large; wc -c <large";
    assert_eq!(world.sh("c", script).ok(), "348888897");
}

#[test]
fn wrong_s3_keys_and_a_missing_bucket_are_named() {
    need!(fuse(), "access to /dev/fuse");
    let s3 = S3::start(&need!(tool("services/bin/weed"), "SeaweedFS"));
    let declared = json!([{"kind": "bucket", "name": "absent", "project": "default"}]);
    let mut config = json!({"rehearsal": true, "s3": s3.section(), "existing_resources": declared});
    let world = World::unstarted(Runner::Us).configured(config.clone());
    let mut spec = specs::basic("c", 1);
    spec["storageResources"]["home"]["config"] = json!({"existingBucket": {"bucket": "absent"}});
    world.create("c", &spec).fails_with(&["has no bucket `absent`"]);

    config["s3"]["access_key_id"] = json!("stranger");
    let world = world.configured(config);
    let refused = world.create("c", &specs::with_bucket(specs::basic("c", 1), "b"));
    assert!(!refused.stderr.contains("Signature"), "{refused:?}");
    refused.fails_with(&["403 Forbidden", "check the keys"]);
    assert_eq!(world.sql("select count(*) from clusters"), "0");
}

#[test]
fn a_dropped_bucket_that_a_failed_update_took_back_still_goes_to_the_trash() {
    let (world, without) = (World::start(), specs::basic("c", 1));
    let with = specs::with_bucket(without.clone(), "b");
    world.create("c", &with).ok();
    let job = world.occupy("c", "", "true");
    world.update("c", &without).ok();

    // The last node that mounts it goes while the update is undone.
    let fired = world.arm("update-nodeset/n", "before", "hang");
    let operation = world.begin_update("c", &with);
    crate::harness::eventually("the step to hang", || fired.exists().then_some(()));
    world.release("c", &job);
    world.muster(&["operation", "cancel", &operation]).ok();
    world.finish(&operation);
    world.await_settled();
    assert_eq!(world.trashed_storage().len(), 1);
    world.update("c", &with).ok();
}
