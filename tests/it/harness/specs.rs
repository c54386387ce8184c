//! Specs to start from. Their resources are named after the cluster, so several can coexist.

use serde_json::{Value, json};

/// One nodeset `n`, one partition `main`, and a share at /home.
pub fn basic(id: &str, nodes: u32) -> Value {
    let mounts = json!([{"id": "home", "localMount": "/home"}]);
    json!({
        "networkResources": {"net": {"config": {"newNetwork": {
            "network": format!("projects/default/global/networks/{id}"),
        }}}},
        "storageResources": {"home": {"config": {"newFilestore": {
            "filestore": format!("projects/default/locations/lab-a/instances/{id}"),
            "tier": "ZONAL",
            "fileShares": [{"fileShare": "home", "capacityGb": "1024"}],
        }}}},
        "computeResources": {"vm": {"config": {"newOnDemandInstances": {
            "zone": "lab-a", "machineType": "n2-standard-2",
        }}}},
        "orchestrator": {"slurm": {
            "loginNodes": {"count": "1", "zone": "lab-a", "machineType": "n2-standard-2", "storageConfigs": mounts},
            "nodeSets": [{"id": "n", "computeId": "vm", "staticNodeCount": nodes.to_string(), "storageConfigs": mounts}],
            "partitions": [{"id": "main", "nodeSetIds": ["n"]}],
        }},
    })
}

/// Has every kind of storage, and so every kind of create and delete step.
pub fn full(id: &str) -> Value {
    let mut spec = basic(id, 2);
    spec["storageResources"]["data"] =
        json!({"config": {"newBucket": {"bucket": format!("{id}-data")}}});
    spec["storageResources"]["scratch"] = json!({"config": {"newLustre": {
        "lustre": format!("projects/default/locations/lab-a/instances/{id}-scratch"),
        "filesystem": "scratch",
        "capacityGb": "18000",
    }}});
    let mounts = json!([
        {"id": "home", "localMount": "/home"},
        {"id": "data", "localMount": "/data"},
        {"id": "scratch", "localMount": "/data/fast $(scratch)"},
    ]);
    nodeset(&mut spec)["storageConfigs"] = mounts.clone();
    slurm(&mut spec)["loginNodes"]["storageConfigs"] = mounts;
    spec
}

pub fn with_startup(mut spec: Value, script: &str) -> Value {
    nodeset(&mut spec)["computeInstance"] = json!({"startupScript": script});
    spec
}

pub fn with_machine(mut spec: Value, machine_type: &str) -> Value {
    spec["computeResources"]["vm"]["config"]["newOnDemandInstances"]["machineType"] =
        json!(machine_type);
    spec
}

/// Moves the first nodeset to a second compute resource, since the first cannot change.
pub fn with_other_compute(mut spec: Value, machine_type: &str) -> Value {
    spec["computeResources"]["other"] =
        with_machine(spec.clone(), machine_type)["computeResources"]["vm"].take();
    nodeset(&mut spec)["computeId"] = json!("other");
    spec
}

/// Adds a plain nodeset, and a partition of the same id.
pub fn with_nodeset(mut spec: Value, id: &str, nodes: u32) -> Value {
    let mounts = nodeset(&mut spec)["storageConfigs"].clone();
    let slurm = slurm(&mut spec);
    let added =
        json!({"id": id, "computeId": "vm", "staticNodeCount": nodes, "storageConfigs": mounts});
    slurm["nodeSets"].as_array_mut().unwrap().push(added);
    slurm["partitions"].as_array_mut().unwrap().push(json!({"id": id, "nodeSetIds": [id]}));
    slurm["defaultPartition"] = json!("main");
    spec
}

/// Adds a bucket, mounted at `/ID`.
pub fn with_bucket(mut spec: Value, id: &str) -> Value {
    let network = spec["networkResources"]["net"]["config"]["newNetwork"]["network"].as_str();
    let name = format!("{}-{id}", network.unwrap().rsplit('/').next().unwrap());
    spec["storageResources"][id] = json!({"config": {"newBucket": {"bucket": name}}});
    with_mount(spec, id, &format!("/{id}"))
}

pub fn with_mount(mut spec: Value, id: &str, at: &str) -> Value {
    let add = |group: &mut Value| {
        group["storageConfigs"].as_array_mut().unwrap().push(json!({"id": id, "localMount": at}))
    };
    slurm(&mut spec)["nodeSets"].as_array_mut().unwrap().iter_mut().for_each(add);
    add(&mut slurm(&mut spec)["loginNodes"]);
    spec
}

pub fn slurm(spec: &mut Value) -> &mut Value {
    &mut spec["orchestrator"]["slurm"]
}

pub fn nodeset(spec: &mut Value) -> &mut Value {
    &mut slurm(spec)["nodeSets"][0]
}
