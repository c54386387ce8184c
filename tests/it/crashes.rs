//! slurmctld saves its queue late, and its crash must still rewrite no history.
//!
//! The tests run a short campaign. `MUSTER_CAMPAIGN_JOBS` sets its length.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::{PARENT, World, eventually, need, setting, specs, tool};
use crate::settings::config_with;
use crate::updates::cluster_of;

fn get(world: &World, id: &str) -> (u16, Value) {
    world.rest("GET", &format!("{PARENT}/clusters/c/jobs/{id}"), "")
}

fn is_lost(job: &Value) -> bool {
    job["state"] == "FAILED" && job["reason"].to_string().contains("slurmctld crashed")
}

fn a_crash_rewrites_no_history(image: Value) {
    let world = World::with_config(&config_with(json!({"image": image})));
    world.create("c", &specs::basic("c", 1)).ok();
    let submit = |options: &[&str]| world.muster(&[&["job", "submit", "c"], options].concat()).ok();
    let on_controller = |script| world.sh_as_root_on("c", "c-controller", script).ok();
    let paid = submit(&["--sbatch=--begin=now+1hour", "--wrap", "echo paid >>ledger"]);
    // It is held until after the crash.
    let next = submit(&[
        &format!("--sbatch=--dependency=afterok:{paid}"),
        "--sbatch=--hold",
        "--wrap",
        "true",
    ]);
    world.await_saved_queue("c");
    on_controller("cd /var/spool/slurmctld; cp -a . /tmp/saved");

    // slurmctld cannot save while this folder is in its way, so the crash surely comes first.
    on_controller("cd /var/spool/slurmctld; until mkdir job_state.new; do :; done");
    world.sh_as_root("c", &format!("scontrol update job={paid} starttime=now")).ok();
    eventually("the job to end", || (get(&world, &paid).1["state"] == "COMPLETED").then_some(()));
    let lost = submit(&["--request-id=r", "--sbatch=--hold", "--wrap", "true"]);
    let bare: u32 = world.sh("c", "sbatch --parsable --hold --wrap true").ok().parse().unwrap();
    // The first job gets its script back, so that Slurm could run it again.
    on_controller(
        "cd /var/spool/slurmctld; cp -an /tmp/saved/hash.* .; kill -KILL $(pidof slurmctld); rmdir job_state.new",
    );

    world.await_event("c", "restart_daemon");
    let job = eventually("an answer", || Some(get(&world, &lost)).filter(|it| it.0 != 503)).1;
    assert!(is_lost(&job), "{job:#}");
    assert_eq!(submit(&["--request-id=r", "--sbatch=--hold", "--wrap", "true"]), lost);
    assert!(submit(&["--wrap", "true"]).parse::<u32>().unwrap() > bare);
    assert_eq!(world.count_events("c", "lose_jobs"), 1);
    assert_eq!(get(&world, &paid).1["state"], "COMPLETED");
    assert_eq!(world.final_state("c", &paid), "CANCELLED");
    assert_eq!(world.sh("c", &format!("scontrol release {next}; cat ledger")).ok(), "paid");
    assert_eq!(world.final_state("c", &next), "COMPLETED");
}

#[test]
fn no_id_repeats_a_lost_job_reads_as_failed_and_an_ended_one_does_not_run_again() {
    a_crash_rewrites_no_history(Value::Null);
}

#[test]
fn the_same_on_slurm_24_11() {
    a_crash_rewrites_no_history(json!(need!(tool("debian13"), "a Debian 13 root file system")));
}

fn an_unsaved_end_frees_its_node(image: Value) {
    let world = World::with_config(&config_with(json!({"image": image})));
    world.create("c", &specs::basic("c", 2)).ok();
    let start = |file: &str| {
        let script = format!("touch {file}.began; until [ -e {file} ]; do sleep 0.1; done");
        let job = world.sh("c", &format!("sbatch --parsable --exclusive --wrap '{script}'")).ok();
        world.await_output("c", &format!("find . -name {file}.began | wc -l"), "1");
        job
    };
    let (short, long) = (start("short"), start("long"));
    let on_controller = |script| world.sh_as_root_on("c", "c-controller", script).ok();
    world.await_saved_queue("c");
    on_controller("cd /var/spool/slurmctld; until mkdir job_state.new; do :; done");
    world.sh("c", "touch short").ok();
    assert_eq!(world.final_state("c", &short), "COMPLETED");
    on_controller("cd /var/spool/slurmctld; kill -KILL $(pidof slurmctld); rmdir job_state.new");

    world.await_event("c", "restart_daemon");
    world.await_output("c", "squeue -h -t running -o %A", &long);
    world.sh("c", "touch long").ok();
    assert_eq!(world.final_state("c", &long), "COMPLETED");
    assert_eq!(world.sh("c", &format!("squeue -h -t all -j {long} -O RestartCnt:")).ok(), "0");
}

