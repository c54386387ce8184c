//! What every provider must do. Each scenario runs on each of them, with each Slurm.

use std::collections::BTreeSet;

use serde_json::json;

use crate::drift::drift_in;
use crate::harness::{World, eventually, need, run, specs};

const SPAN: &str = "srun -N2 -w c-n-[0-1] hostname";

pub fn a_cluster_serves_and_its_storage_outlives_it(world: &World, slurm: &str) {
    let mut spec = specs::basic("c", 2);
    spec["labels"] = json!({"muster-accounting": "true"});
    world.muster(&["user", "add", "ann"]).ok();
    world.create("c", &spec).ok();
    assert!(world.sh("c", "sinfo -V").ok().contains(slurm));
    assert_ne!(world.host_of("c", "c-n-0"), world.host_of("c", "c-n-1"));
    for (options, expected) in [
        ("", json!([[], false])),
        ("--exclusive", json!([["true"], false])),
        ("--oversubscribe", json!([["false"], true])),
    ] {
        let job = world.sh("c", &format!("sbatch --parsable --hold {options} --wrap true")).ok();
        let (_, shown) = world.rest(
            "GET",
            &format!("{}/clusters/c/slurm/v0.0.39/job/{job}", crate::harness::PARENT),
            "",
        );
        assert_eq!(
            json!([shown["jobs"][0]["exclusive"], shown["jobs"][0]["oversubscribe"]]),
            expected,
            "{options}"
        );
    }
    let spanning = world.sh("c", SPAN);
    assert_eq!(spanning.stderr, "");
    assert_eq!(spanning.sorted_lines(), ["c-n-0", "c-n-1"]);

    world.sh("c", "srun -N2 sh -c 'hostname >$(hostname)'").ok();
    assert_eq!(world.sh("c", "cat c-n-0 c-n-1").ok(), "c-n-0\nc-n-1");
    assert_eq!(world.muster(&["ssh", "c", "--", "hostname"]).ok(), "c-login-001");
    world.muster(&["ssh", "c", "--", "ssh c-n-0 true"]).fails_with(&["no job running on c-n-0"]);
    let inside = "salloc -Q -w c-n-1 ssh c-n-1 'hostname; test $SLURM_JOB_ID'";
    assert_eq!(world.sh("c", inside).ok(), "c-n-1");
    // All users reach sshd from this one address, so it must not be shut out.
    world.sh("c", "for _ in $(seq 8); do ssh -qp 2222 -o BatchMode=yes -o StrictHostKeyChecking=no ann@127.0.0.1 || true; done").ok();
    world.muster(&["ssh", "c", "--", "true"]).ok();
    assert!(world.sh("c", "srun sh -c 'ulimit -Hn'").ok().parse::<u32>().unwrap() <= 131_072);
    let as_ann = |script| world.muster(&["exec", "c", "--user", "ann", "--", "sh", "-c", script]);
    assert_eq!(as_ann("srun id -un").ok(), "ann");
    as_ann("cat /etc/munge/munge.key").fails_with(&["Permission denied"]);
    as_ann("mkdir /home/bob").fails_with(&["Permission denied"]);
    assert_eq!(world.muster(&["job", "submit", "c", "--wait", "--wrap", "exit 3"]).code, 3);
    world.await_output("c", "sacct -nXP -o state,exitcode | grep FAILED", "FAILED|3:0");

    let spec = world.get("c");
    world.sh_as_root("c", "scontrol update partitionname=main MaxTime=5").ok();
    assert_eq!(drift_in(&world.plan("c", &spec)), ["partition main MaxTime"]);
    world.muster(&["cluster", "revert", "c", "--yes"]).ok();
    assert_eq!(world.sh("c", "sinfo -hp main -o %l").ok(), "infinite");

    let kept = "cat c-n-0; squeue -ho '%i %r'; sacct -nXP -a -o jobid,user,state,exitcode";
    let before = world.sh("c", kept).ok();
    assert_eq!(before.matches("JobHeldUser").count(), 3);
    world.delete("c");
    world.muster(&["cluster", "undelete", "c"]).ok();
    let after = world.sh("c", kept).ok();
    assert!(after.starts_with(&before), "{before}\n\n{after}");
    world.sh("c", "scontrol release $(squeue -ho %i | paste -sd,)").ok();
    world.await_output("c", "squeue -ht PD,R,CG | wc -l", "0");

    world.delete("c");
    let trash = world.muster(&["storage", "list", "-o", "json"]).json();
    let volume = trash["volumes"][0]["name"].as_str().unwrap().rsplit('/').next().unwrap();
    world.muster(&["storage", "restore", volume]).ok();
    let mut heir = specs::basic("d", 0);
    let share = "projects/default/locations/lab-a/instances/c";
    heir["storageResources"]["home"] =
        json!({"config": {"existingFilestore": {"filestore": share}}});
    world.create("d", &heir).ok();
    assert_eq!(world.sh("d", "cat c-n-1").ok(), "c-n-1");
    assert_eq!(world.muster(&["orphan", "list", "-o", "json"]).json()["orphans"][0], json!(null));
    world.delete("d");
    world.muster(&["storage", "purge", volume, "--yes"]).ok();
    world.assert_nothing_left();
}

