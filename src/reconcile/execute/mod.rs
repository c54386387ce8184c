//! Carrying out actions. Nothing here decides anything, and only the release of storage changes
//! records. Each action may be repeated, or dropped at any await.

mod accounts;
mod boot;
mod check;
mod context;
mod health_checks;
mod hooks;
mod own_job;
mod slurmctld;

pub use context::Context;

use super::action::{Action, Outcome};
use super::observe::read_slurm;
use super::state::AccountLevel;
use crate::error::Result;
use crate::slurm::{Daemons, SlurmChange};
use crate::storage::release;
use crate::wait::ProgressReporter;

pub async fn execute(
    cx: &Context,
    action: &Action,
    report: ProgressReporter<'_>,
) -> Result<Outcome> {
    let compute = &cx.ports.provider.compute;
    match action {
        Action::Launch(node) => {
            return boot::launch(cx, node, report).await.map_err(node.in_errors());
        }
        Action::Prepare { node, probes } => {
            return boot::prepare(cx, node, *probes).await.map_err(node.in_errors());
        }
        Action::StartDaemon(node) => {
            boot::start_daemon(cx, node).await.map_err(node.in_errors())?
        }
        Action::RestartSlurmd { node, .. } => {
            tracing::info!(node = node.name, "Slurm has not heard from it, so slurmd starts again");
            let agent = cx.agent(node)?;
            agent.stop_daemon("slurmd").await.map_err(node.in_errors())?;
            agent.start_daemon(Daemons::slurmd(node.dynamic)).await.map_err(node.in_errors())?;
        }
        Action::Diagnose { node, error } => return Err(cx.blame(node, error.clone()).await),
        Action::Stop(node) => compute.stop_node(&node.id).await.map_err(node.in_errors())?,
        Action::Remove(node) => compute.remove_node(&node.id).await.map_err(node.in_errors())?,
        Action::Guard { node, is_guarded } => compute.guard_node(&node.id, *is_guarded).await?,
        Action::WriteFiles { node, parts, held } => {
            let request = cx.rendering.request(node, parts, held);
            cx.agent(node)?.apply(request).await.map_err(node.in_errors())?;
        }
        Action::Check { by_job, directly, cancels_old_job } => {
            return check::check(cx, by_job, directly, *cancels_old_job, report).await;
        }
        Action::RunChecks { node, checks, occasion, .. } => {
            return health_checks::run(cx, node, checks, *occasion).await.map_err(node.in_errors());
        }
        Action::ReadSlurm(query) => {
            let view = read_slurm(&cx.ports, &cx.records, query).await?;
            return Ok(Outcome::Read(view.into()));
        }
        Action::ChangeSlurm(changes) => return change_slurm(cx, changes).await,
        Action::CheckSettings => drop(cx.slurm()?.check_syntax(&cx.rendering.slurm_conf).await?),
        Action::RestartSlurmctld => slurmctld::restart(cx).await?,
        Action::Reconfigure => cx.slurm()?.change(&SlurmChange::Reconfigure).await?,
        Action::StopSlurmctld(node) => slurmctld::stop_for_move(cx, node).await,
        Action::Upgrade(node, stage) => {
            slurmctld::upgrade(cx, node, *stage).await.map_err(node.in_errors())?
        }
        Action::GiveAccounts(wanted) => return accounts::give(cx, wanted).await,
        Action::TryHooks { node, trial } => {
            hooks::try_hooks(cx, node, trial).await.map_err(node.in_errors())?;
        }
        Action::Enrol(users) => cx.slurm()?.enrol(&cx.records.name.slurm_name(), users).await?,
        Action::SetLevel { user, level } => {
            cx.slurm()?.set_administrator(user, *level == AccountLevel::Editor).await?;
        }
        Action::ReleaseStorage { names, revokes_access } => {
            let (storage, epoch) = (&cx.ports.storage, cx.records.row.epoch());
            for name in names {
                release::release(storage, &epoch, name).await?;
            }
            if *revokes_access {
                release::revoke_access(storage, &epoch).await?;
            }
        }
    }
    Ok(Outcome::Done)
}

/// A change that Slurm refuses does not stop the others. If Slurm is away, the rest are not tried.
async fn change_slurm(cx: &Context, changes: &[SlurmChange]) -> Result<Outcome> {
    let (slurm, mut results) = (cx.slurm()?, Vec::new());
    for change in changes {
        match slurm.change(change).await {
            Err(error) if error.is_transient() => return Err(error),
            result => results.push(result),
        }
    }
    Ok(Outcome::Changed(results))
}
