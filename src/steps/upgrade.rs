//! The steps that give the controller another image, in the order that SchedMD gives for an upgrade.
//! `reconcile/upgrade.rs` describes the stages.

use std::time::Duration;

use super::context::Context;
use super::group;
use crate::clock;
use crate::cluster::ClusterSpec;
use crate::error::{Kind, Result};
use crate::pb::agent::Command;
use crate::reconcile::{
    Group, Records, Stage, Standing, Target, Upgrade, UpgradeStage, keep_operators_settings,
};
use crate::slurm::{Layout, STATE_FOLDER, accounting};

const SEARCH_LIMIT: Duration = Duration::from_secs(60);

/// Starts one login node from the new image, which no user can reach yet, and looks at its Slurm.
pub async fn try_image(cx: &Context<'_>, spec: &ClusterSpec) -> Result<String> {
    let digest = spec.controller.digest();
    let is_earlier = |it: &Upgrade| it.goal == UpgradeStage::Back;
    cx.until(|status| {
        (!status.records.state.upgrade.as_ref().is_some_and(is_earlier)).then_some(Ok(()))
    })
    .await?;
    let records = cx.records().await?;
    let from = match records.state.slurm_version {
        known if known.is_known() => known,
        _ => cx.ports.slurm(&records)?.version("slurmctld").await?,
    };
    let upgrade = Upgrade { digest, from, goal: UpgradeStage::Try, is_copied: false };
    cx.wishes.store(|state| state.upgrade = Some(upgrade)).await?;

    let target = Target::canary(spec, Group::Login);
    let records = group::reach(cx, &target, spec.drain_timeout).await?.records.clone();
    let members = target.group.members(&records.nodes);
    let Some(node) = members.into_iter().find(|node| target.is_current(node)) else {
        // The login node would otherwise take the room that is made for a canary.
        group::restore(cx, &cx.cluster.cluster_spec()?, Group::Login).await?;
        return Ok("there is no room for another node, so the controller tries the image".into());
    };
    let slurm = cx.ports.slurm_on(&records, node)?;
    let release = slurm.version("slurmctld").await?;
    records.state.check_upgrade(&records.nodes, from, release)?;
    let for_accounting = accounting::DAEMONS.into_iter().filter(|_| spec.accounting);
    for program in ["slurmd"].into_iter().chain(for_accounting) {
        let search = Command::new(["/bin/sh", "-c", r#"command -v "$0""#, program]);
        if !cx.ports.agent(&records, node)?.run(search, SEARCH_LIMIT).await?.succeeded() {
            return Err(Kind::Precondition.because(format!("the image lacks `{program}`")));
        }
    }
    slurm.check_syntax(&Layout::of(spec).candidate_conf(&records.name)).await?;
    Ok(match release == from {
        true => format!("it has Slurm {release}, as before"),
        false => format!("it has Slurm {release}, which takes over from {from}"),
    })
}

pub async fn copy_state(cx: &Context<'_>, spec: &ClusterSpec) -> Result<String> {
    // If the controller has stopped, an earlier attempt has done this.
    let _ = keep_operators_settings(cx.ports, &cx.records().await?).await;
    reach(cx, spec, UpgradeStage::Copy).await?;
    Ok(format!("stopped the controller; the copy is in {STATE_FOLDER}/muster/before-upgrade"))
}

pub async fn slurmdbd(cx: &Context<'_>, spec: &ClusterSpec) -> Result<String> {
    reach(cx, spec, UpgradeStage::Slurmdbd)
        .await
        .map(|()| "it has taken over the accounting".into())
}

pub async fn slurmctld(cx: &Context<'_>, spec: &ClusterSpec) -> Result<String> {
    reach(cx, spec, UpgradeStage::Slurmctld)
        .await
        .map(|()| "it works with a copy of the queue".into())
}

/// The reconciler starts slurmctld as soon as it finds the new spec committed.
pub async fn open_controller(cx: &Context<'_>, spec: &ClusterSpec) -> Result<String> {
    // From here on there is no way back, so failures are retried.
    cx.wishes
        .store(|state| state.set_target(Target::of(spec, Group::Controller, Stage::Keep)))
        .await?;
    await_controller(cx).await?;
    Ok(format!("Slurm {} takes jobs", cx.records().await?.state.slurm_version))
}

/// Returns when a controller of the `old` image runs, with the state that it had before.
pub async fn go_back(cx: &Context<'_>, old: &ClusterSpec) -> Result<()> {
    let store = cx.wishes.store(|state| {
        state.abandon_upgrade();
        state.set_target(Target::of(old, Group::Controller, Stage::Keep));
    });
    store.await?;
    await_controller(cx).await
}

/// Fails if the controller keeps failing, so that the operation ends. The reconciler goes on trying.
async fn await_controller(cx: &Context<'_>) -> Result<()> {
    let began = clock::now();
    cx.wishes
        .until(|status| {
            let Records { name, state, .. } = &*status.records;
            let subjects = [name.controller(), Group::Controller.to_string()];
            let mut failures = subjects.iter().filter_map(|subject| state.failures.get(subject));
            let failure = failures.find(|it| it.is_persistent && it.last_time > began);
            match state.upgrade {
                None => Some(Ok(())),
                Some(_) => failure.map(|it| {
                    Err(Kind::Precondition
                        .because(format!("the controller does not start: {}", it.reason)))
                }),
            }
        })
        .await
}

async fn reach(cx: &Context<'_>, spec: &ClusterSpec, goal: UpgradeStage) -> Result<()> {
    let store = cx.wishes.store(|state| {
        state.upgrade.iter_mut().for_each(|upgrade| upgrade.goal = goal);
        if goal > UpgradeStage::Copy {
            state.set_target(Target::of(spec, Group::Controller, Stage::Start));
        }
    });
    store.await?;
    cx.until(|status| {
        match (&status.report.upgrade, status.report.groups.get(&Group::Controller)) {
            (Standing::Failed(error), _) | (_, Some(Standing::Failed(error))) => {
                Some(Err(error.clone()))
            }
            (Standing::Done { .. }, _) => Some(Ok(())),
            (Standing::Working(text), _) | (_, Some(Standing::Working(text))) => {
                cx.step.report(text.clone());
                None
            }
            _ => None,
        }
    })
    .await
}
