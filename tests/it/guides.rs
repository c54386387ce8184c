//! Guides whose commands are run as they stand, and held to the output that they show.

use std::fs;

use crate::harness::{World, free_port, in_checkout, need, program};

const END_OF_BLOCK: &str = "-- end of block --";

/// Each `sh` block, with the `text` block that follows it, if one does.
fn blocks(guide: &str) -> Vec<(String, String)> {
    let mut blocks: Vec<(String, String)> = Vec::new();
    for fenced in guide.split("\n```").skip(1).step_by(2) {
        match fenced.split_once('\n').unwrap() {
            ("sh", commands) => blocks.push((commands.into(), String::new())),
            (_, output) => blocks.last_mut().unwrap().1 = output.into(),
        }
    }
    blocks
}

#[test]
fn a_folder_of_specs_goes_through_plan_apply_drift_alert_and_rollback() {
    need!(program("prometheus").and(program("jq")), "Prometheus and jq");
    let world = World::start();
    need!(world.has_many_users().then_some(()), "root or subordinate uids");
    fs::copy(in_checkout("deploy/monitoring/alerts.yaml"), world.root.join("alerts.yaml")).unwrap();
    let guide = fs::read_to_string(in_checkout("docs/guide-pipelines.md")).unwrap();
    let blocks = blocks(&guide.replace(":9090", &format!(":{}", free_port())));

    // The guide's one loop must not wait for ever, nor Prometheus outlive a failure.
    let mut script = String::from(
        "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT; sleep() { ((SECONDS < 300)); command sleep .1; }\n",
    );
    script.extend(blocks.iter().map(|(commands, _)| format!("{commands}\necho {END_OF_BLOCK}\n")));
    let printed = world.shell(&script).ok();
    assert_eq!(printed.matches(END_OF_BLOCK).count(), blocks.len());
    for ((commands, shown), printed) in blocks.iter().zip(printed.split(END_OF_BLOCK)) {
        let mut rest = printed.lines();
        for line in shown.lines().filter(|line| *line != "…") {
            assert!(rest.any(|it| it == line), "`{commands}` did not print `{line}`:\n{printed}");
        }
    }
}
