//! The clusters that simulated users ask for.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::invariants::SPOT;
use super::state_volume::{BAD_NODES, BAD_SLURMCTLD};
use crate::pb::director::Cluster;
use crate::pb::muster::SpecExtras;

/// The nodeset of this name draws on the reservation of this name.
pub const RESERVED: &str = "reserved";

/// Sets of labels, for clusters that have accounting.
const ACCOUNTS: [&[(&str, &str)]; 4] = [
    &[],
    &[("muster-account-lab", "Fairshare=5,Users=user0,user1")],
    &[("muster-account-top", ""), ("muster-account-lab", "Parent=top,MaxJobs=2,Users=user1")],
    &[
        ("muster-qos-high", "Priority=9"),
        ("muster-account-top", "QOS=high,Users=user0"),
        ("muster-partition-1", "n:QOS=high"),
    ],
];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Spec {
    pub logins: u32,
    /// By id. Each has a partition of its own, and all are in `all`.
    pub nodesets: BTreeMap<&'static str, Nodeset>,
    pub has_bucket: bool,
    pub has_accounting: bool,
    pub prolog: u32,
    pub profile: Option<&'static str>,
    pub image: Option<&'static str>,
    /// An index into [`ACCOUNTS`].
    pub accounts: usize,
    /// The machine type of the nodesets that are not large, if not the usual one.
    pub machine: Option<&'static str>,
    pub drain_timeout: Option<&'static str>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Nodeset {
    pub count: u32,
    pub dynamic_count: u32,
    pub script: &'static str,
    pub is_large: bool,
}

impl Spec {
    pub fn with_nodes(count: u32) -> Self {
        let nodeset = Nodeset { count, script: "true", ..Nodeset::default() };
        Self { logins: 1, nodesets: [("n", nodeset)].into(), ..Self::default() }
    }

    /// Changes one thing at random. Some changes cannot succeed.
    pub fn edit(&mut self, rng: &mut fastrand::Rng) {
        let id = rng.choice(["n", "n", "m", SPOT]).unwrap();
        let nodeset = self.nodesets.entry(id).or_insert(Nodeset {
            count: 1,
            script: "true",
            ..Default::default()
        });
        match rng.u8(..14) {
            0..3 => nodeset.count = rng.u32(..5),
            3 => nodeset.dynamic_count = rng.u32(..3),
            // With a hundred names, a cluster gets a name service.
            4 => nodeset.dynamic_count = rng.choice([0, 1, 2, 100]).unwrap(),
            5..7 => nodeset.script = rng.choice(["true", "echo", ":", "exit 1"]).unwrap(),
            7 => nodeset.is_large ^= true,
            8 if id != "n" => drop(self.nodesets.remove(id)),
            9 => self.logins = rng.u32(1..3),
            10 => self.has_bucket ^= true,
            11 => self.prolog = rng.u32(..3),
            12 => self.has_accounting ^= true,
            _ => {
                self.profile =
                    rng.choice([None, Some("other"), Some("misspelt"), Some("fatal")]).unwrap()
            }
        }
    }

    /// Like [`Self::edit`], for images, accounts and reserved nodes.
    pub fn edit_for_upkeep(&mut self, rng: &mut fastrand::Rng) {
        let images = ["patched", "newer", "newer-patched", "ancient", BAD_NODES, BAD_SLURMCTLD];
        match rng.u8(..8) {
            0..3 => self.image = rng.choice(images),
            3..5 => (self.has_accounting, self.accounts) = (true, rng.usize(..ACCOUNTS.len())),
            5 => self.profile = rng.choice(["drains", "replaces"]),
            _ => {
                let id = rng.choice([RESERVED, SPOT]).unwrap();
                self.nodesets.insert(
                    id,
                    Nodeset { count: rng.u32(..3), script: "true", ..Default::default() },
                );
            }
        }
    }

    pub fn message(&self, id: &str) -> (Cluster, SpecExtras) {
        let mut storage = json!({"home": {"config": {"newFilestore": {
            "filestore": format!("projects/p/locations/lab-a/instances/{id}"),
            "tier": "ZONAL",
            "fileShares": [{"capacityGb": 1024, "fileShare": "home"}],
        }}}});
        let mut mounts = vec![json!({"id": "home", "localMount": "/home"})];
        if self.has_bucket {
            storage["data"] = json!({"config": {"newBucket": {"bucket": format!("{id}-data")}}});
            mounts.push(json!({"id": "data", "localMount": "/data"}));
        }
        let compute = |kind: &str, machine| json!({"config": {kind: {"zone": "lab-a", "machineType": machine}}});
        let nodeset = |(id, set): (&&str, &Nodeset)| {
            let compute = if [SPOT, RESERVED].contains(id) {
                id
            } else {
                ["small", "large"][usize::from(set.is_large)]
            };
            json!({
                "id": id, "computeId": compute, "storageConfigs": mounts,
                "staticNodeCount": set.count, "maxDynamicNodeCount": set.dynamic_count,
                "computeInstance": {"startupScript": set.script},
            })
        };
        let mut partitions =
            Vec::from_iter(self.nodesets.keys().map(|id| json!({"id": id, "nodeSetIds": [id]})));
        partitions.push(json!({"id": "all", "nodeSetIds": Vec::from_iter(self.nodesets.keys())}));
        let mut labels = json!({"muster-idle-timeout": "30s", "muster-drain-timeout": self.drain_timeout.unwrap_or("10m")});
        self.image.iter().for_each(|image| labels["muster-image"] = Value::from(*image));
        let accounts = ACCOUNTS[self.accounts].iter().filter(|_| self.has_accounting);
        accounts.for_each(|(key, value)| labels[key] = Value::from(*value));
        labels["muster-accounting"] = self.has_accounting.to_string().into();
        self.profile.iter().for_each(|profile| labels["muster-profile"] = Value::from(*profile));
        let machine = self.machine.unwrap_or("n2-standard-2");
        let mut spec = json!({
            "labels": labels,
            "networkResources": {"net": {"config": {"newNetwork": {"network": format!("projects/p/global/networks/{id}")}}}},
            "storageResources": storage,
            "computeResources": {
                "small": compute("newOnDemandInstances", machine),
                "large": compute("newOnDemandInstances", "n2-standard-4"),
                SPOT: compute("newSpotInstances", machine),
            },
            "orchestrator": {"slurm": {
                "loginNodes": {"machineType": "n2-standard-2", "zone": "lab-a", "count": self.logins, "storageConfigs": mounts},
                "nodeSets": Vec::from_iter(self.nodesets.iter().map(nodeset)),
                "partitions": partitions,
                "defaultPartition": "all",
                "prologBashScripts": Vec::from_iter((0..self.prolog).map(|it| format!("echo {it}"))),
            }},
        });
        if self.nodesets.contains_key(RESERVED) {
            let reservation =
                json!({"reservation": format!("projects/p/zones/lab-a/reservations/{RESERVED}")});
            spec["computeResources"][RESERVED] =
                json!({"config": {"newReservedInstances": reservation}});
        }
        crate::cluster::json::cluster(spec).unwrap()
    }
}
