//! Which steps a change takes, and in what order. Pure.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

mod update;

pub use update::{Situation, update};

use super::Step;
use crate::cluster::{ClusterSpec, ResourceKind, ResourceName};

/// What a step does. It is stored, so variants are only ever added.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    CreateNetwork(ResourceName),
    CreatePrivateServiceAccess,
    CreateStorage(ResourceName),
    CreateOrchestrator,
    CreateNodeset(String),
    CreatePartitions(Vec<String>),
    CreateLoginNodes,
    CheckHealth,
    UpdateOrchestrator {
        restart: bool,
    },
    UpdateNodeset(String),
    UpdatePartitions(Vec<String>),
    UpdateLoginNodes,
    DrainPartitions(Vec<String>),
    /// `all` says whether the nodeset itself goes.
    DrainNodes {
        nodeset: String,
        all: bool,
    },
    RemovePartitions(Vec<String>),
    RemoveNodes {
        nodeset: String,
        all: bool,
    },
    RemoveLoginNodes,
    // Unlike the three removals above, the next three end jobs.
    DeletePartitions(Vec<String>),
    DeleteLoginNodes,
    DeleteNodeset(String),
    DeleteOrchestrator,
    DeleteStorage(ResourceName),
    DeletePrivateServiceAccess,
    DeleteNetwork(ResourceName),
}

impl Action {
    /// The name that Cluster Director gives this kind of step.
    pub fn kind(&self) -> &'static str {
        let by_storage =
            |name: &ResourceName, [filestore, lustre, bucket]: [&'static str; 3]| match name.kind {
                ResourceKind::Filestore => filestore,
                ResourceKind::Lustre => lustre,
                _ => bucket,
            };
        match self {
            Self::CreateNetwork(_) => "create_network",
            Self::CreatePrivateServiceAccess => "create_private_service_access",
            Self::CreateStorage(name) => by_storage(
                name,
                ["create_filestore_instance", "create_lustre_instance", "create_storage_bucket"],
            ),
            Self::CreateOrchestrator => "create_orchestrator",
            Self::CreateNodeset(_) => "create_nodeset",
            Self::CreatePartitions(_) => "create_partition",
            Self::CreateLoginNodes => "create_login_node",
            Self::CheckHealth => "check_cluster_health",
            Self::UpdateOrchestrator { .. } => "update_orchestrator",
            Self::UpdatePartitions(_) => "update_partition",
            Self::UpdateLoginNodes => "update_login_node",
            Self::UpdateNodeset(_)
            | Self::DrainNodes { all: false, .. }
            | Self::RemoveNodes { all: false, .. } => "update_nodeset",
            Self::DeletePartitions(_) | Self::DrainPartitions(_) | Self::RemovePartitions(_) => {
                "delete_partition"
            }
            Self::DeleteLoginNodes | Self::RemoveLoginNodes => "delete_login_node",
            Self::DeleteNodeset(_) | Self::DrainNodes { .. } | Self::RemoveNodes { .. } => {
                "delete_nodeset"
            }
            Self::DeleteOrchestrator => "delete_orchestrator",
            Self::DeleteStorage(name) => by_storage(
                name,
                ["delete_filestore_instance", "delete_lustre_instance", "delete_storage_bucket"],
            ),
            Self::DeletePrivateServiceAccess => "delete_private_service_access",
            Self::DeleteNetwork(_) => "delete_network",
        }
    }

    fn id(&self) -> String {
        let kind = self.kind().replace('_', "-");
        match self {
            Self::CreateStorage(name) | Self::DeleteStorage(name) => {
                format!("{kind}/{}", name.id())
            }
            Self::CreateNodeset(id) | Self::UpdateNodeset(id) | Self::DeleteNodeset(id) => {
                format!("{kind}/{id}")
            }
            Self::DrainNodes { nodeset, .. } => format!("drain-nodes/{nodeset}"),
            Self::RemoveNodes { nodeset, .. } => format!("remove-nodes/{nodeset}"),
            Self::DrainPartitions(_) => "drain-partition".into(),
            _ => kind,
        }
    }
}

