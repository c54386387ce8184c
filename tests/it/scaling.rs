//! Dynamic nodes.

use std::path::Path;

use serde_json::{Value, json};

use crate::harness::{World, each, eventually, need, specs, tool};

/// Room for two GPU nodes.
fn fleet() -> World {
    let host = json!({"name": "h", "zone": "lab-a", "cpus": 64, "memory": "1TiB", "gpus": {"model": "h100", "count": 2}});
    let machine = json!({"cpus": 2, "memory": "8GiB", "gpus": {"model": "h100", "count": 1}});
    World::with_config(
        &json!({"rehearsed_hosts": [host], "machine_types": {"gpu": machine}}).to_string(),
    )
}

fn dynamic(most: u32, idle_timeout: &str) -> Value {
    let mut spec = specs::basic("c", 0);
    specs::nodeset(&mut spec)["maxDynamicNodeCount"] = json!(most);
    spec["labels"] = json!({"muster-idle-timeout": idle_timeout});
    spec
}

#[test]
fn googles_quickstart_runs_a_job_on_two_nodes_and_returns_to_zero() {
    let folder =
        need!(std::env::var_os("MUSTER_TEST_SPECS"), "MUSTER_TEST_SPECS, a folder of specs");
    let text = std::fs::read(Path::new(&folder).join("gcloud-quickstart.json")).unwrap();
    let mut spec: Value = serde_json::from_slice(&text).unwrap();
    spec["labels"] = json!({"muster-idle-timeout": "2s"});
    let (world, name) =
        (World::start(), "projects/example-project/locations/us-central1/clusters/quick");
    world.create(name, &spec).ok();
    assert_eq!(world.compute_nodes(name).len(), 0);
    let job = "srun -N2 --gres=gpu:8 sh -c 'echo $(hostname) $CUDA_VISIBLE_DEVICES'";
    assert_eq!(
        world.sh(name, job).sorted_lines(),
        ["quick-quickns-0 0,1,2,3,4,5,6,7", "quick-quickns-1 0,1,2,3,4,5,6,7"]
    );
    world.await_compute_nodes(name, &[]);
    assert_eq!(each(&world.holds(), "name").len(), 2);
    assert_eq!(world.count_events(name, "scale_up"), 1);
    world.delete(name);
    world.assert_nothing_left();
}

fn up_and_down_twice(world: &World, spec: &Value) {
    world.create("c", spec).ok();
    for _ in 0..2 {
        assert_eq!(
            world
                .sh("c", "sbatch -Q -N2 --wait -o out --wrap 'srun hostname'; cat out")
                .sorted_lines(),
            ["c-n-0", "c-n-1"]
        );
        world.await_compute_nodes("c", &[]);
        world.await_output("c", "sinfo -p main -ho %t", "idle~");
    }
    assert_eq!(world.count_events("c", "scale_up"), 2);
}

#[test]
fn nodes_come_and_go_with_jobs() {
    up_and_down_twice(&World::start(), &dynamic(2, "2s"));
}

/// How often slurmd is restarted in four boots, when that command comes before each start.
fn restarts_with_prelude(command: &str) -> usize {
    let script = format!(
        r#"cat >/usr/local/sbin/slurmd <<'END'
#!/bin/sh
{command}
exec /usr/sbin/slurmd "$@"
END
chmod +x /usr/local/sbin/slurmd"#
    );
    let world = World::start();
    up_and_down_twice(&world, &specs::with_startup(dynamic(2, "2s"), &script));
    world.log().matches("slurmd starts again").count()
}

#[test]
fn a_boot_that_slurm_takes_for_an_old_one_is_reported_again() {
    // Without `-b`, the first slurmd reports the machine's own boot.
    assert_eq!(restarts_with_prelude("mkdir /run/started 2>/dev/null && set -- -D"), 4);
}

#[test]
fn a_slurmd_that_is_slow_to_report_is_left_to_do_so() {
    assert_eq!(restarts_with_prelude("sleep 2"), 0);
}

#[test]
fn nodes_come_and_go_with_jobs_on_slurm_24_11() {
    let root = need!(tool("debian13"), "Debian 13's root file system");
    let world = World::with_config(
        &json!({"rehearsal": true, "profiles": {"new": {"image": root}}}).to_string(),
    );
    let mut spec = dynamic(2, "2s");
    spec["labels"]["muster-profile"] = json!("new");
    up_and_down_twice(&world, &spec);
}

#[test]
fn what_slurm_asked_of_a_server_that_was_down_is_done_when_it_returns() {
    let mut world = World::start();
    world.create("c", &dynamic(1, "2s")).ok();
    let volume = world.on_disk("volumes").into_iter().find_map(|it| find(&it, "admin")).unwrap();
    let watch = "until [ -e go ]; do sleep .05; done
        touch go-$1; until [ $(sinfo -p main -ho %t) = 'idle~' ]; do sleep .1; done; touch asleep
        until [ -e again ]; do sleep .05; done
        sbatch -Q --wrap 'touch ran'; touch asked";
    let job = world.occupy("c", "", "true");
    world
        .sh(
            "c",
            &format!(
                "cat >watch <<'END'\n{watch}\nEND\nsetsid -f sh watch {job} >/dev/null 2>&1 </dev/null"
            ),
        )
        .ok();
    let while_down = |world: &mut World, order: &str, answer: &str| {
        world.kill();
        std::fs::write(volume.join(order), "").unwrap();
        eventually(answer, || volume.join(answer).exists().then_some(()));
        world.restart();
    };

    while_down(&mut world, "go", "asleep");
    world.await_compute_nodes("c", &[]);
    assert_eq!((each(&world.holds(), "name").len(), world.on_disk("nodes").len()), (2, 2));
    while_down(&mut world, "again", "asked");
    world.await_output("c", "ls ran", "ran");
}

