//! Fetches the plan for a cluster change, and formats it.

use std::collections::BTreeMap;

use anyhow::Result;

use super::client::Client;
use super::spec::Spec;
use crate::pb::muster::{JobSummary, Plan, PlanClusterRequest};
use crate::words::{clip, count, some_of};

pub async fn fetch(client: &Client, spec: &Spec) -> Result<Plan> {
    let request =
        spec.request(PlanClusterRequest { cluster: Some(spec.cluster.clone()), update_mask: None });
    Ok(client.changes().plan_cluster(request).await?.into_inner())
}

pub fn require_room(plan: &Plan) -> Result<()> {
    match plan.placements.iter().find(|placement| !placement.refusal.is_empty()) {
        Some(refused) => {
            anyhow::bail!("there is no room for {}, so nothing was changed", refused.group)
        }
        None => Ok(()),
    }
}

pub fn destroys(plan: &Plan) -> bool {
    plan.steps.iter().any(|step| step.irreversible)
        || !plan.stranded_jobs.is_empty()
        || plan.placements.iter().any(|it| it.evictions > 0)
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
        format!("{}{}", step.id, if step.irreversible { " (cannot be undone)" } else { "" })
    });
    let steps = steps.chain(
        plan.restarts_controller
            .then(|| "(scheduling pauses for a moment, while slurmctld restarts)".into()),
    );
    let placements = plan.placements.iter().map(|placement| {
        let mut by_host: BTreeMap<&str, usize> = BTreeMap::new();
        placement.hosts.iter().for_each(|host| *by_host.entry(host).or_default() += 1);
        let hosts = some_of(
            by_host.into_iter().map(|(host, nodes)| format!("{} on {host}", count(nodes, "node"))),
        );
        let manner = match placement.evictions {
            _ if placement.one_at_a_time => ", one at a time as old nodes go".into(),
            _ if placement.waits_for_room => "waits for room".into(),
            0 => String::new(),
            spot => format!(", evicting {}", count(spot as usize, "spot node")),
        };
        format!("{}: {hosts}{manner}{}", placement.group, placement.refusal.replace('\n', "\n  "))
    });
    let job = |job: &JobSummary| {
        format!("{} ({}, {}) {}", job.slurm_id, job.user, job.state.to_lowercase(), job.reason)
    };
    let sections: [(&str, Vec<String>); 9] = [
        ("Differences", differences.collect()),
        ("Steps", steps.collect()),
        ("New nodes", placements.collect()),
        (
            "Nodes that go, with their boot disks",
            plan.removed_nodes.chunks(6).map(|row| row.join(" ")).collect(),
        ),
        ("Jobs to wait for", plan.awaited_jobs.iter().map(job).collect()),
        ("Jobs that would be stranded", plan.stranded_jobs.iter().map(job).collect()),
        ("Slurm reservations that would lose nodes", plan.stranded_reservations.clone()),
        ("Not found, so the rehearsal makes an empty stand-in", plan.stand_ins.clone()),
        ("Storage that goes to the trash", plan.trashed_storage.clone()),
    ];
    let filled = sections.into_iter().filter(|(_, lines)| !lines.is_empty());
    let warning = match plan.degraded.as_str() {
        "" => String::new(),
        reason => format!(
            "The cluster is degraded, so every part is looked over:\n  {}\n",
            reason.replace('\n', "\n  ")
        ),
    };
    let filled = filled.map(|(heading, lines)| format!("{heading}:\n  {}\n", lines.join("\n  ")));
    warning + &filled.collect::<String>()
}
