//! Which function does each kind of step, and which undoes it.

use std::sync::Arc;

use super::context::Context;
use super::{
    accounts, canary, group, network, orchestrator, partition, settings, storage, upgrade,
};
use crate::cluster::ClusterSpec;
use crate::error::{Kind, Result};
use crate::operation::{Action, Operation, StepContext, Steps};
use crate::reconcile::{ClusterTask, Group, Reconcilers, SURVEY_TIMEOUT, Wishes};
use crate::storage::{claims, release};
use crate::store::clusters;

pub struct ClusterSteps {
    pub reconcilers: Arc<Reconcilers>,
    /// Stores the cluster's jobs and their usage, which a delete does while Slurm still has them.
    pub archive_jobs: ClusterTask,
}

impl ClusterSteps {
    async fn open<'a>(&'a self, step: &'a StepContext) -> Result<Context<'a>> {
        let (reconcilers, epoch) = (&*self.reconcilers, &step.epoch);
        let cluster = clusters::get(reconcilers.ports.store.read(), &epoch.cluster).await?;
        Ok(Context {
            step,
            ports: &reconcilers.ports,
            wishes: Wishes { reconcilers, epoch },
            cluster,
        })
    }
}

#[async_trait::async_trait]
impl Steps for ClusterSteps {
    async fn run(&self, action: &Action, step: &StepContext) -> Result<String> {
        let cx = &self.open(step).await?;
        // The steps of a delete never read the spec, so a cluster with a damaged one can still go.
        let spec = || cx.cluster.wanted_spec();
        let nodeset = |id: &String| Group::Nodeset(id.clone());
        match action {
            Action::CreateNetwork(_) => network::create(cx, &spec()?).await,
            Action::DeleteNetwork(name) => network::delete(cx, name).await,
            Action::CreatePrivateServiceAccess => storage::grant_access(cx).await,
            Action::DeletePrivateServiceAccess => {
                release::revoke_access(&cx.ports.storage, cx.epoch()).await
            }
            Action::CreateStorage(name) => storage::create(cx, &spec()?, name).await,
            Action::DeleteStorage(name) => storage::delete(cx, name).await,
            Action::CreateOrchestrator => orchestrator::create(cx, &spec()?).await,
            Action::UpdateOrchestrator { .. } => {
                orchestrator::update(cx, &cx.cluster.cluster_spec()?, &spec()?).await
            }
            Action::DeleteOrchestrator => {
                let _ =
                    tokio::time::timeout(SURVEY_TIMEOUT, (self.archive_jobs)(&cx.cluster)).await;
                orchestrator::delete(cx).await
            }
            Action::CreatePartitions(ids) | Action::UpdatePartitions(ids) => {
                let spec = spec()?;
                settings::check(cx, &spec).await?;
                let said = partition::set(cx, &spec, ids).await?;
                settings::read_back(cx, &spec).await.map(|()| said)
            }
            Action::DrainPartitions(ids) => partition::drain(cx, &spec()?, ids).await,
            Action::RemovePartitions(ids) => partition::remove_empty(cx, ids).await,
            Action::DeletePartitions(ids) => partition::delete(cx, ids).await,
            Action::CreateNodeset(id) => group::grow(cx, &spec()?, nodeset(id)).await,
            Action::UpdateNodeset(id) => {
                let spec = spec()?;
                if spec.nodesets.get(id).is_some_and(|it| it.static_count + it.dynamic_count > 0) {
                    canary::try_canary(cx, &spec, id).await?;
                }
                group::grow(cx, &spec, nodeset(id)).await
            }
            Action::TryImage => upgrade::try_image(cx, &spec()?).await,
            Action::TryCanary(id) => canary::try_canary(cx, &spec()?, id).await,
            Action::CopyState => upgrade::copy_state(cx, &spec()?).await,
            Action::UpgradeSlurmdbd => upgrade::slurmdbd(cx, &spec()?).await,
            Action::UpgradeSlurmctld => upgrade::slurmctld(cx, &spec()?).await,
            Action::OpenController => upgrade::open_controller(cx, &spec()?).await,
            Action::UpdateAccounts => accounts::add(cx, &spec()?).await,
            Action::RemoveAccounts => accounts::set(cx, &spec()?).await,
            Action::CreateLoginNodes | Action::UpdateLoginNodes => {
                group::grow(cx, &spec()?, Group::Login).await
            }
            Action::CheckHealth => {
                let spec = spec()?;
                let said = group::check_health(cx, &spec).await?;
                settings::require_programs(cx, &spec).await.map(|()| said)
            }
            Action::DrainNodes { nodeset: id, .. } => group::drain(cx, &spec()?, nodeset(id)).await,
            Action::RemoveNodes { nodeset: id, .. } => {
                group::remove(cx, &spec()?, nodeset(id)).await
            }
            Action::RemoveLoginNodes => group::remove(cx, &spec()?, Group::Login).await,
            Action::DeleteNodeset(id) => group::destroy(cx, Some(nodeset(id))).await,
            Action::DeleteLoginNodes => group::destroy(cx, Some(Group::Login)).await,
        }
    }