pub fn a_cluster_changes_scales_and_heals_around_its_jobs(world: &World, _: &str) {
    let sized = |nodes| {
        let mut spec = specs::with_nodeset(specs::basic("c", nodes), "burst", 0);
        specs::slurm(&mut spec)["nodeSets"][1]["maxDynamicNodeCount"] = json!("1");
        spec["labels"] = json!({"muster-idle-timeout": "1s"});
        spec
    };
    world.create("c", &sized(1)).ok();
    let survivor = world.occupy("c", "", "true");
    world.update("c", &sized(2)).ok();
    assert_eq!(world.sh("c", SPAN).sorted_lines(), ["c-n-0", "c-n-1"]);
    // The second one may have another address than the first.
    for _ in 0..2 {
        assert_eq!(world.sh("c", "srun -p burst hostname").ok(), "c-burst-0");
        world.await_compute_nodes("c", &["c-n-0", "c-n-1"]);
    }

    let lost = world.occupy("c", "--requeue -w c-n-1", "true");
    world.kill_node("c-n-1");
    world.await_output("c", &format!("wc -l <began-{lost}"), "2");
    world.sh("c", &format!("touch go-{lost}")).ok();
    assert_eq!(world.final_state("c", &lost), "COMPLETED");
    assert_eq!(world.sh("c", SPAN).sorted_lines(), ["c-n-0", "c-n-1"]);

    world.await_saved_queue("c");
    world.kill_node("c-controller");
    world.await_event("c", "restart_node c-controller");
    eventually("a job to span both nodes", || {
        (world.sh("c", SPAN).stdout.lines().count() == 2).then_some(())
    });
    world.update("c", &sized(1)).ok();
    world.release("c", &survivor);

    let failing = specs::with_startup(sized(1), "echo no licence >&2; exit 7");
    world.update("c", &failing).fails_with(&["exited with code 7", "no licence"]);
    world.await_compute_nodes("c", &["c-n-0"]);
    world.delete("c");
    world.assert_nothing_left();
}

