//! The cluster's network.

use super::resource;
use crate::cluster::{ClusterSpec, ResourceName};
use crate::error::Result;
use crate::nodes::Site;

pub async fn create(site: &Site, spec: &ClusterSpec) -> Result<String> {
    let claim = resource::claim(site, &spec.network).await?;
    let warning = site.fleet.provider.networks.create_network(site.uid(), &claim.record.id).await?;
    let verb = if claim.is_sole { "made" } else { "joined" };
    let warning = warning.map(|warning| format!("; {warning}")).unwrap_or_default();
    Ok(format!("{verb} `{}`{warning}", spec.network.name.id()))
}

pub async fn delete(site: &Site, name: &ResourceName) -> Result<String> {
    site.fleet.provider.networks.leave_network(site.uid()).await?;
    let Some(record) = resource::begin_release(site, name).await? else {
        return Ok(format!("left `{}`", name.id()));
    };
    site.fleet.provider.networks.remove_network(&record.id).await?;
    resource::finish_release(site, record, None).await?;
    Ok(format!("removed `{}`", name.id()))
}
