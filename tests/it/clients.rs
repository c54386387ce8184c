//! Clients that others wrote, unmodified, each given only a loopback address and a token.

use serde_json::{Value, json};

use crate::harness::{
    MUSTER, PARENT, Runner, World, in_checkout, is_root, need, run, run_with_input, specs, tool,
};

const SERVICE: &str = "google.cloud.hypercomputecluster.v1.HypercomputeCluster";

#[test]
fn googles_python_client_works_over_grpc_and_rest() {
    let python = need!(tool("python/bin/python"), "Google's Python client");
    let world = World::start();
    for (version, transport) in
        [("v1", "grpc"), ("v1", "rest"), ("v1beta", "grpc"), ("v1beta", "rest")]
    {
        let mut client = world.command(&python);
        client.arg(in_checkout("tests/clients/lifecycle.py")).args([
            version,
            transport,
            &world.address(),
        ]);
        let spec = specs::full("c").to_string();
        assert_eq!(
            run_with_input(client.env("MUSTER_TOKEN", world.token()), spec.as_bytes()).ok(),
            "done"
        );
        world.sql("delete from operations");
        world.assert_nothing_left();
    }
}

#[test]
fn our_descriptors_are_googles_field_by_field() {
    let python = need!(tool("python/bin/python"), "Google's Python client");
    for (version, compared) in [("v1", "67 messages"), ("v1beta", "42 messages")] {
        let mut compare = std::process::Command::new(&python);
        compare.arg(in_checkout("tests/clients/descriptors.py"));
        compare.args([version, concat!(env!("OUT_DIR"), "/api.bin")]);
        assert_eq!(run(&mut compare).ok(), compared);
    }
}

#[test]
fn gcloud_works_with_the_settings_of_muster_env() {
    let gcloud = need!(tool("clients/bin/gcloud"), "gcloud");
    let world = World::start();
    let gcloud = |arguments: &str| {
        let script = format!(
            "eval \"$(\"$0\" env)\"; PATH=${{1%/*}}:$PATH; gcloud cluster-director clusters {arguments} --location=us-central1"
        );
        let mut shell = world.command("bash");
        shell.args(["-ec", &script, MUSTER]).arg(&gcloud).envs([
            ("CLOUDSDK_CORE_DISABLE_PROMPTS", "1"),
            ("CLOUDSDK_CORE_DISABLE_USAGE_REPORTING", "true"),
            ("CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK", "true"),
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", &format!("{}/compute/v1/", world.url())),
        ]);
        run(&mut shell).ok()
    };
    gcloud(
        "create g --create-network=name=net \
         --on-demand-instances=id=vm,zone=us-central1-a,machineType=n2-standard-2 \
         --create-filestores=id=home,name=locations/us-central1-a/instances/home,capacityGb=1024,fileshare=home,tier=ZONAL \
         --slurm-node-sets=id=cpu,computeId=vm,staticNodeCount=2 --slurm-partitions=id=main,nodeSetIds=[cpu] \
         --slurm-login-node=machineType=n2-standard-2,zone=us-central1-a",
    );
    assert_eq!(gcloud("list --format='value(name.basename())'"), "g");
    assert_eq!(world.sh("g", "srun -N2 hostname").sorted_lines(), ["g-cpu-0", "g-cpu-1"]);
    gcloud("update g --description=bigger --update-slurm-node-sets=id=cpu,staticNodeCount=3");
    assert_eq!(world.sh("g", "srun -N3 hostname").sorted_lines().len(), 3);
    assert_eq!(world.get("g")["description"], "bigger");
    gcloud("delete g");

    world
        .shell("muster up made --location us-central1 --nodes 1 --cpus 3 --set MaxArraySize=77")
        .ok();
    gcloud("update made --update-slurm-node-sets=id=compute,staticNodeCount=2");
    let facts = "sinfo -ho '%D %c'; scontrol show config | awk '/^MaxArraySize/ {print $3}'";
    assert_eq!(world.sh("made", facts).ok(), "2 3\n77");
    gcloud("delete made");
    world.assert_nothing_left();
}

