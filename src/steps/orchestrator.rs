//! The controller node, the volume that holds its queue, and what slurmctld is told exists.

use std::time::Duration;

use tokio::time::timeout;

use super::context::Context;
use super::{group, settings};
use crate::cluster::{ClusterSpec, Resource};
use crate::error::{Kind, Result};
use crate::provider::Writers;
use crate::reconcile::{
    ClusterState, Group, HookTrial, Records, SURVEY_TIMEOUT, Standing, keep_operators_settings,
};
use crate::slurm::{Layout, Occupancy, QueuedJob, accounting};
use crate::storage::claims;
use crate::store::nodes::Model as Node;
use crate::words::period;

const DESTROY_WITHIN: Duration = Duration::from_secs(30);
const SAVE_WITHIN: Duration = Duration::from_secs(15);

/// Declares every nodeset before slurmctld starts, so that it need not restart for them.
pub async fn create(cx: &Context<'_>, spec: &ClusterSpec) -> Result<String> {
    create_state_volume(cx).await?;
    let declare = |state: &mut ClusterState| {
        state.slurm.declare(spec, &Occupancy::new());
        state.os_login = spec.login.os_login;
        state.loaded = Some(state.slurm.restart_digest());
    };
    cx.wishes.store(declare).await?;
    let said = group::grow(cx, spec, Group::Controller).await?;
    settings::check(cx, spec).await.map(|()| said)
}

async fn create_state_volume(cx: &Context<'_>) -> Result<()> {
    let claim = cx.claim(&Resource::new(cx.cluster.controller_state())).await?;
    cx.ports.storage.create(&claim.record, Writers::Daemons).await
}

pub async fn update(
    cx: &Context<'_>,
    current: &ClusterSpec,
    wanted: &ClusterSpec,
) -> Result<String> {
    let records = cx.records().await?;
    if records.controller().is_none() {
        // A create that ended halfway is being finished.
        create_state_volume(cx).await?;
    } else {
        if is_any_up(&records) {
            settings::check(cx, wanted).await?;
        }
        if have_other_hooks(&records.state.slurm, wanted) {
            let (prologs, epilogs) = (wanted.prologs.clone(), wanted.epilogs.clone());
            run_trial(cx, wanted, HookTrial { prologs, epilogs, ..HookTrial::default() }).await?;
        }
    }
    let records = cx.records().await?;
    // The update may be what mends a Slurm that does not answer.
    let _ = keep_operators_settings(cx.ports, &records).await;
    let (may_prune, mut restarts) = (may_prune(cx, &records).await, false);
    let store = cx.wishes.store(|state| {
        let before = state.slurm.restart_digest();
        declare(state, wanted, &records.nodes);
        // An update that failed may have left a partition whose settings break every command.
        let Layout { partitions, closing, .. } = &mut state.slurm;
        let is_leftover =
            |id: &&String| [current, wanted].iter().all(|it| !it.partitions.contains_key(*id));
        closing.extend(partitions.keys().filter(is_leftover).cloned());
        // Slots that earlier changes left go only if there is a restart anyway.
        if may_prune && state.slurm.restart_digest() != before {
            state.slurm.prune(&[current, wanted], &occupancy(&records.nodes));
        }
        restarts = state.needs_restart();
    });
    store.await?;
    if restarts {
        cx.step.report("pausing the scheduler to restart slurmctld".into());
    }
    if !cx.cluster.kept {
        group::grow(cx, current, Group::Controller).await?;
    }
    cx.until_in_sync().await?;
    settings::read_back(cx, wanted).await?;
    if records.spec.as_ref().is_some_and(|committed| committed.profile != wanted.profile) {
        run_trial(cx, wanted, HookTrial { tries_settings: true, ..HookTrial::default() }).await?;
        cx.wishes.store(|state| state.hook_trial = None).await?;
    }
    Ok(if restarts { "restarted slurmctld" } else { "no restart was needed" }.into())
}

/// `restarted` says whether the update added slots, which can then go again.
pub async fn restore(cx: &Context<'_>, old: &ClusterSpec, restarted: bool) -> Result<()> {
    let records = cx.records().await?;
    let prunes = restarted && may_prune(cx, &records).await;
    let store = cx.wishes.store(|state| {
        if prunes {
            state.slurm.prune(&[old], &occupancy(&records.nodes));
        }
        declare(state, old, &records.nodes);
    });
    store.await?;
    cx.until_in_sync().await
}

fn declare(state: &mut ClusterState, spec: &ClusterSpec, nodes: &[Node]) {
    state.hooks_changed |= have_other_hooks(&state.slurm, spec);
    state.slurm.declare(spec, &occupancy(nodes));
    state.accounts.wanted.extend(spec.accounts.clone());
    (state.os_login, state.hook_trial) = (spec.login.os_login, None);
}

