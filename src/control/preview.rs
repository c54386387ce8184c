//! What a create or an update would do if it were asked for now.

use super::{Caller, Control, Role};
use crate::cluster::validate::validate;
use crate::cluster::{ClusterName, ClusterSpec, change, present};
use crate::error::{Error, Kind, Result, Violations};
use crate::nodes::{Group, Load, Site, Target};
use crate::operation::{Action, Step, plan};
use crate::pb::director::Cluster;
use crate::pb::muster::{JobSummary, Plan, PlanClusterRequest, SpecExtras, plan as parts};
use crate::placement::Request;
use crate::slurm::Job;
use crate::store::nodes::Model as Node;
use crate::store::{clusters, operations, references, resources};

impl Control {
    /// Gives the steps apart from the rest, for the API to describe as it does an operation's.
    pub async fn preview(
        &self,
        caller: &Caller,
        request: PlanClusterRequest,
        extras: SpecExtras,
    ) -> Result<(Plan, Vec<Step>)> {
        let given = request.cluster.unwrap_or_default();
        let name =
            ClusterName::parse(&given.name).map_err(|why| Error::invalid("cluster.name", why))?;
        caller.require(Role::Editor, &name.project)?;
        let (db, given) = (self.store.read(), present::without_outputs(given));
        let Some(cluster) = clusters::find(db, &name).await? else {
            let mut violations = Violations::default();
            self.check_host_folders(caller, &Cluster::default(), &given, &mut violations)?;
            let mut spec = validate(&name, &given, &extras, &self.catalog, violations)?;
            self.check_resources(db, caller, &name, &mut spec, &[]).await?;
            let plan = Plan {
                verb: "create".into(),
                differences: differences(&Cluster::default(), &given),
                placements: self.forecast(&spec, &[]).await?,
                ..Plan::default()
            };
            return Ok((plan, plan::create(&spec)));
        };

        let mut paths = request.update_mask.unwrap_or_default().paths;
        if paths.is_empty() {
            paths = change::mask_between(&cluster.sent(), &given);
            let has_timeouts =
                SpecExtras { refresh: false, ..extras.clone() } != SpecExtras::default();
            if has_timeouts && !paths.iter().any(|path| path == "orchestrator") {
                paths.push("orchestrator".into());
            }
        }
        let update = self.work_out(db, caller, &cluster, &given, &paths, extras).await?;
        let site = self.fleet.site(&cluster, cluster.lease());
        let mut plan = Plan {
            verb: "update".into(),
            degraded: cluster.degraded,
            update_mask: Some(prost_types::FieldMask { paths }),
            differences: differences(&cluster.sent(), &update.sent),
            placements: self.forecast(&update.spec, &site.nodes().await?).await?,
            ..Plan::default()
        };
        add_consequences(&site, &update.spec, &update.steps, &mut plan).await?;
        Ok((plan, update.steps))
    }

    async fn forecast(&self, spec: &ClusterSpec, nodes: &[Node]) -> Result<Vec<parts::Placement>> {
        let hosts = self.fleet.provider.hosts().await?;
        let mut sketch = self.fleet.placement.sketch(&hosts).await?;
        let mut placements = Vec::new();
        for group in [Group::Controller, Group::Login]
            .into_iter()
            .chain(spec.nodesets.keys().map(|id| Group::Nodeset(id)))
        {
            let target = Target::of(spec, group);
            let members: Vec<Node> =
                nodes.iter().filter(|node| group.holds(node)).cloned().collect();
            let request = Request::new(&target.template, target.missing(&members));
            if request.count == 0 {
                continue;
            }
            let outdated: Vec<&str> = members
                .iter()
                .filter(|node| !target.is_current(node))
                .map(|node| node.id.as_str())
                .collect();
            let mut placement = parts::Placement { group: group.to_string(), ..Default::default() };
            let at_once = sketch.fit(request, &[]);
            placement.one_at_a_time = at_once.is_err() && !outdated.is_empty();
            match at_once.or_else(|_| sketch.fit(request, &outdated)) {
                Ok(hosts) => placement.hosts = hosts,
                Err(refusal) => {
                    (placement.refusal, placement.one_at_a_time) = (refusal.message, false)
                }
            }
            placements.push(placement);
        }
        Ok(placements)
    }

