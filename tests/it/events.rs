//! The event log, and those who follow it: watchers and webhooks.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{
    Background, PARENT, Postgres, World, each, eventually, in_checkout, need, specs, tool,
};
use crate::replicas::{POSTGRES, begin_create};

fn ids(events: &[Value]) -> Vec<String> {
    each(&events.into(), "id")
}

#[test]
fn the_log_has_each_change_with_its_caller_and_outlives_the_cluster() {
    let world = World::start();
    need!(world.has_many_users().then_some(()), "root or subordinate uids");
    let token = |name, project| {
        world.muster(&["token", "create", name, "--role", "editor", "--project", project]).ok()
    };
    let (ann, stranger) = (token("ann", "default"), token("eve", "other"));
    let (own, foreign) = (world.watch(&ann, &[]), world.watch(&stranger, &[]));
    let as_ann = |arguments: &[&str]| world.muster_as(&ann, arguments).ok();

    let fired = world.arm("create-nodeset/n", "after", "hang");
    let operation = world.begin_create("c", &specs::basic("c", 1));
    eventually("the step to hang", || fired.exists().then_some(()));
    as_ann(&["operation", "cancel", &operation]);
    world.finish(&operation);
    as_ann(&["operation", "delete", &operation]);
    world.create("c", &specs::basic("c", 1)).ok();
    as_ann(&[
        "exec",
        "c",
        "--user",
        "root",
        "--",
        "scontrol",
        "update",
        "partitionname=main",
        "state=down",
    ]);
    world.await_health("c", "unavailable");
    let job = as_ann(&["job", "submit", "c", "--wrap", "true"]);
    as_ann(&["job", "cancel", "c", &job]);
    let shown = world.events("c");
    assert!(shown.last().unwrap().starts_with("change_"), "{shown:?}");
    as_ann(&["cluster", "delete", "c"]);

    let log = world.event_log(&ann, "");
    let line =
        |it: &Value| format!("{} {}", it["actor"].as_str().unwrap(), it["kind"].as_str().unwrap());
    let mut lines = Vec::from_iter(log.iter().map(line));
    // A cancel is stored when its call returns, which may be after the operation has ended.
    lines[1..3].sort();
    lines.retain(|line| line != "keeper change_drift");
    let expected = [
        "users/admin create",
        "keeper fail_operation",
        "users/ann cancel_operation",
        "users/ann delete_operation",
        "users/admin create",
        "keeper finish_operation",
        "users/ann exec",
        "keeper change_health",
        "users/ann submit_job",
        "users/ann cancel_job",
        "users/ann delete",
        "keeper finish_operation",
    ];
    assert_eq!(lines, expected);
    assert!(log.iter().all(|event| event["cluster"] == format!("{PARENT}/clusters/c")));
    eventually("the watcher to catch up", || (own.documents() == log).then_some(()));

    // Tokens are the whole server's business, and another project's editor sees nothing.
    let tokens = world.event_log(&world.token(), "kind = create_token");
    assert_eq!(tokens.len(), 2);
    assert!(
        !json!(tokens).to_string().contains(&ann) && json!(tokens).to_string().contains("EDITOR")
    );
    assert_eq!([world.event_log(&stranger, "").len(), foreign.documents().len()], [0, 0]);

    let resumed = ["event", "watch", "--resume-token", log[0]["id"].as_str().unwrap()];
    let next = as_ann(
        &[&resumed[..], &["--filter", "kind = exec", "--count", "1", "-o", "json"]].concat(),
    );
    assert_eq!(next.parse::<Value>().unwrap()["subject"], "c-login-001");
    let mut own = own;
    world.muster(&["user", "delete", "ann"]).ok();
    assert_eq!(own.await_exit(), 1);
}

