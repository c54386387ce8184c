//! What a plan says before anything changes.

use crate::harness::{World, each, specs};
use crate::updates::restarts;

#[test]
fn the_plan_names_stranded_jobs_and_the_others_survive() {
    let world = World::start();
    world.create("c", &specs::with_nodeset(specs::basic("c", 2), "m", 1)).ok();
    let (staying, leaving) =
        (world.occupy("c", "-w c-n-0", "true"), world.occupy("c", "-p m --exclusive", "true"));
    let [pinned, queued, other] =
        ["--hold -w c-n-1", "-p m", "--hold"].map(|options| world.submit("c", options, "true"));
    let smaller = specs::basic("c", 1);
    assert_eq!(each(&world.plan("c", &smaller)["strandedJobs"], "slurmId"), [&*queued, &*pinned]);

    let operation = world.begin_update("c", &smaller);
    world.await_message(&operation, "drain-partition", "waiting for 2 jobs in m");
    world.sh("c", "sbatch -p m --wrap true").fails_with(&["partition not available"]);
    world.release("c", &leaving);
    world.release("c", &queued);
    assert_eq!(world.finish(&operation)["state"], "SUCCEEDED");
    assert_eq!(world.sh("c", "sinfo -ho '%R %N'").ok(), "main c-n-0");

    // A restart, which is where a careless removal would take its toll.
    world.update("c", &specs::with_nodeset(smaller, "late", 1)).ok();
    assert_eq!(restarts(&world), 1);
    world.sh("c", &format!("scontrol release {other}")).ok();
    [staying, other].iter().for_each(|job| world.release("c", job));
}

#[test]
fn the_plan_names_waiting_jobs_that_would_lose_their_nodes_or_their_folder() {
    let world = World::start();
    world.create("c", &specs::with_bucket(specs::basic("c", 3), "data")).ok();
    for options in ["-N3", "-D /data/x", "-N2 -J $'a\\n|b'"] {
        world.submit("c", &format!("--hold {options}"), "true");
    }
    let mut reasons = each(&world.plan("c", &specs::basic("c", 2))["strandedJobs"], "reason");
    reasons.sort();
    assert_eq!(reasons, ["needs 3 nodes", "works in /data"]);
}

#[test]
fn a_plan_of_a_create_changes_nothing() {
    let world = World::start();
    let shown = world.with_spec(&["cluster", "plan", "c"], &specs::full("c")).ok();
    assert!(
        shown.contains("create-lustre-instance/c-scratch")
            && shown.contains("nodeset n: 2 nodes on"),
        "{shown}"
    );
    assert_eq!(world.sql("select count(*) from operations"), "0");
    world.assert_nothing_left();
}
