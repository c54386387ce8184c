//! Trying a new image on one node of a nodeset, before any other gets it.

use super::context::Context;
use super::group;
use crate::cluster::ClusterSpec;
use crate::error::Result;
use crate::reconcile::{Group, Records, Stage, Standing, Status, Target};

/// Does nothing if the nodeset's image has served already, or if none of its nodes has another.
pub async fn try_canary(cx: &Context<'_>, spec: &ClusterSpec, id: &str) -> Result<String> {
    let target = Target::canary(spec, Group::Nodeset(id.into()));
    let records = cx.records().await?;
    if let Some(said) = verdict(&records, &target) {
        return Ok(said);
    }
    let postponement = |records: &Records| {
        let templates = records.state.releases.iter().filter(|(digest, _)| {
            records
                .state
                .templates
                .get(*digest)
                .is_some_and(|it| it.has_same_image(&target.template))
        });
        let newer =
            templates.map(|(_, release)| *release).find(|it| records.awaits_upgrade_to(*it))?;
        Some(format!("it is tried when the controller has Slurm {newer}"))
    };
    if let Some(said) = postponement(&records) {
        return Ok(said);
    }
    let is_postponed = |status: &Status| postponement(&status.records).is_some();
    let status = group::reach_unless(cx, &target, spec.drain_timeout, is_postponed).await?;
    if let Some(said) = postponement(&status.records) {
        return Ok(said);
    }

    cx.wishes
        .store(|state| state.set_target(Target { stage: Stage::Check, ..target.clone() }))
        .await?;
    cx.until(|status| match status.report.groups.get(&target.group) {
        Some(Standing::Failed(error)) => Some(Err(error.clone())),
        standing => {
            if let Some(Standing::Working(text)) = standing {
                cx.step.report(text.clone());
            }
            let is_checked = status.records.targets.get(&target.group)?.stage != Stage::Check;
            is_checked.then(|| Ok(verdict(&status.records, &target).unwrap_or_default()))
        }
    })
    .await
}

fn verdict(records: &Records, target: &Target) -> Option<String> {
    let state = &records.state;
    let members = target.group.members(&records.nodes);
    if let Some(node) =
        members.iter().find(|it| it.template == target.digest && it.phase.has_served())
    {
        return Some(format!("{} has passed its health check", node.name));
    }
    let offer =
        state.offers.get(target.group.role_and_nodeset().1).filter(|it| !it.slots.is_empty());
    let mut templates =
        members.iter().filter_map(|it| state.template_of(it)).chain(offer.map(|it| &it.template));
    templates
        .all(|it| it.has_same_image(&target.template))
        .then(|| "no node has another image".into())
}
