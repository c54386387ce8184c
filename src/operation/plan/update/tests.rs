use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::*;
use crate::cluster::{Partition, ResourceName, fixtures};
use crate::slurm::Layout;

/// Each nodeset: absent, or its count, compute, script and partition.
fn specs() -> impl Strategy<Value = ClusterSpec> {
    let nodeset = proptest::option::of((0..3u32, any::<bool>(), any::<bool>(), 0..2usize));
    ([nodeset.clone(), nodeset], [any::<bool>(); 4], 1..3u32).prop_map(
        |(nodesets, [home, data, prolog, login_script], logins)| {
            let mut spec = fixtures::json();
            let kept = |id: &str| if id == "home" { home } else { data };
            spec["storageResources"].as_object_mut().unwrap().retain(|id, _| kept(id));
            let slurm = &mut spec["orchestrator"]["slurm"];
            slurm["loginNodes"]["storageConfigs"]
                .as_array_mut()
                .unwrap()
                .retain(|it| kept(it["id"].as_str().unwrap()));
            let mounts = slurm["loginNodes"]["storageConfigs"].clone();
            let script = |wanted| if wanted { "true" } else { "" };
            let (mut sets, mut partitions) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
            for (id, (count, gpu, scripted, partition)) in
                ["a", "b"].into_iter().zip(nodesets).filter_map(|(id, it)| Some((id, it?)))
            {
                sets.push(json!({
                "id": id, "staticNodeCount": count, "computeId": if gpu { "gpu" } else { "cpu" },
                "storageConfigs": mounts, "computeInstance": {"startupScript": script(scripted)},
            }));
                partitions.entry(["x", "y"][partition]).or_default().push(id);
            }
            slurm["nodeSets"] = json!(sets);
            slurm["defaultPartition"] = json!(partitions.keys().next());
            slurm["partitions"] =
                partitions.iter().map(|(id, sets)| json!({"id": id, "nodeSetIds": sets})).collect();
            slurm["prologBashScripts"] = json!(vec!["true"; prolog.into()]);
            slurm["loginNodes"]["count"] = json!(logins);
            slurm["loginNodes"]["startupScript"] = json!(script(login_script));
            fixtures::check(spec).unwrap()
        },
    )
}

/// A cluster reduced to what each step's contract says that it changes.
#[derive(Debug, Clone, PartialEq)]
struct Cluster {
    access: bool,
    storage: BTreeSet<ResourceName>,
    prologs: usize,
    /// By nodeset (empty for logins) and template.
    nodes: BTreeMap<(String, String), u32>,
    partitions: BTreeMap<String, Partition>,
}

impl Cluster {
    fn of(spec: &ClusterSpec) -> Self {
        let sets = spec
            .nodesets
            .iter()
            .map(|(id, set)| ((id.clone(), set.template.digest()), set.static_count));
        let logins = ((String::new(), spec.login.template.digest()), spec.login.count);
        Self {
            access: spec.has_shares(),
            storage: spec.storage.iter().map(|storage| storage.name.clone()).collect(),
            prologs: spec.prologs.len(),
            nodes: sets.chain([logins]).filter(|(_, count)| *count > 0).collect(),
            partitions: spec.partitions.clone(),
        }
    }

    fn grow(&mut self, group: &str, goal: &Self) {
        assert!(goal.storage.is_subset(&self.storage), "nodes start before their storage");
        for (key, count) in goal.nodes.iter().filter(|(key, _)| key.0 == group) {
            let present = self.nodes.entry(key.clone()).or_default();
            *present = (*present).max(*count);
        }
    }

    fn shrink(&mut self, group: &str, goal: &Self) {
        self.nodes.retain(|key, count| {
            if key.0 == group {
                *count = (*count).min(goal.nodes.get(key).copied().unwrap_or(0));
            }
            *count > 0
        });
    }

    /// Moves one step's part of the cluster towards `goal`.
    fn apply(&mut self, action: &Action, goal: &Self, undoing: bool) {
        match action {
            Action::CreatePrivateServiceAccess => self.access = !undoing,
            Action::DeletePrivateServiceAccess => self.access = false,
            Action::CreateStorage(name) if !undoing => assert!(self.storage.insert(name.clone())),
            Action::CreateStorage(name) | Action::DeleteStorage(name) => {
                assert!(self.storage.remove(name))
            }
            Action::UpdateOrchestrator { .. } => self.prologs = goal.prologs,
            Action::CreateNodeset(_) | Action::UpdateNodeset(_) | Action::UpdateLoginNodes => {
                let group = if let Action::CreateNodeset(id) | Action::UpdateNodeset(id) = action {
                    id
                } else {
                    ""
                };
                self.grow(group, goal);
                if undoing {
                    self.shrink(group, goal);
                }
            }
            Action::RemoveNodes { nodeset, .. } => self.shrink(nodeset, goal),
            Action::RemoveLoginNodes => self.shrink("", goal),
            Action::CreatePartitions(ids)
            | Action::UpdatePartitions(ids)
            | Action::RemovePartitions(ids) => {
                self.partitions.retain(|id, _| !ids.contains(id));
                self.partitions
                    .extend(goal.partitions.clone().into_iter().filter(|(id, _)| ids.contains(id)));
            }
            Action::CheckHealth | Action::DrainNodes { .. } | Action::DrainPartitions(_) => {}
            other => panic!("{other:?} has no place in an update"),
        }
    }
}

fn plan(a: &ClusterSpec, b: &ClusterSpec) -> Vec<Step> {
    let mut before = Layout::default();
    before.declare(a, &Default::default());
    let mut after = before.clone();
    after.declare(b, &Default::default());
    update(
        a,
        b,
        &Situation {
            restart: after.restart_digest() != before.restart_digest(),
            ..Situation::default()
        },
    )
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(500) })]

    #[test]
    fn a_plan_leads_to_its_spec_and_back(a in specs(), b in specs()) {
        prop_assert_eq!(plan(&a, &a), []);
        let (steps, start, goal) = (plan(&a, &b), Cluster::of(&a), Cluster::of(&b));
        let mut cluster = start.clone();
        for (done, step) in steps.iter().enumerate() {
            cluster.apply(&step.action, &goal, false);
            if !step.irreversible {
                prop_assert!(start.nodes.iter().all(|(key, count)| cluster.nodes[key] >= *count), "capacity fell early");
                let mut undone = cluster.clone();
                steps[..=done].iter().rev().for_each(|step| undone.apply(&step.action, &start, true));
                prop_assert_eq!(&undone, &start);
            }
        }
        prop_assert_eq!(cluster, goal);
    }
}

#[test]
fn a_change_that_means_nothing_has_no_steps() {
    let mut renamed = fixtures::json().to_string().replace("\"id\":\"data\"", "\"id\":\"bulk\"");
    renamed = renamed.replace("\"data\":{", "\"bulk\":{").replace("\"/home\"", "\"/home/\"");
    let mut renamed: serde_json::Value = serde_json::from_str(&renamed).unwrap();
    renamed["orchestrator"]["slurm"]["nodeSets"].as_array_mut().unwrap().reverse();
    renamed["labels"] = json!({"new": "label"});
    assert_eq!(plan(&fixtures::spec(), &fixtures::check(renamed).unwrap()), []);
}
