//! Updates that bring a script which fails.

use serde_json::json;

use crate::harness::specs::{self, slurm};
use crate::harness::{World, eventually};
use crate::updates::{cluster_of, full_fleet};

#[test]
fn a_bad_script_that_busy_nodes_kept_from_being_tried_costs_one_node_and_can_be_corrected() {
    let world = full_fleet(3);
    let job = world.occupy("c", "-N3", "true");
    let bad = specs::with_startup(specs::basic("c", 3), "exit 9");
    world.update("c", &bad).ok();
    world.release("c", &job);
    let reason = eventually("the fifth failure", || {
        world.plan("c", &bad)["degraded"].as_str().map(String::from)
    });
    assert!(reason.contains("exited with code 9"), "{reason}");
    assert_eq!(world.sh("c", "srun -N2 hostname | wc -l").ok(), "2");
    world.update("c", &specs::basic("c", 3)).ok();
    assert_eq!(world.sh("c", "srun -N3 hostname | wc -l").ok(), "3");
}

#[test]
fn a_bad_prolog_or_epilog_fails_the_update_before_a_job_meets_it() {
    let (world, spec) = cluster_of(1);
    let attempt = |hook: &str| {
        let mut bad = spec.clone();
        slurm(&mut bad)[format!("{hook}BashScripts")] =
            json!(["echo job $SLURM_JOB_ID lacks a licence; exit 3"]);
        world.update("c", &bad)
    };
    attempt("prolog").fails_with(&["prolog_bash_scripts[0] exited with code 3", "job 3 lacks"]);
    let job = world.occupy("c", "", "true");
    attempt("epilog").fails_with(&["epilog_bash_scripts[0] exited with code 3", "job 0 lacks"]);
    world.release("c", &job);
    assert_eq!(world.sh("c", "srun true; sinfo -Rh").ok(), "");
}

#[test]
fn taking_back_a_prolog_that_failed_only_for_users_frees_their_nodes_and_jobs() {
    let (world, spec) = cluster_of(1);
    let mut picky = spec.clone();
    slurm(&mut picky)["prologBashScripts"] = json!(["[ ! -e /home/admin/picky ]"]);
    world.update("c", &picky).ok();
    let job = world.sh("c", "touch picky; sbatch --parsable --wrap true").ok();
    eventually("Slurm to hold the job", || {
        world.sh("c", "squeue -t pending -ho %r").ok().contains("held").then_some(())
    });
    world.update("c", &spec).ok();
    assert_eq!(world.final_state("c", &job), "COMPLETED");
}

#[test]
fn a_job_whose_prolog_has_begun_survives_the_removal_of_its_scripts() {
    let (world, plain) = (World::start(), specs::basic("c", 1));
    let mut slow = plain.clone();
    slurm(&mut slow)["prologBashScripts"] = json!([
        "[ $SLURM_JOB_PARTITION = main ] || exit 0; touch /home/begun; until [ -e /home/admin/go ]; do sleep .05; done",
        "touch /home/second-$SLURM_JOB_ID",
    ]);
    world.create("c", &slow).ok();
    let job = world.sh("c", "sbatch --parsable --no-requeue --wrap true").ok();
    world.await_output("c", "ls /home/begun", "/home/begun");
    world.update("c", &plain).ok();
    world.sh("c", "touch go").ok();
    assert_eq!(world.final_state("c", &job), "COMPLETED");
    world.sh("c", &format!("ls /home/second-{job}")).ok();
}
