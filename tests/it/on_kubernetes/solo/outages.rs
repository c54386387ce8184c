//! A host dies, and the API server is away.

use std::time::Duration;

use serde_json::json;

use crate::harness::kubernetes::{Kubernetes, kubectl};
use crate::harness::{eventually, need, specs};
use crate::on_kubernetes::OURS;

#[test]
fn the_nodes_of_a_dead_host_return_on_the_other_with_the_queue() {
    let kubernetes = need!(Kubernetes::alone(), OURS);
    let world = kubernetes.world(json!({"kubernetes": {"host_timeout": "2s"}}));
    world.create("c", &specs::basic("c", 2)).ok();
    let host = world.host_of("c", "c-controller").unwrap();
    let mut nodes = ["c-n-0", "c-n-1"];
    nodes.sort_by_key(|node| world.host_of("c", node).unwrap() != host);
    let [lost, survivor] =
        nodes.map(|node| world.occupy("c", &format!("--requeue -w {node}"), "true"));
    world.await_saved_queue("c");

    kubernetes.order(&["kill-host", &host[4..]]);
    let is_back = || {
        let pods = world.objects("pods");
        pods.len() == 4
            && pods
                .iter()
                .all(|pod| pod["spec"]["nodeName"] != *host && pod["status"]["phase"] == "Running")
    };
    eventually("the nodes to return", || is_back().then_some(()));
    world.await_output("c", &format!("wc -l <began-{lost}"), "2");
    world.release("c", &survivor);
    world.sh("c", &format!("touch go-{lost}")).ok();
    assert_eq!(world.final_state("c", &lost), "COMPLETED");
    assert_eq!(world.sh("c", "srun -N2 hostname").sorted_lines(), ["c-n-0", "c-n-1"]);
    world.await_health("c", "healthy");
    kubernetes.order(&["start-host", &host[4..]]);
}

#[test]
fn a_create_outlasts_the_api_server() {
    let kubernetes = need!(Kubernetes::alone(), OURS);
    let world = kubernetes.world(json!({}));
    let operation = world.begin_create("c", &specs::basic("c", 2));
    world.await_message(&operation, "create-orchestrator", "to start");
    kubernetes.order(&["stop-api"]);
    // The length of the outage, and no wait for anything.
    std::thread::sleep(Duration::from_secs(30));
    assert_eq!(world.describe(&operation)["endTime"], json!(null));
    kubernetes.order(&["start-api"]);
    assert_eq!(world.finish(&operation)["error"], json!(null));
    assert_eq!(world.sh("c", "srun -N2 hostname").sorted_lines(), ["c-n-0", "c-n-1"]);
    kubectl(&["wait", "nodes", "--all", "--for=condition=Ready", "--timeout=60s"]).ok();
}
