//! The web console, in Chromium and by keyboard alone.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::harness::browser::{Browser, ENTER, RIGHT};
use crate::harness::{World, eventually, need, run, specs};

const MARKUP: &str = "<img src=x onerror=alert(1)><b id=theirs>";

/// A thousand hosts, in racks of 20.
fn world() -> World {
    let rack = |rack: u32| {
        json!({
            "name": format!("r{rack:02}-h[01-20]"), "zone": "lab-a", "cpus": 8, "memory": "64GiB", "tags": [MARKUP],
            "topology": {"block": format!("b{}", rack / 10), "rack": format!("r{rack:02}")},
        })
    };
    World::with_config(&json!({"rehearsed_hosts": Vec::from_iter((0..50).map(rack))}).to_string())
}

#[track_caller]
fn assert_shown_as_text(browser: &Browser) {
    browser.await_text(MARKUP);
    assert_eq!(browser.evaluate("document.querySelectorAll('#theirs, main img').length"), 0);
}

#[test]
fn every_page_is_reached_by_keyboard_and_shows_markup_as_text() {
    let (browser, world) = (need!(Browser::start(), "Chromium and ChromeDriver"), world());
    let mut spec = specs::with_startup(specs::basic("c", 2), &format!("echo '{MARKUP}'"));
    spec["description"] = MARKUP.into();
    world.create("c", &spec).ok();
    world.sh("c", &format!("sbatch --hold -J '{MARKUP}' --wrap true")).ok();
    world.muster(&["node", "drain", "c", "c-n-1", "--reason", MARKUP]).ok();

    // The browser is given a private file, and never the token.
    let opener = ["console"];
    let file = run(world.command(crate::harness::MUSTER).args(opener).env("BROWSER", "echo")).ok();
    assert_eq!(std::fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    browser.open(&format!("file://{}", file.replace('%', "%25")));
    browser.await_text("degraded");
    assert!(!browser.evaluate("location.href").to_string().contains(&world.token()));
    assert_shown_as_text(&browser);
    browser.shoot("clusters");

    browser.choose("c");
    browser.await_text("idle+drain");
    browser.shoot("nodes");
    browser.choose("Partitions");
    browser.await_text("main (default)");
    for (tab, heading) in [("Jobs", "Ran for"), ("Events", "drain node")] {
        browser.choose(tab);
        browser.await_text(heading);
        assert!(
            browser
                .evaluate("document.querySelector('tbody').innerText")
                .to_string()
                .contains(MARKUP)
        );
        assert_shown_as_text(&browser);
    }
    browser.choose("Nodes");
    browser.choose("c-n-0");
    browser.await_text("slurmd");
    assert_shown_as_text(&browser);

    browser.choose("Fleet");
    browser.await_text("1,000 hosts");
    browser.tab_to("r00-h01");
    browser.press(&format!("{RIGHT}{ENTER}"));
    browser.await_text("r00-h02");
    browser.press(ENTER);
    assert_shown_as_text(&browser);
    browser.press("/r07");
    browser.await_text("20 hosts");
    browser.tab_to("r07-h01");
    browser.press(ENTER);
    eventually("the host to be chosen", || {
        (browser.evaluate(
            "document.querySelector('main [aria-current][href*=r07-h01]:focus') !== null",
        ) == true)
            .then_some(())
    });
    assert!(browser.text().contains("20 hosts"), "the search stays");
    browser.choose("Clusters");
    browser.open(&format!(
        "{}/console/#/fleet?host={}",
        world.url(),
        world.host_of("c", "c-n-0").unwrap()
    ));
    browser.await_text("Why here?");
    browser.shoot("fleet");
    browser.choose("Why here?");
    browser.await_text("chose r00-h");
    browser.shoot("placement");
    browser.choose("Placements");
    browser.await_text("2 × n2-standard-2");
    world.muster(&["placement", "schedule", "--gpus", "t4:0.5"]).fails_with(&["t4"]);
    browser.await_text("1 × 0.5 t4 GPU");

    let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let light = background();
    browser.choose("Light or dark");
    assert_ne!(background(), light);

    // Nodes that have only been placed, so that none need run. A degraded cluster's are left alone.
    world.sql("update clusters set degraded = 'an update ended halfway'");
    world.sql(
        "with recursive slots(slot) as (select 100 union all select slot + 1 from slots where slot < 1095)
         insert into nodes (id, cluster, name, role, nodeset, slot, template, host, phase, dynamic, retired, create_time)
         select 'n' || slots.slot, cluster, 'c-n-' || slots.slot, role, nodeset, slots.slot, template, host, 'placed', dynamic, retired, create_time
         from slots, nodes where name = 'c-n-0'",
    );
    browser.choose("Clusters");
    browser.choose("c");
    browser.await_text("1,000 nodes");
    browser.shoot("many-nodes");
    browser.press("/c-n-1095");
    browser.await_text("1 node\n");

    browser.choose("Sign out");
    browser.press(&format!("wrong{ENTER}"));
    browser.await_text("not issued by this server");
    browser.press(&(world.muster(&["token", "create", "ann", "--role", "viewer"]).ok() + ENTER));
    browser.await_text("1,000 nodes");
    eventually("the fleet's link to go", || {
        (browser.evaluate("document.querySelector('header').innerText.includes('Fleet')") == false)
            .then_some(())
    });
    browser.open(&format!("{}/console/#/fleet", world.url()));
    browser.await_text("administrator");
    assert_eq!(browser.complaints(), [] as [serde_json::Value; 0]);
    let elsewhere = "performance.getEntriesByType('resource').filter(it => !it.name.startsWith(location.origin)).length";
    assert_eq!(browser.evaluate(elsewhere), 0);
}

#[test]
fn an_operation_is_followed_live_to_its_failure_or_cancelled() {
    let (browser, world) = (need!(Browser::start(), "Chromium and ChromeDriver"), World::start());
    let script = format!("until [ -e /tmp/go ]; do sleep .05; done; echo '{MARKUP}'; exit 9");
    let slow = specs::with_startup(specs::basic("c", 1), &script);
    browser.open(&world.muster(&["console", "--print"]).ok());
    browser.await_text("There is no cluster yet");
    let follow = || {
        let operation = world.begin_create("c", &slow);
        browser.choose("Operations");
        browser.await_text("running");
        browser.choose("create c");
        browser.await_text("to boot and run the startup script");
        operation
    };

    follow();
    browser.shoot("running");
    eventually("the script to be let go", || {
        (world.muster(&["exec", "c", "--node", "c-n-0", "--", "touch", "/tmp/go"]).code == 0
            || browser.text().contains("code 9"))
        .then_some(())
    });
    browser.await_text("the startup script exited with code 9");
    assert_shown_as_text(&browser);
    eventually("the undo to end", || {
        (browser.evaluate("document.querySelector('[role=status]').innerText") == "failed")
            .then_some(())
    });
    browser.shoot("failed");

    let operation = follow();
    browser.choose("Cancel");
    browser.await_text("Yes, cancel and undo it");
    browser.press(ENTER);
    assert_eq!(world.finish(&operation)["state"], "CANCELLED");
    browser.await_text("undone");
    assert_eq!(browser.complaints(), [] as [serde_json::Value; 0]);
    world.assert_nothing_left();
}
