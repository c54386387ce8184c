//! What each kind of step does, and how it is undone.

pub mod group;
mod health;
mod network;
mod orchestrator;
pub mod partition;
mod resource;
pub mod storage;

use std::sync::Arc;

pub use orchestrator::layout_for;

use crate::cluster::ClusterSpec;
use crate::error::{Kind, Result};
use crate::nodes::{Event, Fleet, Group, Patience, Site, Target};
use crate::operation::{Action, Operation, StepContext, Steps};
use crate::store::clusters;

pub struct ClusterSteps {
    pub fleet: Arc<Fleet>,
}

impl ClusterSteps {
    async fn open(&self, cx: &StepContext) -> Result<(clusters::Model, Site)> {
        let cluster = clusters::get(self.fleet.store.read(), &cx.epoch.cluster).await?;
        let site = self.fleet.site(&cluster, cx.epoch.clone());
        if !cluster.kept {
            site.keeper().stop().await;
        }
        site.settler().stop().await;
        Ok((cluster, site))
    }
}

#[async_trait::async_trait]
impl Steps for ClusterSteps {
    async fn run(&self, action: &Action, cx: &StepContext) -> Result<String> {
        let (cluster, site) = &self.open(cx).await?;
        // The steps of a delete never read the spec, so a cluster with a damaged one can still go.
        let spec = || cluster.wanted_spec();
        let say = &|message| cx.say(message);
        let patience = |spec: &ClusterSpec| {
            Patience::lasting(spec.drain_timeout.saturating_sub(cx.elapsed()), say)
        };
        match action {
            Action::CreateNetwork(_) => network::create(site, &spec()?).await,
            Action::DeleteNetwork(name) => network::delete(site, name).await,
            Action::CreatePrivateServiceAccess => storage::grant_access(site).await,
            Action::DeletePrivateServiceAccess => storage::revoke_access(site).await,
            Action::CreateStorage(name) => storage::create(site, &spec()?, name).await,
            Action::DeleteStorage(name) => storage::delete(site, name).await,
            Action::CreateOrchestrator => orchestrator::create(site, &spec()?, say).await,
            Action::UpdateOrchestrator { .. } => {
                orchestrator::update(site, &cluster.cluster_spec()?, &spec()?, say).await
            }
            Action::DeleteOrchestrator => orchestrator::delete(site).await,
            Action::CreatePartitions(ids) | Action::UpdatePartitions(ids) => {
                partition::set(site, &spec()?, ids).await
            }
            Action::DrainPartitions(ids) => partition::drain(site, ids, patience(&spec()?)).await,
            Action::RemovePartitions(ids) => partition::remove(site, ids).await,
            Action::DeletePartitions(ids) => partition::delete(site, ids).await,
            Action::CreateNodeset(id) | Action::UpdateNodeset(id) => {
                let spec = spec()?;
                group::grow(site, &Target::of(&spec, Group::Nodeset(id)), patience(&spec)).await
            }
            Action::CreateLoginNodes | Action::UpdateLoginNodes => {
                let spec = spec()?;
                group::grow(site, &Target::of(&spec, Group::Login), patience(&spec)).await
            }
            Action::DrainNodes { nodeset, .. } => {
                let spec = spec()?;
                group::drain(site, &Target::of(&spec, Group::Nodeset(nodeset)), patience(&spec))
                    .await
            }
            Action::RemoveNodes { nodeset, .. } => {
                group::remove(site, &Target::of(&spec()?, Group::Nodeset(nodeset))).await
            }
            Action::RemoveLoginNodes => {
                group::remove(site, &Target::of(&spec()?, Group::Login)).await
            }
            Action::DeleteNodeset(id) => group::destroy(site, Group::Nodeset(id)).await,
            Action::DeleteLoginNodes => group::destroy(site, Group::Login).await,
            Action::CheckHealth => health::check(site, say).await,
        }
    }

    async fn undo(&self, action: &Action, cx: &StepContext) -> Result<()> {
        let (cluster, site) = &self.open(cx).await?;
        let opposite = match action.clone() {
            Action::CreateNetwork(name) => Action::DeleteNetwork(name),
            Action::CreatePrivateServiceAccess => Action::DeletePrivateServiceAccess,
            Action::CreateStorage(name) => {
                storage::undo_create(site, &cluster.wanted_spec()?, &name, cx.start_time).await?;
                // A create leaves no keeper to release it later. Damaged nodes go with the controller.
                if cluster.pending_model.is_none() && resource::held(site, &name).await?.is_some() {
                    return Err(Kind::Unavailable.because(format!("nodes still mount {name}")));
                }
                return Ok(());
            }
            _ if cluster.pending_model.is_some() => {
                return undo_update(site, &cluster.cluster_spec()?, action, cx).await;
            }
            Action::CreateOrchestrator => Action::DeleteOrchestrator,
            Action::CreateNodeset(id) => Action::DeleteNodeset(id),
            Action::CreatePartitions(ids) => Action::DeletePartitions(ids),
            Action::CreateLoginNodes => Action::DeleteLoginNodes,
            _ => return Ok(()),
        };
        self.run(&opposite, cx).await.map(drop)
    }

    async fn ended(&self, operation: &Operation, is_gone: bool) {
        let uid = &operation.record.cluster;
        if is_gone {
            return self.fleet.forget(uid);
        }
        self.fleet.call_keeper(uid);
        if let Some(error) = &operation.progress.error
            && let Ok(cluster) = clusters::get(self.fleet.store.read(), uid).await
        {
            let event = Event::keepers("fail_operation", operation.id(), &error.message);
            self.fleet.site(&cluster, cluster.epoch()).note(event).await;
        }
    }
}

/// Goes back to the `old` spec by the moves that went forward. Jobs that began meanwhile are spared.
async fn undo_update(
    site: &Site,
    old: &ClusterSpec,
    action: &Action,
    cx: &StepContext,
) -> Result<()> {
    let say = &|message| cx.say(message);
    match action {
        Action::UpdateOrchestrator { restart } => orchestrator::restore(site, old, *restart).await,
        Action::CreatePartitions(ids)
        | Action::UpdatePartitions(ids)
        | Action::DrainPartitions(ids) => {
            partition::set(site, old, ids).await?;
            partition::remove_empty(site).await.map(drop)
        }
        Action::CreateNodeset(id) | Action::UpdateNodeset(id) => {
            group::settle(site, old, Group::Nodeset(id), say).await.map(drop)
        }
        Action::UpdateLoginNodes => group::settle(site, old, Group::Login, say).await.map(drop),
        Action::DrainNodes { nodeset, .. } => {
            site.reprieve(&Target::of(old, Group::Nodeset(nodeset))).await
        }
        // A check makes nothing, and the rest come after the commit point.
        _ => Ok(()),
    }
}