    async fn undo(&self, action: &Action, step: &StepContext) -> Result<()> {
        let cx = &self.open(step).await?;
        let is_update = cx.cluster.pending_model.is_some();
        let opposite = match action.clone() {
            Action::CreateNetwork(name) => Action::DeleteNetwork(name),
            Action::CreatePrivateServiceAccess => Action::DeletePrivateServiceAccess,
            Action::CreateStorage(name) => {
                storage::undo_create(cx, &cx.cluster.wanted_spec()?, &name).await?;
                // Nothing would release it later. Damaged nodes go only with the controller.
                if !is_update && claims::held(&cx.ports.storage, cx.epoch(), &name).await?.is_some()
                {
                    return Err(Kind::Unavailable.because(format!("nodes still mount {name}")));
                }
                return Ok(());
            }
            _ if is_update => return undo_update(cx, &cx.cluster.cluster_spec()?, action).await,
            Action::CreateOrchestrator => Action::DeleteOrchestrator,
            Action::CreateNodeset(id) => Action::DeleteNodeset(id),
            Action::CreatePartitions(ids) => Action::DeletePartitions(ids),
            Action::CreateLoginNodes => Action::DeleteLoginNodes,
            _ => return Ok(()),
        };
        self.run(&opposite, step).await.map(drop)
    }

    async fn ended(&self, operation: &Operation) {
        self.reconcilers.wake(&operation.record.cluster).await;
    }
}

/// Goes back by storing the `old` spec's targets. Jobs that began meanwhile are spared.
async fn undo_update(cx: &Context<'_>, old: &ClusterSpec, action: &Action) -> Result<()> {
    match action {
        Action::UpdateOrchestrator { restart } => orchestrator::restore(cx, old, *restart).await,
        Action::CreatePartitions(ids)
        | Action::UpdatePartitions(ids)
        | Action::DrainPartitions(ids) => {
            partition::set(cx, old, ids).await?;
            partition::remove_empty(cx, ids).await.map(drop)
        }
        Action::TryImage => {
            upgrade::go_back(cx, old).await?;
            group::restore(cx, old, Group::Login).await
        }
        Action::CopyState | Action::UpgradeSlurmdbd | Action::UpgradeSlurmctld => {
            upgrade::go_back(cx, old).await
        }
        Action::UpdateAccounts => accounts::restore(cx, old).await,
        Action::CreateNodeset(id) | Action::UpdateNodeset(id) | Action::TryCanary(id) => {
            group::restore(cx, old, Group::Nodeset(id.clone())).await
        }
        Action::UpdateLoginNodes => group::restore(cx, old, Group::Login).await,
        Action::DrainNodes { nodeset, .. } => {
            group::cancel_drain(cx, old, Group::Nodeset(nodeset.clone())).await
        }
        // A check makes nothing, and the rest come after the commit point.
        _ => Ok(()),
    }
}
