//! Accounts, QOS and fair shares that a cluster declares.

use serde_json::{Value, json};

use crate::drift::drift_in;
use crate::harness::{World, each, need, specs};

const ACCOUNT_KEYS: &str = "Priority=3,QOS=normal,high,DefaultQOS=normal,GrpJobs=9,GrpSubmitJobs=99,GrpTRES=cpu=64,gres/gpu=8,\
    GrpTRESMins=cpu=9999,GrpTRESRunMins=cpu=999,GrpWall=9-0,MaxJobs=8,MaxSubmitJobs=88,MaxTRES=mem=64G,MaxTRESMins=cpu=999,MaxWall=120";
const QOS_KEYS: &str = "Preempt=normal,PreemptMode=requeue,GraceTime=60,UsageFactor=0.5,Flags=DenyOnLimit,GrpJobs=9,GrpSubmitJobs=99,\
    GrpTRES=cpu=64,GrpTRESMins=cpu=9999,GrpWall=9-0,MaxJobsPerAccount=7,MaxJobsPerUser=6,MaxSubmitJobsPerAccount=77,MaxSubmitJobsPerUser=66,\
    MaxTRES=cpu=32,MaxTRESPerAccount=cpu=31,MaxTRESPerNode=cpu=30,MaxTRESPerUser=cpu=29,MaxWall=2:00:00,MinTRES=cpu=1";

fn spec(labels: Value) -> Value {
    let mut spec = specs::basic("c", 1);
    spec["labels"] = labels;
    spec["labels"]["muster-accounting"] = json!("true");
    spec
}

