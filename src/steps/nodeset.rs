//! A nodeset's compute nodes.

use super::{Say, destroy_group, whereabouts};
use crate::cluster::ClusterSpec;
use crate::error::{Kind, Result};
use crate::nodes::{Group, Site};
use crate::words::count;

/// Nothing starts dynamic nodes, so they are drained: a job then waits instead of hanging on one.
const DYNAMIC_REASON: &str = "Muster does not start dynamic nodes";

pub async fn create(site: &Site, spec: &ClusterSpec, id: &str, say: Say<'_>) -> Result<String> {
    let nodeset = spec
        .nodesets
        .get(id)
        .ok_or_else(|| Kind::Damaged.because(format!("the spec lacks `{id}`")))?;
    let nodes =
        site.bring_up(Group::Nodeset(id), &nodeset.template, nodeset.static_count, say).await?;
    let mut message = if nodes.is_empty() { "no static nodes".into() } else { whereabouts(&nodes) };

    let slots = site.desired().await?.slurm.nodesets.remove(id).map(|slots| slots.dynamic);
    let dynamic: Vec<String> =
        slots.into_iter().flatten().map(|slot| site.name.compute_node(id, slot)).collect();
    if !dynamic.is_empty() {
        site.slurm(&site.nodes().await?)?.drain(&dynamic, DYNAMIC_REASON).await?;
        message += &format!("; {} declared", count(dynamic.len(), "dynamic node"));
    }
    Ok(message)
}

pub async fn delete(site: &Site, id: &str) -> Result<String> {
    destroy_group(site, Group::Nodeset(id)).await
}
