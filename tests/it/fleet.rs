//! Looking across clusters: lists, projects, usage and metrics.

use std::fs;

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{
    Background, World, each, eventually, free_port, in_checkout, need, program, run, specs,
};

const OTHER: &str = "projects/other/locations/lab/clusters/b";

/// Its nodes have four CPUs and two GPUs each.
fn fleet() -> World {
    let config = json!({
        "rehearsed_hosts": [{"name": "h1", "zone": "lab-a", "cpus": 64, "memory": "1TiB", "gpus": {"model": "h100", "count": 8}}],
        "machine_types": {"gpu": {"cpus": 4, "memory": "8GiB", "gpus": {"model": "h100", "count": 2}}},
        "placement": {"quotas": {"default": {"gpus": 6}}},
        "profiles": {"lab": {"slurm": {"MaxArraySize": 77}}},
        "health_interval": "1s",
    });
    World::with_config(&config.to_string())
}

fn gpu_spec(id: &str, nodes: u32) -> Value {
    specs::with_machine(specs::basic(id, nodes), "gpu")
}

/// Cluster `a` has a job on three of its four GPUs and a held one. Cluster `b` is in another project.
fn busy_fleet() -> (World, String) {
    let world = fleet();
    world.create("a", &gpu_spec("a", 2)).ok();
    let other = gpu_spec("b", 1).to_string().replace("projects/default", "projects/other");
    world.create(OTHER, &other.parse().unwrap()).ok();
    world.occupy("a", "--gpus=3 -N2", "true");
    world.submit("a", "--hold", "true");
    world.submit(OTHER, "--hold", "true");
    let viewer = world.muster(&["token", "create", "vera", "--role", "viewer"]).ok();
    world.await_metric(
        r#"muster_cluster_jobs{project="default",cluster="a",state="pending"}"#,
        |it| it == 1.0,
    );
    (world, viewer)
}