    /// Cancels the jobs that an operation is waiting for, and gives their ids.
    pub async fn end_awaited_jobs(&self, operation: &str) -> Result<Vec<String>> {
        let record = operations::get(self.store.read(), operation).await?;
        let not_waiting = || Kind::Precondition.because("the operation is not waiting for any job");
        if record.end_time.is_some() {
            return Err(not_waiting());
        }
        let cluster = clusters::get(self.store.read(), &record.cluster).await?;
        let site = self.fleet.site(&cluster, cluster.lease());
        let ids = site.awaited_jobs();
        if ids.is_empty() {
            return Err(not_waiting());
        }
        site.slurm(&site.nodes().await?)?.cancel(&ids).await.map(|()| ids)
    }
}

fn differences(before: &Cluster, after: &Cluster) -> Vec<parts::Difference> {
    let shown =
        |json: serde_json::Value| if json.is_null() { String::new() } else { json.to_string() };
    let found = change::differences(before, after).into_iter();
    found
        .map(|it| parts::Difference {
            field: it.field,
            before: shown(it.before),
            after: shown(it.after),
        })
        .collect()
}

fn summary(job: &Job, reason: String) -> JobSummary {
    JobSummary { id: job.id.clone(), user: job.user.clone(), state: job.state.clone(), reason }
}

async fn add_consequences(
    site: &Site,
    spec: &ClusterSpec,
    steps: &[Step],
    plan: &mut Plan,
) -> Result<()> {
    let removes = |step: &Step| {
        matches!(
            step.action,
            Action::DrainPartitions(_) | Action::RemoveNodes { .. } | Action::RemoveLoginNodes
        )
    };
    let load = if steps.iter().any(removes) { site.load().await? } else { Load::default() };
    for step in steps {
        match &step.action {
            Action::UpdateOrchestrator { restart } => plan.restarts_controller = *restart,
            Action::RemoveNodes { nodeset, .. } => {
                add_removals(site, &Target::of(spec, Group::Nodeset(nodeset)), &load, plan).await?
            }
            Action::RemoveLoginNodes => {
                add_removals(site, &Target::of(spec, Group::Login), &load, plan).await?
            }
            Action::DrainPartitions(ids) => {
                for (job, id) in load
                    .jobs
                    .iter()
                    .filter_map(|job| Some((job, ids.iter().find(|id| job.is_in(id))?)))
                {
                    plan.awaited_jobs.push(summary(job, format!("is in partition {id}")));
                    if job.is_pending() {
                        plan.stranded_jobs
                            .push(summary(job, format!("must start before partition {id} can go")));
                    }
                }
            }
            Action::DeleteStorage(name) => {
                if let Some(record) = resources::alive(site.db(), name).await?
                    && crate::storage::goes_to_trash(&record)
                    && references::count(site.db(), &record.id).await? == 1
                {
                    plan.trashed_storage.push(record.name);
                }
            }
            _ => {}
        }
    }
    let mut seen = std::collections::HashSet::new();
    plan.awaited_jobs.retain(|job| seen.insert(job.id.clone()));
    Ok(())
}

async fn add_removals(
    site: &Site,
    target: &Target<'_>,
    load: &Load,
    plan: &mut Plan,
) -> Result<()> {
    let going = target.surplus(&site.members(target.group).await?, |node| load.is_on(node));
    let busy: Vec<Node> = going.iter().filter(|node| load.is_on(node)).cloned().collect();
    if busy.len() > site.may_linger(target, &going).await? {
        plan.awaited_jobs.extend(
            load.jobs_on(&busy)
                .iter()
                .map(|job| summary(job, format!("runs on {}", job.nodes.join(",")))),
        );
    }
    for job in load.jobs.iter().filter(|job| job.is_pending()) {
        if let Some(node) = going.iter().find(|node| job.required_nodes.contains(&node.name)) {
            plan.stranded_jobs.push(summary(job, format!("requires node {}", node.name)));
        }
    }
    plan.removed_nodes.extend(going.into_iter().map(|node| node.name));
    Ok(())
}