/// With every node down, the new settings may be what mends the cluster. slurmctld's start checks them.
fn is_any_up(records: &Records) -> bool {
    records.nodes.iter().any(|node| node.phase.is_up())
}

fn have_other_hooks(layout: &Layout, spec: &ClusterSpec) -> bool {
    (&layout.prologs, &layout.epilogs) != (&spec.prologs, &spec.epilogs)
}

/// Has the reconciler run the trial on a node that `spec` keeps.
async fn run_trial(cx: &Context<'_>, spec: &ClusterSpec, trial: HookTrial) -> Result<()> {
    let templates = spec.nodesets.values().map(|nodeset| nodeset.template.digest()).collect();
    let trial = |generation| HookTrial { templates, generation, ..trial };
    cx.wishes.store(|state| state.hook_trial = Some(trial(state.generation))).await?;
    cx.until(|status| match &status.report.hook_trial {
        Standing::Failed(error) => Some(Err(error.clone())),
        Standing::Done { .. } => Some(Ok(())),
        _ => None,
    })
    .await
}

/// Slurm fails a waiting job that requires a node which it no longer knows. A slurmctld that is in
/// the middle of a restart has refused the very settings that are being taken back.
async fn may_prune(cx: &Context<'_>, records: &Records) -> bool {
    let names_a_node = |job: &QueuedJob| {
        (job.is_pending() && !job.required_nodes.is_empty()) || job.state == "CONFIGURING"
    };
    let jobs = async { cx.ports.slurm(records)?.jobs().await };
    records.state.loaded.is_none() || jobs.await.is_ok_and(|jobs| !jobs.iter().any(names_a_node))
}

/// The layout during a change.
pub fn layout_for(before: &Layout, wanted: &ClusterSpec, nodes: &[Node]) -> Layout {
    let mut layout = before.clone();
    layout.declare(wanted, &occupancy(nodes));
    layout
}

fn occupancy(nodes: &[Node]) -> Occupancy {
    let mut occupancy = Occupancy::new();
    for node in nodes {
        let slots = occupancy.entry(node.nodeset.clone()).or_default();
        slots.insert(node.slot as u32, node.template.clone());
    }
    occupancy
}

/// This step comes after those of all other nodes, so it removes every node that is still recorded.
pub async fn delete(cx: &Context<'_>) -> Result<String> {
    let (storage, name) = (&cx.ports.storage, cx.cluster.controller_state());
    let is_kept = claims::held(storage, cx.epoch(), &name).await?.is_some_and(|it| it.mounted);
    if is_kept {
        // Without this, an undelete finds the queue as after a crash.
        let _ = timeout(SAVE_WITHIN, stop_daemons(cx)).await;
    }
    group::destroy(cx, None).await?;
    cx.ports.provider.networks.release_cluster(&cx.cluster.uid).await?;
    let Some(state) = claims::begin_release(storage, cx.epoch(), &name).await? else {
        return Ok("removed the controller".into());
    };
    // Storage that is out of reach must not hold up the cluster. Emptying the trash tries again.
    if is_kept && timeout(DESTROY_WITHIN, storage.trash(&state)).await != Ok(Ok(false)) {
        let retention = storage.catalog.get().retention;
        claims::finish_release(storage, cx.epoch(), state, Some(retention)).await?;
        return Ok(format!(
            "removed the controller; its queue is in the trash for {}",
            period(retention)
        ));
    }
    let destroyed = timeout(DESTROY_WITHIN, storage.destroy(&state)).await;
    let kept_for = (destroyed != Ok(Ok(()))).then_some(Duration::ZERO);
    claims::finish_release(storage, cx.epoch(), state, kept_for).await?;
    Ok("removed the controller".into())
}

/// Lets slurmctld save the queue, and then slurmdbd and its database the accounting.
async fn stop_daemons(cx: &Context<'_>) -> Result<()> {
    let records = cx.records().await?;
    let Some(controller) = records.controller() else { return Ok(()) };
    let agent = cx.ports.agent(&records, controller)?;
    let status = timeout(SURVEY_TIMEOUT, agent.status()).await;
    let running =
        status.map_err(|_| Kind::Unavailable.because("the controller does not answer"))??.daemons;
    for daemon in ["slurmctld"].into_iter().chain(accounting::DAEMONS.into_iter().rev()) {
        if running.iter().any(|it| it.name == daemon) {
            agent.stop_daemon(daemon).await?;
        }
    }
    Ok(())
}
