//! Shares and buckets, and the cluster's access to shares.

use std::time::Duration;

use super::resource;
use crate::cluster::{ClusterSpec, ResourceName};
use crate::error::{Kind, Result};
use crate::nodes::Site;
use crate::provider::Writers;

pub async fn grant_access(site: &Site) -> Result<String> {
    site.fleet.provider.grant_share_access(site.uid()).await.map(|()| "granted".into())
}

pub async fn revoke_access(site: &Site) -> Result<String> {
    site.fleet.provider.revoke_share_access(site.uid()).await.map(|()| "revoked".into())
}

pub async fn create(site: &Site, spec: &ClusterSpec, name: &ResourceName) -> Result<String> {
    let wanted = spec
        .resource(name)
        .ok_or_else(|| Kind::Damaged.because(format!("the spec lacks {name}")))?;
    let (claim, provider) = (resource::claim(site, wanted).await?, &site.fleet.provider);
    let writers = if spec.is_home(name) { Writers::Administrator } else { Writers::Everyone };
    provider.create_volume(&claim.record.id, writers).await?;
    if name.kind.is_share() {
        provider.attach_share(site.uid(), &claim.record.id).await?;
    }
    Ok(match (claim.is_sole, wanted.existing) {
        (true, false) => "made",
        (true, true) => "made a stand-in",
        (false, _) => "imported",
    }
    .into())
}

/// Storage that a node may have written to goes to the trash, even when a create is undone.
pub async fn delete(site: &Site, name: &ResourceName, retention: Duration) -> Result<String> {
    let provider = &site.fleet.provider;
    if let Some(record) = resource::held(site, name).await? {
        provider.detach_share(site.uid(), &record.id).await?;
    }
    let Some(record) = resource::begin_release(site, name).await? else {
        return Ok("detached".into());
    };
    if !record.mounted || !provider.trash_volume(&record.id).await? {
        provider.remove_volume(&record.id).await?;
        let message =
            if record.mounted { "it was already gone" } else { "removed; it was never mounted" };
        return resource::finish_release(site, record, None).await.map(|()| message.into());
    }
    let message =
        format!("in the trash for {} as {}", humantime::format_duration(retention), record.id);
    resource::finish_release(site, record, Some(retention)).await.map(|()| message)
}
