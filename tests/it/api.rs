//! The API's rules, over REST, which calls the gRPC services.

use serde_json::{Value, json};

use crate::harness::{PARENT, World, eventually, need, run, specs};

fn status(answer: (u16, Value)) -> (u16, String) {
    (answer.0, answer.1["error"]["status"].as_str().unwrap_or("OK").into())
}

/// Creates a cluster that never gets past its first steps, which is all that most tests here need.
fn create_stalled(world: &World, query: &str, spec: &Value) -> Value {
    let fired = world.arm("create-network", "before", "hang");
    let (code, operation) =
        world.rest("POST", &format!("{PARENT}/clusters?{query}"), &spec.to_string());
    assert_eq!(code, 200, "{operation}");
    eventually("the step to hang", || fired.exists().then_some(()));
    operation
}

#[test]
fn a_cluster_comes_back_as_it_was_sent_with_its_outputs() {
    let world = World::start();
    let mut spec = specs::full("c");
    spec["description"] = json!("naïve \"quotes\"\nand '); drop table clusters; --");
    let (_, operation) =
        world.rest("POST", &format!("{PARENT}/clusters?cluster_id=c&alt=json"), &spec.to_string());
    let name = operation["name"].as_str().unwrap();
    assert_eq!(world.rest("GET", &format!("{name}:watch"), "").1["state"], "SUCCEEDED");

    let (_, cluster) = world.rest("GET", &format!("{PARENT}/clusters/c"), "");
    spec["name"] = json!(format!("{PARENT}/clusters/c"));
    (spec["createTime"], spec["updateTime"]) =
        (cluster["createTime"].clone(), cluster["createTime"].clone());
    spec["networkResources"]["net"]["network"] = json!({"network": "projects/default/global/networks/c", "subnetwork": "projects/default/regions/lab/subnetworks/c"});
    let storage = &mut spec["storageResources"];
    storage["home"]["filestore"] =
        json!({"filestore": "projects/default/locations/lab-a/instances/c"});
    storage["scratch"]["lustre"] =
        json!({"lustre": "projects/default/locations/lab-a/instances/c-scratch"});
    storage["data"]["bucket"] = json!({"bucket": "c-data"});
    specs::slurm(&mut spec)["loginNodes"]["instances"] =
        json!([{"instance": "projects/default/zones/lab-a/instances/c-login-001"}]);
    assert_eq!(cluster, spec);

    // Each step that we describe is the step that Google's metadata has in that place.
    let (ours, googles) = (world.describe(name), world.rest("GET", name, "").1);
    let googles = googles["metadata"]["progress"]["steps"].as_array().unwrap();
    assert_eq!(googles.len(), 10);
    for (ours, googles) in ours["steps"].as_array().unwrap().iter().zip(googles) {
        let kind = googles.as_object().unwrap().keys().find(|key| *key != "state").unwrap();
        assert_eq!(ours["kind"].as_str().unwrap().replace('_', ""), kind.to_lowercase());
        assert!(googles["state"] == "DONE" && ours["endTime"].is_string() && ours["attempts"] == 1);
    }
}

#[test]
fn a_request_id_gives_the_first_answer_even_after_a_restart() {
    let mut world = World::start();
    let spec = specs::basic("c", 1);
    let first = create_stalled(&world, "clusterId=c&requestId=r1", &spec);
    assert_eq!(world.rest("GET", &format!("{PARENT}/clusters/c"), "").1["reconciling"], true);
    assert_eq!(
        status(world.rest("DELETE", first["name"].as_str().unwrap(), "")).1,
        "FAILED_PRECONDITION"
    );
    world.restart();

    let create =
        |query: &str| world.rest("POST", &format!("{PARENT}/clusters?{query}"), &spec.to_string());
    assert_eq!(create("clusterId=c&requestId=r1").1["name"], first["name"]);
    assert_eq!(status(create("clusterId=c&requestId=")), (409, "ALREADY_EXISTS".into()));
    assert_eq!(status(create("clusterId=d&requestId=r1")), (400, "INVALID_ARGUMENT".into()));

    let delete = || world.rest("DELETE", &format!("{PARENT}/clusters/c?requestId=r2"), "").1;
    let deletion = delete();
    world.finish(deletion["name"].as_str().unwrap());
    assert_eq!((&delete()["name"], &delete()["done"]), (&deletion["name"], &json!(true)));
}

