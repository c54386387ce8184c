//! The stored state that Slurm's configuration is rendered from.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::cluster::{ClusterName, ClusterSpec, Machine, Nodeset, Partition, Profile, Script};

const FEWEST_SPARES: u32 = 16;
const MOST_SPARES: u32 = 256;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub profile: Profile,
    pub prologs: Vec<Script>,
    pub epilogs: Vec<Script>,
    pub nodesets: BTreeMap<String, Slots>,
    pub partitions: BTreeMap<String, Partition>,
}

/// The node names that slurmctld knows for a nodeset. It learns new ones only by restarting, which
/// harms jobs, so spare ones are declared from the start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Slots {
    pub machine: Machine,
    pub count: u32,
    pub dynamic: Range<u32>,
}

impl Layout {
    /// Declares everything but the partitions, which Slurm can add while it runs.
    pub fn declare(&mut self, spec: &ClusterSpec) {
        self.profile.clone_from(&spec.profile);
        self.prologs.clone_from(&spec.prologs);
        self.epilogs.clone_from(&spec.epilogs);
        self.nodesets =
            spec.nodesets.iter().map(|(id, set)| (id.clone(), Slots::new(set))).collect();
    }

    pub fn node_names(&self, cluster: &ClusterName) -> Vec<String> {
        let names = |(id, slots): (&String, &Slots)| {
            (0..slots.count).map(|slot| cluster.compute_node(id, slot)).collect::<Vec<_>>()
        };
        self.nodesets.iter().flat_map(names).collect()
    }
}

impl Slots {
    fn new(nodeset: &Nodeset) -> Self {
        let used = nodeset.static_count + nodeset.dynamic_count;
        Self {
            machine: nodeset.template.machine.clone(),
            count: used + used.clamp(FEWEST_SPARES, MOST_SPARES),
            dynamic: nodeset.static_count..used,
        }
    }
}
