//! What a cluster is like to use.

use std::fs;

use serde_json::json;

use crate::harness::{
    MUSTER, World, eventually, in_checkout, need, program, run, run_with_input, specs,
};

#[test]
fn a_cluster_runs_jobs_shares_its_home_and_leaves_nothing_but_its_trash() {
    let world = World::start();
    world.create("c", &specs::basic("c", 4)).ok();
    let hostnames = world.muster(&["exec", "c", "--", "srun", "-N4", "hostname"]).sorted_lines();
    assert_eq!(hostnames, ["c-n-0", "c-n-1", "c-n-2", "c-n-3"]);
    assert_eq!(
        world.sh("c", "srun -w c-n-0 sh -c 'echo shared >note'; srun -w c-n-3 cat ~/note").ok(),
        "shared"
    );
    assert_eq!(world.sh("c", "srun -w c-n-0 touch /tmp/own; srun -w c-n-1 ls /tmp").ok(), "");
    assert!(
        world
            .muster(&["node", "logs", "c", "c-n-0", "--log", "slurmd"])
            .ok()
            .contains("slurmd version")
    );

    world.sh("c", "sbatch --wrap 'sleep infinity'").ok();
    world.delete("c");
    world.assert_nothing_left();
    assert_eq!(
        fs::read_to_string(world.trashed_storage()[0].join("admin/note")).unwrap(),
        "shared\n"
    );
}

#[test]
fn the_trash_is_emptied_after_its_retention_time() {
    let world = World::with_config("{rehearsal: true, trash_retention: 1s}");
    world.create("c", &specs::basic("c", 1)).ok();
    assert!(world.muster(&["cluster", "delete", "c"]).stderr.contains("in the trash for 1s"));
    eventually("the purge", || (world.sql("select count(*) from resources") == "0").then_some(()));
    assert!(world.on_disk("trash").is_empty());
}

#[test]
fn an_mpi_program_spans_two_nodes() {
    need!(program("mpicc.mpich"), "MPICH");
    // Over TCP, a rank of MPICH 4.0 can spin for ever in MPI_Finalize.
    let source = r#"#include <mpi.h>
        #include <signal.h>
        #include <stdio.h>
        #include <unistd.h>
        static void leave(int signal) { _exit(0); }
        int main() {
            int rank, sum, length; char host[MPI_MAX_PROCESSOR_NAME];
            MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank); rank++;
            MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
            MPI_Get_processor_name(host, &length); printf("%s %d\n", host, sum);
            fflush(stdout); signal(SIGALRM, leave); alarm(3);
            return MPI_Finalize();
        }"#;
    let world = World::start();
    world.create("c", &specs::basic("c", 2)).ok();
    let compile = ["exec", "c", "--", "sh", "-c", "cat >sum.c && mpicc.mpich sum.c -o sum"];
    run_with_input(world.command(MUSTER).args(compile), source.as_bytes()).ok();
    assert_eq!(world.sh("c", "srun -N2 --mpi=pmi2 ./sum").sorted_lines(), ["c-n-0 3", "c-n-1 3"]);
}

#[test]
fn nodes_have_their_machine_types_size_and_gpus() {
    let world = World::start();
    world
        .muster(&[
            "cluster",
            "create",
            "lab",
            "-f",
            in_checkout("examples/cluster.yaml").to_str().unwrap(),
        ])
        .ok();
    let job = "srun -p train -N2 --gres=gpu:h100:2 -c 52 --mem=468G sh -c 'echo $CUDA_VISIBLE_DEVICES /scratch*'";
    assert_eq!(world.sh("lab", job).ok(), "0,1 /scratch\n0,1 /scratch");
    world.sh("lab", "srun -p train --gres=gpu:3 true").fails_with(&["not available"]);
    // Two jobs that name no memory share a node.
    world.sh("lab", "sbatch -w lab-cpu-0 --wrap 'sleep infinity'").ok();
    eventually("the first job", || {
        (world.sh("lab", "squeue -ho %T").ok() == "RUNNING").then_some(())
    });
    assert_eq!(world.sh("lab", "srun --immediate=30 -w lab-cpu-0 hostname").ok(), "lab-cpu-0");
}

#[test]
fn a_profile_reaches_slurm_and_a_bad_one_is_explained() {
    let world = World::with_config(
        "rehearsal: true
profiles:
  tuned:
    slurm: {MaxArraySize: 77}
    partitions: {'*': {MaxTime: '01:30:00', OverSubscribe: NO}}
    nodesets: {n: {Weight: 9, Features: fast}}
    files: {plugstack.conf: '# none'}
  broken:
    slurm: {MaxArraySise: 77}",
    );
    let mut spec = specs::basic("c", 1);
    spec["labels"] = json!({"muster-profile": "broken"});
    world.create("c", &spec).fails_with(&[
        "`create-orchestrator` failed",
        "slurmctld exited",
        "MaxArraySise",
    ]);
    spec["labels"] = json!({"muster-profile": "tuned"});
    world.create("c", &spec).ok();

    let show = "scontrol show config | grep -o 'MaxArraySize.*' | xargs; sinfo -p main -ho '%l %w %f'; cat /etc/slurm/plugstack.conf";
    let expected = "MaxArraySize = 77\n1:30:00 9 fast,n\n# none";
    assert_eq!(world.sh("c", show).ok(), expected);
    // The file says what was set live, so a new slurmctld comes up the same.
    world.sh_as_root_on("c", "c-controller", "kill $(cat /run/slurmctld.pid)").ok();
    eventually("a new slurmctld", || {
        let log = world
            .muster(&["node", "logs", "c", "c-controller", "--log", "slurmctld", "-n", "999"])
            .ok();
        (log.matches("Running as primary").count() == 2).then_some(())
    });
    assert_eq!(world.sh("c", show).ok(), expected);
    assert_eq!(world.sh("c", "srun hostname").ok(), "c-n-0");
}

