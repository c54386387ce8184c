//! What nodes' pods are like, and how they fail to start.

use std::fs;
use std::time::Duration;

use rustix::thread::CapabilitySet;
use serde_json::json;

use super::OURS;
use crate::harness::kubernetes::{Kubernetes, apply, kubectl};
use crate::harness::{Runner, S3, SECRET, World, eventually, need, run, specs, tool};

#[test]
fn pods_are_confined_and_their_agents_hear_only_their_server() {
    let kubernetes = need!(Kubernetes::ours(), OURS);
    let (storage, datasets) = (kubernetes.folder(), kubernetes.folder());
    fs::write(datasets.join("one"), "theirs").unwrap();
    let share = "projects/default/locations/lab-a/instances/datasets";
    let world = kubernetes.world(json!({
        "kubernetes": {"storage": {"path": storage}},
        "existing_resources": [{"kind": "filestore", "name": share, "path": datasets}],
    }));
    let mut spec = specs::with_mount(specs::basic("c", 1), "datasets", "/data sets/$(x)");
    spec["storageResources"]["datasets"] =
        json!({"config": {"existingFilestore": {"filestore": share}}});
    specs::slurm(&mut spec)["loginNodes"]["enablePublicIps"] = json!(true);
    world.create("c", &spec).ok();
    assert_eq!(world.sh("c", "srun cat '/data sets/$(x)/one'").ok(), "theirs");

    let pod = world.pod("c-n-0");
    let sized = json!({"limits": {"cpu": "2", "memory": "1Gi"}, "requests": {"cpu": "62m", "memory": "256Mi"}});
    assert_eq!(pod["spec"]["containers"][0]["resources"], sized);
    assert_eq!(
        world.objects("namespaces")[0]["metadata"]["labels"]["pod-security.kubernetes.io/enforce"],
        "baseline"
    );
    assert_eq!(world.sh("c", "srun df -m --output=size /dev/shm | tail -n 1").ok().trim(), "512");
    world.sh_as_root("c", "mount -t tmpfs none /mnt").fails_with(&[]);
    world.sh("c", "cat /run/muster-orders/orders.json").fails_with(&["Permission denied"]);
    world.sh("c", "touch /run/muster-agent/x").fails_with(&["Permission denied"]);

    let login = world.nodes("c").into_iter().find(|node| node["role"] == "LOGIN").unwrap();
    let (host, port) = login["sshEndpoint"].as_str().unwrap().split_once(':').unwrap();
    eventually("sshd to answer at its node port", || {
        run(world.command("ssh-keyscan").args(["-p", port, host]))
            .stdout
            .contains("ssh-ed25519")
            .then_some(())
    });

    // Even root on another node of the cluster has nothing that an agent takes.
    let orders = world.sh_as_root("c", "cat /run/muster-orders/orders.json").json();
    for part in ["certificate", "key"] {
        fs::write(world.root.join(part), orders["credentials"][part].as_str().unwrap()).unwrap();
    }
    let agent = format!(
        "https://{}:7469/muster.agent.v1.Agent/Status",
        pod["status"]["podIP"].as_str().unwrap()
    );
    for (identity, alert) in [
        (&[][..], "certificate required"),
        (&["--cert", "certificate", "--key", "key"], "unsupported certificate"),
    ] {
        eventually(alert, || {
            let answer =
                run(world.command("curl").args(["-sSk", "--http2", &agent]).args(identity));
            assert_ne!(answer.code, 0);
            // The connection may be reset before its alert is read.
            answer.stderr.contains(alert).then_some(())
        });
    }

    // Without the claim that says where in the pool it is, a volume must not be mounted at all.
    let mut world = world;
    let config = fs::read_to_string(world.root.join("config.yaml")).unwrap();
    fs::write(
        world.root.join("config.yaml"),
        config.replace(r#""kubernetes":{"#, r#""kubernetes":{"namespace":"elsewhere","#),
    )
    .unwrap();
    world.restart();
    world.kill_node("c-n-0");
    world.await_health("c", "has `kubernetes.namespace` changed?");
    fs::write(world.root.join("config.yaml"), config).unwrap();
    world.restart();

    world.muster(&["up", "m", "--mount", "."]).fails_with(&["shows nodes no folder"]);
    world.delete("c");
    world.muster(&["cluster", "purge", "c", "--yes"]).ok();
    let volumes = world.muster(&["storage", "list", "-o", "json"]).json();
    let home = volumes["volumes"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it.get("purgeTime").is_some())
        .unwrap();
    assert!(fs::exists(format!("{}/admin", home["uri"].as_str().unwrap())).unwrap());
    world.muster(&["storage", "purge", home["name"].as_str().unwrap(), "--yes"]).ok();
    world.assert_nothing_left();
    assert_eq!(run(world.command("find").arg(&storage).args(["-mindepth", "2"])).ok(), "");
    assert_eq!(fs::read_to_string(datasets.join("one")).unwrap(), "theirs");
}

#[test]
fn a_command_waits_for_a_node_that_is_slow_to_accept_it() {
    let kubernetes = need!(Kubernetes::ours(), OURS);
    for port_forward in [false, true] {
        let world = kubernetes.world(json!({"kubernetes": {"port_forward": port_forward}}));
        world.create("c", &specs::basic("c", 1)).ok();
        let pod = world.pod("c-n-0");
        let uid = pod["metadata"]["uid"].as_str().unwrap();
        let agents =
            format!("grep -ls {uid} $(pgrep -x muster-agent | sed 's|.*|/proc/&/cgroup|')");
        let signal = |name| {
            let script = format!("kill -{name} $({agents} | cut -d/ -f3)");
            run(world.command("bash").args(["-c", &script])).ok();
        };

        signal("STOP");
        std::thread::scope(|scope| {
            let command = scope.spawn(|| world.sh_on("c", "c-n-0", "hostname"));
            // This is the injected fault. It outlasts the limit on a TCP connection to a pod.
            std::thread::sleep(Duration::from_secs(5));
            let has_waited = !command.is_finished();
            signal("CONT");
            assert_eq!(command.join().unwrap().ok(), "c-n-0", "port_forward: {port_forward}");
            assert!(has_waited);
        });
    }
}

#[test]
fn an_enforced_pod_is_guaranteed_keeps_no_right_to_mount_and_gives_jobs_its_variables() {
    // Without overcommit, its nodes take most of both hosts.
    let kubernetes = need!(Kubernetes::alone(), OURS);
    let env = json!([{"name": "NCCL_DEBUG", "value": "a b=$(c)"}, {"name": "MINE", "value": "the node's"},
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "private", "key": "token"}}}]);
    kubectl(&["create", "namespace", "muster"]);
    kubectl(&[
        "create",
        "secret",
        "generic",
        "-n",
        "muster",
        "private",
        "--from-literal=token=hidden",
    ])
    .ok();
    let pod = json!({"spec": {"imagePullSecrets": [{"name": "private"}], "containers": [{"name": "node", "env": env}]}});
    let mut config = kubernetes.config(
        "24.11",
        json!({"machine_types": {"one": {"cpus": 1, "memory": "1GiB", "pod": pod}}}),
    );
    config["placement"] = json!({});
    config["machine_types"]["muster-small"] = json!({"cpus": 1, "memory": "256MiB"});
    let world = World::unstarted(Runner::OnKubernetes).configured(config);
    let mut spec = specs::with_machine(specs::basic("c", 1), "one");
    specs::slurm(&mut spec)["loginNodes"]["machineType"] = json!("muster-small");
    spec["labels"] = json!({"muster-enforce": "true"});
    eventually("other tests' pods to leave three whole CPUs", || {
        let hosts = world.muster(&["host", "list", "-o", "json"]).json();
        let free =
            |host: &serde_json::Value| host["free"]["cpuMilli"].as_str()?.parse::<u32>().ok();
        let whole = hosts["hosts"].as_array()?.iter().filter_map(free).map(|milli| milli / 1000);
        (whole.sum::<u32>() >= 3).then_some(())
    });
    let editor = world.muster(&["token", "create", "ann", "--role", "editor"]).ok();
    world.muster_as(&editor, &["up", "--enforce"]).fails_with(&["only an administrator"]);
    world.create("c", &spec).ok();

    assert_eq!(world.pod("c-n-0")["status"]["qosClass"], "Guaranteed");
    let capabilities = |node| {
        let mask = world.sh_on("c", node, "awk '/CapBnd/ {print $2}' /proc/1/status").ok();
        CapabilitySet::from_bits_retain(u64::from_str_radix(&mask, 16).unwrap())
    };
    assert_eq!(capabilities("c-n-0"), capabilities("c-login-001") | CapabilitySet::SYS_PTRACE);
    world.sh("c", "srun --mem=897 true").fails_with(&["configuration is not available"]);
    world
        .sh("c", "srun --mem=896 dd if=/dev/zero of=/dev/null bs=870M count=1 iflag=fullblock")
        .ok();
    let seen = world.sh("c", "MINE=mine LD_LIBRARY_PATH=/mine PATH=/mine:/usr/bin srun printenv NCCL_DEBUG MINE LD_LIBRARY_PATH PATH");
    assert!(
        !world.sh("c", "srun sh -c 'env; cat /run/muster/environment'").ok().contains("hidden")
    );
    let path =
        "/mine:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin:/bin:/usr/local/nvidia/bin:/usr/bin";
    assert_eq!(seen.ok(), format!("a b=$(c)\nmine\n/mine:/usr/local/nvidia/lib64\n{path}"));
    world.delete("c");
    world.assert_nothing_left();
}