#[test]
fn a_job_whose_end_was_not_saved_frees_its_node_and_one_that_still_runs_is_left_alone() {
    an_unsaved_end_frees_its_node(Value::Null);
}

#[test]
fn an_unsaved_end_frees_its_node_on_slurm_24_11() {
    an_unsaved_end_frees_its_node(json!(need!(tool("debian13"), "a Debian 13 root file system")));
}

#[test]
fn with_servers_nodes_and_controllers_killed_no_job_vanishes_repeats_or_shares_its_id() {
    let (mut world, _) = cluster_of(4);
    let mut dice = fastrand::Rng::with_seed(setting("MUSTER_CAMPAIGN_SEED", 1));
    // Each job's name by its id, and the runs that it had begun when it was reported as ended.
    let (mut names, mut ended) = (BTreeMap::new(), BTreeMap::new());
    let mut tally = BTreeMap::<String, u32>::new();
    let runs = |world: &World| {
        eventually("the ledger", || {
            Some(world.sh("c", "touch runs; cat runs")).filter(|it| it.code == 0)
        })
        .stdout
    };
    let mut look = |world: &World, names: &BTreeMap<String, String>, tally: &mut BTreeMap<_, _>| {
        let mut news = Vec::new();
        for (id, name) in names.iter().filter(|(id, _)| !ended.contains_key(*id)) {
            let job = eventually("an answer", || Some(get(world, id)).filter(|it| it.0 != 503)).1;
            assert_eq!(job["displayName"], **name, "job {id} is {job:#}");
            if job.get("endTime").is_some()
                && !["RUNNING", "COMPLETING"].contains(&job["state"].as_str().unwrap())
            {
                let state = if is_lost(&job) { "lost" } else { job["state"].as_str().unwrap() };
                *tally.entry(format!("jobs {}", state.to_lowercase())).or_default() += 1;
                news.push((id.clone(), name));
            }
        }
        let ledger = runs(world);
        let count = |name: &str| ledger.lines().filter(|line| *line == name).count();
        ended.extend(news.into_iter().map(|(id, name)| (id, count(name))));
        for (id, runs) in &ended {
            assert_eq!(count(&names[id]), *runs, "job {id} ran after it was reported as ended");
        }
        ended.len()
    };
    for number in 1..=setting("MUSTER_CAMPAIGN_JOBS", 30) {
        let name = format!("j{number}");
        let request = json!({"script": format!("#!/bin/sh\necho {name} >>runs"), "scriptName": name, "requestId": name});
        let path = format!("{PARENT}/clusters/c/jobs:submit");
        let (status, receipt) = eventually("an answer", || {
            Some(world.rest("POST", &path, &request.to_string())).filter(|it| it.0 != 503)
        });
        assert_eq!(status, 200, "{receipt}");
        let id = receipt["name"].as_str().unwrap().rsplit('/').next().unwrap();
        assert_eq!(names.insert(id.to_owned(), name), None, "id {id} was given twice");
        if dice.u8(..5) == 0 {
            look(&world, &names, &mut tally);
        }
        if number % 10 == 0 {
            let victim =
                ["c-controller", "server", "c-controller", "c-n-0"][(number / 10 - 1) as usize % 4];
            *tally.entry(format!("kills of {victim}")).or_default() += 1;
            if victim == "server" {
                world.restart();
            } else {
                let serving = format!("select phase from nodes where name = '{victim}'");
                eventually("it to be back", || (world.sql(&serving) == "serving").then_some(()));
                world.kill_node(victim);
            }
        }
    }
    // A job that a crash left without an end is requeued, and would then wait for two minutes.
    world.await_output("c", "squeue -h -o %r >reasons && grep -cv BeginTime reasons", "0");
    world.sh_as_root("c", "squeue -h -o %A | xargs -I@ scontrol update job=@ starttime=now+15");
    eventually("all jobs to end", || {
        (look(&world, &names, &mut tally) == names.len()).then_some(())
    });
    world.await_output("c", "squeue -h | wc -l", "0");
    look(&world, &names, &mut tally);
    println!("{} jobs were acknowledged: {tally:?}", names.len());
}
