//! Applying specs, as pipelines do.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{PARENT, World, each, run, specs};

fn operations(world: &World) -> String {
    world.sql("select count(*) from operations")
}

#[test]
fn twenty_racing_loops_lose_no_update() {
    let world = World::start();
    world.create("c", &specs::basic("c", 0)).ok();
    let cluster = format!("{PARENT}/clusters/c");
    // Half of them use Google's UpdateCluster, with the etag that comes with GetCluster.
    let try_to_add = |number: usize| {
        let mut curl = world.command("curl");
        curl.args(["-s", "-H", &format!("authorization: Bearer {}", world.token())]);
        let read =
            run(curl.args(["-w", "%header{etag}", &format!("{}/v1/{cluster}", world.url())]));
        let (body, etag) = read.stdout.split_at(read.stdout.rfind('}').unwrap() + 1);
        let (mut spec, etag) = (body.parse::<Value>().unwrap(), etag.trim());
        spec["labels"][format!("loop{number}")] = json!("done");
        let path = match number % 2 {
            0 => ["POST", &format!("{cluster}:apply?etag={}", etag.trim_matches('"'))]
                .map(String::from),
            _ => ["PATCH", &format!("{cluster}?updateMask=labels")].map(String::from),
        };
        let mut curl = world.command("curl");
        curl.args(["-s", "-H", &format!("authorization: Bearer {}", world.token())]);
        if number % 2 == 1 {
            curl.args(["-H", &format!("if-match: {etag}")]);
        }
        curl.args(["-X", &path[0], "--data-raw", &spec.to_string()]);
        let answer = run(curl.arg(format!("{}/v1/{}", world.url(), path[1]))).json();
        let status = answer["error"]["status"].as_str();
        assert!(matches!(status, None | Some("ABORTED")), "{answer}");
        status.is_none()
    };
    let start = std::sync::Barrier::new(20);
    std::thread::scope(|scope| {
        for number in 0..20 {
            let (start, try_to_add) = (&start, &try_to_add);
            scope.spawn(move || {
                start.wait();
                crate::harness::eventually("a loop's turn", || try_to_add(number).then_some(()));
            });
        }
    });
    world.finish(&world.newest_operation());
    assert_eq!(world.get("c")["labels"].as_object().unwrap().len(), 20);
    assert_eq!(operations(&world), "21");
}

#[test]
fn apply_creates_updates_or_does_nothing_and_refuses_a_stale_etag() {
    let world = World::start();
    let mut spec = specs::basic("c", 0);
    spec["name"] = json!(format!("{PARENT}/clusters/c"));
    let exit_code =
        |spec: &Value| world.with_spec(&["cluster", "plan", "--detailed-exitcode"], spec).code;
    let etag = |spec: &Value| world.plan("c", spec)["etag"].as_str().unwrap().to_owned();
    let apply = |etag: &str, spec: &Value| {
        world.with_spec(&["cluster", "apply", "--if-match", etag, "-o", "json"], spec)
    };
    assert_eq!(exit_code(&spec), 2);
    let of_absent = etag(&spec);
    assert_eq!(apply(&of_absent, &spec).json()["verb"], "create");
    assert_eq!(exit_code(&spec), 0);
    let first = etag(&spec);
    assert_eq!(apply(&first, &spec).json().get("verb"), None);
    assert_eq!(operations(&world), "1");

    spec["description"] = json!("changed");
    assert_eq!(exit_code(&spec), 2);
    apply(&of_absent, &spec).fails_with(&["etag is stale"]);
    assert_eq!(apply(&first, &spec).json()["verb"], "update");
    spec["description"] = json!("lost");
    apply(&first, &spec).fails_with(&["etag is stale"]);
    assert_eq!(world.get("c")["description"], "changed");

    spec["labels"] = json!({"Bad": "x"});
    assert_eq!(exit_code(&spec), 1);
    assert_eq!(world.muster(&["cluster", "plan", "--detailed-exitcode", "--unknown"]).code, 1);
    assert_eq!(world.muster(&["cluster", "plan", "c", "--detailed-exit-code"]).code, 1);
}

#[test]
fn a_folder_is_applied_only_if_all_of_it_can_be_planned() {
    let world = World::start();
    let write =
        |name: &str, text: String| fs::write(world.root.join("specs").join(name), text).unwrap();
    fs::create_dir(world.root.join("specs")).unwrap();
    let apply = || world.muster(&["cluster", "apply", "-f", "specs", "-o", "json"]);
    apply().fails_with(&["has no file that ends in"]);
    write("a.json", specs::basic("a", 0).to_string());
    write("README.md", "Not a spec".into());
    write("b.yaml", specs::with_machine(specs::basic("b", 1), "No such type").to_string());
    apply().fails_with(&["1 spec cannot be planned: b"]);
    let mut named = specs::basic("b", 0);
    named["name"] = json!("a");
    write("b.yaml", named.to_string());
    apply().fails_with(&["a.json and specs/b.yaml are both for"]);
    assert_eq!(operations(&world), "0");

    named["name"] = json!("other");
    write("b.yaml", named.to_string());
    let names = ["a", "other"].map(|id| format!("{PARENT}/clusters/{id}"));
    assert_eq!(each(&apply().json()["results"], "name"), names);
    assert_eq!(each(&apply().json()["results"], "verb"), ["", ""]);
    assert_eq!(operations(&world), "2");
}

#[test]
fn a_viewers_plan_hides_what_a_profile_may_keep_secret() {
    let config =
        json!({"rehearsal": true, "profiles": {"default": {"files": {"site.conf": "OLD"}}}});
    let world = World::with_config(&config.to_string());
    world.create("c", &specs::basic("c", 0)).ok();
    world.edit_config(|config| config["profiles"]["default"]["files"]["site.conf"] = json!("NEW"));
    world.muster(&["config", "reload"]).ok();
    let viewer = world.muster(&["token", "create", "vera", "--role", "viewer"]).ok();
    let plan = |token: &str| world.muster_as(token, &["cluster", "plan", "c", "--refresh"]).ok();
    assert!(plan(&world.token()).contains("+profile.files.site.conf: NEW"));
    let shown = plan(&viewer);
    assert!(
        shown.contains("+profile.files.site.conf: (hidden)") && !shown.contains("OLD"),
        "{shown}"
    );
}
