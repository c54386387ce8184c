//! Fetches the plan for a cluster change, and formats it.

use std::collections::BTreeMap;

use anyhow::Result;

use super::client::Client;
use super::diff;
use super::output::{confirm, id, note};
use super::spec::Spec;
use crate::pb::muster::{Drift, JobSummary, Plan, PlanClusterRequest, plan::Upgrade};
use crate::words::{count, some_of};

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

/// Shows the plan, and asks before it destroys anything.
pub fn approve(client: &Client, plan: &Plan) -> Result<()> {
    note(show(plan).trim_end());
    require_room(plan)?;
    if destroys(plan) && !client.global.yes { confirm("Go ahead?") } else { Ok(()) }
}

pub fn destroys(plan: &Plan) -> bool {
    plan.steps.iter().any(|step| step.irreversible)
        || !plan.stranded_jobs.is_empty()
        || !plan.drift_lost_in_restart.is_empty()
        || plan.placements.iter().any(|it| it.evictions > 0)
}

pub fn changes(plan: &Plan) -> bool {
    !plan.differences.is_empty() || !plan.steps.is_empty()
}

fn describe_upgrade(upgrade: &Upgrade) -> [String; 3] {
    let Upgrade { release_before, release_after, last_reversible_step } = upgrade;
    let known = |release: &str, otherwise: &str| {
        if release.is_empty() { otherwise } else { release }.to_owned()
    };
    let (before, after) =
        (known(release_before, "its present release"), known(release_after, "the image's release"));
    [
        format!(
            "Slurm goes from {before} to {after}. Running jobs go on, and commands wait for some seconds."
        ),
        format!(
            "The commit point comes after {last_reversible_step}. Until then, a failure restores the cluster."
        ),
        "Past it, Slurm cannot go back to an older release.".into(),
    ]
}

pub fn show(plan: &Plan) -> String {
    let differences = match changes(plan) {
        true => diff::show(&plan.differences),
        false => "Nothing would change.\n".into(),
    };
    let steps = plan.steps.iter().map(|step| {
        format!("{}{}", step.id, if step.irreversible { " (cannot be undone)" } else { "" })
    });
    let steps = steps.chain(
        (plan.restarts_controller && plan.upgrade.is_none())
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
    let evicted = plan.placements.iter().flat_map(|placement| &placement.evicted).map(|it| {
        match &*it.cluster {
            "" => format!("hold {} of project {}, on {}", it.subject, it.project, it.host),
            cluster => format!(
                "{} of cluster {} in project {}, on {}",
                it.subject,
                id(cluster),
                it.project,
                it.host
            ),
        }
    });
    let drift = |all: &[Drift]| Vec::from_iter(all.iter().map(Drift::to_string));
    let mut staying = plan.drift.clone();
    staying.retain(|it| !plan.drift_lost_in_restart.contains(it));
    let unknown =
        Some(plan.drift_error.clone()).filter(|why| !why.is_empty() && plan.degraded.is_empty());
    let sections: [(&str, Vec<String>); 16] = [
        ("Steps", steps.collect()),
        (
            "The controller gets the new image",
            plan.upgrade.iter().flat_map(describe_upgrade).collect(),
        ),
        ("New nodes", placements.collect()),
        ("Evicted, with their jobs", evicted.collect()),
        (
            "Nodes that go, with their boot disks",
            plan.removed_nodes.chunks(6).map(|row| row.join(" ")).collect(),
        ),
        ("Jobs to wait for", plan.awaited_jobs.iter().map(job).collect()),
        ("Jobs that would be stranded", plan.stranded_jobs.iter().map(job).collect()),
        ("Removed from the accounting", plan.removed_accounts.clone()),
        (
            "Jobs that keep those until they have ended",
            plan.jobs_of_removed_accounts.iter().map(job).collect(),
        ),
        ("Slurm reservations that would lose nodes", plan.stranded_reservations.clone()),
        ("Not found, so the rehearsal makes an empty stand-in", plan.stand_ins.clone()),
        ("Storage that goes to the trash", plan.trashed_storage.clone()),
        ("Drift that the restart of slurmctld reverts", drift(&plan.drift_lost_in_restart)),
        ("Drift, which stays unless it is reverted", drift(&staying)),
        ("The drift is not known", Vec::from_iter(unknown)),
        ("Warnings", plan.warnings.clone()),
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
    warning + &differences + &filled.collect::<String>()
}
