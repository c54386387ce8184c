//! Each stated limit of a spec, just inside and far outside.

use serde_json::{Value, json};

use crate::harness::{PARENT, World, specs};

type Change = fn(&mut Value, usize);

fn numbered(count: usize, item: impl Fn(String) -> Value) -> Value {
    (0..count).map(|number| (format!("x{number}"), item(format!("x{number}")))).collect()
}

fn listed(count: usize, item: impl Fn(String) -> Value) -> Value {
    (0..count).map(|number| item(format!("x{number}"))).collect()
}

fn bucket(id: String) -> Value {
    json!({"config": {"newBucket": {"bucket": format!("b-{id}")}}})
}

/// The field that an error names, the most that it takes, far too much, and how to make it so.
const LIMITS: &[(&str, usize, usize, Change)] = &[
    ("description", 4096, 3_000_000, |spec, size| spec["description"] = "d".repeat(size).into()),
    ("labels", 256, 100_000, |spec, count| spec["labels"] = numbered(count, |_| "v".into())),
    ("labels", 63, 1_000_000, |spec, size| {
        spec["labels"] = json!({"k".repeat(size): "v".repeat(size)})
    }),
    ("compute_resources", 256, 20_000, |spec, count| {
        let like = spec["computeResources"]["vm"].take();
        spec["computeResources"] = numbered(count - 1, |_| like.clone());
        spec["computeResources"]["vm"] = like;
    }),
    ("storage_resources", 256, 20_000, |spec, count| {
        let home = spec["storageResources"]["home"].take();
        spec["storageResources"] = numbered(count - 1, bucket);
        spec["storageResources"]["home"] = home;
    }),
    ("storage_configs", 256, 20_000, |spec, count| {
        spec["storageResources"] = numbered(count.min(256), bucket);
        specs::nodeset(spec)["storageConfigs"] = json!([]);
        specs::slurm(spec)["loginNodes"]["storageConfigs"] =
            listed(count, |id| json!({"id": id, "localMount": format!("/{id}")}));
    }),
    ("node_sets", 256, 50_000, |spec, count| {
        specs::slurm(spec)["nodeSets"] = listed(count, |id| json!({"id": id, "computeId": "vm"}));
        specs::slurm(spec)["partitions"][0]["nodeSetIds"] = json!(["x0"]);
    }),
    ("partitions", 256, 50_000, |spec, count| {
        specs::slurm(spec)["partitions"] =
            listed(count, |id| json!({"id": id, "nodeSetIds": ["n"]}));
        specs::slurm(spec)["defaultPartition"] = "x0".into();
    }),
    ("partitions", 63, 1_000_000, |spec, size| {
        specs::slurm(spec)["partitions"][0]["id"] = "p".repeat(size).into()
    }),
    ("prolog_bash_scripts", 256, 200_000, |spec, count| {
        specs::slurm(spec)["prologBashScripts"] = listed(count, Value::from)
    }),
    ("epilog_bash_scripts", 256 << 10, 3_000_000, |spec, size| {
        specs::slurm(spec)["epilogBashScripts"] = json!(["#".repeat(size)])
    }),
    ("startup_script", 256 << 10, 3_000_000, |spec, size| {
        specs::slurm(spec)["loginNodes"]["startupScript"] = "#".repeat(size).into()
    }),
    ("login_nodes.count", 32, i64::MAX as usize, |spec, count| {
        specs::slurm(spec)["loginNodes"]["count"] = count.to_string().into()
    }),
    ("node_sets", 20_000, i64::MAX as usize, |spec, count| {
        specs::nodeset(spec)["staticNodeCount"] = count.to_string().into()
    }),
    ("node_sets", 19_999, i64::MAX as usize, |spec, count| {
        specs::nodeset(spec)["maxDynamicNodeCount"] = count.to_string().into()
    }),
    ("capacity_gb", 102_400, i64::MAX as usize, |spec, size| {
        spec["storageResources"]["home"]["config"]["newFilestore"]["fileShares"][0]["capacityGb"] =
            size.to_string().into();
    }),
    ("size_gb", 65_536, i64::MAX as usize, |spec, size| {
        specs::slurm(spec)["loginNodes"]["bootDisk"] =
            json!({"type": "pd-balanced", "sizeGb": size.to_string()});
    }),
    ("max_duration", 7 * 86_400, 315_000_000_000, |spec, seconds| {
        let flex = json!({"zone": "lab-a", "machineType": "n2-standard-2", "maxDuration": format!("{seconds}s")});
        spec["computeResources"]["vm"]["config"] = json!({"newFlexStartInstances": flex});
    }),
];

#[test]
fn each_limit_holds_exactly_and_costs_little_to_exceed() {
    let world = World::start();
    world.cap_server(1 << 30, 60);
    let plan = |body: &str| world.rest("POST", &format!("{PARENT}/clusters/c:plan"), body);
    for (field, most, far, change) in LIMITS {
        for size in [*most, most + 1, *far] {
            let mut spec = specs::basic("c", 1);
            change(&mut spec, size);
            let (status, answer) = plan(&spec.to_string());
            let said = answer["error"]["message"].as_str().unwrap_or_default();
            assert_eq!(
                status,
                if size == *most { 200 } else { 400 },
                "{field} at {size}: {said:.300}"
            );
            assert!(
                size == *most || (said.contains(field) && said.len() < 70_000),
                "{field} at {size}: {said:.300}"
            );
        }
    }
    let nested = |depth| format!(r#"{{"labels": {}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    for (body, words) in
        [(nested(100), "labels"), (nested(200_000), "recursion"), (" ".repeat(5 << 20), "4 MiB")]
    {
        let (status, answer) = plan(&body);
        assert!(status == 400 && answer.to_string().contains(words), "{status} {answer}");
    }
    let filters = ["(".repeat(20_000), "-".repeat(20_000), "a=b+OR+".repeat(3000)];
    for query in filters.map(|it| format!("filter={it}")).into_iter().chain(["pageSize=-1".into()])
    {
        assert_eq!(world.rest("GET", &format!("{PARENT}/clusters?{query}"), "").0, 400);
    }
    assert_eq!(world.rest("GET", &format!("{PARENT}/clusters?pageSize={}", i32::MAX), "").0, 200);
    world.assert_nothing_left();
}
