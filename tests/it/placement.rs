//! Placement, as operations meet it.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{World, each, eventually, in_checkout, specs};

fn taken_gpus(world: &World) -> std::collections::BTreeSet<String> {
    let of_hold = |hold: &Value| {
        Vec::from_iter(
            hold["devices"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(id, _)| format!("{} {id}", hold["host"])),
        )
    };
    world.holds().as_array().unwrap().iter().flat_map(of_hold).collect()
}

fn placement(world: &World, arguments: &str) -> crate::harness::Output {
    world.muster(
        &["placement", "-o", "json"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>(),
    )
}

fn lab() -> World {
    World::with_config(&fs::read_to_string(in_checkout("examples/config.yaml")).unwrap())
}

fn gpu_cluster(id: &str, nodes: u32) -> serde_json::Value {
    specs::with_machine(specs::basic(id, nodes), "gpu-4")
}

#[test]
fn capacity_is_held_across_a_restart_refused_with_reasons_and_freed_by_delete() {
    let mut world = lab();
    world.create("a", &gpu_cluster("a", 3)).ok();
    let hosts: Vec<_> = world.nodes("a").iter().map(|node| node["host"].clone()).collect();
    assert_eq!(hosts, ["head", "head", "h1", "h1", "h2"]);

    world.restart();
    world.create("b", &gpu_cluster("b", 2)).fails_with(&[
        "step `create-nodeset/n` failed",
        "2 nodes of `gpu-4` needed, 1 would fit",
        "cannot place nodeset `n`",
        "1 host lacks `h100` GPUs",
        "2 hosts are full: too few `h100` GPUs left",
    ]);
    world.delete("a");
    world.assert_nothing_left();
    world.create("b", &gpu_cluster("b", 4)).ok();
}

#[test]
fn racing_creates_never_share_a_gpu() {
    let world = lab();
    let operations =
        ["a", "b", "c", "d", "e"].map(|id| world.begin_create(id, &gpu_cluster(id, 1)));
    let succeeded = operations
        .iter()
        .filter(|operation| world.finish(operation)["state"] == "SUCCEEDED")
        .count();
    assert_eq!((succeeded, taken_gpus(&world).len()), (4, 16));
}

#[test]
fn a_configured_server_has_no_stand_ins() {
    let world = lab();
    world
        .create("c", &specs::with_machine(specs::basic("c", 1), "gpu4"))
        .fails_with(&["did you mean `gpu-4`?"]);
    let mut spec = specs::basic("c", 1);
    spec["storageResources"]["home"]["config"] =
        serde_json::json!({"existingBucket": {"bucket": "elsewhere"}});
    world.create("c", &spec).fails_with(&["there is no bucket `elsewhere`"]);
    assert!(!world.log().contains("rehearsal"));
    world.muster(&["up"]).ok();
    assert_eq!(world.nodes("dev")[0]["zone"], "lab-a");
}

#[test]
fn a_rehearsal_says_so_and_has_a_node_limit() {
    let world = World::with_config("{rehearsal: true, rehearsal_node_limit: 4}");
    assert!(world.log().contains("rehearsal: this machine stands in"));
    world.create("c", &specs::basic("c", 9)).fails_with(&["9 nodes of", "at most 4"]);
    world.assert_nothing_left();
}

#[test]
fn eight_racing_requests_get_eight_different_gpus() {
    let world = World::with_config(
        "rehearsed_hosts: [{name: h, zone: a, cpus: 8, memory: 8GiB, gpus: {model: h100, count: 8}}]",
    );
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| placement(&world, "schedule --cpus 1 --gpus 1").ok());
        }
    });
    assert_eq!(taken_gpus(&world).len(), 8);
    placement(&world, "schedule --gpus 0.1").fails_with(&["1 host is full: too few GPUs left"]);
}

