//! Placement, as operations meet it.

use std::fs;

use crate::harness::{World, in_checkout, specs};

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
        "1 host without `h100` GPUs",
        "2 hosts full: too few GPUs left",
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
    let gpus = world
        .sql("select host, count(*), sum(gpu_mask) from holds where gpu_mask != 0 group by host");
    assert_eq!((succeeded, gpus.as_str()), (4, "h1|2|255\nh2|2|255"));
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
    world.create("c", &specs::basic("c", 9)).fails_with(&["9 nodes needed", "at most 4"]);
    world.assert_nothing_left();
}
