//! Kubernetes' Nodes as hosts.

use serde_json::{Value, json};

use crate::harness::kubernetes::{Kubernetes, apply, kubectl};
use crate::harness::{World, eventually, need, specs};
use crate::on_kubernetes::OURS;

fn host(world: &World, name: &str) -> Value {
    let hosts = world.muster(&["host", "list", "-o", "json"]).json();
    hosts["hosts"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == format!("hosts/{name}"))
        .cloned()
        .unwrap_or_default()
}

fn offer(name: &str, resources: Value) {
    let patch = json!({"status": {"capacity": resources, "allocatable": resources}}).to_string();
    kubectl(&["patch", "node", name, "--subresource=status", "--type=merge", "-p", &patch]).ok();
}

#[test]
fn placement_honours_what_kubernetes_knows_and_tries_again_where_it_does_not() {
    let kubernetes = need!(Kubernetes::alone(), OURS);
    let port = json!([{"containerPort": 80, "hostPort": 8080}]);
    let sized = |more: Value| {
        let mut machine = json!({"cpus": 1, "memory": "1GiB"});
        crate::harness::kubernetes::merge(&mut machine, more);
        machine
    };
    let rdma = json!({"spec": {
        "tolerations": [{"key": "team", "value": "ml"}],
        "imagePullSecrets": [{"name": "registry"}],
        "containers": [{"name": "node", "resources": {"limits": {"example.org/hca": 1}}, "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}}}],
    }});
    let sysctl = json!({"spec": {"securityContext": {"sysctls": [{"name": "kernel.msgmax", "value": "65536"}]}}});
    let world = kubernetes.world(json!({"machine_types": {
        "rdma": sized(json!({"pod": rdma})),
        "gpu": sized(json!({"gpus": {"model": "h100", "count": 1}})),
        "web": sized(json!({"tags": {"fabric=ib": "prefer"}, "pod": {"spec": {"containers": [{"name": "node", "ports": port}]}}})),
        "tuned": sized(json!({"pod": sysctl})),
    }}));
    world.create("c", &specs::basic("c", 0)).ok();
    let with = |machine: &str, nodes| specs::with_other_compute(specs::basic("c", nodes), machine);

    kubectl(&[
        "label",
        "node",
        "host2",
        "fabric=ib",
        "muster/rack=r7",
        "nvidia.com/gpu.product=NVIDIA-H100-80GB-HBM3",
    ])
    .ok();
    offer("host2", json!({"example.org/hca": "2", "nvidia.com/gpu": "2"}));
    let theirs = json!({"limits": {"example.org/hca": 1, "nvidia.com/gpu": 1}});
    apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "theirs"}, "spec": {
        "containers": [{"name": "it", "image": "local.invalid/pause:1", "ports": port, "resources": theirs}],
    }}));
    kubectl(&["wait", "pod/theirs", "--for=condition=Ready", "--timeout=60s"]).ok();
    kubectl(&["taint", "node", "host2", "team=ml:NoSchedule"]).ok();
    kubectl(&["create", "secret", "generic", "-n", "muster", "registry", "--from-literal=a=b"])
        .ok();
    eventually("the other workload's GPU to be left out", || {
        (host(&world, "host2")["free"]["gpuMilli"] == "1000").then_some(())
    });
    assert!(host(&world, "host2").to_string().contains("r7"));
    eventually("the taint to count", || {
        let plan = world.with_spec(&["cluster", "plan", "c"], &with("gpu", 1));
        (plan.stdout + &plan.stderr).contains("taint that is not tolerated").then_some(())
    });

    assert!(
        world
            .update("c", &with("rdma", 2))
            .stderr
            .contains("2 nodes of `rdma` needed, 1 would fit")
    );
    world.update("c", &with("rdma", 1)).ok();
    let pod = world.pod(&world.compute_nodes("c")[0]);
    assert_eq!(pod["spec"]["nodeName"], "host2");
    let capabilities = json!(["AUDIT_WRITE", "SYS_CHROOT", "IPC_LOCK"]);
    assert_eq!(
        pod["spec"]["containers"][0]["securityContext"]["capabilities"]["add"],
        capabilities
    );
    kubectl(&["get", "secret", "registry", "-n", pod["metadata"]["namespace"].as_str().unwrap()])
        .ok();
    world.update("c", &specs::basic("c", 0)).ok();
    kubectl(&["taint", "node", "host2", "team-"]).ok();

    let amd = kubernetes.world(json!({"kubernetes": {"gpu_resource": "amd.com/gpu"}}));
    offer("host1", json!({"amd.com/gpu": "4"}));
    eventually("AMD's GPUs to count", || {
        (host(&amd, "host1")["free"]["gpuMilli"] == "4000").then_some(())
    });
    offer("host1", json!({"amd.com/gpu": null}));

    // No device plugin is there to give the GPU.
    eventually("the taint to go", || {
        world
            .with_spec(&["cluster", "plan", "c"], &with("gpu", 1))
            .stdout
            .contains("on host2")
            .then_some(())
    });
    world.update("c", &with("gpu", 1)).fails_with(&["declares 1, and it has 0"]);
    world.update("c", &specs::basic("c", 0)).ok();

    // Placement does not know that the port is taken.
    world.update("c", &with("web", 1)).ok();
    assert_eq!(world.host_of("c", &world.compute_nodes("c")[0]).unwrap(), "host1");
    world.update("c", &specs::basic("c", 0)).ok();
    world
        .update("c", &with("tuned", 1))
        .fails_with(&["did not take it: SysctlForbidden", "just refused a node"]);
    assert_eq!(host(&world, "host1")["closure"], "REFUSING");

    kubectl(&["delete", "pod", "theirs", "--now", "--wait=false"]).ok();
    offer("host2", json!({"example.org/hca": null, "nvidia.com/gpu": null}));
}

#[test]
fn draining_a_host_waits_for_its_jobs() {
    let kubernetes = need!(Kubernetes::alone(), OURS);
    let world = kubernetes.world(json!({}));
    world.create("c", &specs::basic("c", 2)).ok();
    let host = world.host_of("c", "c-controller").unwrap();
    let node = ["c-n-0", "c-n-1"]
        .into_iter()
        .find(|node| world.host_of("c", node).unwrap() == host)
        .unwrap();
    let job = world.occupy("c", &format!("-w {node}"), "true");
    let state = format!("sinfo -p main -ho %T -n {node}");
    kubectl(&["cordon", &host]).ok();
    world.await_output("c", &state, "draining");
    kubectl(&["uncordon", &host]).ok();
    world.await_output("c", &state, "mixed");

    let drain = |seconds: &str| {
        kubectl(&["drain", &host, "--force", "--delete-emptydir-data", "--timeout", seconds])
    };
    drain("5s").fails_with(&[]);
    eventually("the controller to move", || {
        world.host_of("c", "c-controller").filter(|now| *now != host)
    });
    assert_eq!(world.pod(node)["metadata"]["labels"]["muster/guarded"], "true");
    world.await_output("c", &state, "draining");
    world.release("c", &job);
    drain("100s").ok();
    world.await_output("c", "srun -N2 --immediate=3 hostname | wc -l", "2");
    assert!(world.objects("pods").iter().all(|pod| pod["spec"]["nodeName"] != *host));
}