#[test]
fn a_bucket_is_mounted_beside_the_node_which_never_sees_its_keys() {
    let kubernetes = need!(Kubernetes::ours(), OURS);
    let s3 = S3::start_at(&need!(tool("services/bin/weed"), "SeaweedFS"), "10.77.0.1");
    let datasets = json!({"kind": "bucket", "name": "datasets", "project": "default"});
    let world = kubernetes.world(json!({"s3": s3.section(), "existing_resources": [datasets]}));
    let mut spec = specs::with_mount(specs::basic("c", 1), "data", "/data");
    spec["storageResources"]["data"] =
        json!({"config": {"existingBucket": {"bucket": "datasets"}}});
    world.create("c", &spec).ok();
    assert_eq!(
        world.sh("c", "srun sh -c 'cat /data/set/one; echo ours >/data/two'").ok(),
        "theirs"
    );

    let pod = world.pod("c-n-0");
    assert!(!pod.to_string().contains(SECRET));
    assert_eq!(pod["spec"]["containers"][0]["securityContext"]["privileged"], json!(null));
    assert_eq!(
        world.sh_as_root("c", &format!("grep -rl {SECRET} /run /etc /proc/*/environ")).stdout,
        ""
    );
    world.delete("c");
    world.assert_nothing_left();
    assert_eq!(
        [
            s3.request("GET", "datasets/two", "").ok(),
            s3.request("GET", "datasets/set/one", "").ok()
        ],
        ["ours", "theirs"]
    );
}

