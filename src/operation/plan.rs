//! Which steps a change takes, and in what order. Pure.

use std::collections::BTreeSet;

mod update;

pub use update::{Situation, update};

use super::{Action, Step};
use crate::cluster::{ClusterSpec, ResourceKind, ResourceName};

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
    let orchestrator = plan.add(Action::CreateOrchestrator, [network]);
    ground.push(orchestrator);
    let nodesets =
        spec.nodesets.keys().map(|id| plan.add(Action::CreateNodeset(id.clone()), ground.clone()));
    let mut all: Vec<usize> = nodesets.collect();
    all.extend(
        (!spec.accounts.is_empty()).then(|| plan.add(Action::UpdateAccounts, [orchestrator])),
    );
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