fn accounts_are_planned_applied_and_seen_to_drift(release: &str) {
    let profile = json!({"accounts": {"research": {"Fairshare": 10, "Users": ["admin"]}}, "qos": {"high": {"Priority": 100}}});
    let mut world = World::with_config(
        &json!({"rehearsal": true, "profiles": {"default": profile}}).to_string(),
    );
    need!(world.has_many_users().then_some(()), "subordinate uids");
    world.slurm_layer = Some(release.into());
    world.muster(&["user", "add", "ann"]).ok();
    let show = |what: &str| world.sh("c", &format!("sacctmgr -nP show {what}")).ok();
    let tree = || show("associations format=account,user,parentname,fairshare").replace('\n', " ");
    let drift = || {
        drift_in(&world.muster(&["cluster", "health", "c", "-o", "json"]).stdout.parse().unwrap())
    };

    let first = spec(
        json!({"muster-account-vision": "Parent=research,Fairshare=3,Users=ann:5,bob", "muster-partition-1": "main:QOS=high"}),
    );
    assert!(
        world.plan("c", &first)["warnings"]
            .to_string()
            .contains("not users yet, and join their accounts when they are: bob")
    );
    world.create("c", &first).ok();
    assert!(tree().contains("vision||research|3 vision|ann||5"), "{}", tree());
    assert!(world.sh("c", "scontrol show partition main").ok().contains("QoS=high"));
    world.muster(&["user", "add", "bob"]).ok();
    world.await_output("c", "sacctmgr -nP show user bob format=defaultaccount", "vision");

    // Every key can be set and taken away again, and each value is shown as it is expected to be.
    let settings = || {
        world.sh("c", "sacctmgr -nP show associations WOPLimits account=vision; sacctmgr -nP show qos high").ok()
    };
    let (plain, mut full) = (settings(), first.clone());
    full["labels"]["muster-account-vision"] =
        json!(format!("Parent=research,Fairshare=3,Users=ann:5,bob,{ACCOUNT_KEYS}"));
    full["labels"]["muster-qos-high"] = json!(format!("Priority=100,{QOS_KEYS}"));
    assert_eq!(
        each(&world.plan("c", &full)["steps"], "id"),
        ["update-accounts", "check-cluster-health"]
    );
    world.update("c", &full).ok();
    assert_eq!(
        show("qos high format=maxwall,maxtresperuser,usagefactor"),
        "02:00:00|cpu=29|0.500000"
    );
    assert_eq!(drift(), [""; 0]);
    world.update("c", &first).ok();
    assert_eq!((settings(), drift()), (plain.clone(), Vec::new()));
    full["labels"]["muster-qos-high"] = json!("MaxTRES=gres/fpga=1");
    world.update("c", &full).fails_with(&["update-accounts", "fpga"]);
    assert_eq!(settings(), plain);

    let by_hand = "sacctmgr -i modify account vision set fairshare=4 maxjobs=1; sacctmgr -i add user admin account=vision; sacctmgr -i add qos mine";
    world.sh_as_root("c", by_hand).ok();
    assert_eq!(
        drift(),
        [
            "account vision Fairshare",
            "account vision MaxJobs",
            "user admin of account vision exists"
        ]
    );
    world.muster(&["cluster", "revert", "c", "--yes"]).ok();
    assert_eq!((settings(), show("qos mine format=name")), (plain, "mine".into()));

    // An update that fails gives back what it has adopted, and no update removes an operator's account.
    world
        .sh_as_root(
            "c",
            "sacctmgr -i add account own fairshare=9; sacctmgr -i add user ann account=own",
        )
        .ok();
    let mut adopting = first.clone();
    adopting["labels"]["muster-account-own"] = json!("Fairshare=2");
    world.arm("check-cluster-health", "before", "fail");
    world.update("c", &adopting).fails_with(&["injected"]);
    assert!(tree().contains("own||root|9 own|ann||1"), "{}", tree());
    world.update("c", &adopting).ok();
    world.sh_as_root("c", "sacctmgr -i add account below parent=own").ok();
    world.update("c", &first).ok();
    assert!(tree().contains("below||own|1"), "{}", tree());
    world.sh_as_root("c", "sacctmgr -i remove account below; sacctmgr -i remove account own").ok();

    let job = world
        .muster(&[
            "exec",
            "c",
            "--user",
            "ann",
            "--",
            "sbatch",
            "--parsable",
            "--hold",
            "--wrap",
            "true",
        ])
        .ok();
    let last = spec(json!({"muster-partition-1": "main:QOS=high"}));
    let plan = world.plan("c", &last);
    assert_eq!(plan["removedAccounts"][0], "account vision");
    assert_eq!(each(&plan["jobsOfRemovedAccounts"], "slurmId"), [&*job]);
    world.update("c", &last).ok();
    assert!(tree().contains("vision|ann") && !tree().contains("vision|bob"), "{}", tree());
    world.sh_as_root("c", &format!("scontrol release {job}")).ok();
    assert_eq!(world.final_state("c", &job), "COMPLETED");
    world.await_output(
        "c",
        "sacctmgr -nP show account format=account | xargs",
        "default research root",
    );
    assert_eq!(show("user ann format=defaultaccount"), "default");
}

#[test]
fn on_slurm_22_05() {
    accounts_are_planned_applied_and_seen_to_drift("22.05");
}

#[test]
fn on_slurm_26_05() {
    accounts_are_planned_applied_and_seen_to_drift("26.05");
}

#[test]
fn accounting_a_qos_and_a_partition_that_names_it_can_come_in_one_update() {
    ["24.11", "26.05"].into_iter().for_each(all_in_one_update);
}

fn all_in_one_update(release: &str) {
    let mut world = World::start();
    world.slurm_layer = Some(release.into());
    let mut wanted =
        spec(json!({"muster-qos-short": "MaxWall=5", "muster-partition-1": "main:QOS=short"}));
    world.create("c", &specs::basic("c", 1)).ok();
    let job = world.occupy("c", "", "true");
    world.update("c", &wanted).ok();
    world.release("c", &job);
    assert_eq!(
        world.sh("c", "srun -t1 sacctmgr -nP show qos short format=maxwall").ok(),
        "00:05:00"
    );
    wanted["labels"].as_object_mut().unwrap().remove("muster-qos-short");
    world.update("c", &wanted).fails_with(&["QOS short cannot go while a partition has it"]);
}
