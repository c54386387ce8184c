//! Listing and removing the provider resources that have this database's owner id.

use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim, Pod};

use super::api::{Object, Objects};
use super::names::{self, CLUSTER, NODE, OWNER, VOLUME};
use super::state::Kubernetes;
use crate::error::Result;
use crate::provider::{Place, ProviderResource, ProviderResourceKind};

impl Kubernetes {
    pub(super) async fn resources(&self) -> Result<Vec<ProviderResource>> {
        let (nodes, namespaces, attachments, volumes) = tokio::try_join!(
            self.resources_among(self.api.everywhere::<Pod>(), NODE, ProviderResourceKind::Node),
            self.resources_among(
                self.api.unscoped::<Namespace>(),
                CLUSTER,
                ProviderResourceKind::Cluster
            ),
            self.resources_among(
                self.api.unscoped::<PersistentVolume>(),
                CLUSTER,
                ProviderResourceKind::Cluster
            ),
            self.resources_among(
                self.api.within::<PersistentVolumeClaim>(&self.server_namespace),
                VOLUME,
                ProviderResourceKind::Volume
            ),
        )?;
        Ok([nodes, namespaces, attachments, volumes].into_iter().flatten().collect())
    }

    /// Lists the resources of one kind, except those that Kubernetes is already deleting.
    async fn resources_among<K: Object>(
        &self,
        objects: Objects<K>,
        key: &str,
        kind: ProviderResourceKind,
    ) -> Result<Vec<ProviderResource>> {
        let to_resource = |object: K| {
            let meta = Some(object.meta()).filter(|meta| meta.deletion_timestamp.is_none())?;
            let description = format!("{} {}", K::kind(&()), names::address(meta).1);
            Some(ProviderResource {
                kind,
                id: names::label(meta, key)?.into(),
                description,
                place: Place::Own,
            })
        };
        Ok(objects
            .labelled(OWNER, &self.owner)
            .await?
            .into_iter()
            .filter_map(to_resource)
            .collect())
    }

    pub(super) async fn remove_kind(&self, kind: ProviderResourceKind, id: &str) -> Result<()> {
        match kind {
            ProviderResourceKind::Node => self.remove_pod_and_service(id).await,
            ProviderResourceKind::Cluster => self.remove_namespace(id).await,
            ProviderResourceKind::Volume => self.destroy_volume(id).await,
            ProviderResourceKind::Network => Ok(()),
        }
    }
}