pub fn a_job_is_held_to_its_memory_and_ends_with_all_its_processes(world: &World, slurm: &str) {
    need!(world.has_cgroups().then_some(()), "cgroups");
    let mut spec = specs::basic("c", 1);
    spec["labels"] = json!({"muster-enforce": "true", "muster-accounting": "true"});
    world.create("c", &spec).ok();
    let fill = |mib| format!("dd if=/dev/zero bs={mib}M count=1 iflag=fullblock");
    let holds_memory = format!("[ $held ] || {{ {} | sleep 999 & }}; held=1", fill(60));
    let neighbour = world.occupy("c", "--mem=100", &holds_memory);

    let greedy = format!("{} of=/dev/null; echo carried on", fill(400));
    let ended =
        world.muster(&["job", "submit", "c", "--wait", "--sbatch=--mem=50M", "--wrap", &greedy]);
    assert!(ended.stdout.contains("carried on"), "{ended:?}");
    ended.fails_with(&["ended: out of memory", "mem=50M"]);
    let job = world.sh("c", "squeue -ht OOM -o %i").ok();
    let shown = world.muster(&["job", "get", "c", &job, "-o", "json"]).json();
    assert_eq!([&shown["state"], &shown["reason"]], ["OUT_OF_MEMORY", "OutOfMemory"]);

    // What a job leaves in /dev/shm stays charged to it, even once its processes are dead.
    let in_memory = "dd if=/dev/zero of=/dev/shm/large bs=1M count=100";
    let job = world.sh("c", &format!("sbatch --parsable --mem=50 --wrap '{in_memory}'")).ok();
    assert_eq!(world.final_state("c", &job), "OUT_OF_MEMORY");
    let escape = "srun --mem=50 sh -c 'find /sys/fs/cgroup -name cgroup.procs -writable'";
    assert_eq!(world.sh("c", escape).ok(), "");

    world.sh("c", "srun --mem=50 setsid -f sh -c 'exec sleep 7777 >/dev/null 2>&1'").ok();
    eventually("the daemonised child to die", || {
        let found = world.sh_on("c", "c-n-0", "grep -lsaxP 'sleep\\x007777\\x00' /proc/*/cmdline");
        found.stdout.is_empty().then_some(())
    });
    if slurm == "24.11" {
        // Children that nobody reaps count, and cost next to nothing.
        let forks = "srun --mem=400 perl -MPOSIX -e 'while (defined($p = fork)) { $p or _exit(0); $n++ } print $n'";
        assert_eq!(world.sh("c", forks).ok(), "4095");
    }

    let is_large = "numfmt --from=iec | awk '{print ($1 > 60e6)}'";
    world.await_output("c", &format!("sstat -nPj {neighbour}.batch -o maxrss | {is_large}"), "1");
    world.release("c", &neighbour);
    world.await_output("c", &format!("sacct -nPj {neighbour}.batch -o maxrss | {is_large}"), "1");
    world.await_output("c", "sinfo -ho %T", "idle");
    assert_eq!(world.count_events("c", "restart_node"), 0);

    world
        .muster(&["up", "c", "--set", "ProctrackType=proctrack/linuxproc"])
        .fails_with(&["contains its jobs"]);
    spec["labels"]["muster-enforce"] = json!("false");
    world.update("c", &spec).fails_with(&["muster-enforce", "immutable"]);
    // On version 1, a suspended job's processes are frozen, and ignore even SIGKILL.
    let suspended = world.occupy("c", "", "true");
    world.sh_as_root("c", &format!("scontrol suspend {suspended}")).ok();
    let groups = world.cgroups();
    world.delete("c");
    assert!(!groups.iter().any(|group| group.exists()));
    world.assert_nothing_left();
}

pub fn a_published_ssh_port_outlives_its_login_node(world: &World) {
    let mut spec = specs::basic("c", 0);
    specs::slurm(&mut spec)["loginNodes"]["enablePublicIps"] = json!(true);
    specs::slurm(&mut spec)["loginNodes"]["count"] = json!(2);
    let ports = || {
        let endpoints = world
            .nodes("c")
            .into_iter()
            .filter_map(|it| Some(it["sshEndpoint"].as_str()?.to_owned()));
        let answering = |endpoint: String| {
            let (host, port) = endpoint.split_once(':').unwrap();
            let scan =
                || run(world.command("ssh-keyscan").args(["-t", "ed25519", "-p", port, host]));
            eventually("sshd to answer", || {
                scan().stdout.contains("ssh-ed25519").then_some(port.to_owned())
            })
        };
        BTreeSet::from_iter(endpoints.map(answering))
    };
    world.create("c", &spec).ok();
    let first = ports();
    assert_eq!(first.len(), 2);

    specs::slurm(&mut spec)["loginNodes"]["startupScript"] = json!("touch /replaced");
    world.update("c", &spec).ok();
    world.await_settled();
    world.sh("c", "ls /replaced").ok();
    assert_eq!(ports(), first);
    world.delete("c");
    world.assert_nothing_left();
}