#[test]
fn lists_and_metrics_cover_the_projects_that_a_token_may_see() {
    let (world, viewer) = busy_fleet();
    let list = |token: &str, what: &str, options: &[&str]| {
        let listed =
            world.muster_as(token, &[&[what, "list"], options, &["-o", "json"]].concat()).json();
        listed.as_object().unwrap().values().next().unwrap().clone()
    };
    for (token, jobs, nodes, projects) in [(&world.token(), 3, 7, 2), (&viewer, 2, 4, 1)] {
        let lengths = [("job", &["-"][..]), ("node", &["-"]), ("project", &[])]
            .map(|(what, options)| list(token, what, options).as_array().unwrap().len());
        assert_eq!(lengths, [jobs, nodes, projects]);
    }
    let (mut paged, mut token) = (Vec::new(), String::new());
    while paged.is_empty() || !token.is_empty() {
        let path = format!("projects/-/locations/-/clusters/-/nodes?pageSize=2&pageToken={token}");
        let (_, page) = world.rest("GET", &path, "");
        paged.extend(each(&page["nodes"], "name"));
        token = page["nextPageToken"].as_str().unwrap_or_default().into();
    }
    assert_eq!(paged, each(&list(&world.token(), "node", &["-"]), "name"));
    let project = &list(&viewer, "project", &[])[0];
    let gpus = [&project["quota"]["gpus"], &project["held"]["gpus"], &project["usedGpus"]];
    assert_eq!(gpus.map(Value::as_f64), [6.0, 4.0, 3.0].map(Some));
    assert_eq!(each(&list(&viewer, "profile", &[]), "id"), ["lab"]);
    assert_eq!(list(&viewer, "machine-type", &["--filter", "id = gpu"])[0]["gpuCount"], 2);

    let (all, own) = (world.metrics(&world.token()), world.metrics(&viewer));
    for (series, value) in [
        (r#"cluster_health{project="default",cluster="a",state="healthy"}"#, 1.0),
        (r#"cluster_health{project="default",cluster="a",state="degraded"}"#, 0.0),
        (r#"cluster_nodes{project="default",cluster="a",state="busy"}"#, 2.0),
        (r#"cluster_jobs{project="default",cluster="a",state="running"}"#, 1.0),
        (r#"cluster_pending_jobs{project="default",cluster="a",reason="JobHeldUser"}"#, 1.0),
        (r#"project_gpus{project="default",kind="held"}"#, 4.0),
        (r#"project_gpus{project="default",kind="used"}"#, 3.0),
        (r#"project_gpus{project="default",kind="quota"}"#, 6.0),
        (r#"events_total{kind="give_up"}"#, 0.0),
        (r#"operation_seconds_count{verb="delete",outcome="failed"}"#, 0.0),
    ] {
        assert_eq!(own.get(&format!("muster_{series}")), Some(&value), "{series} in {own:#?}");
    }
    let on_host = |kind| all[&format!(r#"muster_host_gpus{{host="h1",kind="{kind}"}}"#)];
    assert_eq!(["total", "held", "used"].map(on_host), [8.0, 6.0, 3.0]);
    let is_foreign = |series: &String| series.contains("\"other\"") || series.contains("host=");
    assert!(all.keys().any(is_foreign) && !own.keys().any(is_foreign));

    // A scrape asks no node, so it has every series while all of them are frozen.
    let agents =
        ["a-controller", "a-login-001", "a-n-0", "a-n-1"].map(|name| world.agent_pid(name));
    agents.iter().for_each(|agent| kill_process(*agent, Signal::STOP).unwrap());
    assert!(
        world
            .metrics(&viewer)
            .contains_key(r#"muster_cluster_nodes{project="default",cluster="a",state="busy"}"#)
    );
    world.await_metric(
        r#"muster_cluster_health{project="default",cluster="a",state="unavailable"}"#,
        |it| it == 1.0,
    );
    assert_eq!(world.count_events("a", "change_health unavailable"), 1);
}

#[test]
fn prometheus_passes_the_rules_tests_and_answers_the_dashboards_queries() {
    let promtool = need!(program("promtool"), "Prometheus");
    let (world, _) = busy_fleet();
    let mut rules = world.command(&promtool);
    run(rules.args(["test", "rules"]).arg(in_checkout("tests/monitoring/alerts.yaml"))).ok();

    let config = json!({"scrape_configs": [{
        "job_name": "muster",
        "scrape_interval": "500ms",
        "authorization": {"credentials_file": "data/admin.token"},
        "static_configs": [{"targets": [world.address()]}],
    }]});
    fs::write(world.root.join("prometheus.yaml"), config.to_string()).unwrap();
    fs::write(world.root.join("hook.key"), "AAAAAAAAAAAAAAAAAAAAAAAA").unwrap();
    let webhook = json!({"url": world.url(), "secret_file": world.root.join("hook.key"), "filter": "kind = give_up"});
    world.edit_config(|config| config["webhooks"] = json!([webhook]));
    world.muster(&["config", "reload"]).ok();
    let address = format!("127.0.0.1:{}", free_port());
    let options =
        ["--config.file=prometheus.yaml", "--storage.tsdb.path=series", "--web.listen-address"];
    let _prometheus = Background::start(world.command("prometheus").args(options).arg(&address));
    let has_answer = |query: &str| {
        let mut curl = world.command("curl");
        curl.args([
            "-sf",
            &format!("{address}/api/v1/query"),
            "--data-urlencode",
            &format!("query={query}"),
        ]);
        run(&mut curl).stdout.parse::<Value>().ok()?["data"]["result"].get(0).map(drop)
    };
    let read =
        |name: &str| fs::read_to_string(in_checkout("deploy/monitoring").join(name)).unwrap();
    let dashboard: Value = read("dashboard.json").replace("$project", ".*").parse().unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let mut queries =
        Vec::from_iter(panels.iter().flat_map(|panel| each(&panel["targets"], "expr")));
    assert!(queries.len() >= panels.len());
    // The rules' own tests make their series up, so each name must also be one that a server has.
    let rules = read("alerts.yaml");
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    queries.extend(words.filter(|word| word.starts_with("muster_")).map(String::from));
    queries.iter().for_each(|query| eventually(query, || has_answer(query)));
}

#[test]
fn usage_has_the_run_that_a_requeue_has_ended() {
    let world = World::with_config("{rehearsal: true, health_interval: 1h}");
    world.create("a", &specs::basic("a", 1)).ok();
    let job = world.occupy("a", "--requeue -c1", "true");
    let used = || {
        world.muster(&["usage", "-o", "json"]).json()["rows"][0]["usedCpuHours"].as_f64().unwrap()
            * 3600.0
    };
    let seen = used();
    let time = |field: &str| {
        let shown = world.sh("a", &format!("SLURM_TIME_FORMAT=%s squeue -hj {job} -O {field}"));
        shown.ok().trim().parse::<f64>().unwrap()
    };
    let start = time("starttime");
    world.await_output("a", &format!("echo $(($(date +%s) > {start} + {} + 2))", seen.ceil()), "1");
    world.sh_as_root("a", &format!("scontrol requeuehold {job}")).ok();
    world.await_output("a", "squeue -ho %T", "PENDING");
    assert_eq!(used().round(), time("submittime") - start);
}

#[test]
fn usage_agrees_with_sacct_and_outlives_the_cluster() {
    let world = fleet();
    need!(world.has_many_users().then_some(()), "root or subordinate uids");
    let mut spec = gpu_spec("a", 2);
    spec["labels"] = json!({"muster-accounting": "true"});
    world.create("a", &spec).ok();
    world.muster(&["user", "add", "ann"]).ok();
    // Each job's name is its number of GPUs. The jobs sleep, since their time is what is measured.
    let workload = "sbatch -W -J 2 -c2 --gpus=2 --wrap 'sleep 3' & sbatch -W -J 0 --array=1-3 --wrap 'sleep 2' &
        srun -J 2 -N2 --gres=gpu:1 sleep 2; wait";
    world
        .muster(&["exec", "a", "--user", "ann", "--", "bash", "-ec", &format!("cd; {workload}")])
        .ok();
    world.await_output("a", "sacct -nXP -u ann -o state | sort | uniq -c | xargs", "5 COMPLETED");
    let sum = "sacct -nXP -u ann -o jobname,elapsedraw,cputimeraw | awk -F'|' '{g += $1 * $2; c += $3} END {print g, c}'";
    let by_sacct =
        Vec::from_iter(world.sh("a", sum).ok().split(' ').map(|it| it.parse::<f64>().unwrap()));

    let rows = |by| world.muster(&["usage", "--by", by, "-o", "json"]).json()["rows"].take();
    let seconds = |row: &Value, field: &str| row[field].as_f64().unwrap_or(0.0) * 3600.0;
    let agrees = || {
        let users = rows("user");
        assert_eq!(each(&users, "user"), ["ann"]);
        for (field, expected) in ["usedGpuHours", "usedCpuHours"].into_iter().zip(&by_sacct) {
            assert!(
                (seconds(&users[0], field) / expected - 1.0).abs() < 0.01,
                "{users} {by_sacct:?}"
            );
        }
    };
    agrees();
    world.delete("a");
    agrees();
    let cluster = &rows("cluster")[0];
    assert!(seconds(cluster, "heldGpuHours") > seconds(cluster, "usedGpuHours"), "{cluster}");
    assert_eq!(&rows("cluster")[0], cluster);
    let csv = world.muster(&["usage", "--by", "user", "--csv"]).ok();
    assert!(csv.lines().nth(1).unwrap().starts_with("default,,ann,"), "{csv}");
    assert_eq!(world.muster(&["usage", "--until", "1d", "-o", "json"]).json().get("rows"), None);
}
