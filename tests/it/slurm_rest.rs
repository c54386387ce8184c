//! Jobs through Slurm's REST API.

use serde_json::{Value, json};

use crate::harness::{PARENT, World, each, eventually, in_checkout, need, run, specs, tool};
use crate::updates::cluster_of;

fn url(world: &World) -> String {
    format!("{}/v1/{PARENT}/clusters/c", world.url())
}

fn call(world: &World, token: &str, method: &str, route: &str, body: Value) -> (u16, Value) {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    world.rest_as(token, method, &format!("{PARENT}/clusters/c/slurm/v0.0.39/{route}"), &body)
}

/// Fills in what is required, and gives the job's id.
#[track_caller]
fn submit(world: &World, token: &str, mut job: Value) -> String {
    for (field, default) in
        [("script", json!("#!/bin/sh\ntrue")), ("environment", json!(["PATH=/usr/bin"]))]
    {
        job.as_object_mut().unwrap().entry(field).or_insert(default);
    }
    let (status, reply) = call(world, token, "POST", "job/submit", json!({"job": job}));
    assert_eq!(status, 200, "{reply}");
    reply["job_id"].to_string()
}

#[track_caller]
fn get(world: &World, route: &str) -> Value {
    let (status, mut reply) = call(world, &world.token(), "GET", route, Value::Null);
    assert_eq!(status, 200, "{reply}");
    reply["jobs"].take()
}

fn await_states(world: &World, job: &str, states: &[&str]) -> Value {
    eventually(&format!("job {job} to be {states:?}"), || {
        let mut jobs = get(world, &format!("job/{job}"));
        let mut found = each(&jobs, "job_state");
        found.sort();
        (found == states).then(|| jobs[0].take())
    })
}

fn clients_and_every_field(profile: Value) {
    let python = need!(tool("slurm-clients/bin/python"), "pyslurmutils and aind-slurm-rest");
    let gpu = json!({"cpus": 4, "memory": "8GiB", "gpus": {"model": "h100", "count": 2}});
    let config =
        json!({"rehearsal": true, "profiles": {"default": profile}, "machine_types": {"gpu": gpu}});
    let world = World::with_config(&config.to_string());
    world.create("c", &specs::with_machine(specs::basic("c", 2), "gpu")).ok();
    for script in ["slurm_clients.py", "slurm_fields.py"] {
        let mut client = world.command(&python);
        client.arg(in_checkout("tests/clients").join(script)).arg(url(&world));
        assert_eq!(run(client.env("MUSTER_TOKEN", world.token())).ok(), "done");
    }
    text_comes_back_as_sent(&world);
    parts_are_cancelled_one_by_one(&world);
}

#[test]
fn every_reply_fits_the_clients_models_and_every_field_is_answered() {
    clients_and_every_field(json!({}));
}

#[test]
fn the_same_on_slurm_24_11() {
    let image = need!(tool("debian13"), "a Debian 13 root file system");
    clients_and_every_field(json!({"image": image}));
}

fn text_comes_back_as_sent(world: &World) {
    let token = &world.token();
    let honest =
        submit(world, token, json!({"hold": true, "mail_user": "me", "mail_type": ["END"]}));
    let odd = format!(
        " a'b\"c $(x) |=;é日本\t\nJobId={honest} JobName=x\n   MailUser=forged MailType=END\n     Nodes=n[0-99999] CPU_IDs=0-99999 Mem=1\n"
    );
    let folder = format!("/home/admin/{odd}");
    world.muster(&["exec", "c", "--", "mkdir", &folder]).ok();
    let job = json!({
        "name": odd, "comment": odd, "current_working_directory": folder, "standard_output": format!("{folder}/%j"),
        "environment": [format!("ODD={odd}"), "SBATCH_WAIT=1", "SLURM_CONF=/absent", "PATH=/absent"],
        "argv": ["run", odd, "--hold"],
        "script": "#!/bin/sh\nprintf '%s|' \"$ODD\" \"$PWD\" \"$SLURM_SUBMIT_DIR\" \"$@\" \"$PATH\"",
    });
    let id = submit(world, token, job);
    let job = await_states(world, &id, &["COMPLETED"]);
    let shown = ["name", "comment", "current_working_directory", "standard_output"]
        .map(|it| job[it].clone());
    assert_eq!(json!(shown), json!([odd, odd, folder, format!("{folder}/{id}")]));
    assert_eq!(
        world.muster(&["job", "logs", "c", &id]).ok(),
        format!("{odd}|{folder}|{folder}|{odd}|--hold|/absent|")
    );

    world.sh("c", "mkdir '100%s\\ure'").ok();
    let id = submit(
        world,
        token,
        json!({"current_working_directory": "/home/admin/100%s\\ure", "script": "#!/bin/sh\necho found"}),
    );
    await_states(world, &id, &["COMPLETED"]);
    assert_eq!(world.muster(&["job", "logs", "c", &id]).ok(), "found");

    // With many new jobs, all are read in one go, in which that name passes for a record.
    world.sh("c", &format!("for _ in $(seq 7); do sbatch -H --wrap true; done; scontrol update job={honest} comment=new")).ok();
    let all = get(world, "jobs");
    let honest = all
        .as_array()
        .unwrap()
        .iter()
        .find(|job| job["job_id"].as_u64() == honest.parse().ok())
        .unwrap();
    assert_eq!(honest["mail_user"], "me");
    assert_eq!(world.sh_as_root("c", "ls -A /run/muster/scripts").ok(), "");
}

