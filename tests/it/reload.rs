//! Changing the configuration of a server that runs.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Background, MUSTER, Postgres, World, each, eventually, need, specs};
use crate::replicas::{POSTGRES, two_replicas};

#[test]
fn a_reload_applies_whole_or_not_at_all_warns_and_ends_no_session() {
    let host = |name| json!({"name": name, "zone": "lab-a", "cpus": 64, "memory": "1TiB"});
    let world = World::with_config(&json!({"rehearsed_hosts": [host("old")]}).to_string());
    world.create("c", &specs::basic("c", 1)).ok();
    let wait = "echo begun >&2; until [ -e go ]; do sleep .05; done";
    let mut session =
        Background::start(world.command(MUSTER).args(["exec", "c", "--", "sh", "-c", wait]));
    session.await_line("begun");
    let hosts = || each(&world.muster(&["host", "list", "-o", "json"]).json()["hosts"], "name");

    world.edit_config(|config| {
        config["rehearsed_hosts"] = json!([host("new")]);
        config["placement"] = json!({"quotas": {"default": {"nodes": 3}, "vison": {"nodes": 1}}});
        config["node_addresses"] = json!("10.99.0.0/16");
        config["webhooks"] = json!([{"url": "http://127.0.0.1:9", "secret_file": "/absent.key"}]);
    });
    world.muster(&["config", "reload"]).fails_with(&["/absent.key"]);
    world.edit_config(|config| config["webhooks"] = json!([]));
    let checked = world.muster(&["config", "reload", "--check"]);
    for words in [
        "host `old` is dropped, and has 3 nodes",
        "project `vison` has a quota",
        "`node_addresses` keeps",
    ] {
        assert!(checked.stderr.contains(words), "{checked:?}");
    }
    assert!(checked.stdout.contains("+placement:"), "{checked:?}");
    assert_eq!(hosts(), ["hosts/old"]);

    world.muster(&["config", "reload"]).ok();
    assert!(hosts().contains(&"hosts/new".into()));
    assert!(world.update("c", &specs::basic("c", 2)).stderr.contains("its quota of 3 nodes"));
    world.sh("c", "srun touch go").ok();
    assert_eq!(session.await_exit(), 0);
    assert_eq!(world.event_log(&world.token(), "kind = reload_config").len(), 1);
}

#[test]
fn a_hangup_of_one_replica_reloads_all() {
    let (world, leader, other) = two_replicas(need!(Postgres::start(), POSTGRES), "1m");
    world.edit_config(|config| config["profiles"] = json!({"lab": {"slurm": {"SlurmUser": "x"}}}));
    other.signal(Signal::HUP);
    eventually("the refusal", || other.log().contains("stays as it was").then_some(()));
    world
        .edit_config(|config| config["profiles"] = json!({"lab": {"slurm": {"MaxArraySize": 77}}}));
    other.signal(Signal::HUP);
    for replica in [&leader, &other] {
        eventually("the profile to appear", || {
            world
                .muster_at(replica, &["profile", "list"])
                .ok()
                .contains("MaxArraySize=77")
                .then_some(())
        });
    }
}
