//! Dead daemons, nodes and machines, and an operator's orders.

use serde_json::json;

use crate::harness::{World, each, run, specs};

const STATES: &str = "sinfo -p main -Nho '%N %T'";
const BOTH_IDLE: &str = "c-n-0 idle\nc-n-1 idle";

fn two_hosts() -> World {
    let hosts = json!({"name": "h[1-2]", "zone": "lab-a", "cpus": 16, "memory": "128GiB"});
    World::with_config(&json!({"rehearsed_hosts": [hosts]}).to_string())
}

fn hosts_in_use(world: &World) -> std::collections::BTreeSet<String> {
    each(&json!(world.nodes("c")), "host")
        .iter()
        .map(|it| it.rsplit('/').next().unwrap().into())
        .collect()
}

#[test]
fn a_daemon_a_node_the_controller_and_the_machine_come_back_with_the_queue() {
    let mut world = World::start();
    world.create("c", &specs::basic("c", 2)).ok();
    let queued = world.submit("c", "--hold", "true");

    let kill = [
        "exec",
        "c",
        "--node",
        "c-n-1",
        "--user",
        "root",
        "--",
        "sh",
        "-c",
        "kill -9 $(grep -lx slurmd /proc/*/comm | cut -d/ -f3)",
    ];
    world.muster(&kill).ok();
    world.await_event("c", "restart_daemon c-n-1: slurmd exited");

    let lost = world.occupy("c", "--requeue -w c-n-0", "true");
    world.sh_on("c", "c-n-0", "echo kept >/var/tmp/on-its-disk").ok();
    let death = std::time::Instant::now();
    world.kill_node("c-n-0");
    world.await_output("c", &format!("wc -l <began-{lost}"), "2");
    assert!(death.elapsed().as_secs() >= 12, "the order to kill its first run could still arrive");
    world.sh("c", &format!("touch go-{lost}")).ok();
    assert_eq!(world.final_state("c", &lost), "COMPLETED");
    assert_eq!(world.sh_on("c", "c-n-0", "cat /var/tmp/on-its-disk").ok(), "kept");

    let survivor = world.occupy("c", "", "true");
    world.await_saved_queue("c");
    world.kill_node("c-controller");
    world.await_event("c", "restart_node c-controller");
    world.release("c", &survivor);

    let lost = world.occupy("c", "--requeue", "true");
    world.await_saved_queue("c");
    world.kill();
    world.kill_leftovers();
    world.restart();
    world.await_output("c", &format!("wc -l <began-{lost}"), "2");
    world.sh("c", &format!("touch go-{lost}; scontrol release {queued}")).ok();
    world.await_output("c", &format!("ls began-{queued}"), &format!("began-{queued}"));
    world.release("c", &queued);
    world.await_output("c", STATES, BOTH_IDLE);
    world.await_health("c", "healthy");
    // One for each death: the node, the controller, and then all four.
    assert_eq!(
        (world.count_events("c", "restart_node"), world.count_events("c", "replace_node")),
        (6, 0)
    );
    world.delete("c");
    world.assert_nothing_left();
}

#[test]
fn a_drain_and_its_reason_survive_an_update_a_repair_and_a_restart() {
    let mut world = World::start();
    world.create("c", &specs::basic("c", 2)).ok();
    world.muster(&["node", "drain", "c", "c-n-0", "--reason", "a bad fan; $(x) 'y'"]).ok();
    world.sh_as_root("c", "scontrol update nodename=c-n-1 state=drain reason=mine").ok();
    let check = |world: &World| {
        let script = "sinfo -p main -Nho '%N %T %E' -n c-n-[0-1]";
        world.await_output("c", script, "c-n-0 drained a bad fan; $(x) 'y'\nc-n-1 drained mine");
    };
    world.update("c", &specs::basic("c", 3)).ok();
    check(&world);
    for node in ["c-n-0", "c-controller"] {
        world.kill_node(node);
        world.await_event("c", &format!("restart_node {node}"));
        check(&world);
        world.await_saved_queue("c");
    }
    world.kill();
    world.kill_leftovers();
    world.restart();
    check(&world);
    world.muster(&["cluster", "health", "c"]).fails_with(&["problem"]);

    for node in ["c-n-0", "c-n-1"] {
        world.muster(&["node", "resume", "c", node]).ok();
    }
    assert_eq!(world.sh("c", "srun -N3 hostname").sorted_lines().len(), 3);
    world.muster(&["node", "drain", "c", "c-login-001"]).fails_with(&["only compute nodes"]);
    world.muster(&["node", "resume", "c", "c-n-9"]).fails_with(&["has no node"]);
}

#[test]
fn a_reservation_follows_its_node_and_a_closed_partition_outlives_slurmctld() {
    let world = World::start();
    world.create("c", &specs::basic("c", 1)).ok();
    let reserve =
        "scontrol create reservation=course user=admin start=now duration=600 nodes=c-n-0";
    world.sh_as_root("c", &format!("{reserve} && scontrol update partition=main state=down")).ok();
    world.update("c", &specs::with_startup(specs::basic("c", 1), "touch /tmp/new")).ok();
    world.await_output(
        "c",
        "scontrol show reservation | grep -o ' Nodes=[^ ]*' | xargs",
        "Nodes=c-n-1",
    );

    world.kill_node("c-controller");
    world.await_event("c", "restart_node c-controller");
    world.await_output("c", "sinfo -p main -ho '%a %N'", "down c-n-1");
}

