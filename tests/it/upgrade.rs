//! Installations that a released Muster has made, handed over to this one while they run.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::harness::{
    MUSTER, Postgres, Runner, World, each, eventually, need, sample, specs, tool,
};
use crate::settings::{bad_partition, config_with, with_partition};

pub const RELEASE: &str = "the released Muster that `scripts/test` builds";

pub fn released_program() -> Option<PathBuf> {
    tool("release-1/muster")
}

/// The released program is this world's server, and stays its command line after the upgrade.
pub fn on_release(mut world: World, release: &Path) -> World {
    (world.server_program, world.client_program) = (release.into(), release.into());
    world
}

fn upgrade(world: &mut World) {
    world.server_program = MUSTER.into();
    world.restart();
}

fn replacing(id: &str) -> Value {
    specs::with_startup(specs::basic(id, 2), "touch /tmp/new")
}

/// Has the server hang at a step of the operation that `begin` starts, and gives that operation.
fn hang(world: &World, step: &str, moment: &str, begin: impl FnOnce() -> String) -> String {
    let (fired, operation) = (world.arm(step, moment, "hang"), begin());
    eventually("the step to hang", || fired.exists().then_some(()));
    operation
}

/// All that an upgrade must leave as it is. Process ids show that no daemon was restarted.
fn inventory(world: &World, direct_hold: &str) -> Value {
    let list = |what: &str| world.muster(&[what, "list", "-o", "json"]).json();
    let pids = |node: &str, daemon: &str| {
        world
            .sh_on(
                "c",
                node,
                &format!("grep -slx {daemon} /proc/*/comm | sort -t/ -k3n | grep -m1 ."),
            )
            .ok()
    };
    let holds = world.holds();
    let hold = holds.as_array().unwrap().iter().find(|hold| hold["name"] == direct_hold);
    let trash = "select name from resources where purge_time is not null order by name";
    // The release logged no changes of health.
    let mut events = world.events("c");
    events.retain(|event| !event.starts_with("change_health"));
    json!({
        "cluster": world.get("c"),
        "nodes": world.sql("select id, name, host, phase from nodes where name like 'c-%' order by name"),
        "daemons": [pids("c-n-0", "slurmd"), pids("c-n-1", "slurmd"), pids("c-controller", "slurmdbd")],
        "slurmctld's start": world.sh("c", "scontrol show config | grep BOOT_TIME").ok(),
        "slurm.conf": world.sh("c", "cat /etc/slurm/slurm.conf").ok(),
        "drains": world.sh("c", "sinfo -Rh -o '%N %E'").ok(),
        "accounts": world.sh("c", "sacctmgr -nP show associations format=account,user").ok(),
        "events": events,
        "users": list("user"),
        "tokens": each(&list("token")["tokens"], "name"),
        "hold": hold.unwrap(),
        "trash": world.sql(trash),
    })
}

/// `world` runs the release. `prepare` is called just before the upgrade.
pub fn a_live_installation_stays_whole(mut world: World, prepare: impl FnOnce(&World)) {
    world.create("gone", &specs::basic("gone", 1)).ok();
    world.sh("gone", "echo kept >note").ok();
    world.delete("gone");
    let mut spec = specs::basic("c", 2);
    spec["labels"]["muster-accounting"] = json!("true");
    world.create("c", &spec).ok();
    let [ann, lost] = ["ann", "lost"].map(|name| {
        world.muster(&["token", "create", name, "--role", "user", "-o", "json"]).json()
    });
    world.muster(&["token", "revoke", lost["name"].as_str().unwrap()]).ok();
    let [ann, lost] = [&ann, &lost].map(|token| token["token"].as_str().unwrap());
    let ended = world.muster_as(ann, &["job", "submit", "c", "--wrap", "exit 2"]).ok();
    let recorded = format!("sacct -nPX -j {ended} -o User,State");
    world.await_output("c", &recorded, "ann|FAILED");
    let job = world.occupy("c", "-w c-n-0", "true");
    world.muster(&["node", "drain", "c", "c-n-1", "--reason", "a bad disk"]).ok();
    world.muster(&["placement", "schedule", "--cpus", "1", "--commit"]).ok();
    let direct = world
        .holds()
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["cluster"].is_null())
        .unwrap()["name"]
        .clone();
    let direct = direct.as_str().unwrap();
    world.create("d", &specs::basic("d", 1)).ok();
    let update =
        hang(&world, "update-nodeset/n", "after", || world.begin_update("d", &replacing("d")));
    let before = inventory(&world, direct);
    assert_eq!(before["drains"], "c-n-1 a bad disk");
    assert!(before["trash"].as_str().unwrap().contains("gone"), "{before:#}");

    world.kill();
    prepare(&world);
    upgrade(&mut world);

    assert_eq!(world.finish(&update)["state"], "SUCCEEDED");
    world.await_settled();
    assert_eq!(world.sh("d", "srun -N2 ls /tmp/new").ok(), "/tmp/new\n/tmp/new");
    assert_eq!(inventory(&world, direct), before);
    let cluster = format!("{}/clusters/c", crate::harness::PARENT);
    assert_eq!(world.rest("GET", &format!("{cluster}/health"), "").1.get("drift"), None);
    assert_eq!(
        each(&world.rest("GET", &format!("{cluster}/revisions"), "").1["revisions"], "verb"),
        ["create"]
    );
    assert_eq!(world.sh("c", &recorded).ok(), "ann|FAILED");
    assert_eq!(world.muster_as(ann, &["exec", "c", "--", "id", "-un"]).ok(), "ann");
    world.muster_as(lost, &["cluster", "list"]).fails_with(&["was revoked"]);

    // The release's agents take new files, and work beside new agents.
    world.muster(&["node", "resume", "c", "c-n-1"]).ok();
    world.muster(&["token", "create", "bob", "--role", "user"]).ok();
    specs::nodeset(&mut spec)["staticNodeCount"] = json!("3");
    world.update("c", &spec).ok();
    world.release("c", &job);
    assert_eq!(world.sh("c", "srun -N3 id -un bob").sorted_lines(), ["bob"; 3]);
    world.kill_node("c-n-1");
    world.await_event("c", "restart_node c-n-1");
    world.await_health("c", "healthy");

    world.muster(&["placement", "release", direct]).ok();
    ["c", "d"].into_iter().for_each(|id| world.delete(id));
    world.assert_nothing_left();
}