#[test]
fn lists_page_filter_and_order() {
    let world = World::start();
    for (id, env) in [("c", "prod"), ("a", "dev"), ("d", "prod"), ("b", "prod")] {
        let mut spec = specs::basic(id, 1);
        spec["labels"] = json!({"env": env});
        create_stalled(&world, &format!("clusterId={id}"), &spec);
    }
    let pages = |query: &str| {
        let (mut pages, mut token) = (Vec::new(), String::new());
        loop {
            let (_, page) = world.rest(
                "GET",
                &format!("projects/default/locations/-/clusters?{query}&pageToken={token}"),
                "",
            );
            let clusters = page["clusters"].as_array().unwrap().iter();
            pages.push(
                clusters
                    .map(|it| it["name"].as_str().unwrap().rsplit('/').next().unwrap())
                    .collect::<String>(),
            );
            let Some(next) = page["nextPageToken"].as_str() else { return pages };
            token = next.into();
        }
    };
    assert_eq!(pages("pageSize=0&filter=&orderBy="), ["abcd"]);
    assert_eq!(pages("pageSize=2&orderBy=name+desc"), ["dc", "ba"]);
    assert_eq!(pages("pageSize=3&orderBy=create_time"), ["cad", "b"]);
    assert_eq!(
        pages("pageSize=1&orderBy=createTime+desc&filter=labels.env%3Dprod"),
        ["b", "d", "c"]
    );

    let (_, first) = world.rest("GET", &format!("{PARENT}/clusters?pageSize=1"), "");
    let reused =
        format!("orderBy=name+desc&pageToken={}", first["nextPageToken"].as_str().unwrap());
    for bad in
        ["pageSize=-1", "orderBy=size", "filter=colour%3Dred", "pageToken=x", "pagesize=1", &reused]
    {
        assert_eq!(
            status(world.rest("GET", &format!("{PARENT}/clusters?{bad}"), "")).1,
            "INVALID_ARGUMENT",
            "{bad}"
        );
    }
    let (_, found) = world.rest(
        "GET",
        &format!("{PARENT}/operations?filter=done%3Dfalse+metadata.target%3D%22*/a%22"),
        "",
    );
    assert_eq!(found["operations"].as_array().unwrap().len(), 1);
}

#[test]
fn nodes_page_in_the_order_of_their_slots_and_filter() {
    let world = World::start();
    world.create("c", &specs::basic("c", 11)).ok();
    let (mut names, mut token) = (Vec::new(), Some(String::new()));
    while let Some(next) = token {
        let query = format!("pageSize=4&filter=role=COMPUTE+AND+reachable=true&pageToken={next}");
        let (_, page) = world.rest("GET", &format!("{PARENT}/clusters/c/nodes?{query}"), "");
        names.extend(crate::harness::each(&page["nodes"], "name"));
        token = page["nextPageToken"].as_str().map(String::from);
    }
    assert_eq!(
        names,
        Vec::from_iter((0..11).map(|slot| format!("{PARENT}/clusters/c/nodes/c-n-{slot}")))
    );
    assert_eq!(
        world.muster(&["node", "list", "c", "--filter", "role = login"]).ok().lines().count(),
        2
    );
}

