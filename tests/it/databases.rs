//! PostgreSQL as sites run it: behind a pooler, and with a standby that takes over.

use std::os::unix::fs::symlink;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{MUSTER, Postgres, World, eventually, need, run, specs};
use crate::replicas::{POSTGRES, begin_create, two_replicas};

#[test]
fn replicas_work_through_pgbouncer_and_give_one_job_for_one_request_id() {
    for settings in ["default_pool_size = 3", "ignore_startup_parameters = options"] {
        let postgres = need!(Postgres::start(), POSTGRES).behind_pgbouncer(settings);
        let (world, leader, other) = two_replicas(need!(postgres, "PgBouncer"), "1m");
        let operation = begin_create(&world, &other, "c", &specs::basic("c", 1));
        world.muster_at(&other, &["operation", "watch", &operation]).ok();
        for id in ["r1", "r2", "r3"] {
            let words = ["job", "submit", "c", "--request-id", id, "--wrap", "true"];
            let submit = |replica| world.muster_at(replica, &words).ok();
            let [first, second] = std::thread::scope(|scope| {
                [&leader, &other]
                    .map(|it| scope.spawn(move || submit(it)))
                    .map(|it| it.join().unwrap())
            });
            assert_eq!(first, second);
        }
        assert_eq!(world.sh("c", "squeue -ht all | wc -l").ok(), "3");
        world
            .muster(&["job", "submit", "c", "--request-id", "r1", "--wrap", "false"])
            .fails_with(&["request_id", "another script"]);
        world.delete("c");
        drop((leader, other));
        world.assert_nothing_left();
    }
}

#[test]
fn a_promoted_standby_takes_over_from_a_primary_that_is_frozen_and_then_demoted() {
    let mut primary = need!(Postgres::start(), POSTGRES);
    let config = json!({"rehearsal": true, "replica_timeout": "2s"});
    let mut world = World::on_postgres(primary.standby(), config);
    // The link stands for the name or address that a failover moves.
    let name = tempfile::tempdir().unwrap();
    let point_at = |postgres: &Postgres| {
        symlink(postgres.folder(), name.path().join("next")).unwrap();
        std::fs::rename(name.path().join("next"), name.path().join("db")).unwrap();
    };
    point_at(&primary);
    let url = format!("postgres:///postgres?host={}/db&user=muster", name.path().display());
    let server = world.replica_with(&["--database", &url]);
    let waits = specs::with_startup(
        specs::basic("c", 1),
        "touch /home/begun; until [ -e /home/go ]; do sleep .05; done",
    );
    let operation = begin_create(&world, &server, "c", &waits);
    let home = eventually("a startup script", || {
        world.on_disk("volumes").into_iter().find(|it| it.join("begun").exists())
    });

    primary.signal(Signal::STOP);
    std::fs::write(home.join("go"), "").unwrap();
    eventually("the leader to stand down", || {
        server.log().contains("no longer leads").then_some(())
    });
    world.sql("select pg_promote()");
    point_at(world.postgres());
    let ended = eventually("the create to end", || {
        world.rest_at(&server.url, "GET", &operation, "").filter(|it| it.1["done"] == true)
    });
    assert!(ended.1["error"].is_null(), "{ended:?}");

    primary.demote();
    point_at(&primary);
    world.sql(
        "select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'muster'",
    );
    eventually("a warning", || server.log().contains("leads to a standby").then_some(()));
    point_at(world.postgres());
    eventually("a delete to be taken", || {
        (world.muster_at(&server, &["cluster", "delete", "c"]).code == 0).then_some(())
    });
    drop(server);
    world.assert_nothing_left();
}

#[test]
fn an_error_that_no_retry_can_mend_is_reported() {
    let postgres = need!(Postgres::start(), POSTGRES);
    postgres.sql("create role guest login").ok();
    let url = postgres.url();
    let world = World::on_postgres(postgres, json!({"rehearsal": true}));
    let serve = |url: String| {
        run(world.command(MUSTER).args(["serve", "--listen", "127.0.0.1:0", "--database", &url]))
    };
    serve(url.replace("///postgres", "///absent")).fails_with(&["\"absent\" does not exist"]);
    serve(url.replace("user=muster", "user=guest")).fails_with(&["permission denied"]);

    let world = world.started();
    // A replica that could not read the revoked tokens would refuse every call, so this is another table.
    world.sql("alter table decisions rename to gone");
    let (status, answer) = world.rest("GET", "projects/default/decisions", "");
    assert_eq!((status, &answer["error"]["status"]), (400, &json!("FAILED_PRECONDITION")));
}
