//! This machine as a real host, whose nodes and jobs are held to what they were given.

use serde_json::{Value, json};

use crate::harness::specs::{self, slurm};
use crate::harness::{Runner, World, each, is_root, need};

/// Every node can have two CPUs, even on a machine that has no more.
fn config() -> Value {
    let gpus =
        |count| json!({"cpus": 1, "memory": "200MiB", "gpus": {"model": "h100", "count": count}});
    json!({
        "placement": {"overcommit": {"cpus": 4}},
        "machine_types": {"one": {"cpus": 1, "memory": "200MiB"}, "two": {"cpus": 2, "memory": "400MiB"}, "gpu-1": gpus(1), "gpu-2": gpus(2)},
    })
}

fn spec(id: &str, machine: &str, nodes: u32) -> Value {
    let mut spec = specs::with_machine(specs::basic(id, nodes), machine);
    slurm(&mut spec)["loginNodes"]["machineType"] = json!("muster-small");
    spec.to_string().replace("lab-a", "local-a").parse().unwrap()
}

const OWN_CPUS: &str = "sh -c 'grep Cpus_allowed_list /proc/self/status | cut -f2'";

fn has_cgroups(world: &World) -> bool {
    is_root() && world.muster(&["doctor"]).stdout.contains("ok      cgroups")
}

#[test]
fn without_cgroups_nodes_are_pinned_and_doctor_says_what_is_missing() {
    need!(is_root().then_some(()), "root, to become another user");
    let world = World::unstarted(Runner::Ordinary { subordinate_ids: true }).configured(config());
    assert!(world.log().contains("not held by cgroups: the server is not root"));
    world.create("c", &spec("c", "one", 2)).ok();
    let cpus = world.sh("c", &format!("srun -N2 {OWN_CPUS}")).sorted_lines();
    assert!(cpus[0] != cpus[1] && cpus.iter().all(|list| list.parse::<u32>().is_ok()), "{cpus:?}");
}

#[test]
fn a_job_gets_all_that_its_machine_type_declares_and_no_more_than_it_asked_for() {
    let world = World::unstarted(Runner::Us).configured(config());
    need!(has_cgroups(&world).then_some(()), "root and cgroups");
    world.create("c", &spec("c", "two", 1)).ok();
    let fill = |asked, used| {
        world.sh(
            "c",
            &format!(
                "srun --mem={asked} dd if=/dev/zero of=/dev/null bs={used}M count=1 iflag=fullblock"
            ),
        )
    };
    fill(400, 380).ok();
    fill(100, 150).fails_with(&["Killed"]);
    fill(401, 1).fails_with(&["Memory specification can not be satisfied"]);

    let busy = world.occupy(
        "c",
        "-c1",
        "grep Cpus_allowed_list /proc/self/status | cut -f2 >theirs.new; mv theirs.new theirs",
    );
    let ours = world.sh("c", &format!("srun -c1 {OWN_CPUS}")).ok();
    let theirs = world.sh("c", "until cat theirs 2>/dev/null; do sleep .05; done").ok();
    assert!(
        ours != theirs && [&ours, &theirs].iter().all(|list| list.parse::<u32>().is_ok()),
        "{ours} {theirs}"
    );
    world.sh("c", &format!("srun -c1 taskset -c {theirs} true")).fails_with(&["Invalid argument"]);
    world.release("c", &busy);

    // A name that forges Slurm's own line gains nothing, and costs no node.
    world
        .sh("c", "srun -c1 -J $'x\\n  Nodes=c-n-0 CPU_IDs=0-1 Mem=400 ' true")
        .fails_with(&["TaskProlog failed"]);
    assert_eq!(world.sh("c", "srun -c2 nproc").ok(), "2");
    let groups = world.cgroups();
    world.delete("c");
    assert!(!groups.is_empty() && !groups.iter().any(|group| group.exists()));
    world.assert_nothing_left();
}

#[test]
fn nodes_and_jobs_have_only_their_own_gpus_and_a_missing_one_fails_the_health_check() {
    need!(is_root().then_some(()), "root, to make device files");
    let world = World::unstarted(Runner::WithGpus).configured(config());
    need!(
        world.muster(&["doctor"]).stdout.contains("version 1").then_some(()),
        "version 1 cgroups"
    );
    let hosts = world.muster(&["host", "list", "-o", "json"]).json();
    assert_eq!(each(&hosts["hosts"][0]["devices"], "model"), ["h100"; 3]);
    world.create("a", &spec("a", "gpu-1", 1)).ok();
    world.create("b", &spec("b", "gpu-2", 1)).ok();

    let look = "sh -c 'echo $CUDA_VISIBLE_DEVICES; for gpu in /dev/nvidia[0-9]; do cat $gpu; done 2>&1 | cut -d/ -f3'";
    let open = "No such device or address";
    assert_eq!(
        world.sh("a", &format!("srun --gres=gpu:1 {look}")).ok(),
        format!("0\nnvidia0: {open}")
    );
    assert_eq!(
        world.sh("b", &format!("srun --gres=gpu:2 {look}")).ok(),
        format!("0,1\nnvidia1: {open}\nnvidia2: {open}")
    );
    assert_eq!(
        world.sh("b", &format!("srun --gres=gpu:1 {look}")).ok(),
        format!("0\nnvidia1: {open}\nnvidia2: Operation not permitted")
    );
    assert_eq!(world.sh("b", "ls /dev | grep -c nvidia || true").ok(), "0");

    world.delete("b");
    std::fs::remove_file(world.root.join("dev/nvidia2")).unwrap();
    world
        .create("b", &spec("b", "gpu-2", 1))
        .fails_with(&["`check-cluster-health` failed: node `b-n-0`", "declares 2, and it has 1"]);
    world.muster(&["host", "refresh"]).ok();
    world.create("b", &spec("b", "gpu-2", 1)).fails_with(&["too few `h100` GPUs left"]);
}