#[test]
fn a_bad_request_names_every_field_and_makes_nothing() {
    let world = World::start();
    let create = |id: &str, body: &str| {
        world.rest("POST", &format!("{PARENT}/clusters?clusterId={id}"), body)
    };
    let mut spec = specs::basic("c", 0);
    specs::nodeset(&mut spec)["staticNodeCount"] = json!(1_000_000_000_000i64);
    specs::slurm(&mut spec)["partitions"][0]["nodeSetIds"] = json!(["m"]);
    let (code, answer) = create("Bad_Id", &spec.to_string());
    let violations = answer["error"]["details"][0]["fieldViolations"].as_array().unwrap();
    let fields: Vec<_> = violations.iter().map(|violation| &violation["field"]).collect();
    let expected = [
        "cluster_id",
        "cluster.orchestrator.slurm.node_sets[0].static_node_count",
        "cluster.orchestrator.slurm.partitions[0].node_set_ids[0]",
    ];
    assert_eq!((code, json!(fields)), (400, json!(expected)));

    for (body, said) in [
        (r#"{"orchestrater": {}}"#.into(), "did you mean `orchestrator`?"),
        ("{\"labels\": ".into(), "invalid JSON"),
        ("[".repeat(100_000), "recursion limit"),
        (format!("{{\"description\": \"{}\"}}", "x".repeat(4 << 20)), "larger than 4 MiB"),
    ] {
        let (code, answer) = create("c", &body);
        assert!(
            code == 400 && answer["error"]["message"].as_str().unwrap().contains(said),
            "{answer}"
        );
    }
    assert_eq!(status(world.rest("PATCH", &format!("{PARENT}/clusters/c?cluster=x"), "")).0, 400);
    assert_eq!(world.sql("select count(*) from operations"), "0");
    world.assert_nothing_left();
}

#[test]
fn each_call_needs_its_role_in_its_project() {
    let world = World::start();
    need!(world.has_many_users().then_some(()), "root or subordinate uids");
    world.create("c", &specs::basic("c", 1)).ok();
    let (cluster, operation) = (format!("{PARENT}/clusters/c"), world.newest_operation());
    let token = |role, project| {
        world.muster(&["token", "create", role, "--role", role, "--project", project]).ok()
    };
    // Each may do all that those before it may.
    let callers = [
        token("editor", "other"),
        token("viewer", "default"),
        token("user", "default"),
        token("editor", "default"),
        world.token(),
    ];
    let key = json!({"publicKey": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f"}).to_string();
    let with_mount = json!({"labels": {"muster-mount-1": "/srv"}}).to_string();
    for (least, method, path, body) in [
        (1, "GET", cluster.clone(), ""),
        (1, "GET", format!("{PARENT}/clusters"), ""),
        (1, "GET", format!("{cluster}/nodes"), ""),
        (1, "GET", format!("{PARENT}/operations"), ""),
        (1, "GET", operation.clone(), ""),
        (1, "GET", format!("{operation}:describe"), ""),
        (1, "GET", format!("{operation}:watch"), ""),
        (1, "GET", "projects/default/locations".into(), ""),
        (1, "GET", PARENT.into(), ""),
        (2, "POST", format!("{cluster}:authorizeSsh"), &key),
        (3, "GET", format!("{cluster}/nodes/c-n-0:readLogs"), ""),
        (3, "POST", format!("{PARENT}/clusters"), ""),
        (3, "DELETE", format!("{PARENT}/clusters/absent"), ""),
        (3, "POST", format!("{operation}:cancel"), ""),
        (3, "DELETE", format!("{PARENT}/operations/absent"), ""),
        (4, "POST", format!("{PARENT}/clusters"), &with_mount),
        (1, "GET", "projects/default/volumes".into(), ""),
        (0, "GET", "storagePools".into(), ""),
        (3, "PATCH", cluster.clone(), ""),
        (1, "POST", format!("{cluster}:plan"), ""),
        (3, "POST", format!("{cluster}:apply"), ""),
        (3, "POST", format!("{cluster}:revertDrift"), ""),
        (1, "GET", format!("{cluster}/revisions"), ""),
        (1, "GET", format!("{cluster}/revisions/1"), ""),
        (1, "GET", format!("{cluster}/revisions:compare?fromRevision=1"), ""),
        (1, "GET", format!("{cluster}/events:watch?resumeToken=bad"), ""),
        (3, "POST", format!("{cluster}:rollback"), ""),
        (3, "POST", format!("{cluster}:undelete"), ""),
        (3, "POST", format!("{cluster}:purge"), ""),
        (1, "GET", format!("{PARENT}/deletedClusters"), ""),
        (1, "GET", "projects/default/usage".into(), ""),
        (0, "GET", "projects".into(), ""),
        (0, "GET", "machineTypes".into(), ""),
        (0, "GET", "profiles".into(), ""),
        (4, "POST", "config:reload".into(), ""),
        (3, "POST", format!("{operation}:endAwaitedJobs"), ""),
        (3, "POST", "projects/default/volumes/absent:restore".into(), ""),
        (3, "POST", "projects/default/volumes/absent:purge".into(), ""),
        (4, "PATCH", format!("{PARENT}/clusters/c?updateMask=labels,orchestrator"), &with_mount),
        (1, "GET", "projects/default/holds".into(), ""),
        (1, "GET", "projects/default/decisions".into(), ""),
        (1, "GET", "projects/default/decisions/absent".into(), ""),
        (3, "POST", "projects/default/holds:schedule".into(), ""),
        (3, "POST", "projects/default/holds:forecast".into(), ""),
        (3, "POST", "projects/default/holds:commit".into(), ""),
        (3, "POST", "projects/default/holds:release".into(), ""),
        (
            4,
            "POST",
            "projects/default/holds:forecast".into(),
            r#"{"demand": {"shape": {}, "ignoreFilters": ["quota"]}}"#,
        ),
        (1, "GET", format!("{cluster}/jobs"), ""),
        (1, "GET", format!("{cluster}/jobs/99"), ""),
        (1, "GET", format!("{cluster}/jobs/99:wait"), ""),
        (2, "GET", format!("{cluster}/jobs/99:streamOutput"), ""),
        (2, "POST", format!("{cluster}/jobs:submit"), ""),
        (2, "POST", format!("{cluster}/jobs/99:cancel"), ""),
        (1, "GET", format!("{cluster}/slurm/v0.0.39/ping"), ""),
        (1, "GET", format!("{cluster}/slurm/v0.0.39/jobs"), ""),
        (1, "GET", format!("{cluster}/slurm/v0.0.45/job/99"), ""),
        (2, "DELETE", format!("{cluster}/slurm/v0.0.45/job/99"), ""),
        (2, "POST", format!("{cluster}/slurm/v0.0.39/job/submit"), ""),
        (1, "GET", format!("{cluster}/health"), ""),
        (1, "GET", format!("{cluster}/events"), ""),
        (3, "POST", format!("{cluster}/nodes/absent:drain"), r#"{"reason": "why"}"#),
        (3, "POST", format!("{cluster}/nodes/absent:resume"), ""),
        (3, "POST", format!("{cluster}/nodes/absent:replace"), ""),
        (4, "POST", "hosts/absent:drain".into(), ""),
        (4, "GET", "orphans".into(), ""),
        (4, "POST", "orphans:remove".into(), ""),
        (4, "GET", "hosts".into(), ""),
        (4, "GET", "hosts/absent".into(), ""),
        (4, "POST", "hosts/absent:enable".into(), ""),
        (4, "POST", "hosts/absent:disable".into(), ""),
        (4, "POST", "hosts:refresh".into(), ""),
        (4, "POST", "hosts/absent:fence".into(), ""),
        (4, "POST", "hosts/absent:unfence".into(), ""),
        (4, "GET", "fences".into(), ""),
        (4, "GET", "maintenanceWindows".into(), ""),
        (4, "POST", "maintenanceWindows".into(), ""),
        (4, "DELETE", "maintenanceWindows/absent".into(), ""),
        (4, "POST", "holds:cleanUp".into(), ""),
        (4, "GET", "users".into(), ""),
        (4, "GET", "users/admin".into(), ""),
        (4, "POST", "users".into(), ""),
        (4, "POST", "users:import".into(), ""),
        (4, "PATCH", "users/admin".into(), ""),
        (4, "DELETE", "users/absent".into(), ""),
        (4, "POST", "tokens".into(), ""),
        (4, "GET", "tokens".into(), ""),
        (4, "POST", "tokens/absent:revoke".into(), ""),
    ] {
        assert_eq!(world.rest_as("", method, &path, body).0, 401, "{path}");
        for (rank, token) in callers.iter().enumerate() {
            assert_eq!(
                world.rest_as(token, method, &path, body).0 == 403,
                rank < least,
                "{rank} {method} {path}"
            );
        }
    }
    let [stranger, viewer, user, editor, _] = &callers;
    assert_eq!(world.rest_as(stranger, "GET", "projects/-/locations/-/clusters", "").1, json!({}));
    assert_eq!(
        world.rest_as(stranger, "GET", "projects/-/locations/-/operations", "").1,
        json!({})
    );
    let mut theft = specs::basic("x", 1);
    theft["networkResources"] = json!({});
    theft["storageResources"]["home"]["config"] =
        json!({"existingFilestore": {"filestore": "projects/default/locations/lab-a/instances/c"}});
    let theft = theft.to_string();
    assert_eq!(
        world
            .rest_as(stranger, "POST", "projects/other/locations/lab/clusters?clusterId=x", &theft)
            .0,
        403
    );
    world.muster_as(viewer, &["exec", "c", "--", "true"]).fails_with(&["needs the role user"]);
    world
        .muster_as(user, &["exec", "c", "--user", "admin", "--", "true"])
        .fails_with(&["needs the role editor"]);
    world
        .muster_as(user, &["exec", "c", "--node", "c-n-0", "--", "true"])
        .fails_with(&["needs the role editor"]);
    assert_eq!(
        world.muster_as(editor, &["exec", "c", "--user", "user", "--", "id", "-un"]).ok(),
        "user"
    );
    world.muster_as(editor, &["down", "--yes"]).fails_with(&["only an administrator"]);
    assert_eq!(world.rest_as(editor, "POST", "server:stop", "").0, 403);
    world.muster(&["token", "create", "root"]).fails_with(&["system account"]);
    assert_eq!(
        run(world.command("curl").args(["--silent", &format!("{}/healthz", world.url())])).ok(),
        "ok"
    );
}
