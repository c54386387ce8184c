//! What is wrong with a cluster.

use std::collections::BTreeMap;

use super::Control;
use crate::cluster::ClusterName;
use crate::error::Result;
use crate::nodes::{Group, Site, Target};
use crate::pb::muster::ClusterHealth;
use crate::pb::muster::cluster_health::{Problem, State};
use crate::store::clusters;
use crate::store::nodes::NodeRole;
use crate::words::{count, some_of};

impl Control {
    /// Observed now.
    pub async fn health(&self, name: &ClusterName) -> Result<ClusterHealth> {
        let site = self.site(name).await?;
        let cluster = clusters::get(site.db(), site.uid()).await?;
        let reports = self.list_nodes(name, "", usize::MAX).await?;
        let mut problems: BTreeMap<String, Vec<String>> = BTreeMap::new();
        let mut add = |subject: &str, problem: String| {
            problems.entry(problem).or_default().push(subject.into())
        };

        cluster.degraded.iter().for_each(|reason| add("cluster", reason.clone()));
        for (subject, trouble) in
            site.desired().await?.troubles.iter().filter(|(_, it)| it.is_final)
        {
            add(
                subject,
                format!(
                    "the keeper gave up after {} tries: {}\nhint: `muster node resume` has it try again",
                    trouble.tries, trouble.reason
                ),
            );
        }
        for report in
            reports.iter().filter(|report| report.node.phase.has_served() && !report.reachable)
        {
            add(&report.node.name, "it does not answer".into());
        }
        let slurm = async { site.slurm(&site.nodes().await?)?.nodes().await };
        let states =
            tokio::time::timeout(crate::nodes::GLANCE, slurm).await.ok().and_then(Result::ok);
        for (node, state) in states.iter().flatten() {
            let is_ours = state.reason.starts_with(crate::slurm::OWN_REASON);
            if state.is_refused() && !is_ours {
                add(node, format!("Slurm has it as {}: {}", state.state, state.reason));
            }
        }
        if cluster.kept && cluster.operation.is_none() {
            shortages(&site, &cluster)
                .await?
                .into_iter()
                .for_each(|(subject, problem)| add(&subject, problem));
        }
        let has_login = reports.iter().any(|it| {
            it.node.role == NodeRole::Login && it.node.phase.has_served() && it.reachable
        });
        let lacks = [
            (states.is_none(), "Slurm's controller does not answer"),
            (!has_login, "no login node answers"),
        ];
        lacks.iter().filter(|it| it.0).for_each(|it| add("cluster", it.1.into()));

        let state = match problems.len() {
            _ if states.is_none() || !has_login => State::Unavailable,
            0 => State::Healthy,
            _ => State::Degraded,
        };
        let problems = problems
            .into_iter()
            .map(|(description, subjects)| Problem { subject: some_of(subjects), description });
        Ok(ClusterHealth {
            name: format!("{name}/health"),
            state: state.into(),
            problems: problems.collect(),
        })
    }
}

/// The groups that lack nodes, each with placement's reason.
async fn shortages(site: &Site, cluster: &clusters::Model) -> Result<Vec<(String, String)>> {
    let (spec, mut found) = (cluster.cluster_spec()?, Vec::new());
    let has_waiting_jobs = async || {
        site.load().await.is_ok_and(|load| {
            load.jobs.iter().any(|job| job.is_pending() || job.state == "CONFIGURING")
        })
    };
    for group in [Group::Controller, Group::Login]
        .into_iter()
        .chain(spec.nodesets.keys().map(|id| Group::Nodeset(id)))
    {
        let (target, members) = (Target::of(&spec, group), site.members(group).await?);
        let (missing, asleep) = (
            target.missing(&members),
            target.dynamic_count.saturating_sub(members.iter().filter(|node| node.dynamic).count()),
        );
        let request = target.request(&site.name, if missing > 0 { missing } else { asleep });
        if request.count == 0 {
            continue;
        }
        let refusal = site
            .fleet
            .placement
            .read(|scheduler| scheduler.forecast(&request, 0, false).refusal)
            .await?;
        let problem = match (missing, refusal.is_empty()) {
            (0, false) if has_waiting_jobs().await => format!(
                "jobs are waiting, and there is no room for all its dynamic nodes: {refusal}"
            ),
            (0, _) => continue,
            (_, true) => format!("it lacks {}", count(missing, "node")),
            (_, false) => format!("it lacks {}: {refusal}", count(missing, "node")),
        };
        found.push((group.to_string(), problem));
    }
    Ok(found)
}
