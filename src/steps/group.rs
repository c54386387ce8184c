//! The steps for groups of nodes. Each stores the group's target at one stage, and waits for it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::context::Context;
use crate::cluster::ClusterSpec;
use crate::error::{Kind, Result};
use crate::operation::{Action, Operation, StepState};
use crate::reconcile::{Group, Stage, Standing, Status, Target, store_wish};
use crate::store::nodes::{self, NodeRole, Phase};
use crate::words::{count, period, some_of};

const FLEX_START_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);

/// Gives the group its count of joined nodes of the spec's template.
pub async fn grow(cx: &Context<'_>, spec: &ClusterSpec, group: Group) -> Result<String> {
    let target = Target::of(spec, group, Stage::Start);
    let status = reach(cx, &target, spec.drain_timeout).await?;
    let mut nodes = target.group.members(&status.records.nodes);
    nodes.retain(|node| target.is_current(node) && !node.dynamic);
    let hosts: BTreeSet<&str> = nodes.iter().map(|node| node.host.as_str()).collect();
    Ok(match nodes.len() {
        0 if target.count == 0 => "no static nodes".into(),
        0 => "every node is busy, and there is no room for more".into(),
        up => format!("{} on {}", count(up, "node"), some_of(hosts)),
    })
}

/// Has the joined nodes of every group checked and opened to users, and the login nodes checked.
pub async fn check_health(cx: &Context<'_>, spec: &ClusterSpec) -> Result<String> {
    let nodes = cx.records().await?.nodes;
    let joined = Vec::from_iter(nodes.iter().filter(|node| node.phase == Phase::Joined));
    let mut groups: BTreeSet<Group> = joined.iter().map(|node| Group::of(node)).collect();
    groups.insert(Group::Login);
    let store = cx.wishes.store(|state| {
        let started = state.targets.values().filter(|target| target.stage.reports_failures());
        groups.extend(started.map(|target| target.group.clone()));
        for group in &groups {
            let stored = state.targets.get(group).cloned();
            let target = stored.unwrap_or_else(|| Target::of(spec, group.clone(), Stage::Check));
            state.set_target(Target { stage: Stage::Check, ..target });
        }
    });
    store.await?;
    let direct_checks = cx
        .until(|status| {
            let standings = groups.iter().filter_map(|group| status.report.groups.get(group));
            for standing in standings {
                match standing {
                    Standing::Failed(error) => return Some(Err(error.clone())),
                    Standing::Working(text) if !text.is_empty() => cx.step.report(text.clone()),
                    _ => {}
                }
            }
            let is_checked =
                !status.records.targets.values().any(|target| target.stage == Stage::Check);
            let is_done =
                is_checked && status.report.is_in_sync && status.report.are_users_enrolled;
            status
                .report
                .accounting_error
                .clone()
                .map(Err)
                .or(is_done.then(|| Ok(status.report.direct_checks.clone())))
        })
        .await?;
    let computes = Vec::from_iter(joined.iter().filter(|node| node.role == NodeRole::Compute));
    let reasons = Vec::from_iter(computes.iter().filter_map(|node| direct_checks.get(&node.id)));
    let by_job = Some(computes.len() - reasons.len()).filter(|nodes| *nodes > 0);
    let by_job = by_job.map(|nodes| format!("a job ran on {}", count(nodes, "node")));
    let directly = reasons
        .first()
        .map(|why| format!("checked {} without a job, since {why}", count(reasons.len(), "node")));
    Ok(by_job.into_iter().chain(directly).reduce(|a, b| format!("{a}; {b}")).unwrap_or(
        "no job ran, as there is no new static node; the controller and the logins work".into(),
    ))
}

/// Idle nodes are chosen first, so there is often nothing to wait for.
pub async fn drain(cx: &Context<'_>, spec: &ClusterSpec, group: Group) -> Result<String> {
    let target = Target::of(spec, group, Stage::Drain);
    let status = reach(cx, &target, spec.drain_timeout).await?;
    Ok(format!("{} closed to new jobs", count(lingering(&status, &target.group).len(), "node")))
}

pub async fn remove(cx: &Context<'_>, spec: &ClusterSpec, group: Group) -> Result<String> {
    let (target, before) = (Target::of(spec, group, Stage::Settle), cx.records().await?.nodes);
    let status = reach(cx, &target, Duration::MAX).await?;
    let is_gone = |node: &&&nodes::Model| {
        status.records.node_named(&node.name).is_none_or(|it| it.id != node.id)
    };
    let removed = count(target.group.members(&before).iter().filter(is_gone).count(), "node");
    Ok(match lingering(&status, &target.group) {
        [] => format!("removed {removed}"),
        busy => format!("removed {removed}; to go when idle: {}", some_of(busy)),
    })
}

/// Brings the group back to the `old` spec as far as can be done now. The reconciler does the rest.
pub async fn restore(cx: &Context<'_>, old: &ClusterSpec, group: Group) -> Result<()> {
    reach(cx, &Target::of(old, group, Stage::Settle), Duration::MAX).await.map(drop)
}

