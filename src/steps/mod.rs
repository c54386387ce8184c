//! What each kind of step does. A create step is undone by the matching delete step.

mod health;
mod login;
mod network;
mod nodeset;
mod orchestrator;
mod partition;
pub mod resource;
mod storage;

use std::sync::Arc;
use std::time::Duration;

use crate::error::Result;
use crate::nodes::{Fleet, Site};
use crate::operation::{Action, StepContext, Steps};
use crate::store::clusters;
use crate::store::nodes::Model as Node;
use crate::words::{count, some_of};

pub struct ClusterSteps {
    pub fleet: Arc<Fleet>,
    pub trash_retention: Duration,
}

#[async_trait::async_trait]
impl Steps for ClusterSteps {
    async fn run(&self, action: &Action, cx: &StepContext) -> Result<String> {
        let cluster = clusters::get(self.fleet.store.read(), &cx.lease.cluster).await?;
        let site = &self.fleet.site(&cluster, cx.lease.clone());
        // Only create steps read the spec, so a cluster with a damaged one can still go.
        let spec = || cluster.cluster_spec();
        let say = &|message| cx.say(message);
        match action {
            Action::CreateNetwork(_) => network::create(site, &spec()?).await,
            Action::DeleteNetwork(name) => network::delete(site, name).await,
            Action::CreatePrivateServiceAccess => storage::grant_access(site).await,
            Action::DeletePrivateServiceAccess => storage::revoke_access(site).await,
            Action::CreateStorage(name) => storage::create(site, &spec()?, name).await,
            Action::DeleteStorage(name) => storage::delete(site, name, self.trash_retention).await,
            Action::CreateOrchestrator => orchestrator::create(site, &spec()?, say).await,
            Action::DeleteOrchestrator => orchestrator::delete(site).await,
            Action::CreateNodeset(id) => nodeset::create(site, &spec()?, id, say).await,
            Action::DeleteNodeset(id) => nodeset::delete(site, id).await,
            Action::CreatePartitions(ids) => partition::create(site, &spec()?, ids).await,
            Action::DeletePartitions(ids) => partition::delete(site, ids).await,
            Action::CreateLoginNodes => login::create(site, &spec()?, say).await,
            Action::DeleteLoginNodes => login::delete(site).await,
            Action::CheckHealth => health::check(site, say).await,
        }
    }

    async fn undo(&self, action: &Action, cx: &StepContext) -> Result<()> {
        let opposite = match action.clone() {
            Action::CreateNetwork(name) => Action::DeleteNetwork(name),
            Action::CreatePrivateServiceAccess => Action::DeletePrivateServiceAccess,
            Action::CreateStorage(name) => Action::DeleteStorage(name),
            Action::CreateOrchestrator => Action::DeleteOrchestrator,
            Action::CreateNodeset(id) => Action::DeleteNodeset(id),
            Action::CreatePartitions(ids) => Action::DeletePartitions(ids),
            Action::CreateLoginNodes => Action::DeleteLoginNodes,
            // A check makes nothing, and deletions come after the commit point.
            _ => return Ok(()),
        };
        self.run(&opposite, cx).await.map(drop)
    }

    fn forget(&self, cluster: &str) {
        self.fleet.forget(cluster);
    }
}

/// Tells watchers what a step is waiting for.
type Say<'a> = &'a (dyn Fn(String) + Sync);

/// "4 nodes on h1, h2".
fn whereabouts(nodes: &[Node]) -> String {
    let hosts: std::collections::BTreeSet<&str> =
        nodes.iter().map(|node| node.host.as_str()).collect();
    format!("{} on {}", count(nodes.len(), "node"), some_of(hosts))
}

async fn destroy_group(site: &Site, group: crate::nodes::Group<'_>) -> Result<String> {
    // If a row is damaged, the orchestrator's deletion removes the nodes by their ids.
    let members = match site.members(group).await {
        Err(error) if error.kind == crate::error::Kind::Damaged => Vec::new(),
        other => other?,
    };
    site.destroy(&members.iter().map(|node| node.id.clone()).collect::<Vec<_>>()).await?;
    Ok(format!("removed {}", count(members.len(), "node")))
}
