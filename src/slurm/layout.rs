//! The stored state that Slurm's configuration is rendered from.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::cluster::{
    ClusterName, ClusterSpec, Containment, Machine, Nodeset, Partition, Profile, Script,
};

const FEWEST_SPARES: usize = 16;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    pub profile: Profile,
    pub prologs: Vec<Script>,
    pub epilogs: Vec<Script>,
    pub nodesets: BTreeMap<String, Slots>,
    pub partitions: BTreeMap<String, Partition>,
    /// Partitions that take no new jobs, and go when they have none.
    pub closing: BTreeSet<String>,
    /// How long a dynamic node may be idle, in seconds. Zero until there is one.
    pub idle_seconds: u64,
    pub accounting: bool,
    pub containment: Containment,
    /// By nodeset and slot.
    pub switches: BTreeMap<String, BTreeMap<u32, Switch>>,
}

/// The node names that slurmctld knows for a nodeset. It learns new ones only by restarting, which
/// can harm jobs, so spare ones are declared from the start. A slot never changes its kind.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Slots(pub Vec<Pool>);

/// Where in the network a slot's host is. Either name may be empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Switch {
    pub block: String,
    pub rack: String,
}

/// Slots of one kind.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    pub machine: Machine,
    pub dynamic: bool,
    pub numbers: BTreeSet<u32>,
}

/// The slots that hold nodes, by nodeset, each with the digest of its node's template.
pub type Occupancy = BTreeMap<String, BTreeMap<u32, String>>;

impl Layout {
    /// The layout of a cluster that was created from `spec`.
    pub fn of(spec: &ClusterSpec) -> Self {
        let mut layout = Self { partitions: spec.partitions.clone(), ..Self::default() };
        layout.declare(spec, &Occupancy::new());
        layout
    }

    /// Declares all that `spec` needs but its partitions, which Slurm can add while it runs.
    /// Slots are only ever added.
    pub fn declare(&mut self, spec: &ClusterSpec, occupancy: &Occupancy) {
        self.profile.clone_from(&spec.profile);
        self.accounting = spec.accounting;
        self.containment = spec.containment;
        self.prologs.clone_from(&spec.prologs);
        self.epilogs.clone_from(&spec.epilogs);
        for (id, nodeset) in &spec.nodesets {
            let digest = nodeset.template.digest();
            let outdated = occupancy
                .get(id)
                .into_iter()
                .flatten()
                .filter(|(_, template)| **template != digest);
            self.nodesets
                .entry(id.clone())
                .or_default()
                .provide(nodeset, outdated.map(|(slot, _)| *slot).collect());
        }
        if self.has_dynamic_slots() {
            self.idle_seconds = spec.idle_timeout.as_secs();
        }
    }

    pub fn has_dynamic_slots(&self) -> bool {
        self.nodesets.values().any(|slots| slots.dynamic().next().is_some())
    }

    /// Drops the pools that hold no node and that none of `specs` needs.
    pub fn prune(&mut self, specs: &[&ClusterSpec], occupancy: &Occupancy) {
        self.nodesets.retain(|id, slots| {
            let machines: Vec<&Machine> = specs
                .iter()
                .filter_map(|spec| Some(&spec.nodesets.get(id)?.template.machine))
                .collect();
            let is_occupied =
                |slot: &u32| occupancy.get(id).is_some_and(|nodes| nodes.contains_key(slot));
            slots.0.retain(|pool| {
                machines.contains(&&pool.machine) || pool.numbers.iter().any(is_occupied)
            });
            !slots.0.is_empty()
        });
        self.switches.retain(|id, _| self.nodesets.contains_key(id));
    }

    /// A digest of the settings that slurmctld reads only when it starts.
    pub fn restart_digest(&self) -> String {
        let Profile { cluster, partitions, nodesets, files, .. } = &self.profile;
        let read = (
            cluster,
            partitions,
            nodesets,
            files,
            &self.nodesets,
            &self.switches,
            self.idle_seconds,
            self.accounting,
        );
        let mut bytes = serde_json::to_vec(&read).expect("a layout is plain data");
        // The first defaults add nothing, so that the digests which were stored with them still match.
        bytes.extend(std::iter::repeat_n(b'+', self.profile.defaults_version as usize));
        crate::cluster::names::digest(bytes)
    }

    pub fn node_names(&self, cluster: &ClusterName) -> Vec<String> {
        let names = |(id, slots): (&String, &Slots)| {
            slots
                .in_order()
                .into_keys()
                .map(|slot| cluster.compute_node(id, slot))
                .collect::<Vec<_>>()
        };
        self.nodesets.iter().flat_map(names).collect()
    }
}

impl Slots {
    pub fn in_order(&self) -> BTreeMap<u32, &Pool> {
        self.0.iter().flat_map(|pool| pool.numbers.iter().map(move |slot| (*slot, pool))).collect()
    }

    pub fn dynamic(&self) -> impl Iterator<Item = u32> {
        self.0.iter().filter(|pool| pool.dynamic).flat_map(|pool| pool.numbers.iter().copied())
    }

    pub fn for_static(&self, machine: &Machine) -> impl Iterator<Item = u32> {
        let pools = self.0.iter().filter(move |pool| !pool.dynamic && pool.machine == *machine);
        pools.flat_map(|pool| pool.numbers.iter().copied())
    }

    pub fn for_dynamic(&self, machine: &Machine) -> impl Iterator<Item = u32> {
        let pools = self.0.iter().filter(move |pool| pool.dynamic && pool.machine == *machine);
        pools.flat_map(|pool| pool.numbers.iter().copied())
    }

    /// New nodes start before the `outdated` ones go, so they need slots of their own.
    pub(super) fn provide(&mut self, nodeset: &Nodeset, outdated: BTreeSet<u32>) {
        let machine = &nodeset.template.machine;
        let (wanted, dynamic) = (nodeset.static_count as usize, nodeset.dynamic_count as usize);
        let taken: BTreeSet<u32> = self.in_order().into_keys().collect();
        let mut unused = (0..).filter(|slot| !taken.contains(slot));
        let usable = self.for_static(machine).filter(|slot| !outdated.contains(slot)).count();
        let is_short = usable < wanted || self.for_static(machine).next().is_none();

        self.pool(machine, false).extend(unused.by_ref().take(wanted.saturating_sub(usable)));
        let pool = self.pool(machine, true);
        pool.extend(unused.by_ref().take(dynamic.saturating_sub(pool.len())));
        if is_short {
            // Enough to double the nodeset, or to replace every node of it.
            self.pool(machine, false).extend(unused.take(wanted.max(FEWEST_SPARES)));
        }
        self.0.retain(|pool| !pool.numbers.is_empty());
    }

    fn pool(&mut self, machine: &Machine, dynamic: bool) -> &mut BTreeSet<u32> {
        let found =
            self.0.iter().position(|pool| pool.dynamic == dynamic && pool.machine == *machine);
        let index = found.unwrap_or_else(|| {
            self.0.push(Pool { machine: machine.clone(), dynamic, numbers: BTreeSet::new() });
            self.0.len() - 1
        });
        &mut self.0[index].numbers
    }
}