fn parts_are_cancelled_one_by_one(world: &World) {
    let (token, script) = (&world.token(), "#!/bin/sh\nsleep 600");
    let cancel = |job: &str| call(world, token, "DELETE", &format!("job/{job}"), Value::Null).0;
    let array = submit(world, token, json!({"array": "0-4%2", "script": script}));
    await_states(world, &array, &["PENDING", "RUNNING", "RUNNING"]);
    assert_eq!(
        get(world, &format!("job/{array}_3"))[0]["standard_output"],
        format!("/home/admin/slurm-{array}_3.out")
    );
    assert_eq!(
        [
            cancel(&format!("{array}_3")),
            cancel(&format!("{array}_0")),
            cancel(&format!("{array}_9"))
        ],
        [200, 200, 404]
    );
    for (task, state) in [(0, "CANCELLED"), (1, "RUNNING"), (2, "RUNNING"), (4, "PENDING")] {
        await_states(world, &format!("{array}_{task}"), &[state]);
    }
    world.await_output("c", &format!("ls slurm-{array}_[12].out | wc -l"), "2");
    assert_eq!(cancel(&format!("{array}?signal=TERM")), 200);
    await_states(world, &format!("{array}_1"), &["FAILED"]);
    await_states(world, &format!("{array}_4"), &["RUNNING"]);
    assert_eq!(cancel(&array), 200);
    await_states(world, &format!("{array}_4"), &["CANCELLED"]);

    let first = json!({"environment": ["A=1"], "tasks": 1, "nodes": "1"});
    let body =
        json!({"script": "#!/bin/sh\necho $A $SLURM_HET_SIZE", "jobs": [first, {"tasks": 2}]});
    let het = call(world, token, "POST", "job/submit", body).1["job_id"].to_string();
    await_states(world, &het, &["COMPLETED", "COMPLETED"]);
    assert_eq!(get(world, &format!("job/{het}%2B1"))[0]["tasks"]["number"], 2);
    assert_eq!(world.muster(&["job", "logs", "c", &het]).ok(), "1 2");
}

#[test]
fn the_recorded_exchanges_match_or_differ_on_purpose() {
    let folder = need!(std::env::var("MUSTER_TEST_SLURM_REST").ok(), "MUSTER_TEST_SLURM_REST");
    let (world, _) = cluster_of(2);
    need!(world.has_many_users().then_some(()), "root or subordinate uids");
    let expired = world.muster(&["token", "create", "ann", "--ttl", "1s"]).ok();
    eventually("the token to expire", || {
        (call(&world, &expired, "GET", "ping", Value::Null).0 == 401).then_some(())
    });
    let mut replay = world.command(in_checkout("scripts/replay-slurm-rest"));
    replay.args([format!("{folder}/v0.0.39-observed.json"), url(&world)]).envs([
        ("MUSTER_TOKEN", world.token()),
        ("MUSTER_OTHER_TOKEN", world.muster(&["token", "create", "bob"]).ok()),
        ("MUSTER_EXPIRED_TOKEN", expired),
    ]);
    let report = run(&mut replay).ok();
    assert!(report.lines().last().unwrap().starts_with("Of 116, 0 are wrong"), "{report}");
}