/// Since 23.11, slurmctld leaves new connections unanswered while it saves its state.
pub fn no_command_fails_while_slurmctld_restarts(world: &World, _: &str) {
    let mut spec = specs::basic("c", 1);
    // A busy test machine can take longer than the ten seconds for which commands wait by default.
    spec["labels"] = json!({"muster-set-1": "MessageTimeout=100"});
    world.create("c", &spec).ok();
    let commands = "until [ -e enough ]; do squeue -h || exit; touch began; done";
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| world.sh("c", commands));
        world.await_output("c", "ls began", "began");
        let updated = world.update("c", &specs::with_nodeset(spec, "more", 1));
        world.sh("c", "touch enough").ok();
        updated.ok();
        caller.join().unwrap().ok();
    });
    assert_eq!(crate::updates::restarts(world), 1);
}

/// Makes a test of each scenario. `$run` takes the scenario, and the release of Slurm.
macro_rules! suite {
    ($run:expr) => {
        crate::conformance::suite!($run, slurm_22_05, "22.05");
        crate::conformance::suite!($run, slurm_24_11, "24.11");
        crate::conformance::suite!($run, slurm_26_05, "26.05");
    };
    ($run:expr, $name:ident, $slurm:expr) => {
        mod $name {
            use super::*;

            #[test]
            fn a_cluster_serves_and_its_storage_outlives_it() {
                $run(crate::conformance::a_cluster_serves_and_its_storage_outlives_it, $slurm);
            }

            #[test]
            fn a_job_is_held_to_its_memory_and_ends_with_all_its_processes() {
                $run(
                    crate::conformance::a_job_is_held_to_its_memory_and_ends_with_all_its_processes,
                    $slurm,
                );
            }

            #[test]
            fn a_cluster_changes_scales_and_heals_around_its_jobs() {
                $run(
                    crate::conformance::a_cluster_changes_scales_and_heals_around_its_jobs,
                    $slurm,
                );
            }
        }
    };
}
pub(crate) use suite;

mod on_local {
    use serde_json::json;

    use crate::harness::{World, need, tool};

    fn run(scenario: fn(&World, &str), slurm: &str) {
        let mut config = json!({
            "rehearsed_hosts": [{"name": "h[1-2]", "zone": "lab-a", "cpus": 16, "memory": "64GiB"}],
            "machine_types": {"n2-standard-2": {"cpus": 2, "memory": "1GiB", "affinities": [{"strategy": "avoid"}]}},
        });
        // One release comes as a whole image, and the others as layers over this machine.
        if slurm == "24.11" {
            config["profiles"] =
                json!({"default": {"image": need!(tool("debian13"), "a Debian 13 image")}});
        }
        let mut world = World::with_config(&config.to_string());
        world.slurm_layer = (slurm != "24.11").then(|| slurm.into());
        need!(world.has_many_users().then_some(()), "subordinate uids");
        scenario(&world, slurm);
    }

    suite!(run);

    #[test]
    fn no_command_fails_while_slurmctld_restarts() {
        run(super::no_command_fails_while_slurmctld_restarts, "26.05");
    }

    #[test]
    fn a_published_ssh_port_outlives_its_login_node() {
        super::a_published_ssh_port_outlives_its_login_node(&World::start());
    }
}
