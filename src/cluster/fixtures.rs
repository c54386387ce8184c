//! Specs for unit tests.

use serde_json::{Value, json};

use super::validate::{Catalog, validate};
use super::{ClusterName, ClusterSpec};
use crate::error::{Result, Violations};

pub fn name() -> ClusterName {
    ClusterName::new("p", "lab", "c")
}

/// Two nodesets, one with GPUs and dynamic nodes, two partitions, a share and a bucket.
pub fn json() -> Value {
    let mounts =
        json!([{"id": "home", "localMount": "/home"}, {"id": "data", "localMount": "/data"}]);
    let on_demand = |machine| json!({"config": {"newOnDemandInstances": {"zone": "lab-a", "machineType": machine}}});
    json!({
        "networkResources": {"net": {"config": {"newNetwork": {
            "network": "projects/p/global/networks/net",
        }}}},
        "storageResources": {
            "home": {"config": {"newFilestore": {
                "filestore": "projects/p/locations/lab-a/instances/home",
                "tier": "ZONAL",
                "fileShares": [{"capacityGb": 1024, "fileShare": "home"}],
            }}},
            "data": {"config": {"newBucket": {"bucket": "data"}}},
        },
        "computeResources": {"cpu": on_demand("n2-standard-2"), "gpu": on_demand("a3-highgpu-2g")},
        "orchestrator": {"slurm": {
            "loginNodes": {
                "machineType": "n2-standard-2", "zone": "lab-a", "count": 1, "storageConfigs": mounts,
            },
            "nodeSets": [
                {"id": "cpu", "computeId": "cpu", "staticNodeCount": 4, "storageConfigs": mounts},
                {"id": "gpu", "computeId": "gpu", "staticNodeCount": 1, "maxDynamicNodeCount": 2,
                 "storageConfigs": mounts},
            ],
            "partitions": [
                {"id": "batch", "nodeSetIds": ["cpu", "gpu"]},
                {"id": "train", "nodeSetIds": ["gpu"]},
            ],
            "defaultPartition": "batch",
        }},
    })
}

pub fn check(json: Value) -> Result<ClusterSpec> {
    let (cluster, extras) = super::json::cluster(json)?;
    validate(&name(), &cluster, &extras, &Catalog::default(), Violations::default())
}

pub fn spec() -> ClusterSpec {
    check(json()).unwrap()
}
