//! This machine as a real host, whose nodes and jobs are held to what they were given.

use serde_json::{Value, json};

use crate::harness::specs::{self, slurm};
use crate::harness::{MUSTER, Runner, World, each, is_root, need};
use crate::upgrade;

/// Every node can have two CPUs, even on a machine that has no more.
pub fn config() -> Value {
    let gpus = |count| json!({"cpus": count, "memory": "200MiB", "gpus": {"model": "h100", "count": count}});
    json!({
        "placement": {"overcommit": {"cpus": 4}},
        "machine_types": {"one": {"cpus": 1, "memory": "200MiB"}, "two": {"cpus": 2, "memory": "400MiB"}, "gpu-1": gpus(1), "gpu-2": gpus(2)},
    })
}

pub fn spec(id: &str, machine: &str, nodes: u32) -> Value {
    let mut spec = specs::with_machine(specs::basic(id, nodes), machine);
    slurm(&mut spec)["loginNodes"]["machineType"] = json!("muster-small");
    spec.to_string().replace("lab-a", "local-a").parse().unwrap()
}

/// A startup script that stands in for the program of NVIDIA's driver.
pub const NVIDIA_SMI: &str =
    "echo 'ls /dev/nvidia[0-9] | sed s/^/GPU/' | install /dev/stdin /usr/local/bin/nvidia-smi";
const OWN_CPUS: &str = "sh -c 'grep Cpus_allowed_list /proc/self/status | cut -f2'";

#[test]
fn without_cgroups_nodes_are_pinned_and_doctor_says_what_is_missing() {
    need!(is_root().then_some(()), "root, to become another user");
    let world = World::unstarted(Runner::Ordinary { subordinate_ids: true }).configured(config());
    assert!(world.log().contains("not held by cgroups: the server is not root"));
    world.create("c", &spec("c", "one", 2)).ok();
    let cpus = world.sh("c", &format!("srun -N2 {OWN_CPUS}")).sorted_lines();
    assert!(cpus[0] != cpus[1] && cpus.iter().all(|list| list.parse::<u32>().is_ok()), "{cpus:?}");
    world
        .muster(&["up", "d", "--enforce"])
        .fails_with(&["cannot be contained here: the server is not root"]);
}

#[test]
fn a_rehearsal_that_does_not_ask_is_not_enforced() {
    let world = World::start();
    world.create("c", &specs::basic("c", 1)).ok();
    world
        .sh("c", "srun --mem=20 dd if=/dev/zero of=/dev/null bs=100M count=1 iflag=fullblock")
        .ok();
    assert_eq!(world.cgroups(), [""; 0].map(std::path::PathBuf::from));
}

#[test]
fn jobs_get_their_nodes_own_cpus_even_if_those_are_not_the_hosts_first() {
    for slurm in ["22.05", "24.11", "26.05"] {
        let mut config = config();
        config["placement"] = json!({"overcommit": {"cpus": 8}, "system_reserve": {"cpus": 1}});
        let mut world = World::unstarted(Runner::Us).configured(config);
        world.slurm_layer = Some(slurm.into());
        world.create("c", &spec("c", "one", 1)).ok();
        let own = world.sh_on("c", "c-n-0", OWN_CPUS).ok();
        assert_ne!(own, "0");
        for binding in ["cores", "none", &format!("map_cpu:{own}")] {
            let bound = world.sh("c", &format!("srun --cpu-bind={binding} {OWN_CPUS}"));
            assert_eq!((&*bound.stderr, bound.stdout.trim()), ("", &*own), "{slurm} {binding}");
        }
    }
}

#[test]
fn a_cluster_that_the_first_release_made_still_confines_its_jobs_on_new_nodes() {
    let release = need!(upgrade::released_program(), upgrade::RELEASE);
    let world = World::unstarted(Runner::Us);
    need!((is_root() && world.has_cgroups()).then_some(()), "root and cgroups");
    let mut world = upgrade::on_release(world, &release).configured(config());
    world.create("c", &spec("c", "two", 1)).ok();
    world.server_program = MUSTER.into();
    world.restart();
    world.update("c", &spec("c", "two", 2)).ok();
    assert_eq!(world.sh("c", "srun -N2 -c1 nproc").ok(), "1\n1");
    for node in ["c-n-0", "c-n-1"] {
        let fill = format!(
            "srun -w {node} --mem=100 dd if=/dev/zero of=/dev/null bs=150M count=1 iflag=fullblock"
        );
        world.sh("c", &fill).fails_with(&["Killed"]);
    }
    world.delete("c");
    world.assert_nothing_left();
}

#[test]
fn a_job_gets_all_that_its_machine_type_declares_and_no_more_than_it_asked_for() {
    let world = World::unstarted(Runner::Us).configured(config());
    need!(world.has_cgroups().then_some(()), "cgroups");
    let mut spec = spec("c", "two", 1);
    // The process that relays this port must not get in slurmd's way.
    spec["labels"] = json!({"muster-host-ports": "5432"});
    world.create("c", &spec).ok();
    let fill = |asked, used| {
        world.sh(
            "c",
            &format!(
                "srun --mem={asked} dd if=/dev/zero of=/dev/null bs={used}M count=1 iflag=fullblock"
            ),
        )
    };
    fill(400, 380).ok();
    fill(100, 150).fails_with(&["Out Of Memory"]);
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
    // systemd delegates no cpusets to an ordinary user.
    if is_root() {
        world
            .sh("c", &format!("srun -c1 taskset -c {theirs} true"))
            .fails_with(&["Invalid argument"]);
    }
    world.release("c", &busy);

    let mut both = [ours, theirs];
    both.sort();
    assert_eq!(
        world.sh("c", &format!("srun -n2 --cpu-bind=cores {OWN_CPUS}")).sorted_lines(),
        both
    );
    assert_eq!(world.sh("c", "srun -n2 --cpu-bind=none nproc").ok(), "2\n2");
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
    need!(world.has_cgroups().then_some(()), "cgroups");
    let hosts = world.muster(&["host", "list", "-o", "json"]).json();
    assert_eq!(each(&hosts["hosts"][0]["devices"], "model"), ["h100"; 3]);
    world.create("a", &spec("a", "gpu-1", 1)).fails_with(&["has GPUs but no nvidia-smi"]);
    let spec = |id, machine, nodes| specs::with_startup(spec(id, machine, nodes), NVIDIA_SMI);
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
    let first = world.occupy("b", "--gres=gpu:1", "true");
    assert_eq!(
        world.sh("b", &format!("srun --gres=gpu:1 {look}")).ok(),
        format!("0\nnvidia1: Operation not permitted\nnvidia2: {open}")
    );
    world.release("b", &first);
    assert_eq!(world.sh("b", "ls /dev | grep -c nvidia || true").ok(), "0");

    world.delete("b");
    std::fs::remove_file(world.root.join("dev/nvidia2")).unwrap();
    world
        .create("b", &spec("b", "gpu-2", 1))
        .fails_with(&["node `b-n-0`", "nvidia-smi finds 1 of 2 GPUs"]);
    world.muster(&["host", "refresh"]).ok();
    world.create("b", &spec("b", "gpu-2", 1)).fails_with(&["too few `h100` GPUs left"]);
}
