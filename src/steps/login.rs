//! Login nodes.

use super::{Say, destroy_group, whereabouts};
use crate::cluster::ClusterSpec;
use crate::error::Result;
use crate::nodes::{Group, Site};

pub async fn create(site: &Site, spec: &ClusterSpec, say: Say<'_>) -> Result<String> {
    Ok(whereabouts(
        &site.bring_up(Group::Login, &spec.login.template, spec.login.count, say).await?,
    ))
}

pub async fn delete(site: &Site) -> Result<String> {
    destroy_group(site, Group::Login).await
}
