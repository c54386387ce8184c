//! What is changed without Muster. `conformance.rs` has the plain case, for each release of Slurm.

use serde_json::{Value, json};

use crate::harness::{World, eventually, specs};

/// As `SUBJECT FIELD`.
pub fn drift_in(document: &Value) -> Vec<String> {
    let all = document["drift"].as_array().into_iter().flatten();
    all.map(|it| format!("{} {}", it["subject"].as_str().unwrap(), it["field"].as_str().unwrap()))
        .collect()
}

fn drift(world: &World) -> Vec<String> {
    let health = world.muster(&["cluster", "health", "c", "-o", "json"]);
    drift_in(&health.stdout.parse().unwrap())
}

#[test]
fn every_kind_shows_and_is_reverted_under_a_running_job() {
    let world = World::start();
    let spec = specs::with_nodeset(specs::with_nodeset(specs::basic("c", 2), "m", 1), "o", 1);
    world.create("c", &spec).ok();
    let job = world.occupy("c", "-w c-n-0", "true");
    world.muster(&["node", "drain", "c", "c-o-0", "--reason", "through Muster"]).ok();
    assert_eq!(drift(&world), [""; 0]);

    let changes = "scontrol update partitionname=main MaxNodes=1 Nodes=c-n-0
        scontrol update partitionname=o State=DOWN; scontrol delete partitionname=m
        scontrol create partitionname=extra Nodes=c-n-1
        scontrol update nodename=c-n-1 State=DRAIN Reason=mine; scontrol update nodename=c-m-0 Weight=7";
    world.sh_as_root("c", changes).ok();
    // Muster keeps some of those by writing them into its files.
    drift(&world);
    let is_written =
        "grep -q MaxNodes=1 /etc/slurm/slurm.conf; grep -q State=DOWN /etc/slurm/slurm.conf";
    eventually("the files to be written", || (world.sh("c", is_written).code == 0).then_some(()));
    world.sh_as_root_on("c", "c-n-1", "echo '# mine' >>/etc/slurm/slurm.conf").ok();
    let expected = [
        "c-n-1 /etc/slurm/slurm.conf",
        "partition extra exists",
        "partition m exists",
        "partition main Nodes",
        "partition main MaxNodes",
        "partition o State",
        "c-n-1 State",
        "c-m-0 Weight",
    ];
    assert_eq!(drift(&world), expected);
    assert_eq!(drift_in(&world.plan("c", &spec)), expected);
    world.with_spec(&["cluster", "apply", "c"], &spec).ok();
    assert_eq!(drift(&world), expected);

    let waiting = world.submit("c", "--hold -p extra", "true");
    let revert = || world.muster(&["cluster", "revert", "c", "--yes"]);
    revert().fails_with(&["partition `extra` would go", &format!("job {waiting}")]);
    world.sh("c", &format!("scancel {waiting}")).ok();
    revert().ok();
    assert_eq!(drift(&world), [""; 0]);
    let partitions = world.sh("c", "sinfo -ho '%R %a %N'").sorted_lines();
    assert_eq!(partitions, ["m up c-m-0", "main up c-n-[0-1]", "o up c-o-0"]);
    assert_eq!(world.sh("c", "sinfo -hRo '%N %E'").ok(), "c-o-0 through Muster");
    world.release("c", &job);
    assert_eq!(world.count_events("c", "revert_drift"), 1);
    assert_eq!(world.count_events("c", "change_drift none"), 1);
}

#[test]
fn a_partitions_setting_outlasts_a_restart_and_the_plan_names_what_does_not() {
    let world = World::start();
    world.create("c", &specs::basic("c", 1)).ok();
    world.sh_as_root("c", "scontrol update partitionname=main MaxTime=5 MaxMemPerNode=100").ok();
    let larger = specs::with_nodeset(specs::basic("c", 1), "m", 1);
    let lost = json!({"drift": world.plan("c", &larger)["driftLostInRestart"]});
    assert_eq!(drift_in(&lost), ["partition main MaxMemPerNode"]);
    world.update("c", &larger).ok();
    assert_eq!(drift(&world), ["partition main MaxTime"]);

    world.kill_node("c-controller");
    world.await_event("c", "restart_node c-controller");
    world.await_output("c", "sinfo -hp main -o %l", "5:00");
    world.await_health("c", "healthy");
    world.with_spec(&["cluster", "apply", "c", "--revert-drift", "--yes"], &larger).ok();
    assert_eq!(world.sh("c", "sinfo -hp main -o %l").ok(), "infinite");
}