#[test]
fn images_and_claims_fail_in_the_words_of_kubernetes() {
    let kubernetes = need!(Kubernetes::ours(), OURS);
    let never = json!({"spec": {"containers": [{"name": "node", "imagePullPolicy": "Never"}]}});
    let mut config = json!({
        "profiles": {"far": {"image": "10.77.0.1:1/slurm:1"}, "absent": {"image": "local.invalid/absent:1", "pod": never}},
        "storage_pools": {"fast": {"storage_class": "fast", "capacity": "9TiB", "kinds": ["filestore"]}},
    });
    let world = kubernetes.world(json!({"profiles": config["profiles"]}));
    let begin = |profile: &str| {
        let mut spec = specs::basic(profile, 1);
        spec["labels"] = json!({"muster-profile": profile});
        world.begin_create(profile, &spec)
    };
    let failures = [(begin("far"), "connection refused"), (begin("absent"), "ErrImageNeverPull")];

    config["kubernetes"] = json!({"start_timeout": "8s"});
    let mut classy = kubernetes.world(config.clone());
    classy
        .create("c", &specs::basic("c", 1))
        .fails_with(&["was not bound within 8s", "\"fast\" not found"]);
    classy.assert_nothing_left();
    apply(
        json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "fast"},
        "provisioner": "example.org/absent", "volumeBindingMode": "WaitForFirstConsumer"}),
    );
    classy.create("c", &specs::basic("c", 1)).fails_with(&["by the external provisioner"]);
    kubectl(&["delete", "storageclass", "fast"]).ok();
    classy =
        classy.configured(kubernetes.config("22.05", json!({"kubernetes": {"storage": null}})));
    classy
        .create("c", &specs::basic("c", 1))
        .fails_with(&["no default storage class", "set `kubernetes.storage`"]);

    // As a provisioner would.
    let folder = kubernetes.folder();
    apply(
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "fast"}, "spec": {
            "storageClassName": "fast", "accessModes": ["ReadWriteMany"], "capacity": {"storage": "2Ti"}, "hostPath": {"path": folder},
        }}),
    );
    config["kubernetes"] = json!({});
    classy = classy.configured(kubernetes.config("22.05", config));
    classy.create("c", &specs::basic("c", 1)).ok();
    classy.sh("c", "srun touch made").ok();
    classy.delete("c");
    classy.assert_nothing_left();
    assert!(folder.join("data/admin/made").exists());
    kubectl(&["delete", "pv", "fast", "--wait=false"]).ok();

    for (operation, words) in failures {
        let error = world.finish(&operation)["error"].to_string();
        assert!(error.contains(words) && error.contains("-controller"), "{error}");
    }
    world.assert_nothing_left();
}

