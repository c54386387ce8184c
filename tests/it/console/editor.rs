use serde_json::json;

use super::site::{MARKUP, NEEDS, Site};
use crate::harness::browser::Browser;
use crate::harness::{eventually, need, specs};

fn edit_spec(browser: &Browser, edit: impl Fn(String) -> String) {
    let spec = eventually("the spec", || {
        browser.evaluate("document.querySelector('textarea')?.value").as_str().map(String::from)
    });
    // Typing a whole spec key by key would take long.
    browser.evaluate(&format!(
        "(it => (it.value = {}, it.dispatchEvent(new Event('input', {{bubbles: true}}))))(document.querySelector('textarea'))",
        json!(edit(spec))
    ));
    browser.click("Show the plan");
}

#[test]
fn an_editor_creates_changes_rolls_back_and_deletes_a_cluster() {
    let site = need!(Site::rehearsal(), NEEDS);
    let Site { browser, world, .. } = &site;
    need!(world.has_many_users().then_some(()), "root or subordinate uids");
    site.sign_in("eve", "editor");
    browser.await_text("There is no cluster yet");
    browser.click("New cluster");
    browser.fill("Name", "c");
    browser.click("Show the plan");
    browser.await_text("2 new nodes for nodeset compute");
    site.inspect("create");
    browser.click("Create");
    site.await_state("succeeded");
    site.inspect("operation");

    browser.click("c");
    browser.click("Drain c-compute-1");
    browser.fill("Reason", MARKUP);
    browser.click("Drain the node");
    browser.await_text("idle+drain");
    browser.await_text(MARKUP);
    site.inspect("nodes");
    browser.click("Resume c-compute-1");
    browser.click("Resume the node");
    browser.await_text("2 idle");

    // What is shown as YAML must come back as it was.
    let script = "#!/bin/sh\n  echo \"a: b\" # c\n\ntrue\n";
    let mut spec = world.muster(&["cluster", "get", "c", "-o", "json"]).json();
    (spec["description"], spec["labels"]) =
        (format!("{MARKUP} é: 'x'").into(), json!({"a": "007", "b": "no", "c": "true"}));
    spec["orchestrator"]["slurm"]["prologBashScripts"] = json!([script, "true\n\n", "true\ntrue"]);
    world.update("c", &spec).ok();
    browser.click("Edit");
    edit_spec(browser, |spec| spec);
    browser.await_text("Nothing would change");
    edit_spec(browser, |spec| spec.replace("staticNodeCount", "staticNodeCuont"));
    browser.await_text("did you mean staticNodeCount?");
    edit_spec(browser, |spec| spec.replace("staticNodeCuont: \"2\"", "staticNodeCount: 1"));
    browser.await_text("These nodes go, with their disks: c-compute-1");
    site.inspect("plan");
    browser.click("Apply");
    browser.click("Apply the plan");
    site.await_state("succeeded");

    browser.click("c");
    browser.click("History");
    browser.click("Show");
    browser.await_text("+ 1");
    site.inspect("history");
    browser.click("Roll back to 2");
    browser.await_text("1 new node for nodeset compute");
    browser.click("Roll the cluster back");
    site.await_state("succeeded");
    assert_eq!(world.sh("c", "sinfo -ho %D").ok(), "2");

    browser.click("c");
    browser.click("Replace c-compute-0");
    browser.click("Replace the node");
    world.await_event("c", "remove_node c-compute-0");
    browser.click("Delete");
    browser.await_text("Its running jobs end");
    browser.click("Delete the cluster");
    site.await_state("succeeded");
    assert_eq!(browser.evaluate("document.querySelectorAll('h1 a').length"), 0);
}

#[test]
fn an_operation_is_followed_live_to_its_failure_or_cancelled() {
    let site = need!(Site::rehearsal(), NEEDS);
    let Site { browser, world, .. } = &site;
    let script = format!(
        "until [ -e /tmp/go ]; do sleep .05; done; printf '\\033[1m{MARKUP}\\033[0m'; exit 9"
    );
    let slow = specs::with_startup(specs::basic("c", 1), &script);
    browser.open(&format!("{}#token={}", site.url, world.token()));
    let follow = || {
        let operation = world.begin_create("c", &slow);
        browser.choose("Clusters");
        browser.click("being created");
        browser.await_text("to boot and run the startup script");
        operation
    };

    follow();
    eventually("the script to be let go", || {
        let touched = world.muster(&["exec", "c", "--node", "c-n-0", "--", "touch", "/tmp/go"]);
        (touched.code == 0 || browser.text().contains("code 9")).then_some(())
    });
    site.await_state("failed");
    let text = browser.text();
    assert!(
        text.contains("the startup script exited with code 9") && text.contains(MARKUP),
        "{text}"
    );
    assert!(!text.contains(['`', '\u{1b}']) && !text.contains("[1m"), "{text}");
    assert_eq!(browser.evaluate("document.querySelectorAll('h1 a').length"), 0);
    site.inspect("failed");

    let operation = follow();
    browser.choose("Cancel");
    browser.choose("Cancel and undo it");
    assert_eq!(world.finish(&operation)["state"], "CANCELLED");
    browser.await_text("undone");
    world.assert_nothing_left();
}

#[test]
fn what_a_stopped_controller_hides_is_shown_as_unknown() {
    let site = need!(Site::rehearsal(), NEEDS);
    let Site { browser, world, .. } = &site;
    let mut spec = specs::basic("c", 1);
    spec["labels"] = json!({"muster-set-1": "MessageTimeout=1"});
    world.create("c", &spec).ok();
    world.muster(&["node", "drain", "c", "c-n-0", "--reason", "x"]).ok();
    world.begin_update("c", &specs::with_startup(spec, "sleep 600"));
    world.sh_as_root_on("c", "c-controller", "pkill -STOP -x slurmctld").ok();

    browser.open(&format!("{}#token={}", site.url, world.token()));
    browser.await_text("unavailable");
    browser.click("c");
    browser.await_text("being updated");
    browser.await_text("c-n-0\tunknown");
    assert!(browser.text().contains("unavailable"));
    browser.open(&format!(
        "{}#/cluster?name={}/clusters/c&tab=jobs",
        site.url,
        crate::harness::PARENT
    ));
    browser.await_text("so this list is unknown");
    assert!(!browser.text().contains("squeue"));
    world.sh_as_root_on("c", "c-controller", "pkill -CONT -x slurmctld").ok();
}
