//! Breaks every step of every plan, in every way, on real Slurm.
//!
//! The steps come from a run of the plan, so a new step is covered without a change here.

use crate::harness::{PARENT, World, each, eventually, sample, specs};

const MOMENTS: [&str; 2] = ["before", "after"];

/// Calls `trial` for each moment of each step of a create (0) or a delete (1).
fn walk(plan: usize, trial: impl Fn(&mut World, &str, &str)) {
    let mut world = World::start();
    let created = world.finish(&world.begin_create("c", &specs::full("c")));
    let deleted = world.finish(&begin_delete(&world));
    let steps = each(&[&created, &deleted][plan]["steps"], "id");
    assert!(steps.len() >= 9, "{steps:?}");
    let mut is_tried = sample();
    for step in steps {
        for moment in MOMENTS.into_iter().filter(|_| is_tried()) {
            println!("{moment} {step}");
            trial(&mut world, &step, moment);
            world.assert_nothing_left();
        }
    }
}

fn begin_delete(world: &World) -> String {
    world.muster(&["cluster", "delete", "c", "--no-wait"]).ok()
}

/// Starts a create, and returns when it hangs at the given point.
fn hang_create(world: &World, step: &str, moment: &str) -> String {
    let fired = world.arm(step, moment, "hang");
    let operation = world.begin_create("c", &specs::full("c"));
    eventually("the step to hang", || fired.exists().then_some(()));
    operation
}

/// Get, List and Delete agree that there is no cluster. The next trial takes its name.
#[track_caller]
fn assert_absent(world: &World) {
    assert_eq!(world.rest("GET", &format!("{PARENT}/clusters/c"), "").0, 404);
    assert_eq!(world.rest("GET", &format!("{PARENT}/clusters"), "").1, serde_json::json!({}));
    assert_eq!(world.rest("DELETE", &format!("{PARENT}/clusters/c"), "").0, 404);
}

#[test]
fn a_create_that_fails_anywhere_leaves_nothing() {
    walk(0, |world, step, moment| {
        world.arm(step, moment, "fail");
        world
            .create("c", &specs::full("c"))
            .fails_with(&[&format!("step `{step}` failed: injected fault")]);
        assert_absent(world);
    });
}

#[test]
fn a_create_that_is_cancelled_anywhere_leaves_nothing() {
    walk(0, |world, step, moment| {
        let operation = hang_create(world, step, moment);
        world.muster(&["operation", "cancel", &operation]).ok();
        assert_eq!(world.finish(&operation)["state"], "CANCELLED");
        let (_, operation) = world.rest("GET", &operation, "");
        assert_eq!(operation["error"]["code"], 1);
        assert_eq!(operation["metadata"]["requestedCancellation"], true);
        assert_absent(world);
    });
}

#[test]
fn a_create_survives_the_servers_death_anywhere() {
    walk(0, |world, step, moment| {
        world.arm(step, moment, "kill");
        world.rest_unanswered(
            "POST",
            &format!("{PARENT}/clusters?clusterId=c"),
            &specs::full("c").to_string(),
        );
        let operation = world.crash_and_resume();
        assert_eq!(operation["state"], "SUCCEEDED", "{operation:#}");
        assert_eq!(world.sh("c", "srun -N2 hostname").sorted_lines(), ["c-n-0", "c-n-1"]);
        assert_eq!(each(&world.holds(), "state"), ["COMMITTED"; 4]);
        world.delete("c");
    });
}

#[test]
fn an_undo_survives_the_servers_death_anywhere() {
    walk(0, |world, step, moment| {
        // An undo has one point; the two moments serve to reach it by failure and by cancellation.
        world.arm(step, "undo", "kill");
        if moment == "before" {
            world.arm("check-cluster-health", "before", "fail");
            world.begin_create("c", &specs::full("c"));
        } else {
            let operation = hang_create(world, "check-cluster-health", "before");
            world.rest_unanswered("POST", &format!("{operation}:cancel"), "");
        }
        assert_eq!(
            world.crash_and_resume()["state"],
            if moment == "before" { "FAILED" } else { "CANCELLED" }
        );
    });
}

#[test]
fn a_delete_preempts_a_create_anywhere() {
    walk(0, |world, step, moment| {
        let create = hang_create(world, step, moment);
        world.delete("c");
        assert_eq!(world.finish(&create)["error"]["code"], 10);
    });
}

#[test]
fn a_delete_that_fails_anywhere_can_be_repeated() {
    walk(1, |world, step, moment| {
        world.create("c", &specs::full("c")).ok();
        world.arm(step, moment, "fail");
        world.muster(&["cluster", "delete", "c"]).fails_with(&[&format!("step `{step}` failed")]);
        world.delete("c");
    });
}

#[test]
fn a_delete_cannot_be_cancelled_anywhere() {
    walk(1, |world, step, moment| {
        world.create("c", &specs::full("c")).ok();
        let fired = world.arm(step, moment, "hang");
        let operation = begin_delete(world);
        eventually("the step to hang", || fired.exists().then_some(()));
        assert_eq!(
            world.rest("POST", &format!("{operation}:cancel"), "{}").1["error"]["status"],
            "FAILED_PRECONDITION"
        );
        assert_eq!(begin_delete(world), operation, "a second delete joins the first");
        world.restart();
        assert_eq!(world.finish(&operation)["state"], "SUCCEEDED");
    });
}

#[test]
fn a_delete_survives_the_servers_death_anywhere() {
    walk(1, |world, step, moment| {
        world.create("c", &specs::full("c")).ok();
        world.arm(step, moment, "kill");
        world.rest_unanswered("DELETE", &format!("{PARENT}/clusters/c"), "");
        assert_eq!(world.crash_and_resume()["state"], "SUCCEEDED");
    });
}

#[test]
fn a_create_survives_being_killed_again_and_again_in_the_middle_of_its_steps() {
    let mut world = World::start();
    let operation = world.begin_create("c", &specs::basic("c", 8));
    // Each life is a little longer, so that deaths fall all over the steps' own work.
    for life in 0.. {
        std::thread::sleep(std::time::Duration::from_millis(7 * life));
        world.restart();
        if world.describe(&operation)["state"] != "RUNNING" {
            break;
        }
    }
    assert_eq!(
        world.describe(&operation)["state"],
        "SUCCEEDED",
        "{:#}",
        world.describe(&operation)
    );
    // What a death in the middle of a write leaves, in case none fell there.
    std::fs::write(world.on_disk("addresses")[0].with_file_name(".draft-x"), "{").unwrap();
    world.restart();
    assert_eq!(world.sh("c", "srun -N8 hostname").sorted_lines().len(), 8);
    world.delete("c");
    world.assert_nothing_left();
}
