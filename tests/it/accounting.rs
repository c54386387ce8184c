//! Clusters with a slurmdbd.

use serde_json::{Value, json};

use crate::harness::{Runner, World, in_checkout, is_root, need, program, specs, tool};

fn with_accounting(mut spec: Value, state: &str) -> Value {
    spec["labels"]["muster-accounting"] = json!(state);
    spec
}

fn changes_survive(world: &World) {
    world.create("c", &with_accounting(specs::basic("c", 1), "true")).ok();
    let [ann, eve] = [("ann", "user"), ("eve", "editor")]
        .map(|(name, role)| world.muster(&["token", "create", name, "--role", role]).ok());
    let sh =
        |token: &str, script| world.muster_as(token, &["exec", "c", "--", "sh", "-ec", script]);
    let job = world.muster_as(&ann, &["job", "submit", "c", "--wrap", "exit 2"]).ok();
    let recorded = format!("sacct -nPX -j {job} -o User,Account,State,ExitCode");
    world.await_output("c", &recorded, "ann|default|FAILED|2:0");

    assert_ne!(sh(&ann, "sacctmgr -i add account mine").code, 0);
    sh(&eve, "sacctmgr -i add account lab; sacctmgr -i add user ann account=lab").ok();
    sh(&eve, "sacctmgr -i modify user ann set defaultaccount=lab; sacctmgr -i delete user ann account=default").ok();
    let demoted = world.muster(&["token", "create", "eve"]).ok();
    assert_ne!(sh(&demoted, "sacctmgr -i add account more").code, 0);

    sh(&eve, "true").ok();
    world.muster(&["user", "delete", "eve"]).ok();
    assert_eq!(world.sh("c", "sacctmgr -nP show user eve format=admin").ok(), "None");

    let two = specs::with_nodeset(specs::basic("c", 1), "m", 1);
    world.update("c", &with_accounting(two.clone(), "false")).ok();
    assert_ne!(world.sh("c", "sacct").code, 0);
    world.sh_on("c", "c-controller", "! grep -x mariadbd /proc/*/comm").ok();
    world.update("c", &with_accounting(two, "true")).ok();
    let controller =
        || world.sql("select id from nodes where role = 'controller' and phase = 'serving'");
    let old = controller();
    world.muster(&["node", "replace", "c", "c-controller"]).ok();
    crate::harness::eventually("a new controller", || {
        (![&*old, ""].contains(&&*controller())).then_some(())
    });
    world.await_output("c", &recorded, "ann|default|FAILED|2:0");
    world.await_saved_queue("c");
    world.kill_node("c-controller");
    world.await_output("c", "sacctmgr -nP show associations user=ann format=account", "lab");
    assert_eq!(sh(&ann, "srun printenv SLURM_JOB_ACCOUNT").ok(), "lab");
    world.delete("c");
    world.assert_nothing_left();
}

#[test]
fn editors_changes_survive_updates_and_the_controllers_replacement() {
    need!(program("slurmdbd"), "slurmdbd and mariadb-server-core");
    need!(is_root().then_some(()), "root, to become another user");
    changes_survive(&World::unstarted(Runner::Ordinary { subordinate_ids: true }).started());
}

#[test]
fn the_same_on_slurm_24_11() {
    let image = need!(tool("debian13"), "a Debian 13 root file system");
    let world = World::with_config(
        &json!({"rehearsal": true, "profiles": {"default": {"image": image}}}).to_string(),
    );
    need!(world.has_many_users().then_some(()), "root or subordinate uids");
    changes_survive(&world);
}

#[test]
fn submitit_runs_a_workflow() {
    need!(program("slurmdbd"), "slurmdbd and mariadb-server-core");
    let python = need!(tool("slurm-clients"), "submitit");
    let runner = if is_root() { Runner::Ordinary { subordinate_ids: false } } else { Runner::Us };
    let world = World::unstarted(runner).started();
    // Copied, since the server's user may not reach the tests' own folders.
    let mut copy = world.command("cp");
    crate::harness::run(
        copy.arg("-r").args([python, in_checkout("tests/clients/workflow.py")]).arg(&world.root),
    )
    .ok();
    let mut spec = with_accounting(specs::basic("c", 2), "true");
    let folder = world.root.join("slurm-clients");
    std::fs::rename(world.root.join("workflow.py"), folder.join("workflow.py")).unwrap();
    spec["labels"]["muster-read-only-mount-1"] = json!(folder);
    world.create("c", &spec).ok();
    let [python, script] =
        ["bin/python", "workflow.py"].map(|path| folder.join(path).display().to_string());
    assert_eq!(world.muster(&["exec", "c", "--", &python, &script]).ok(), "done");
}

#[test]
fn the_label_takes_only_true_or_false() {
    let spec = with_accounting(specs::basic("c", 1), "yes");
    World::start()
        .create("c", &spec)
        .fails_with(&["muster-accounting", "neither `true` nor `false`"]);
}
