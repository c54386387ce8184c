//! Shares and buckets, and the cluster's access to shares.

use super::context::Context;
use crate::cluster::{ClusterSpec, ResourceName};
use crate::error::{Kind, Result};
use crate::provider::Writers;
use crate::storage::{Backing, claims, goes_to_trash, release};
use crate::store::nodes;
use crate::words::some_of;

pub async fn grant_access(cx: &Context<'_>) -> Result<String> {
    await_releases(cx).await?;
    cx.ports.provider.volumes.grant_share_access(&cx.cluster.uid).await.map(|()| "granted".into())
}

pub async fn create(cx: &Context<'_>, spec: &ClusterSpec, name: &ResourceName) -> Result<String> {
    let wanted = spec
        .resource(name)
        .ok_or_else(|| Kind::Damaged.because(format!("the spec lacks {name}")))?;
    await_releases(cx).await?;
    let storage = &cx.ports.storage;
    let claim = cx.claim(wanted).await?;
    let writers = if spec.is_home(name) { Writers::Administrator } else { Writers::Everyone };
    storage.create(&claim.record, writers).await?;
    if name.kind.is_share() {
        cx.ports
            .provider
            .volumes
            .attach_share(&cx.cluster.uid, storage.volume(&claim.record)?)
            .await?;
    }
    Ok(match Backing::of(&claim.record) {
        backing if backing.is_declared() || !claim.is_sole || claim.record.mounted => {
            "imported".into()
        }
        _ if wanted.existing => "made a stand-in".into(),
        Backing::Pool { name, .. } => format!("made in pool `{name}`"),
        Backing::Bucket { name, .. } => format!("made as s3://{name}"),
        _ => "made".into(),
    })
}

/// The reconciler may still be releasing what the last update dropped. It starts no such work
/// while an operation runs.
async fn await_releases(cx: &Context<'_>) -> Result<()> {
    if !cx.cluster.kept {
        return Ok(());
    }
    cx.wishes.until(|status| (!status.report.is_releasing_storage).then_some(Ok(()))).await
}

/// Storage that the step only imported is left as it was. All other storage is released, also if it
/// is older than the step: an earlier update dropped it, and its last nodes kept it from the trash.
pub async fn undo_create(cx: &Context<'_>, spec: &ClusterSpec, name: &ResourceName) -> Result<()> {
    let storage = &cx.ports.storage;
    match claims::held(storage, cx.epoch(), name).await? {
        Some(record)
            if record.create_time < cx.step.start_time
                && spec.resource(name).is_some_and(|wanted| wanted.existing)
                && goes_to_trash(&record)
                && nodes_mounting(cx, name).await?.is_empty() =>
        {
            cx.ports.provider.volumes.detach_volume(&cx.cluster.uid, &record.id).await?;
            claims::let_go(storage, cx.epoch(), &record).await
        }
        _ => delete(cx, name).await.map(drop),
    }
}

pub async fn delete(cx: &Context<'_>, name: &ResourceName) -> Result<String> {
    match &nodes_mounting(cx, name).await?[..] {
        [] => release::release(&cx.ports.storage, cx.epoch(), name).await,
        users => Ok(format!("kept until these nodes are idle: {}", some_of(users))),
    }
}

async fn nodes_mounting(cx: &Context<'_>, name: &ResourceName) -> Result<Vec<String>> {
    // A cluster with no nodes left can release its storage even if its other records are damaged.
    if nodes::ids_in(cx.ports.store.read(), &cx.cluster.uid, None).await?.is_empty() {
        return Ok(Vec::new());
    }
    Ok(cx.records().await?.nodes_mounting(name).into_iter().map(String::from).collect())
}