#[test]
fn sbatch_lines_are_honoured_and_fields_win() {
    let (world, _) = cluster_of(1);
    let script =
        "#!/bin/sh\n#SBATCH -J script -t 7 --mem 100M --hold --wait --export=B=too\necho $A $B";
    let held = submit(&world, &world.token(), json!({"script": script}));
    let job = get(&world, &format!("job/{held}"))[0].take();
    assert_eq!(
        json!([job["name"], job["time_limit"]["number"], job["hold"]]),
        json!(["script", 7, true])
    );

    let fields = json!({"script": script, "name": "json", "hold": false, "memory_per_cpu": 5, "environment": ["A=kept"]});
    let id = submit(&world, &world.token(), fields);
    let job = await_states(&world, &id, &["COMPLETED"]);
    assert_eq!(
        json!([job["name"], job["time_limit"]["number"], job["memory_per_cpu"]["number"]]),
        json!(["json", 7, 5])
    );
    assert_eq!(world.muster(&["job", "logs", "c", &id]).ok(), "kept too");
}

#[test]
fn a_new_user_has_one_uid_by_rest_and_by_ssh_and_signals_only_their_own() {
    let (world, _) = cluster_of(1);
    need!(world.has_many_users().then_some(()), "root or subordinate uids");
    world.muster(&["user", "add", "ann", "--uid", "1201"]).ok();
    let [ann, bob, eve, viewer] =
        [("ann", "user"), ("bob", "user"), ("eve", "editor"), ("vic", "viewer")]
            .map(|(name, role)| world.muster(&["token", "create", name, "--role", role]).ok());
    let script = "#!/bin/sh\ntrap 'echo caught' USR1; id -u; while :; do sleep .05; done";
    let id = submit(&world, &ann, json!({"script": script}));
    let logs = |token: &str| world.muster_as(token, &["job", "logs", "c", &id]);
    eventually("the job to begin", || (logs(&ann).stdout == "1201\n").then_some(()));
    assert_eq!(
        world.muster_as(&ann, &["ssh", "c", "--", "srun id -u; squeue --me -t r -ho %U"]).ok(),
        "1201\n1201"
    );

    let outcome = |token: &str, method, route: &str, body| {
        let (status, reply) = call(&world, token, method, route, body);
        (status, reply["errors"][0]["error_number"].as_i64())
    };
    let signal =
        |token, name| outcome(token, "DELETE", &format!("job/{id}?signal={name}"), Value::Null);
    assert_eq!(
        [signal(&bob, "USR1"), signal(&viewer, "KILL")],
        [(500, Some(2002)), (403, Some(2002))]
    );
    logs(&bob).fails_with(&["is `ann`'s"]);
    let as_ann = json!({"job": {"script": script, "environment": ["A=1"], "user_id": "1201"}});
    assert_eq!(outcome(&bob, "POST", "job/submit", as_ann), (500, Some(2002)));
    assert_eq!(signal(&ann, "sigusr1"), (200, None));
    eventually("the signal to arrive", || logs(&eve).stdout.contains("caught").then_some(()));
    assert_eq!(signal(&eve, "9"), (200, None));
    assert_eq!(await_states(&world, &id, &["CANCELLED"])["user_id"], 1201);
}

/// `MUSTER_TEST_POLLS` makes it last as long as one likes.
#[test]
fn polling_a_large_array_leaves_memory_flat() {
    let (world, _) = cluster_of(1);
    let polls = crate::harness::setting("MUSTER_TEST_POLLS", 12);
    let array = submit(&world, &world.token(), json!({"array": "0-999", "hold": true}));
    // A change to each task gives it a record of its own.
    world.sh("c", &format!("seq -f 'update job={array}_%g comment=own' 0 999 | scontrol")).ok();
    let poll = |times: u64| {
        for turn in 0..times {
            // So that all that the server remembers is replaced, again and again.
            world.sh("c", &format!("scontrol update job={array} comment={times}-{turn}")).ok();
            let mut curl = world.command("curl");
            curl.args(["-sf", "-H", &format!("authorization: Bearer {}", world.token())]);
            for route in ["jobs".into(), format!("job/{array}")] {
                curl.args(["-o", "/dev/null", &format!("{}/slurm/v0.0.39/{route}", url(&world))]);
            }
            run(&mut curl).ok();
        }
        world.server_memory_kib()
    };
    assert_eq!(get(&world, "jobs").as_array().unwrap().len(), 1000);
    let (before, after) = (poll(5), poll(polls));
    println!("{before} KiB, and after {polls} more polls {after} KiB");
    // Each poll reads 2 MB of jobs and answers with 7 MB, so keeping the replies would show at once.
    assert!(after < before + 40_000, "{before} KiB grew to {after}");
}