#[test]
fn jobs_run_on_while_the_server_is_dead() {
    let mut world = World::start();
    world
        .create(
            "c",
            &specs::with_startup(specs::basic("c", 1), "echo 10.213.9.9 licence >>/etc/hosts"),
        )
        .ok();
    let script = "touch started; until [ -e go ]; do sleep .05; done; echo $SLURM_JOB_ID >ended";
    let job = world.sh("c", &format!("sbatch --parsable --wrap '{script}'")).ok();
    let home = world
        .on_disk("volumes")
        .into_iter()
        .map(|volume| volume.join("admin"))
        .find(|home| home.exists())
        .unwrap();
    eventually("the job to start", || home.join("started").exists().then_some(()));
    let processes = world.processes();

    world.kill();
    fs::write(home.join("go"), "").unwrap();
    eventually("the job to end", || {
        fs::read_to_string(home.join("ended")).ok().filter(|id| id.trim() == job)
    });
    world.restart();
    assert_eq!(world.processes(), processes, "the same nodes are adopted");
    assert_eq!(world.sh("c", "srun getent hosts licence | xargs").ok(), "10.213.9.9 licence");
    assert_eq!(world.sh("c", "srun hostname").ok(), "c-n-0");
    world.delete("c");
    world.assert_nothing_left();
}

#[test]
fn a_network_and_a_share_last_until_their_last_cluster_goes() {
    let world = World::start();
    world.create("a", &specs::basic("a", 1)).ok();
    world.create("b", &specs::basic("a", 1)).fails_with(&["instances/a` already exists"]);
    let mut spec = specs::basic("b", 1);
    spec["networkResources"]["net"]["config"] = json!({"existingNetwork": {
        "network": "projects/default/global/networks/a",
        "subnetwork": "projects/default/regions/lab/subnetworks/a",
    }});
    spec["storageResources"]["home"]["config"] =
        json!({"existingFilestore": {"filestore": "projects/default/locations/lab-a/instances/a"}});
    world.create("b", &spec).ok();

    let controller = world.nodes("a")[0]["address"].as_str().unwrap().to_owned();
    world.sh("b", &format!(": </dev/tcp/{controller}/6817")).ok();
    world.sh("a", "echo ours >note").ok();
    world.delete("a");
    assert_eq!(world.sh("b", "srun cat note").ok(), "ours");
    assert!(world.trashed_storage().is_empty());
    world.delete("b");
    world.assert_nothing_left();
    assert_eq!(world.trashed_storage().len(), 1);
}

#[test]
fn a_cluster_with_no_static_nodes_says_that_no_job_ran() {
    let world = World::start();
    let mut dynamic = specs::basic("dynamic", 0);
    specs::nodeset(&mut dynamic)["maxDynamicNodeCount"] = json!(2);
    let mut bare = specs::basic("bare", 0);
    (specs::slurm(&mut bare)["nodeSets"], specs::slurm(&mut bare)["partitions"]) =
        (json!([]), json!([]));
    for (id, spec) in [("dynamic", dynamic), ("bare", bare)] {
        let created = world.create(id, &spec);
        assert!(created.code == 0 && created.stderr.contains("no job ran"), "{}", created.stderr);
    }
    assert_eq!(world.sh("dynamic", "sinfo -p main -ho %N").ok(), "dynamic-n-[0-1]");
    assert_eq!(world.sh("dynamic", "srun hostname").ok(), "dynamic-n-0");
}

#[test]
fn every_spec_from_googles_tools_creates_unedited() {
    let folder =
        need!(std::env::var_os("MUSTER_TEST_SPECS"), "MUSTER_TEST_SPECS, a folder of specs");
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> =
        files.filter(|file| file.extension().is_some_and(|end| end == "json")).collect();
    assert!(!files.is_empty());
    let world = World::start();
    let name = "projects/example-project/locations/us-central1/clusters/c";
    for file in files {
        println!("{}", file.display());
        run(world.command(MUSTER).args(["cluster", "create", name, "-f"]).arg(&file)).ok();
        if world.nodes(name).iter().any(|node| node["role"] == "COMPUTE") {
            assert!(world.sh(name, "srun hostname").ok().starts_with("c-"));
        }
        world.delete(name);
        world.assert_nothing_left();
    }
}
