//! The stated limits of jobs, users, tokens and placement: at each, just past it, and far past it.

use serde_json::{Value, json};

use crate::harness::{PARENT, World, need, specs};

/// What an error says, the most that is taken, far too much, and a request of that size.
type Limit = (&'static str, usize, usize, fn(usize) -> Value);

const HUGE: usize = i32::MAX as usize;
const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB";

fn capped(world: World) -> World {
    world.cap_server(1 << 30, 60);
    world
}

fn names(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("x{number}"))
}

fn check(limits: &[Limit], mut call: impl FnMut(Value) -> (u16, Value)) {
    for (words, most, far, request) in limits {
        for size in [*most, most + 1, *far] {
            let (status, answer) = call(request(size));
            let said = answer.to_string();
            let is_right = match size == *most {
                true => status == 200,
                false => status == 400 && said.contains(words) && said.len() < 100_000,
            };
            assert!(is_right, "{words} at {size}: {status} {said:.400}");
        }
    }
}

#[test]
fn of_jobs() {
    let world = capped(World::start());
    world.create("c", &specs::basic("c", 1)).ok();
    let limits: &[Limit] = &[
        ("script_name", 200, 3_000_000, |size| json!({"scriptName": "s".repeat(size)})),
        ("request_id", 128, 3_000_000, |size| json!({"requestId": "r".repeat(size)})),
        ("127 KiB", 127 << 10, 1_000_000, |size| json!({"arguments": ["a".repeat(size)]})),
        ("127 KiB", 127 << 10, 1_000_000, |size| json!({"env": {"A": "a".repeat(size - 2)}})),
        ("name must be", 200, 100_000, |size| json!({"env": {"A".repeat(size): "1"}})),
        (
            "1 MiB in all",
            10,
            38,
            |count| json!({"env": Value::from_iter(names(count).map(|name| (name, "v".repeat(104_000))))}),
        ),
    ];
    check(limits, |mut job| {
        job["script"] = "#!/bin/sh\ntrue".into();
        world.rest("POST", &format!("{PARENT}/clusters/c/jobs:submit"), &job.to_string())
    });
    for job in
        world.rest("GET", &format!("{PARENT}/clusters/c/jobs"), "").1["jobs"].as_array().unwrap()
    {
        assert_eq!(world.final_state("c", job["jobId"].as_str().unwrap()), "COMPLETED");
    }

    let components = |count| json!({"script": "#!/bin/sh\ntrue", "jobs": vec![json!({"environment": ["A=1"], "hold": true}); count]});
    let path = format!("{PARENT}/clusters/c/slurm/v0.0.39/job/submit");
    let (_, answer) = world.rest("POST", &path, &components(128).to_string());
    assert!(answer["job_id"].as_u64() > Some(0), "{answer}");
    for count in [129, 40_000] {
        let (_, answer) = world.rest("POST", &path, &components(count).to_string());
        assert!(
            answer["errors"].to_string().contains("at most 128"),
            "{:.400}",
            answer.to_string()
        );
    }
}

#[test]
fn of_users_and_tokens() {
    let world = capped(World::start());
    need!(world.has_many_users().then_some(()), "subordinate uids");
    let limits: &[Limit] = &[
        (
            "groups",
            1024,
            100_000,
            |count| json!({"groups": Value::from_iter(names(count).map(|name| json!({"name": name})))}),
        ),
        ("groups[0]", 32, 3_000_000, |size| json!({"groups": [{"name": "g".repeat(size)}]})),
        ("ssh_keys", 64, 40_000, |count| json!({"sshKeys": vec![KEY; count]})),
        ("home", 1024, 3_000_000, |size| json!({"home": "/".repeat(size)})),
        ("shell", 1024, 3_000_000, |size| json!({"shell": "/".repeat(size)})),
    ];
    let mut ids = names(usize::MAX);
    check(limits, |user| {
        world.rest("POST", &format!("users?userId=u{}", ids.next().unwrap()), &user.to_string())
    });

    let limits: &[Limit] = &[
        ("user", 32, 3_000_000, |size| json!({"user": "u".repeat(size), "role": "ADMIN"})),
        (
            "projects",
            50,
            200_000,
            |count| json!({"user": "ann", "role": "USER", "projects": Value::from_iter(names(count))}),
        ),
        (
            "ttl",
            3653 * 86_400,
            315_000_000_000,
            |seconds| json!({"user": "ann", "role": "ADMIN", "ttl": format!("{seconds}s")}),
        ),
    ];
    check(limits, |token| world.rest("POST", "tokens", &token.to_string()));
}

#[test]
fn of_placement() {
    let world = capped(World::with_config(
        "rehearsed_hosts: [{name: 'x[0-19999]', zone: lab-a, cpus: 1, memory: 1GiB}]",
    ));
    let limits: &[Limit] = &[
        ("count", 20_000, HUGE, |count| json!({"count": count, "shape": {"cpuMilli": 1}})),
        (
            "candidates",
            20_000,
            200_000,
            |count| json!({"candidates": Value::from_iter(names(count)), "shape": {"cpuMilli": 1}}),
        ),
        (
            "cpu_milli",
            1 << 40,
            i64::MAX as usize,
            |size| json!({"shape": {"cpuMilli": size.to_string()}}),
        ),
        (
            "memory_mib",
            1 << 40,
            i64::MAX as usize,
            |size| json!({"shape": {"memoryMib": size.to_string()}}),
        ),
        (
            "demand.shape",
            64,
            100_000,
            |count| json!({"shape": {"disks": vec![json!({"sizeMib": 1}); count]}}),
        ),
        (
            "demand.shape",
            64,
            200_000,
            |count| json!({"shape": {"devices": [{"models": Value::from_iter(names(count))}]}}),
        ),
        (
            "tags",
            64,
            150_000,
            |count| json!({"tags": Value::from_iter(names(count).map(|tag| (tag, "PREFER"))), "shape": {"cpuMilli": 1}}),
        ),
        (
            "affinities",
            64,
            100_000,
            |count| json!({"affinities": vec![json!({"strategy": "AVOID"}); count], "shape": {"cpuMilli": 1}}),
        ),
    ];
    check(limits, |demand| {
        world.rest("POST", "projects/p/holds:forecast", &json!({"demand": demand}).to_string())
    });

    let ttl: Limit = (
        "ttl",
        30 * 86_400,
        315_000_000_000,
        |seconds| json!({"ttl": format!("{seconds}s"), "demand": {"shape": {"cpuMilli": 1}}}),
    );
    check(&[ttl], |request| world.rest("POST", "projects/p/holds:schedule", &request.to_string()));
}

#[test]
fn of_the_calls_that_need_no_token() {
    let world = World::with_config("{rehearsal: true, limits: {calls_per_second: 1}}");
    let status = || world.rest_as("none", "GET", "identityProviders:discover?issuer=x", "").0;
    assert_eq!(status(), 404);
    crate::harness::eventually("a refusal", || (0..20).find(|_| status() == 429));
    assert_eq!(world.rest_as(&world.token(), "GET", "server", "").0, 200);
}