pub async fn cancel_drain(cx: &Context<'_>, old: &ClusterSpec, group: Group) -> Result<()> {
    reach(cx, &Target::of(old, group, Stage::Keep), Duration::MAX).await.map(drop)
}

/// Stores the target, and waits until nothing more can be done for it now.
pub async fn reach(
    cx: &Context<'_>,
    target: &Target,
    job_timeout: Duration,
) -> Result<Arc<Status>> {
    reach_unless(cx, target, job_timeout, |_| false).await
}

/// The same, but this also returns as soon as `is_pointless` holds.
pub async fn reach_unless(
    cx: &Context<'_>,
    target: &Target,
    job_timeout: Duration,
    is_pointless: impl Fn(&Status) -> bool,
) -> Result<Arc<Status>> {
    cx.wishes.store(|state| state.set_target(target.clone())).await?;
    let is_starting = target.stage == Stage::Start;
    cx.wishes
        .until(|status| {
            let report = &status.report;
            match (status.records.secrets(), report.groups.get(&target.group)) {
                (Err(damage), _) => return Some(Err(damage)),
                _ if is_pointless(status) => return Some(Ok(status.clone())),
                (_, Some(Standing::Failed(error))) => return Some(Err(error.clone())),
                (_, Some(Standing::AwaitsJobs { jobs, place })) => {
                    return cx.wait_for_jobs(jobs, place, job_timeout);
                }
                (_, Some(Standing::AwaitsRoom(_)))
                    if is_starting && cx.step.elapsed() > FLEX_START_WAIT =>
                {
                    return Some(Err(Kind::Deadline
                        .because(format!("no room came within {}", period(FLEX_START_WAIT)))));
                }
                (_, Some(Standing::AwaitsRoom(text))) if is_starting => {
                    cx.step.report(text.clone())
                }
                (_, Some(Standing::Working(text))) if !text.is_empty() => {
                    cx.step.report(text.clone())
                }
                (_, Some(Standing::Working(_) | Standing::Unknown)) => {}
                // A file that cannot be written must not keep a step from taking nodes back or away.
                _ if report.refusal.is_some() && !is_starting => return Some(Ok(status.clone())),
                _ if report.is_in_sync => return Some(Ok(status.clone())),
                _ => {}
            }
            // A node's own failure says more, so it is waited for while the node is still booting.
            let is_booting = target
                .group
                .members(&status.records.nodes)
                .iter()
                .any(|it| it.phase == Phase::Placed);
            report
                .refusal
                .clone()
                .filter(|_| is_starting && (!is_booting || status.records.needs_restart()))
                .map(Err)
        })
        .await
}

fn lingering<'a>(status: &'a Status, group: &Group) -> &'a [String] {
    match status.report.groups.get(group) {
        Some(Standing::Done { lingering }) => lingering,
        _ => &[],
    }
}

/// Ends the nodes of a group, or all nodes, with their jobs, since the whole cluster is going.
/// It needs none of the records that may be damaged.
pub async fn destroy(cx: &Context<'_>, group: Option<Group>) -> Result<String> {
    let (tx, uid) = (cx.wishes.begin().await?, &cx.cluster.uid);
    let ids = nodes::ids_in(&*tx, uid, group.as_ref().map(Group::role_and_nodeset)).await?;
    nodes::set_phase(&tx, &Vec::from_iter(ids.iter().map(String::as_str)), Phase::Stopping).await?;
    let is_going = |other: &Group| group.as_ref().is_none_or(|group| group == other);
    match store_wish(&tx, uid, |state| state.targets.retain(|group, _| !is_going(group))).await {
        Err(error) if error.kind != Kind::Damaged => return Err(error),
        _ => tx.commit().await?,
    }
    let going = BTreeSet::from_iter(&ids);
    cx.wishes
        .until(|status| match status.records.nodes.iter().any(|node| going.contains(&node.id)) {
            true => status.report.removal_error.clone().map(Err),
            false => Some(Ok(format!("removed {}", count(ids.len(), "node")))),
        })
        .await
}

/// The ids of the jobs that the operation's running steps are waiting for.
pub fn awaited_jobs(operation: &Operation, status: &Status) -> Vec<String> {
    let mut ids = BTreeSet::new();
    for step in operation.progress.steps.iter().filter(|step| step.state == StepState::Running) {
        let jobs = match &step.action {
            Action::DrainPartitions(_) => status.report.closing_jobs.as_ref(),
            Action::TryCanary(id)
            | Action::UpdateNodeset(id)
            | Action::DrainNodes { nodeset: id, .. } => {
                match status.report.groups.get(&Group::Nodeset(id.clone())) {
                    Some(Standing::AwaitsJobs { jobs, .. }) => Some(jobs),
                    _ => None,
                }
            }
            _ => None,
        };
        ids.extend(jobs.into_iter().flatten().map(|job| job.id.clone()));
    }
    ids.into_iter().collect()
}
