//! The cluster's network.

use super::context::Context;
use crate::cluster::{ClusterSpec, ResourceName};
use crate::error::Result;
use crate::storage::claims;

pub async fn create(cx: &Context<'_>, spec: &ClusterSpec) -> Result<String> {
    let claim = claims::claim(&cx.ports.storage, cx.epoch(), &spec.network).await?;
    let warning =
        cx.ports.provider.networks.create_network(&cx.cluster.uid, &claim.record.id).await?;
    let verb = if claim.is_sole { "made" } else { "joined" };
    let warning = warning.map(|warning| format!("; {warning}")).unwrap_or_default();
    Ok(format!("{verb} `{}`{warning}", spec.network.name.id()))
}

pub async fn delete(cx: &Context<'_>, name: &ResourceName) -> Result<String> {
    let (networks, storage) = (&cx.ports.provider.networks, &cx.ports.storage);
    networks.leave_network(&cx.cluster.uid).await?;
    let Some(record) = claims::begin_release(storage, cx.epoch(), name).await? else {
        return Ok(format!("left `{}`", name.id()));
    };
    networks.remove_network(&record.id).await?;
    claims::finish_release(storage, cx.epoch(), record, None).await?;
    Ok(format!("removed `{}`", name.id()))
}
