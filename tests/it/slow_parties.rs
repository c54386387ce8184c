//! A frozen node and a slow caller delay only themselves.

use std::process::Stdio;

use rustix::process::{Signal, kill_process};

use crate::harness::{MUSTER, World, eventually, specs};

#[test]
fn a_frozen_node_holds_up_no_change_and_catches_up_when_it_thaws() {
    let world = World::start();
    world.create("c", &specs::basic("c", 1)).ok();
    world.muster(&["user", "create", "ann"]).ok();
    let traces = "(ls /etc/ssh/muster_keys; cut -d: -f1 /etc/passwd) | grep -x ann | wc -l";
    assert_eq!(world.sh_as_root("c", traces).ok(), "2");

    let agent = world.agent_pid("c-login-001");
    kill_process(agent, Signal::STOP).unwrap();
    world.muster(&["user", "delete", "ann", "--yes"]).ok();
    world.update("c", &specs::basic("c", 2)).ok();
    world.await_health("c", "c-login-001: it does not answer");

    kill_process(agent, Signal::CONT).unwrap();
    world.await_output("c", traces, "0");
    world.await_health("c", "healthy");
}

#[test]
fn a_submission_that_hangs_during_an_update_blocks_no_other_session() {
    let world = World::start();
    world.create("c", &specs::basic("c", 2)).ok();
    let job = world.occupy("c", "-N2", "true");
    let update = world.begin_update("c", &specs::basic("c", 1));
    world.await_message(&update, "drain-nodes/n", "waiting for 1 job");

    // sbatch reads this file before it submits.
    world.sh("c", "mkfifo slow").ok();
    let mut submit = world.command(MUSTER);
    submit.args(["job", "submit", "c", "--sbatch=--nodefile=/home/admin/slow", "--wrap", "true"]);
    let mut submit = submit.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually("sbatch to hang", || {
        (world.sh("c", "grep -sx sbatch /proc/*/comm | grep -q .").code == 0).then_some(())
    });
    world.release("c", &job);
    assert_eq!(world.finish(&update)["error"], serde_json::Value::Null);
    assert!(submit.try_wait().unwrap().is_none(), "the submission was still hanging");
    world.sh("c", "echo c-n-0 >slow").ok();
    submit.wait().unwrap();
}
