//! Shares and buckets, and the cluster's access to shares.

use super::resource;
use crate::cluster::{ClusterSpec, ResourceName};
use crate::error::{Kind, Result};
use crate::nodes::Site;
use crate::provider::Writers;
use crate::storage::{Backing, goes_to_trash};
use crate::store::resources;
use crate::words::{period, some_of};

pub async fn grant_access(site: &Site) -> Result<String> {
    site.fleet.provider.volumes.grant_share_access(site.uid()).await.map(|()| "granted".into())
}

pub async fn revoke_access(site: &Site) -> Result<String> {
    let held = resources::of_cluster(site.db(), site.uid()).await?;
    if held.iter().any(|record| record.resource_name().kind.is_share()) {
        return Ok("kept until the last share is released".into());
    }
    site.fleet.provider.volumes.revoke_share_access(site.uid()).await.map(|()| "revoked".into())
}

pub async fn create(site: &Site, spec: &ClusterSpec, name: &ResourceName) -> Result<String> {
    let wanted = spec
        .resource(name)
        .ok_or_else(|| Kind::Damaged.because(format!("the spec lacks {name}")))?;
    let (claim, storage) = (resource::claim(site, wanted).await?, &site.fleet.storage);
    let writers = if spec.is_home(name) { Writers::Administrator } else { Writers::Everyone };
    storage.create(&claim.record, writers).await?;
    if name.kind.is_share() {
        site.fleet
            .provider
            .volumes
            .attach_share(site.uid(), storage.volume(&claim.record)?)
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

/// An import of what was there before the step began at `start_time` is left as it was. Anything
/// else that old is what an earlier update dropped, and its last nodes had kept from the trash.
pub async fn undo_create(
    site: &Site,
    spec: &ClusterSpec,
    name: &ResourceName,
    start_time: i64,
) -> Result<()> {
    match resource::held(site, name).await? {
        Some(record)
            if record.create_time < start_time
                && spec.resource(name).is_some_and(|wanted| wanted.existing)
                && goes_to_trash(&record)
                && nodes_mounting(site, name).await?.is_empty() =>
        {
            site.fleet.provider.volumes.detach_volume(site.uid(), &record.id).await?;
            resource::let_go(site, &record).await
        }
        _ => delete(site, name).await.map(drop),
    }
}

/// Storage that a node may have written to goes to the trash, even when a create is undone.
pub async fn delete(site: &Site, name: &ResourceName) -> Result<String> {
    let storage = &site.fleet.storage;
    let users = nodes_mounting(site, name).await?;
    if !users.is_empty() {
        return Ok(format!("kept until these nodes are idle: {}", some_of(users)));
    }
    if let Some(record) = resource::held(site, name).await? {
        site.fleet.provider.volumes.detach_volume(site.uid(), &record.id).await?;
    }
    let Some(record) = resource::begin_release(site, name).await? else {
        return Ok("detached".into());
    };
    let (message, kept_for) = if Backing::of(&record).is_declared() {
        ("detached".into(), None)
    } else if storage.trash(&record).await? {
        (
            format!("in the trash for {} as {}", period(storage.retention), record.id),
            Some(storage.retention),
        )
    } else if let Err(error) = storage.destroy(&record).await {
        // It holds nothing, so it need not hold up the cluster. Emptying the trash tries again.
        (
            format!("to be removed later: {}", error.message.lines().next().unwrap_or_default()),
            Some(Default::default()),
        )
    } else {
        (
            if record.mounted { "it was already gone" } else { "removed; it was never mounted" }
                .into(),
            None,
        )
    };
    resource::finish_release(site, record, kept_for).await.map(|()| message)
}

/// Releases the storage that the spec no longer has, and says whether that was all of it.
pub async fn release_unused(site: &Site, spec: &ClusterSpec) -> Result<bool> {
    let held = resources::of_cluster(site.db(), site.uid()).await?;
    let mut is_all = true;
    for name in held.iter().map(resources::Model::resource_name) {
        if name.kind.is_storage() && spec.resource(&name).is_none() {
            delete(site, &name).await?;
            is_all &= resource::held(site, &name).await?.is_none();
        }
    }
    if !spec.has_shares() {
        revoke_access(site).await?;
    }
    Ok(is_all)
}

async fn nodes_mounting(site: &Site, name: &ResourceName) -> Result<Vec<String>> {
    let mut nodes = site.nodes().await?;
    if !nodes.is_empty() {
        let templates = site.desired().await?.templates;
        nodes.retain(|node| {
            templates
                .get(&node.template)
                .is_some_and(|it| it.mounts.values().any(|mounted| mounted == name))
        });
    }
    Ok(nodes.into_iter().map(|node| node.name).collect())
}
