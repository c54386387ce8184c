//! Health checks that act on nodes.

use serde_json::json;

use crate::harness::{
    Runner, World, each, eventually, in_checkout, is_root, need, program, run, specs,
};
use crate::strict_host;

#[test]
fn a_gpu_that_fails_is_fenced_and_its_node_comes_back_on_another() {
    need!(is_root().then_some(()), "root, to make device files");
    // The built-in script, run more often than once a minute.
    let read = |path| std::fs::read_to_string(in_checkout(path)).unwrap();
    let check = json!({"name": "muster-gpu", "script": read("src/cluster/check-gpus.sh"), "interval": "1s", "on_failure": "replace"});
    let mut config = strict_host::config();
    config["profiles"] = json!({"often": {"health_checks": [check]}});
    let world = World::unstarted(Runner::WithGpus).configured(config);
    let install = format!(
        "install /dev/stdin /usr/local/bin/nvidia-smi <<'END'\n{}END",
        read("tests/scripts/nvidia-smi")
    );
    let mut spec = specs::with_startup(strict_host::spec("c", "gpu-1", 1), &install);
    spec["labels"] = json!({"muster-profile": "often"});
    world.create("c", &spec).ok();
    let gpu = "srun --gres=gpu:1 sh -c 'ls /dev/nvidia[0-9]'";
    assert_eq!(world.sh("c", gpu).ok(), "/dev/nvidia0");

    world.sh("c", "touch lost-nvidia0").ok();
    world.await_event("c", "remove_node c-n-0");
    assert_eq!(world.sh("c", gpu).ok(), "/dev/nvidia1");
    let story = world.event_log(
        &world.token(),
        "actor = keeper AND kind != finish_operation AND kind != change_health",
    );
    assert_eq!(
        each(&story.clone().into(), "kind")[..3],
        ["fail_health_check", "fence_host", "retire_node"]
    );
    assert!(
        story[1]["reason"]
            .as_str()
            .unwrap()
            .contains("0000:00:00.0 does not answer: Unknown Error"),
        "{story:#?}"
    );

    // A successor whose GPU has had memory errors is never let in.
    world.sh("c", "touch errors-nvidia2").ok();
    world
        .muster(&[
            "host",
            "fence",
            &world.host_of("c", "c-n-1").unwrap(),
            "--device",
            "nvidia1",
            "--reason",
            "x",
        ])
        .ok();
    eventually("the last GPU to be fenced", || {
        let fences = world.muster(&["host", "fences", "-o", "json"]).json();
        each(&fences["fences"], "reason")
            .iter()
            .any(|it| it.contains("has had 2 uncorrectable memory errors"))
            .then_some(())
    });
}

#[test]
fn the_built_in_checks_report_new_hardware_xids_and_a_failed_diagnostic() {
    need!(is_root().then_some(()), "root, to make device files");
    let world = World::unstarted(Runner::Us);
    let script = r#"
        mount -t tmpfs none /run
        mkdir bin && cp "$1" bin && PATH=bin:$PATH && export MUSTER_GPUS=3
        stand_in() { printf '#!/bin/sh\n%s\n' "$2" | install /dev/stdin "bin/$1"; }
        xid() { echo "[$1.0] NVRM: Xid (PCI:0000:$2:00): $3" >>kernel.log; }
        stand_in dmesg 'cat kernel.log'
        xid 1 00 '48, pid=7, before the node started'
        sh "$2" && echo passed
        xid 2 00 '31, pid=7, the fault of a program'
        xid 3 3b '79, pid=7, on the GPU of another node'
        sh "$2" && echo passed
        xid 4 01 '79, pid=7, GPU has fallen off the bus.'
        sh "$2" || echo failed
        stand_in dcgmi '[ $1 = discovery ] || { echo "| Denylist | Pass |"; echo "| NVML Library | Fail |"; exit 226; }'
        sh "$3" || echo failed"#;
    let mut command = world.command("unshare");
    command.args(["--mount", "bash"]).arg(in_checkout("tests/scripts/gpus.sh"));
    command.args(["bash", "-ec", script, "checks"]).args(
        ["tests/scripts/nvidia-smi", "src/cluster/check-gpus.sh", "src/cluster/check-dcgm.sh"]
            .map(in_checkout),
    );
    let said = run(&mut command).ok();
    assert_eq!(
        Vec::from_iter(said.lines().filter(|line| !line.is_empty())),
        [
            "passed",
            "passed",
            "nvidia1 at 0000:01:00: Xid 79, pid=7, GPU has fallen off the bus.",
            "failed",
            "| NVML Library | Fail |",
            "failed"
        ]
    );
}

