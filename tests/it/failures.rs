//! The ways in which other cluster managers let their users down.

use serde_json::json;

use crate::harness::{World, eventually, is_root, need, specs, step};

#[test]
fn done_means_that_every_node_runs_jobs() {
    let world = World::start();
    let fired = ["c-n-1", "c-n-3"].map(|node| world.arm(node, "launch", "hiccup"));
    let operation = world.finish(&world.begin_create("c", &specs::basic("c", 4)));
    assert!(fired.iter().all(|fired| fired.exists()));
    assert_eq!(step(&operation, "create-nodeset/n")["attempts"], 2);
    assert_eq!(step(&operation, "check-cluster-health")["message"], "a job ran on 4 nodes");
    assert_eq!(
        world.sh("c", "srun --immediate -N4 hostname").sorted_lines(),
        ["c-n-0", "c-n-1", "c-n-2", "c-n-3"]
    );
}

#[test]
fn a_daemons_last_words_outlive_the_rollback() {
    let mut world = World::start();
    let sabotage = "[ $(hostname) != c-n-1 ] || echo NoSuchSetting=1 >>/etc/slurm/slurm.conf";
    let operation = world.begin_create("c", &specs::with_startup(specs::basic("c", 3), sabotage));
    world.finish(&operation);
    world.assert_nothing_left();
    world.restart();
    world.muster(&["operation", "watch", &operation]).fails_with(&[
        "step `create-nodeset/n` failed: node `c-n-1`: slurmd exited with code 1",
        "NoSuchSetting",
    ]);
}

#[test]
fn a_startup_script_that_fails_gives_its_code_and_errors() {
    let world = World::start();
    let spec = specs::with_startup(specs::basic("c", 1), "echo no disk >&2; seq 5000; exit 7");
    world.create("c", &spec).fails_with(&[
        "node `c-n-0`: the startup script exited with code 7",
        "no disk",
        "5000",
    ]);
    assert!(!world.log().contains("no disk"), "what scripts print stays out of the server's log");
}

#[test]
fn a_startup_script_that_overruns_is_stopped_by_name() {
    let world = World::start();
    let mut spec = specs::with_startup(specs::basic("c", 1), "echo fetching; sleep infinity");
    specs::nodeset(&mut spec)["computeInstance"]["startupScriptTimeout"] = json!("1s");
    let said = ["the startup script timed out after 1s", "startupScriptTimeout", "fetching"];
    world.create("c", &spec).fails_with(&said);

    let (_, operation) = world.rest(
        "POST",
        "projects/default/locations/lab/clusters?clusterId=c",
        &spec.to_string(),
    );
    world.muster(&["operation", "watch", operation["name"].as_str().unwrap()]).fails_with(&said);
    world.assert_nothing_left();
}

#[test]
fn a_startup_script_may_leave_a_child_running() {
    let world = World::start();
    let spec =
        specs::with_startup(specs::basic("c", 1), "nohup sleep infinity & echo $! >/tmp/child");
    world.create("c", &spec).ok();
    assert_eq!(world.sh("c", "srun sh -c 'cat /proc/$(cat /tmp/child)/comm'").ok(), "sleep");
    world.delete("c");
    world.assert_nothing_left();
}

#[test]
fn delete_copes_with_what_was_removed_by_hand() {
    let mut world = World::start();
    world.create("c", &specs::full("c")).ok();
    world.kill();
    world.kill_node("c-n-0");
    world.kill_node("c-controller");
    for gone in [world.node_folder("c-n-0")].iter().chain(&world.on_disk("volumes")) {
        // Renamed, since only root could remove it all.
        std::fs::rename(gone, world.root.join(gone.file_name().unwrap())).unwrap();
    }
    world.restart();
    world.delete("c");
    world.assert_nothing_left();
}

#[test]
fn delete_finds_processes_whose_folders_were_removed() {
    need!(is_root().then_some(()), "root, to remove a node's disk");
    let world = World::start();
    world.create("c", &specs::basic("c", 1)).ok();
    for folder in world.on_disk("nodes").iter().chain(&world.on_disk("networks")) {
        std::fs::remove_dir_all(folder).unwrap();
    }
    world.delete("c");
    world.assert_nothing_left();
}

#[test]
fn deleting_a_cluster_spares_one_whose_name_it_begins() {
    let world = World::start();
    // Both have a node called `a-b-n-0`.
    let mut first = specs::basic("a", 1);
    specs::nodeset(&mut first)["id"] = json!("b-n");
    specs::slurm(&mut first)["partitions"][0]["nodeSetIds"] = json!(["b-n"]);
    world.create("a", &first).ok();
    world.create("a-b", &specs::basic("a-b", 1)).ok();
    world.sh("a-b", "echo kept >note").ok();
    world.delete("a");
    assert_eq!(world.sh("a-b", "srun sh -c 'hostname; cat note'").ok(), "a-b-n-0\nkept");
}