/// What a cluster is recorded to have. A delete works from this, and never from the spec.
#[derive(Debug, Clone, Default)]
pub struct Holdings {
    pub resources: Vec<ResourceName>,
    /// Whether it may have been granted, which happens before any share is recorded.
    pub share_access: bool,
    pub nodesets: BTreeSet<String>,
    pub partitions: Vec<String>,
}

/// Every step can be undone, so the commit point is the end.
pub fn create(spec: &ClusterSpec) -> Vec<Step> {
    let mut plan = Builder::default();
    let network = plan.add(Action::CreateNetwork(spec.network.name.clone()), []);
    let access = spec.has_shares().then(|| plan.add(Action::CreatePrivateServiceAccess, []));
    let mut ground = Vec::new();
    for storage in &spec.storage {
        let after = access.filter(|_| storage.name.kind.is_share());
        ground.push(plan.add(Action::CreateStorage(storage.name.clone()), after));
    }
    // A slurmd that starts before slurmctld listens waits a second before it tries again.
    ground.push(plan.add(Action::CreateOrchestrator, [network]));
    let nodesets =
        spec.nodesets.keys().map(|id| plan.add(Action::CreateNodeset(id.clone()), ground.clone()));
    let mut all: Vec<usize> = nodesets.collect();
    if !spec.partitions.is_empty() {
        all = vec![
            plan.add(Action::CreatePartitions(spec.partitions.keys().cloned().collect()), all),
        ];
    }
    all.push(plan.add(Action::CreateLoginNodes, ground));
    plan.add(Action::CheckHealth, all);
    plan.steps
}

/// Nothing is undone, so the commit point is the start.
pub fn delete(holdings: &Holdings) -> Vec<Step> {
    let mut plan = Builder { irreversible: true, ..Builder::default() };
    let partitions = (!holdings.partitions.is_empty())
        .then(|| plan.add(Action::DeletePartitions(holdings.partitions.clone()), []));
    let mut nodes = vec![plan.add(Action::DeleteLoginNodes, partitions)];
    nodes.extend(
        holdings.nodesets.iter().map(|id| plan.add(Action::DeleteNodeset(id.clone()), partitions)),
    );
    let orchestrator = plan.add(Action::DeleteOrchestrator, nodes);

    let storage = holdings.resources.iter().filter(|name| name.kind.is_storage());
    let mut storage: Vec<_> =
        storage.map(|name| plan.add(Action::DeleteStorage(name.clone()), [orchestrator])).collect();
    if holdings.share_access {
        storage.push(orchestrator);
        plan.add(Action::DeletePrivateServiceAccess, storage);
    }
    for network in holdings.resources.iter().filter(|name| name.kind == ResourceKind::Network) {
        plan.add(Action::DeleteNetwork(network.clone()), [orchestrator]);
    }
    plan.steps
}

#[derive(Default)]
struct Builder {
    steps: Vec<Step>,
    irreversible: bool,
}

impl Builder {
    fn add(&mut self, action: Action, after: impl IntoIterator<Item = usize>) -> usize {
        let (mut id, index) = (action.id(), self.steps.len());
        // Shares in different places may have the same id.
        if self.steps.iter().any(|step| step.id == id) {
            id = format!("{id}.{index}");
        }
        self.steps.push(Step::new(id, action, after.into_iter().collect(), self.irreversible));
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::fixtures;

    fn outline(steps: &[Step]) -> String {
        let line = |step: &Step| {
            let after: Vec<&str> =
                step.after.iter().map(|index| steps[*index].id.as_str()).collect();
            format!("{} <- [{}]\n", step.id, after.join(", "))
        };
        steps.iter().map(line).collect()
    }

    #[test]
    fn create_and_delete() {
        let spec = fixtures::spec();
        let holdings = Holdings {
            resources: spec.storage.iter().chain([&spec.network]).map(|r| r.name.clone()).collect(),
            share_access: true,
            nodesets: spec.nodesets.keys().cloned().collect(),
            partitions: spec.partitions.keys().cloned().collect(),
        };
        insta::assert_snapshot!(outline(&create(&spec)) + "\n" + &outline(&delete(&holdings)));
    }
}
