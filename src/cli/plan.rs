//! Asking for a plan, and showing it.

use std::collections::BTreeMap;

use anyhow::Result;

use super::client::Client;
use super::cluster::Spec;
use crate::pb::muster::{JobSummary, Plan, PlanClusterRequest};
use crate::words::{clip, count, some_of};

pub async fn fetch(client: &Client, spec: &Spec) -> Result<Plan> {
    let request =
        spec.request(PlanClusterRequest { cluster: Some(spec.cluster.clone()), update_mask: None });
    Ok(client.changes().plan_cluster(request).await?.into_inner())
}

pub fn destroys(plan: &Plan) -> bool {
    plan.steps.iter().any(|step| step.irreversible)
}

pub fn show(plan: &Plan) -> String {
    if plan.differences.is_empty() && plan.steps.is_empty() {
        return "Nothing would change.\n".into();
    }
    let differences =
        plan.differences.iter().map(|it| match (clip(&it.before, 100), clip(&it.after, 100)) {
            (before, after) if before.is_empty() => format!("+ {} = {after}", it.field),
            (before, after) if after.is_empty() => format!("- {} = {before}", it.field),
            (before, after) => format!("~ {}: {before} -> {after}", it.field),
        });
    let steps = plan.steps.iter().map(|step| {
        let restarts = plan.restarts_controller && step.r#type == "update_orchestrator";
        let note = match (step.irreversible, restarts) {
            (true, _) => " (cannot be undone)",
            (_, true) => " (pauses scheduling, and restarts slurmctld)",
            _ => "",
        };
        format!("{}{note}", step.id)
    });
    let placements = plan.placements.iter().map(|placement| {
        let mut by_host: BTreeMap<&str, usize> = BTreeMap::new();
        placement.hosts.iter().for_each(|host| *by_host.entry(host).or_default() += 1);
        let hosts = some_of(
            by_host.into_iter().map(|(host, nodes)| format!("{} on {host}", count(nodes, "node"))),
        );
        let manner = if placement.one_at_a_time { ", one at a time as old nodes go" } else { "" };
        format!("{}: {hosts}{manner}{}", placement.group, placement.refusal.replace('\n', "\n  "))
    });
    let job = |job: &JobSummary| {
        format!("{} ({}, {}) {}", job.id, job.user, job.state.to_lowercase(), job.reason)
    };
    let sections: [(&str, Vec<String>); 7] = [
        ("Differences", differences.collect()),
        ("Steps", steps.collect()),
        ("New nodes", placements.collect()),
        (
            "Nodes that go, with their boot disks",
            plan.removed_nodes.chunks(6).map(|row| row.join(" ")).collect(),
        ),
        ("Jobs to wait for", plan.awaited_jobs.iter().map(job).collect()),
        ("Jobs that would be stranded", plan.stranded_jobs.iter().map(job).collect()),
        ("Storage that goes to the trash", plan.trashed_storage.clone()),
    ];
    let filled = sections.into_iter().filter(|(_, lines)| !lines.is_empty());
    let warning = if plan.degraded {
        "The last operation ended halfway, so every part is looked over.\n"
    } else {
        ""
    };
    let filled = filled.map(|(heading, lines)| format!("{heading}:\n  {}\n", lines.join("\n  ")));
    warning.to_owned() + &filled.collect::<String>()
}
