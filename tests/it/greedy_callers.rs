//! Whatever one user does within the limits, the others are served.

use std::io::Read;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::harness::{MUSTER, PARENT, World, each, eventually, need, run_with_input};
use crate::updates::cluster_of;

#[test]
fn paused_readers_hold_up_nobody_and_obey_sigterm() {
    let (world, _) = cluster_of(1);
    need!(world.has_many_users().then_some(()), "root or subordinate uids");
    let [ann, bob] = ["ann", "bob"].map(|name| world.muster(&["token", "create", name]).ok());
    let pause = |_| {
        let mut command = world.command(MUSTER);
        command.args(["exec", "c", "--", "yes"]).env("MUSTER_TOKEN", &ann).stdin(Stdio::null());
        let mut reader = command.stdout(Stdio::piped()).spawn().unwrap();
        reader.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        reader
    };
    let readers: Vec<Child> = (0..8).map(pause).collect();
    world.await_output("c", "grep -sl '(yes) S' /proc/*/stat | wc -l", "8");

    world.muster_as(&bob, &["exec", "c", "--", "true"]).ok();
    world.muster_as(&bob, &["ssh", "c", "--", "true"]).ok();
    assert_eq!(
        world.muster_as(&bob, &["job", "submit", "c", "--wait", "--wrap", "echo hi"]).ok(),
        "hi"
    );

    for reader in &readers {
        kill_process(Pid::from_child(reader), Signal::TERM).unwrap();
    }
    for mut reader in readers {
        assert_eq!(eventually("it to end", || reader.try_wait().unwrap()).code(), Some(143));
    }
    world.await_output("c", "grep -sl '(yes)' /proc/*/stat | wc -l", "0");
}

#[test]
fn the_queue_is_read_and_ended_jobs_are_stored_whatever_arguments_it_holds() {
    let (world, _) = cluster_of(1);
    // More in all than an agent's answer may have.
    let fill = "word=$(head -c 120000 /dev/zero | tr '\\0' a); printf '#!/bin/sh\\n' >script
        for _ in {1..70}; do sbatch -QH script $word $word $word $word $word $word $word $word; done";
    world.sh("c", fill).ok();
    let job = world.muster(&["job", "submit", "c", "--wrap", "true"]).ok();
    world.final_state("c", &job);
    let listed = world.rest("GET", &format!("{PARENT}/clusters/c/jobs"), "").1;
    assert_eq!(each(&listed["jobs"], "jobId").len(), 71);
    assert!(world.sql(&format!("select job from jobs where id = {job}")).contains("COMPLETED"));
    assert!(world.server_memory_kib() < 200 << 10);
}

#[test]
fn a_body_is_not_decoded_without_the_role_or_with_too_many_values() {
    let world = World::start();
    world.cap_server(400 << 20, 20);
    let viewer =
        world.muster(&["token", "create", "admin", "--role", "viewer", "--project", "other"]).ok();
    let body =
        json!({"orchestrator": {"slurm": {"nodeSets": vec![json!({}); 1_000_000]}}}).to_string();
    let path = format!("{PARENT}/clusters/c:plan");
    assert_eq!(world.rest_as(&viewer, "POST", &path, &body).0, 403);
    assert_eq!(world.rest_as(&viewer, "POST", &path, "not JSON").0, 403);
    let (status, answer) = world.rest("POST", &path, &body);
    assert!(status == 400 && answer.to_string().contains("more than 250000 values"), "{answer}");

    // Over gRPC: SubmitJob's parent, and then a million empty arguments.
    let parent = format!("{PARENT}/clusters/c");
    let message =
        [&[0x0a, parent.len() as u8], parent.as_bytes(), &[0x22, 0].repeat(1_000_000)].concat();
    let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    for (token, words) in [(viewer, "grpc-status: 7"), (world.token(), "250000%20values")] {
        let mut curl = world.command("curl");
        curl.args([
            "-si",
            "--http2-prior-knowledge",
            "--data-binary",
            "@-",
            "-H",
            "content-type: application/grpc",
        ]);
        curl.args([
            "--oauth2-bearer",
            &token,
            &format!("{}/muster.v1.Jobs/SubmitJob", world.url()),
        ]);
        let answer = run_with_input(&mut curl, &framed).stdout;
        assert!(answer.contains(words), "{answer}");
    }
}