#[test]
fn a_live_installation_on_sqlite_stays_whole() {
    let world = on_release(World::unstarted(Runner::Us), &need!(released_program(), RELEASE));
    a_live_installation_stays_whole(world.started(), |_| {});
}

#[test]
fn a_live_installation_on_postgresql_stays_whole() {
    let config = json!({"rehearsal": true, "replica_timeout": "2s"});
    let world = World::on_postgres(need!(Postgres::start(), "PostgreSQL"), config);
    let world = on_release(world, &need!(released_program(), RELEASE));
    a_live_installation_stays_whole(world.started(), |_| {});
}

#[test]
fn an_operation_that_the_release_left_at_any_step_is_finished_or_undone() {
    let release = need!(released_program(), RELEASE);
    let fresh = || on_release(World::unstarted(Runner::Us), &release).started();
    let begin = |world: &World, verb: &str| match verb {
        "create" => world.begin_create("c", &specs::basic("c", 1)),
        "update" => world.begin_update("c", &replacing("c")),
        _ => world.muster(&["cluster", "delete", "c", "--no-wait"]).ok(),
    };
    let (first, mut is_tried) = (fresh(), sample());
    for verb in ["create", "update", "delete"] {
        for step in each(&first.finish(&begin(&first, verb))["steps"], "id") {
            for cancels in [false, true].into_iter().filter(|_| is_tried()) {
                println!("{verb} at {step}, cancelled: {cancels}");
                let mut world = fresh();
                if verb != "create" {
                    world.create("c", &specs::basic("c", 1)).ok();
                }
                let operation = hang(&world, &step, "after", || begin(&world, verb));
                // The new server repeats the step, so a cancel finds the operation there again.
                let fired = cancels.then(|| world.arm(&step, "before", "hang"));
                upgrade(&mut world);
                let is_cancelled = fired.is_some_and(|fired| {
                    eventually("the step to hang again", || fired.exists().then_some(()));
                    let is_taken = world.muster(&["operation", "cancel", &operation]).code == 0;
                    world.restart();
                    is_taken
                });
                let ended = world.finish(&operation);
                assert_eq!(
                    ended["state"],
                    if is_cancelled { "CANCELLED" } else { "SUCCEEDED" },
                    "{ended:#}"
                );
                if verb == "update" || (verb == "create" && !is_cancelled) {
                    world.await_settled();
                    let nodes = if verb == "update" && !is_cancelled { 2 } else { 1 };
                    assert_eq!(world.compute_nodes("c").len(), nodes);
                    assert_eq!(
                        world.sh("c", &format!("srun -N{nodes} hostname")).sorted_lines().len(),
                        nodes
                    );
                    world.delete("c");
                }
                world.assert_nothing_left();
            }
        }
    }
}

#[test]
fn an_update_mends_a_cluster_that_a_bad_setting_ruined_under_the_release() {
    let world = on_release(World::unstarted(Runner::Us), &need!(released_program(), RELEASE));
    std::fs::write(world.root.join("config.yaml"), config_with(bad_partition())).unwrap();
    let (mut world, spec) = (world.started(), specs::basic("c", 1));
    world.create("c", &spec).ok();
    let job = world.occupy("c", "", "true");
    world.update("c", &with_partition(spec.clone(), "later")).fails_with(&["DefaultTime"]);
    world.sh("c", "sinfo").fails_with(&["DefaultTime"]);

    upgrade(&mut world);
    world.client_program = MUSTER.into();
    world.update("c", &spec).ok();
    world.release("c", &job);
    assert_eq!(world.sh("c", "srun hostname; sinfo -ho %R").ok(), "c-n-0\nmain");
    world.await_health("c", "healthy");
}