#[test]
fn messages_pass_through_a_tree_to_pods_with_new_addresses_and_other_names_still_resolve() {
    let kubernetes = need!(Kubernetes::ours(), OURS);
    let profiles = json!({"profiles": {"default": {"slurm": {"TreeWidth": 1}}}});
    let world = World::unstarted(Runner::OnKubernetes)
        .configured(kubernetes.config("24.11", profiles))
        .started();
    let mut spec = specs::basic("c", 3);
    specs::nodeset(&mut spec)["maxDynamicNodeCount"] = json!(100);
    world.create("c", &spec).ok();
    world.sh("c", "scontrol show config | grep -x 'TreeWidth *= 1'").ok();
    let on_a_node = |script| world.sh_on("c", "c-n-0", script);
    on_a_node("! grep c-n-1 /etc/hosts && getent hosts kubernetes.default").ok();
    let job = || world.sh("c", "srun -w c-n-[0-2] hostname").sorted_lines();
    assert_eq!(job(), ["c-n-0", "c-n-1", "c-n-2"]);

    let (pod, address) = (world.pod("c-n-1"), on_a_node("getent hosts c-n-1").ok());
    let [namespace, name] = ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap());
    kubectl(&["delete", "pod", "-n", namespace, name, "--now"]).ok();
    world.await_event("c", "restart_node");
    // Slurm still shows the node as idle when the event comes, so only health tells that it is back.
    eventually("the node to be back", || {
        (world.muster(&["cluster", "health", "c"]).code == 0).then_some(())
    });
    assert_ne!(on_a_node("getent hosts c-n-1").ok(), address);
    assert_eq!(job(), ["c-n-0", "c-n-1", "c-n-2"]);
    assert_eq!(on_a_node("srun -w c-n-[0-2] hostname | wc -l").ok(), "3");
    world.delete("c");
}
