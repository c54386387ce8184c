//! The controller node, and the volume that holds its queue.

use super::{Say, resource, whereabouts};
use crate::cluster::{ClusterSpec, Resource};
use crate::error::Result;
use crate::nodes::{Group, Site};
use crate::provider::Writers;
use crate::store::nodes;

/// Declares every nodeset before slurmctld starts, so that it need never restart for them.
pub async fn create(site: &Site, spec: &ClusterSpec, say: Say<'_>) -> Result<String> {
    let state = resource::claim(site, &Resource::new(site.controller_state())).await?;
    site.fleet.provider.create_volume(&state.record.id, Writers::Daemons).await?;
    site.desire(|desired| {
        desired.slurm.declare(spec);
        desired.os_login = spec.login.os_login;
    })
    .await?;
    Ok(whereabouts(&site.bring_up(Group::Controller, &spec.controller, 1, say).await?))
}

/// It comes after all other nodes' steps, so it removes every node that is still recorded.
pub async fn delete(site: &Site) -> Result<String> {
    site.destroy(&nodes::ids_in(site.db(), site.uid()).await?).await?;
    site.fleet.provider.release_addresses(site.uid()).await?;
    if let Some(state) = resource::begin_release(site, &site.controller_state()).await? {
        site.fleet.provider.remove_volume(&state.id).await?;
        resource::finish_release(site, state, None).await?;
    }
    Ok("removed the controller".into())
}