#[test]
fn a_hold_is_forecast_made_committed_kept_across_a_restart_and_released() {
    let mut world = lab();
    let forecast = placement(&world, "forecast -n 3 --machine-type gpu-4 --all").json();
    assert_eq!(each(&forecast["hosts"], "host"), ["h1", "h2", "head"]);
    assert_eq!(
        (&forecast["hosts"][1]["chosen"], &forecast["hosts"][1]["capacity"]),
        (&json!(1), &json!(2))
    );
    let mut refusals = each(&forecast["hosts"][2]["verdicts"], "refusal");
    refusals.retain(|refusal| !refusal.is_empty());
    assert_eq!(
        refusals,
        [
            "lacks `h100` GPUs",
            "has fewer than 32 CPUs to give",
            "has less than 262144 MiB of memory to give"
        ]
    );
    assert_eq!(world.holds(), Value::Null);

    let asked = "schedule -n 3 --machine-type gpu-4 --request-id r";
    let first = placement(&world, asked).json();
    let names = each(&first["holds"], "name");
    assert_eq!(each(&first["holds"], "host"), ["h1", "h1", "h2"]);
    placement(&world, &format!("commit {}", names[0])).ok();
    world.restart();
    assert_eq!(placement(&world, asked).json(), first);
    placement(&world, "schedule --cpus 1 --request-id r")
        .fails_with(&["already used for another request"]);
    let host = world.muster(&["host", "get", "h1", "-o", "json"]).json();
    assert_eq!(
        ["total", "free", "held", "used"].map(|part| host[part]["gpuMilli"].as_str()),
        [Some("8000"), None, Some("4000"), Some("4000")]
    );

    placement(&world, "schedule -n 2 --machine-type gpu-4")
        .fails_with(&["2 holds of `gpu-4` needed, 1 would fit"]);
    let partial =
        placement(&world, "schedule -n 2 --machine-type gpu-4 --best-effort --ttl 1s").json();
    let abandoned = &each(&partial["holds"], "name")[..];
    eventually("the hold to expire", || (each(&world.holds(), "name") == names).then_some(()));
    placement(&world, &format!("commit {} {}", names[1], abandoned[0]))
        .fails_with(&["may have expired"]);
    assert_eq!(each(&world.holds(), "state"), ["COMMITTED", "HELD", "HELD"]);

    let history = placement(&world, "history").json();
    assert_eq!(
        history["decisions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["placed"].as_i64())
            .collect::<Vec<_>>(),
        [Some(1), None, Some(3)]
    );
    let detail =
        placement(&world, &format!("history {}", first["decision"].as_str().unwrap())).json();
    assert!(
        detail["holds"] == first["holds"]
            && detail["log"][0] == "1 host lacks `h100` GPUs"
            && detail["duration"].is_string(),
        "{detail:#}"
    );
    for _ in 0..2 {
        placement(&world, &format!("release {}", names.join(" "))).ok();
    }
    world.assert_nothing_left();
}

#[test]
fn the_history_is_bounded_but_keeps_the_answers_that_have_holds() {
    let mut world = World::with_config("{rehearsal: true, placement: {history_limit: 2}}");
    let first = placement(&world, "schedule --cpus 1 --request-id r").json();
    for _ in 0..4 {
        placement(&world, "schedule --cpus 1").ok();
    }
    world.restart();
    eventually("the history to shrink", || {
        (world.sql("select count(*) from decisions") == "3").then_some(())
    });
    assert_eq!(placement(&world, "schedule --cpus 1 --request-id r").json(), first);
}

#[test]
fn a_disabled_host_gets_nothing_new_even_after_a_restart() {
    let mut world = lab();
    world.muster(&["host", "disable", "h1"]).ok();
    world.muster(&["host", "disable", "h11"]).fails_with(&["did you mean `h1`?"]);
    world.restart();
    world.muster(&["host", "refresh"]).ok();
    world.create("c", &gpu_cluster("c", 3)).fails_with(&["1 host is disabled"]);
    world.muster(&["host", "enable", "h1"]).ok();
    world.create("c", &gpu_cluster("c", 3)).ok();
}

#[test]
fn cleaning_up_frees_what_dead_nodes_and_vanished_hosts_held() {
    let mut world = lab();
    world.create("c", &specs::basic("c", 2)).ok();
    placement(&world, "schedule --cpus 1 --host h2 --commit").ok();
    placement(&world, &format!("release {}", each(&world.holds(), "name")[0]))
        .fails_with(&["belongs to a node of"]);
    // Otherwise the reconciler would restart the node first.
    world.kill();
    world.sql("update clusters set kept = false");
    world.kill_node("c-n-1");
    let config = fs::read_to_string(world.root.join("config.yaml")).unwrap();
    fs::write(world.root.join("config.yaml"), config.replace("name: h2", "name: h3")).unwrap();
    world.restart();
    for arguments in ["cleanup --dry-run", "cleanup"] {
        assert_eq!(
            each(&placement(&world, arguments).json()["findings"], "problem"),
            ["its node is dead", "its host is gone"]
        );
    }
    world.kill();
    world.sql("update clusters set kept = true");
    world.restart();
    world.await_settled();
    assert_eq!(
        (placement(&world, "cleanup").json(), each(&world.holds(), "name").len()),
        (json!({}), 4)
    );
    assert_eq!(world.sh("c", "srun -N2 hostname").sorted_lines(), ["c-n-0", "c-n-1"]);
}

fn racks_reach_slurm(profile: Value) {
    let rack = |names, block, rack| json!({"name": names, "zone": "lab-a", "cpus": 2, "memory": "8GiB", "topology": {"block": block, "rack": rack}, "tags": ["worker"]});
    let world = World::with_config(&json!({
"rehearsed_hosts": [{"name": "head", "zone": "lab-a", "cpus": 8, "memory": "64GiB"}, rack("a[1-2]", "b1", "r1"), rack("b[1-4]", "b2", "r2"), rack("c[1-2]", "b2", "r3")],
"placement": {"tags": {"worker": "exclude"}},
"machine_types": {"worker": {"cpus": 2, "memory": "8GiB", "tags": {"worker": "require"}}},
"profiles": {"default": profile},
}).to_string());
    let spec = |nodes| specs::with_machine(specs::basic("c", nodes), "worker");
    // For each node, its host and the rack that Slurm has it in.
    let places = || {
        let hosts = world
            .nodes("c")
            .into_iter()
            .filter(|node| node["role"] == "COMPUTE")
            .map(|node| node["host"].as_str().unwrap().to_owned());
        let rack = |node| {
            world
                .sh("c", &format!("srun -w {node} printenv SLURM_TOPOLOGY_ADDR"))
                .ok()
                .replace(&format!(".{node}"), "")
        };
        hosts
            .zip(world.compute_nodes("c"))
            .map(|(host, node)| format!("{host} {}", rack(node)))
            .collect::<Vec<_>>()
    };
    world.create("c", &spec(3)).ok();
    let job = world.occupy("c", "", "true");
    assert_eq!(world.plan("c", &spec(4)).get("restartsController"), None);
    assert_eq!(world.plan("c", &spec(5))["restartsController"], true);
    world.update("c", &spec(5)).ok();
    let mut expected =
        ["b1", "b2", "b3", "b4"].map(|host| format!("{host} all.block+b2.rack+b2+r2")).to_vec();
    expected.push("c1 all.block+b2.rack+b2+r3".into());
    assert_eq!(places(), expected);
    assert_eq!(
        world.sh("c", "srun -N4 --switches=1 hostname").sorted_lines(),
        ["c-n-0", "c-n-1", "c-n-2", "c-n-3"]
    );
    world.release("c", &job);
}

#[test]
fn a_nodeset_lands_in_the_fewest_racks_and_slurm_knows_them() {
    racks_reach_slurm(json!({}));
}

#[test]
fn slurm_24_11_knows_the_racks() {
    racks_reach_slurm(
        json!({"image": crate::harness::need!(crate::harness::tool("debian13"), "a Debian 13 root file system")}),
    );
}