#[test]
fn opentofu_applies_finds_no_difference_changes_and_destroys() {
    let prefix = need!(tool("services"), "OpenTofu and Google's provider");
    need!(is_root().then_some(()), "root, to make a network namespace");
    let world = World::unstarted(Runner::Us);
    let mut script = world.command("unshare");
    script
        .args(["--net", "bash"])
        .arg(in_checkout("tests/scripts/tofu.sh"))
        .arg(MUSTER)
        .arg(prefix);
    assert_eq!(
        run(&mut script).ok(),
        "lab-cpu-0\nlab-cpu-0 lab-cpu-1 lab-cpu-2\ndelete succeeded\nupdate succeeded\ncreate succeeded\n2 3\n77"
    );
    world.assert_nothing_left();
}

#[test]
fn terraforms_own_update_applies() {
    let folder =
        need!(std::env::var_os("MUSTER_TEST_SPECS"), "MUSTER_TEST_SPECS, a folder of specs");
    let read = |name| std::fs::read_to_string(std::path::Path::new(&folder).join(name)).unwrap();
    let (world, name) =
        (World::start(), "projects/example-project/locations/us-central1/clusters/c");
    world.create(name, &read("tf-spot-bucket.json").parse().unwrap()).ok();
    let mask = "computeResources,description,orchestrator,storageResources,labels";
    let updated = read("tf-spot-bucket-updated.json");
    let (_, operation) = world.rest("PATCH", &format!("{name}?updateMask={mask}"), &updated);
    world.muster(&["operation", "watch", operation["name"].as_str().unwrap()]).ok();
    assert_eq!(world.plan(name, &updated.parse().unwrap()).get("differences"), None);
    assert_eq!(
        world.sh(name, "srun -N2 hostname").sorted_lines(),
        ["c-nodesetnew-0", "c-nodesetnew-1"]
    );
    assert_eq!((world.nodes(name).len(), world.trashed_storage().len()), (5, 1));
}

#[test]
fn grpcurl_works_by_reflection() {
    let grpcurl = need!(tool("clients/bin/grpcurl"), "grpcurl");
    let world = World::start();
    let attempt = |token: &str, method: &str, request: Value| {
        let mut command = world.command(&grpcurl);
        command.args(["-plaintext", "-H", &format!("authorization: Bearer {token}")]);
        run(command.args(["-d", &request.to_string(), &world.address(), method]))
    };
    let call = |method: &str, request| attempt(&world.token(), method, request).json();
    let wait = |operation: Value| {
        call("google.longrunning.Operations/WaitOperation", json!({"name": operation["name"]}))
    };

    let services =
        run(world.command(&grpcurl).args(["-plaintext", &world.address(), "list"])).sorted_lines();
    assert!(
        [SERVICE, "muster.v1.Nodes", "grpc.health.v1.Health"]
            .iter()
            .all(|it| services.contains(&it.to_string()))
    );
    assert_eq!(
        attempt("", "grpc.health.v1.Health/Check", json!({"service": SERVICE})).json()["status"],
        "SERVING"
    );
    let described = run(world.command(&grpcurl).args([
        "-plaintext",
        &world.address(),
        "describe",
        "muster.v1.Changes",
    ]));
    assert!(described.ok().contains("// Creates the cluster, or updates it"));
    // Every other method that reflection shows needs a token, but for the two by which a web page signs in.
    for service in services.iter().filter(|service| !service.starts_with("grpc.")) {
        for method in
            run(world.command(&grpcurl).args(["-plaintext", &world.address(), "list", service]))
                .sorted_lines()
        {
            let code = match &*method {
                "muster.v1.Admin.DiscoverIdentityProvider" => "NotFound",
                "muster.v1.Admin.RedeemAuthorizationCode" => "InvalidArgument",
                _ => "Unauthenticated",
            };
            attempt("", &method, json!({})).fails_with(&[code]);
        }
    }

    let request = json!({"parent": PARENT, "cluster_id": "c", "cluster": specs::basic("c", 1)});
    let name = wait(call(&format!("{SERVICE}/CreateCluster"), request))["response"]["name"].clone();
    assert_eq!(
        call(&format!("{SERVICE}/ListClusters"), json!({"parent": PARENT}))["clusters"][0]["name"],
        name
    );
    let exited = call(
        "muster.v1.Nodes/Exec",
        json!({"start": {"cluster": name, "command": ["sh", "-c", "exit 3"]}}),
    );
    assert_eq!(exited, json!({"exitCode": 3}));
    assert_eq!(
        wait(call(&format!("{SERVICE}/DeleteCluster"), json!({"name": name})))["done"],
        true
    );
    world.assert_nothing_left();
}
