//! Reservations, spot nodes and flex-start.

use serde_json::{Value, json};

use crate::harness::{World, each, eventually, specs, step};

/// Room for four GPU nodes.
fn fleet(reservations: Value) -> World {
    let host = json!({"name": "h[1-2]", "zone": "lab-a", "cpus": 64, "memory": "1TiB", "gpus": {"model": "h100", "count": 2}});
    let machine = json!({"cpus": 2, "memory": "8GiB", "gpus": {"model": "h100", "count": 1}});
    World::with_config(&json!({"rehearsed_hosts": [host], "machine_types": {"gpu": machine}, "reservations": reservations}).to_string())
}

fn cluster(id: &str, nodes: u32, kind: &str) -> Value {
    let mut spec = specs::basic(id, nodes);
    let settings = match kind {
        "newReservedInstances" => {
            json!({"reservation": "projects/default/zones/lab-a/reservations/genomics"})
        }
        "newFlexStartInstances" => {
            json!({"zone": "lab-a", "machineType": "gpu", "maxDuration": "600s"})
        }
        _ => json!({"zone": "lab-a", "machineType": "gpu"}),
    };
    spec["computeResources"]["vm"]["config"] = json!({kind: settings});
    spec
}

#[test]
fn a_reservation_is_kept_from_others_drawn_on_by_its_project_and_given_back() {
    let mut world = fleet(
        json!({"genomics": {"project": "default", "zone": "lab-a", "machine_type": "gpu", "count": 2}}),
    );
    world
        .create("a", &cluster("a", 3, "newOnDemandInstances"))
        .fails_with(&["3 nodes of `gpu` needed, 2 would fit", "1 host is reserved by `genomics`"]);
    world.create("a", &cluster("a", 2, "newOnDemandInstances")).ok();
    world
        .create("r", &cluster("r", 3, "newReservedInstances"))
        .fails_with(&["reservation `genomics` has 2 of 2 free"]);
    world
        .create("projects/other/locations/lab/clusters/r", &cluster("r", 1, "newReservedInstances"))
        .fails_with(&["only clusters of project `default`"]);
    world.create("r", &cluster("r", 2, "newReservedInstances")).ok();
    assert_eq!(world.sh("r", "srun -N2 --gres=gpu:h100:1 hostname").sorted_lines().len(), 2);

    world.restart();
    world.muster(&["cluster", "delete", "a"]).ok();
    world.delete("r");
    assert_eq!(each(&world.holds(), "state"), ["RESERVED"; 2]);
    let config = std::fs::read_to_string(world.root.join("config.yaml"))
        .unwrap()
        .replace("genomics", "renamed");
    std::fs::write(world.root.join("config.yaml"), config).unwrap();
    world.restart();
    assert_eq!(
        each(&world.holds(), "reservation"),
        ["projects/default/zones/lab-a/reservations/renamed"; 2]
    );
}

#[test]
fn spot_nodes_make_way_with_their_jobs_requeued_and_return_when_there_is_room() {
    let world = fleet(json!({}));
    world.create("s", &cluster("s", 3, "newSpotInstances")).ok();
    world.create("t", &cluster("t", 2, "newSpotInstances")).fails_with(&["1 would fit"]);
    let job = world.occupy("s", "-N3 --requeue", "true");

    let wanted = cluster("d", 2, "newOnDemandInstances");
    assert_eq!(world.plan("d", &wanted)["placements"][2]["evictions"], 1);
    world.create("d", &wanted).ok();
    assert_eq!(world.compute_nodes("s").len(), 2);
    assert_eq!(world.sh("s", "squeue -ho %T; srun -N2 true; sinfo -ho %D").ok(), "PENDING\n2");

    world.delete("d");
    eventually("the job to run again", || {
        (world.sh("s", &format!("wc -l <began-{job}")).ok() == "2").then_some(())
    });
    world.sh("s", &format!("touch go-{job}")).ok();
    assert_eq!(world.final_state("s", &job), "COMPLETED");

    world.muster(&["placement", "schedule", "--gpus", "2", "-n", "2"]).ok();
    assert_eq!(world.compute_nodes("s").len(), 0);
}

#[test]
fn flex_start_waits_for_all_of_its_room_and_ends_after_its_time() {
    let mut world = fleet(json!({}));
    world
        .create("f", &cluster("f", 5, "newFlexStartInstances"))
        .fails_with(&["5 nodes of `gpu` needed, 4 would fit"]);
    let others = world
        .muster(&["placement", "schedule", "--gpus", "1", "-n", "3", "--commit", "-o", "json"])
        .json();
    let (others, spec) = (each(&others["holds"], "name"), cluster("f", 3, "newFlexStartInstances"));
    assert_eq!(world.plan("f", &spec)["placements"][2]["waitsForRoom"], true);
    let operation = world.begin_create("f", &spec);
    world.await_message(
        &operation,
        "create-nodeset/n",
        "waiting for room for 3 nodes; 1 would fit",
    );
    world.muster(&["placement", "release", &others[0]]).ok();
    world.await_message(&operation, "create-nodeset/n", "2 would fit");
    world.restart();
    assert_eq!(world.compute_nodes("f").len(), 0);
    world.muster(&["placement", "release", &others[1]]).ok();
    assert_eq!(
        step(&world.finish(&operation), "check-cluster-health")["message"],
        "a job ran on 3 nodes"
    );

    // The shortest time allowed is ten minutes, so the clock of the holds is moved instead.
    world.occupy("f", "--requeue", "true");
    world.kill();
    let end = "cast(hold as text) ->> 'end_time'";
    assert_eq!(
        world.sql(&format!(
            "select count(*) from holds where {end} / 1e6 - unixepoch() between 500 and 601"
        )),
        "3"
    );
    world.sql(&format!("update holds set hold = cast(json_set(cast(hold as text), '$.end_time', 1) as blob) where {end}"));
    world.restart();
    eventually("the nodes to end", || world.compute_nodes("f").is_empty().then_some(()));
    world.await_settled();
    assert_eq!(
        (world.compute_nodes("f").len(), &*world.sh("f", "squeue -ho %T").ok()),
        (0, "PENDING")
    );
    world.muster(&["cluster", "update", "f", "--refresh", "--yes"]).ok();
    assert_eq!(world.compute_nodes("f").len(), 3);
}

#[test]
fn spot_nodes_borrow_an_idle_reservation_and_their_jobs_get_time_to_checkpoint() {
    let world = fleet(
        json!({"genomics": {"project": "default", "zone": "lab-a", "machine_type": "gpu", "count": 4}}),
    );
    let mut spec = cluster("s", 4, "newSpotInstances");
    spec["labels"] = json!({"muster-set-1": "KillWait=100"});
    world.create("s", &spec).ok();
    // Each checkpoint takes longer than the five seconds that jobs get by default.
    let script = "trap \"sleep 7; touch saved-\\$SLURM_JOB_ID; exit\" TERM; sleep 999 & wait";
    let jobs = ["--requeue", "--no-requeue"]
        .map(|option| world.occupy("s", &format!("--exclusive {option}"), script));
    let owner = world.begin_create("r", &cluster("r", 4, "newReservedInstances"));
    assert_eq!(world.finish(&owner)["state"], "SUCCEEDED");
    assert_eq!(world.sh("s", "echo saved-*").ok(), format!("saved-{} saved-{}", jobs[0], jobs[1]));
    assert!(world.events("s").iter().any(|it| it.contains("borrowed from a reservation")));

    world.delete("r");
    world.await_output("s", &format!("wc -l <began-{}", jobs[0]), "2");
}