#[test]
fn a_node_that_keeps_failing_is_reported_with_its_reason_and_returns_when_it_can() {
    let world = World::start();
    let script = "if [ -e /home/admin/broken ]; then echo no luck >&2; exit 3; fi";
    world.create("c", &specs::with_startup(specs::basic("c", 1), script)).ok();
    world.sh("c", "touch broken").ok();
    world.kill_node("c-n-0");
    assert_eq!(world.count_events_before_giving_up("c", "restart_node"), 4);
    world.await_health("c", "will be tried again in");
    world.await_health("c", "no luck");
    world.await_output("c", "sinfo -p main -ho %E | cut -c1-19", "Muster keeps trying");
    world.sh("c", "rm broken").ok();
    assert_eq!(world.sh("c", "srun hostname").ok(), "c-n-0");
    world.await_health("c", "healthy");
    assert_eq!(world.count_events("c", "give_up"), 1);
}

#[test]
fn a_replaced_node_finishes_its_job_first_unless_told_not_to() {
    let world = World::start();
    world.create("c", &specs::basic("c", 1)).ok();
    let job = world.occupy("c", "", "true");
    world.muster(&["node", "replace", "c", "c-n-0"]).ok();
    world.await_output("c", STATES, "c-n-0 draining\nc-n-1 idle");
    world.release("c", &job);
    world.await_compute_nodes("c", &["c-n-1"]);

    let job = world.occupy("c", "--requeue", "true");
    world.muster(&["node", "replace", "c", "c-n-1", "--now", "--yes"]).ok();
    world.await_output("c", &format!("wc -l <began-{job}"), "2");
    world.await_settled();
    assert_eq!(world.compute_nodes("c").len(), 1);
    let events = world
        .muster(&["cluster", "events", "c", "--filter", "kind = retire_node", "-o", "json"])
        .json();
    assert_eq!(each(&events["events"], "actor"), ["users/admin"; 2]);
}

#[test]
fn draining_a_host_moves_its_nodes_and_the_controller_without_losing_a_job() {
    let world = two_hosts();
    world.muster(&["host", "disable", "h2"]).ok();
    world.create("c", &specs::basic("c", 2)).ok();
    world.muster(&["host", "enable", "h2"]).ok();
    let job = world.occupy("c", "", "true");
    world.muster(&["host", "drain", "h1"]).ok();
    crate::harness::eventually("only the busy node to be left", || {
        let hosts = each(&world.holds(), "host");
        (hosts.iter().filter(|host| host.ends_with("h1")).count() == 1).then_some(())
    });
    world.release("c", &job);
    world.await_settled();
    assert_eq!(Vec::from_iter(hosts_in_use(&world)), ["h2"]);
    assert_eq!(world.sh("c", "srun -N2 hostname").sorted_lines().len(), 2);
}

#[test]
fn nodes_that_die_on_a_disabled_host_come_back_on_another() {
    let mut world = two_hosts();
    world.muster(&["host", "disable", "h2"]).ok();
    world.create("c", &specs::basic("c", 1)).ok();
    let job = world.occupy("c", "--requeue", "true");
    world.await_saved_queue("c");
    world.muster(&["host", "enable", "h2"]).ok();
    world.muster(&["host", "disable", "h1"]).ok();
    // The compute node's hold is lost first, while there is no controller to tell.
    world.kill();
    world.kill_leftovers();
    let id = world.sql("select id from nodes where name = 'c-n-0'");
    world.sql(&format!("update holds set hold = cast(json_set(cast(hold as text), '$.end_time', 1) as blob) where id = '{id}'"));
    world.restart();
    world.await_output("c", &format!("wc -l <began-{job}"), "2");
    world.await_settled();
    assert_eq!(Vec::from_iter(hosts_in_use(&world)), ["h2"]);
}

#[test]
fn metrics_need_a_token_and_jobs_need_neither_them_nor_events() {
    let world = World::start();
    let mut spec = specs::basic("c", 1);
    specs::nodeset(&mut spec)["maxDynamicNodeCount"] = json!(1);
    world.create("c", &spec).ok();
    let scrape = |token: &str| {
        let (url, header) =
            (format!("{}/metrics", world.url()), format!("Authorization: Bearer {token}"));
        run(world.command("curl").args(["--silent", "--show-error", "--fail", "-H", &header, &url]))
    };
    scrape("wrong").fails_with(&["401"]);
    let text = scrape(&world.token()).ok();
    for line in [
        "muster_clusters 1",
        "muster_nodes{role=\"compute\",phase=\"serving\"} 1",
        "muster_rpc_seconds_count{method=\"google.cloud.hypercomputecluster.v1.HypercomputeCluster/CreateCluster\",code=\"Ok\"} 1",
        "muster_operation_seconds_count{",
        "muster_step_seconds_count{",
        "muster_placement_seconds_count",
    ] {
        assert!(text.replace("{}", "").contains(line), "no {line} in {text}");
    }
    let operation = world.newest_operation();
    let is_about_a_step = |line: &str| {
        line.contains(operation.rsplit('/').next().unwrap()) && line.contains("create-nodeset/n")
    };
    assert!(world.log().lines().any(is_about_a_step), "{}", world.log());

    world.sql("drop table event_log");
    world.kill_node("c-n-0");
    world.await_output("c", "sinfo -n c-n-0 -p main -ho %T; srun -N2 hostname | wc -l", "idle\n2");
}