#[test]
fn one_damaged_record_stops_no_other() {
    let of_b = "(select uid from clusters where name like '%/b')";
    for damage in [
        format!(
            "update operations set progress = '{{\"ste' where cluster = {of_b} and end_time is null"
        ),
        format!(
            "update operations set progress = x'ff00' where cluster = {of_b} and end_time is null"
        ),
        format!(
            "update clusters set spec = x'ff', model = '', desired = '[', secrets = '7' where uid = {of_b}"
        ),
        format!(
            "update clusters set spec = 'text', model = x'ff', desired = x'ff' where uid = {of_b}"
        ),
        format!("update nodes set phase = 'bogus' where cluster = {of_b}"),
    ] {
        println!("{damage}");
        let mut world = World::start();
        let [a, b, c] = ["a", "b", "c"].map(|id| {
            let fired = world.arm("create-partition", "before", "hang");
            let operation = world.begin_create(id, &specs::basic(id, 1));
            eventually("the step to hang", || fired.exists().then_some(()));
            operation
        });
        world.kill();
        world.sql(&damage);
        world.restart();

        for (id, operation) in [("a", a), ("c", c)] {
            assert_eq!(world.finish(&operation)["state"], "SUCCEEDED");
            assert_eq!(world.sh(id, "srun hostname").ok(), format!("{id}-n-0"));
        }
        world.muster(&["operation", "watch", &b]).fails_with(&["damaged"]);
        assert_eq!(world.muster(&["operation", "list"]).ok().lines().count(), 4);
        world.muster(&["down", "--yes"]).ok();
        world.assert_nothing_left();
    }
}

#[test]
fn scripts_run_as_their_authors_meant() {
    let world = World::start();
    let windows = "\u{feff}#!/bin/sh\r\nif true; then\r\n  echo windows >/tmp/ran\r\nfi\r\n";
    let mut spec = specs::with_startup(specs::basic("c", 1), windows);
    let slurm = specs::slurm(&mut spec);
    slurm["loginNodes"]["startupScript"] =
        json!("#!/usr/bin/env perl\nopen F, '>/tmp/ran'; print F \"perl\\n\";");
    slurm["prologBashScripts"] = json!([
        "[[ -n bash ]] &&\r\n echo first $SLURM_JOB_ID >/tmp/order\r\n",
        "echo second >>/tmp/order"
    ]);
    slurm["epilogBashScripts"] =
        json!(["#!/usr/bin/perl\r\nopen F, \">/tmp/ended-$ENV{SLURM_JOB_ID}\";\r\n"]);
    world.create("c", &spec).ok();

    let seen = world.sh("c", "cat /tmp/ran; srun cat /tmp/ran /tmp/order").ok();
    let job = seen.split_whitespace().nth(3).unwrap();
    assert_eq!(seen, format!("perl\nwindows\nfirst {job}\nsecond"));
    eventually("the epilog", || {
        (world.sh_on("c", "c-n-0", &format!("ls /tmp/ended-{job}")).code == 0).then_some(())
    });

    let spec = specs::with_startup(specs::basic("d", 1), "#!/opt/no/ruby\nputs 1");
    world.create("d", &spec).fails_with(&["exited with code 127", "#!/opt/no/ruby"]);
}

#[test]
fn the_longest_ids_work() {
    let world = World::start();
    let [id, first, second, partition] = ["c", "a", "b", "p"].map(|last| "x".repeat(62) + last);
    let mut spec = specs::basic(&id, 1);
    let mut nodesets = [specs::nodeset(&mut spec).clone(), specs::nodeset(&mut spec).clone()];
    (nodesets[0]["id"], nodesets[1]["id"]) = (json!(first), json!(second));
    specs::slurm(&mut spec)["nodeSets"] = json!(nodesets);
    specs::slurm(&mut spec)["partitions"] =
        json!([{"id": partition, "nodeSetIds": [first, second]}]);
    world.create(&id, &spec).ok();

    let names = world.sh(&id, &format!("srun -p {partition} -N2 hostname")).sorted_lines();
    assert!(names[0] != names[1] && names.iter().all(|name| name.len() <= 63), "{names:?}");
    assert_eq!(world.sh(&id, "srun printenv SLURM_CLUSTER_NAME").ok().len(), 40);
    assert_eq!(world.muster(&["ssh", &id, "--", "echo in"]).ok(), "in");
}

#[test]
fn health_fails_on_a_bad_prolog_a_bad_epilog_or_a_missing_mount() {
    let world = World::start();
    for hook in ["prolog", "epilog"] {
        let mut spec = specs::basic("c", 2);
        specs::slurm(&mut spec)[format!("{hook}BashScripts")] =
            json!(["true", "[ $(hostname) = c-n-0 ] || { echo no licence; exit 3; }"]);
        let script = format!("{hook}_bash_scripts[1] exited with code 3");
        world.create("c", &spec).fails_with(&[
            "`check-cluster-health` failed: node `c-n-1`",
            "no licence",
            &script,
        ]);
    }
    if world.has_many_users() {
        let spec = specs::with_startup(specs::basic("c", 1), "umount /home");
        world.create("c", &spec).fails_with(&["node `c-n-0`: nothing is mounted at `/home`"]);
    }
    world.assert_nothing_left();
}

#[test]
fn a_failed_undo_shows_both_errors_and_leaves_a_cluster_that_can_be_deleted() {
    let world = World::start();
    world.arm("check-cluster-health", "before", "fail");
    world.arm("create-nodeset/n", "undo", "fail");
    let both = ["step `check-cluster-health` failed", "undoing step `create-nodeset/n` failed too"];
    world.create("c", &specs::basic("c", 1)).fails_with(&both);
    assert_eq!(
        world.muster(&["cluster", "get", "c", "-o", "json"]).json().get("reconciling"),
        None
    );
    world.delete("c");
    world.assert_nothing_left();
}
