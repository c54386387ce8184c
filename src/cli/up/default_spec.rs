//! The cluster that `muster up` makes when it is given no spec.

use anyhow::{Result, anyhow};
use serde_json::json;

use crate::cli::spec::Spec;
use crate::cluster::{ClusterName, machine, names};
use crate::pb::muster::Server;

pub fn default_spec(server: &Server, name: &ClusterName) -> Result<Spec> {
    let ClusterName { project, location, id } = name;
    // Check the id first: the cluster's resources are named after it, and their errors would bury
    // this one.
    names::check_label(id).map_err(|why| anyhow!("the cluster id {why}"))?;
    let zone = if names::zone_is_in(&server.default_zone, location) {
        server.default_zone.clone()
    } else {
        format!("{location}-a")
    };
    let machine_type = if server.rehearsal { "n2-standard-2" } else { machine::SMALL };
    let mounts = json!([{"id": "home", "localMount": "/home"}]);
    Spec::from_json(json!({
        "networkResources": {"network": {"config": {"newNetwork": {
            "network": format!("projects/{project}/global/networks/{id}"),
        }}}},
        "storageResources": {"home": {"config": {"newFilestore": {
            "filestore": format!("projects/{project}/locations/{zone}/instances/{id}"),
            "tier": "ZONAL",
            "fileShares": [{"fileShare": "home", "capacityGb": 1024}],
        }}}},
        "computeResources": {"compute": {"config": {
            "newOnDemandInstances": {"zone": zone, "machineType": machine_type},
        }}},
        "orchestrator": {"slurm": {
            "loginNodes": {"count": 1, "zone": zone, "machineType": machine_type, "storageConfigs": mounts},
            "nodeSets": [{"id": "compute", "computeId": "compute", "staticNodeCount": 2, "storageConfigs": mounts}],
            "partitions": [{"id": "batch", "nodeSetIds": ["compute"]}],
        }},
    }))
}