#[test]
fn a_resume_token_from_before_the_retention_is_refused() {
    let world = World::with_config("{rehearsal: true, event_retention: 1h, trash_retention: 1s}");
    let add_events = |count| (0..count).for_each(|_| _ = world.muster(&["host", "refresh"]).ok());
    add_events(3);
    let log = ids(&world.event_log(&world.token(), ""));
    world.sql("update event_log set time = 1 where number < 3");
    eventually("old events to go", || {
        (ids(&world.event_log(&world.token(), "")) == log[2..]).then_some(())
    });
    let resume =
        |token: &str| world.muster(&["event", "watch", "--count", "1", "--resume-token", token]);
    resume(&log[0]).fails_with(&["too old", "event_retention"]);
    assert!(resume(&log[1]).ok().contains("refresh_hosts"));
    for (filter, words) in [
        ("kind = fail_operaton", "did you mean `fail_operation`"),
        ("kind = create or kind = delete", "in capitals"),
    ] {
        for verb in ["list", "watch"] {
            world.muster(&["event", verb, "--filter", filter]).fails_with(&[words]);
        }
    }
    resume("7-1").fails_with(&["another server"]);
    resume("yesterday").fails_with(&["resume_token"]);
    let path = format!("projects/-/locations/-/clusters/-/events:watch?resumeToken={}", log[0]);
    assert_eq!(world.rest("GET", &path, "").1["error"]["status"], "OUT_OF_RANGE");
}

#[test]
fn a_watcher_and_a_webhook_miss_nothing_when_the_leader_is_killed() {
    let python = need!(
        tool("integrations/bin/python"),
        "the libraries of CloudEvents and Standard Webhooks"
    );
    let world = World::on_postgres(need!(Postgres::start(), POSTGRES), json!({}));
    let (secret, away) = (world.root.join("hook.key"), world.root.join("away"));
    fs::write(&secret, "whsec_bXVzdGVyIHRlc3RzIHNpZ24gd2l0aCB0aGlzIQ==\n").unwrap();
    let mut command = world.command(python);
    let receiver = Background::start(
        command.arg(in_checkout("tests/clients/webhook_receiver.py")).arg(&secret),
    );
    let url = receiver.await_line("listening on ");
    let webhook = |name: &str, filter: &str| json!({"name": name, "url": format!("{url}/{name}"), "secret_file": secret, "filter": filter});
    let webhooks =
        [webhook("dead", ""), webhook("all", ""), webhook("ends", "kind = finish_operation")];
    let config = json!({"rehearsal": true, "replica_timeout": "2s", "webhooks": webhooks});
    fs::write(world.root.join("config.yaml"), config.to_string()).unwrap();
    let (leader, other) = (world.replica(), world.replica());
    let watcher = world.watch(&world.token(), &[]);
    let taken = |path: &str| {
        let mut taken = receiver.documents();
        taken.retain(|event| event["path"] == path);
        taken.dedup();
        taken
    };

    let add_event = || world.muster_at(&other, &["host", "refresh"]).ok();
    add_event();
    eventually("the first delivery", || taken("/all").pop());
    fs::write(&away, "").unwrap();
    let fired = world.arm("create-nodeset/n", "after", "hang");
    let operation = begin_create(&world, &other, "c", &specs::basic("c", 1));
    eventually("the step to hang", || fired.exists().then_some(()));
    world.await_metric("muster_webhook_failures_total{webhook=\"all\"}", |it| it > 0.0);
    leader.signal(Signal::KILL);
    add_event();
    world.muster_at(&other, &["operation", "watch", &operation]).ok();
    fs::remove_file(&away).unwrap();

    let log = eventually("all to catch up", || {
        let log = world.event_log(&world.token(), "");
        (watcher.documents() == log && ids(&taken("/all")) == ids(&log)).then_some(log)
    });
    let kinds = ["refresh_hosts", "create", "refresh_hosts", "finish_operation"];
    assert_eq!(each(&log.into(), "kind")[..4], kinds);
    let ends =
        eventually("the filtered delivery", || Some(taken("/ends")).filter(|it| !it.is_empty()));
    assert_eq!(each(&ends.into(), "type"), ["muster.v1.finish_operation"]);
    world.await_metric("muster_webhook_backlog{webhook=\"all\"}", |it| it == 0.0);
    world.await_metric("muster_webhook_backlog{webhook=\"dead\"}", |it| it >= 4.0);
    world.await_metric("muster_webhook_failing_seconds{webhook=\"dead\"}", |it| it > 0.0);
    assert!(!receiver.stderr().contains("Traceback"), "{}", receiver.stderr());
}