/// A folder of this name, one or two levels down.
fn find(folder: &Path, name: &str) -> Option<std::path::PathBuf> {
    let inner = std::fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path());
    inner.chain([folder.to_owned()]).map(|it| it.join(name)).find(|it| it.is_dir())
}

#[test]
fn with_room_for_half_a_job_nothing_starts_until_there_is_room_for_all() {
    let world = fleet();
    let other =
        world.muster(&["placement", "schedule", "--gpus", "1", "--commit", "-o", "json"]).json();
    world.create("c", &specs::with_machine(dynamic(2, "1h"), "gpu")).ok();
    let job = world.submit("c", "-N2", "true");
    world.await_health("c", "jobs are waiting, and there is no room");
    world.await_output("c", "sinfo -Rho '%100E' -p main", "Muster has no room for this node");
    eventually_has_a_reason(&world);
    assert_eq!((world.compute_nodes("c").len(), world.count_events("c", "scale_up")), (0, 0));

    world.muster(&["placement", "release", &each(&other["holds"], "name")[0]]).ok();
    world.await_output("c", "squeue -ho %T", "RUNNING");
    world.release("c", &job);
    assert_eq!(world.count_events("c", "scale_up"), 1);
    world.await_health("c", "healthy");
}

/// Slurm gives a reason when it has tried to start the job.
fn eventually_has_a_reason(world: &World) {
    world.await_output("c", "squeue -ho '%T %r' | grep -v None | cut -d' ' -f1", "PENDING");
}

#[test]
fn a_job_gets_its_nodes_while_an_update_waits() {
    let world = World::start();
    let mut spec = specs::with_nodeset(dynamic(1, "1h"), "m", 1);
    world.create("c", &spec).ok();
    let job = world.occupy("c", "-p m", "true");
    specs::slurm(&mut spec)["nodeSets"][1]["staticNodeCount"] = json!(0);
    let operation = world.begin_update("c", &spec);
    world.await_message(&operation, "drain-nodes/m", "waiting");
    assert_eq!(world.sh("c", "srun hostname").ok(), "c-n-0");
    world.release("c", &job);
    assert_eq!(world.finish(&operation).get("error"), None);
    assert_eq!(world.compute_nodes("c"), ["c-n-0"]);
}

#[test]
fn dynamic_nodes_that_keep_failing_send_their_job_back_to_the_queue_and_are_tried_again() {
    let world = World::start();
    world.create("c", &specs::with_startup(dynamic(1, "1h"), "test -e /home/admin/mended")).ok();
    let job = world.submit("c", "--requeue", "true");
    assert_eq!(world.count_events_before_giving_up("c", "scale_up"), 5);
    world.await_health("c", "it has failed");
    world.await_output("c", "squeue -ho %T", "PENDING");
    world.await_compute_nodes("c", &[]);
    world.sh("c", "touch mended").ok();
    world.await_output("c", "squeue -ho %T", "RUNNING");
    world.release("c", &job);
}

#[test]
fn a_job_across_nodesets_starts_no_node_unless_all_fit() {
    let world = fleet();
    let other =
        world.muster(&["placement", "schedule", "--gpus", "1", "--commit", "-o", "json"]).json();
    let mut spec = specs::with_nodeset(specs::with_machine(dynamic(1, "1h"), "gpu"), "m", 0);
    specs::slurm(&mut spec)["nodeSets"][1]["maxDynamicNodeCount"] = json!(1);
    specs::slurm(&mut spec)["partitions"][0]["nodeSetIds"] = json!(["n", "m"]);
    world.create("c", &spec).ok();
    let decisions = || world.sql("select count(*) from decisions");
    let before = decisions();
    let job = world.submit("c", "-N2", "true");
    eventually("the reconciler to try", || (decisions() != before).then_some(()));
    world.await_compute_nodes("c", &[]);
    assert_eq!(world.count_events("c", "scale_up"), 0);

    world.muster(&["placement", "release", &each(&other["holds"], "name")[0]]).ok();
    world.await_output("c", "squeue -ho %T", "RUNNING");
    world.release("c", &job);
    assert_eq!(world.count_events("c", "scale_up"), 1);
}

#[test]
fn a_dynamic_node_whose_start_went_unrecorded_keeps_its_job() {
    let mut world = World::start();
    world.create("c", &dynamic(1, "1h")).ok();
    let job = world.occupy("c", "", "true");
    world.kill();
    world.sql("update nodes set phase = 'placed' where dynamic");
    world.restart();
    eventually("the node to be adopted", || {
        (world.sql("select phase from nodes where dynamic") == "serving").then_some(())
    });
    world.release("c", &job);
}

#[test]
fn dynamic_nodes_stay_drained_asleep_or_dead_and_a_death_is_counted() {
    let world = World::start();
    world.create("c", &dynamic(2, "1h")).ok();
    world.muster(&["node", "drain", "c", "c-n-0", "--reason", "a bad GPU"]).ok();
    assert_eq!(world.sh("c", "srun hostname").ok(), "c-n-1");
    world.muster(&["node", "drain", "c", "c-n-1", "--reason", "a bad GPU"]).ok();
    world.kill_node("c-n-1");
    world.await_compute_nodes("c", &[]);
    world.await_output("c", "sinfo -p main -Nho '%t %E'", "drain~ a bad GPU\ndrain~ a bad GPU");
    assert_eq!(
        world.sql("select cast(desired as text) ->> '$.troubles.\"c-n-1\".tries' from clusters"),
        "1"
    );
}