#[test]
fn a_check_drains_with_its_own_words_up_to_the_limit_and_lets_nodes_back_when_it_passes() {
    let script =
        "[ ! -e /home/admin/$MUSTER_CHECK ] || { echo \"scratch is \\\"read-only\\\"\"; exit 1; }";
    let checks = json!([
        {"name": "scratch", "script": script, "interval": "1s"},
        {"name": "leftovers", "script": "! ls /tmp/leftover", "when": ["after_job"], "interval": "1s"},
        {"name": "slow", "script": "[ ! -e /tmp/slow ] || sleep 999", "interval": "1s", "timeout": "10s"},
    ]);
    let world = World::with_config(
        &json!({"rehearsal": true, "profiles": {"default": {"health_checks": checks}}}).to_string(),
    );
    world.create("c", &specs::basic("c", 3)).ok();
    let reasons = "sinfo -hR -o %E";

    world.sh("c", "touch interval").ok();
    world.await_output("c", reasons, "Muster: check `scratch` failed: scratch is 'read-only'");
    eventually("all to fail", || (world.count_events("c", "fail_health_check") == 3).then_some(()));
    world.await_event("c", "limit_health_checks");
    assert_eq!(world.sh("c", "sinfo -ht drain -o %D; srun -N2 true").ok(), "1");
    world.await_health("c", "check `scratch` failed");
    world.sh("c", "rm interval").ok();
    world.await_health("c", "healthy");
    world.sh("c", "srun -N3 true").ok();

    world.sh("c", "srun -w c-n-1 touch /tmp/leftover").ok();
    world.await_health("c", "check `leftovers` failed");
    world.await_output("c", reasons, "Muster: check `leftovers` failed: /tmp/leftover");
    world.sh_on("c", "c-n-1", "mv /tmp/leftover /tmp/slow").ok();
    world
        .await_event("c", "fail_health_check c-n-1: check `slow` failed: it did not end within 10");

    world.sh("c", "touch join").ok();
    world.update("c", &specs::basic("c", 4)).fails_with(&["c-n-3", "check `scratch` failed"]);
}

#[test]
fn the_example_of_an_all_reduce_blames_only_the_node_that_fails_with_every_partner() {
    need!(program("mpicc.mpich"), "MPICH");
    let script = std::fs::read_to_string(in_checkout("examples/all-reduce-check.sh")).unwrap();
    let script = script
        .replace("/usr/local/bin/all-reduce", "/home/admin/all-reduce")
        .replace("\nnode=", "\n[ -e /home/admin/all-reduce ] || exit 0\nnode=");
    let check = json!({"name": "all-reduce", "script": script, "when": ["interval"], "interval": "2s", "timeout": "3m"});
    let world = World::with_config(
        &json!({"rehearsal": true, "profiles": {"default": {"health_checks": [check]}}})
            .to_string(),
    );
    world.create("c", &specs::basic("c", 3)).ok();
    // One node spoils what it sends. Over TCP, a rank of MPICH 4.0 can spin for ever in MPI_Finalize.
    let source = r#"#include <mpi.h>
        #include <stdlib.h>
        #include <string.h>
        #include <signal.h>
        #include <unistd.h>
        static int sum;
        static void leave(int signal) { _exit(sum != 2); }
        int main(void) {
            int own = strcmp(getenv("SLURMD_NODENAME"), "c-n-1") != 0;
            MPI_Init(NULL, NULL);
            MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
            signal(SIGALRM, leave);
            alarm(3);
            MPI_Finalize();
            return sum != 2;
        }"#;
    world
        .sh("c", &format!("mpicc.mpich -x c - -o new <<'END'\n{source}\nEND\nmv new all-reduce"))
        .ok();
    world.await_event(
        "c",
        "fail_health_check c-n-1: check `all-reduce` failed: an all-reduce fails with c-n-",
    );
    assert_eq!(
        world.count_events("c", "fail_health_check"),
        world.count_events("c", "fail_health_check c-n-1")
    );
}
