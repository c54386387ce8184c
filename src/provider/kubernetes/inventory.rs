//! All that Kubernetes has under this database's owner id.

use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim, Pod};

use super::Kubernetes;
use super::api::{Object, Objects};
use super::names::{self, CLUSTER, NODE, OWNER, VOLUME};
use crate::error::Result;
use crate::provider::{Place, Thing, ThingKind};

impl Kubernetes {
    pub(super) async fn things(&self) -> Result<Vec<Thing>> {
        let (nodes, spaces, attachments, volumes) = tokio::try_join!(
            self.things_among(self.api.everywhere::<Pod>(), NODE, ThingKind::Node),
            self.things_among(self.api.unscoped::<Namespace>(), CLUSTER, ThingKind::Cluster),
            self.things_among(self.api.unscoped::<PersistentVolume>(), CLUSTER, ThingKind::Cluster),
            self.things_among(
                self.api.within::<PersistentVolumeClaim>(&self.home),
                VOLUME,
                ThingKind::Volume
            ),
        )?;
        Ok([nodes, spaces, attachments, volumes].into_iter().flatten().collect())
    }

    /// Leaves out what Kubernetes is already removing.
    async fn things_among<K: Object>(
        &self,
        objects: Objects<K>,
        key: &str,
        kind: ThingKind,
    ) -> Result<Vec<Thing>> {
        let thing = |object: K| {
            let meta = Some(object.meta()).filter(|meta| meta.deletion_timestamp.is_none())?;
            let description = format!("{} {}", K::kind(&()), names::address(meta).1);
            Some(Thing {
                kind,
                id: names::label(meta, key)?.into(),
                description,
                place: Place::Own,
            })
        };
        Ok(objects.labelled(OWNER, &self.owner).await?.into_iter().filter_map(thing).collect())
    }

    pub(super) async fn remove_kind(&self, kind: ThingKind, id: &str) -> Result<()> {
        match kind {
            ThingKind::Node => self.remove_pod_and_service(id).await,
            ThingKind::Cluster => self.remove_space(id).await,
            ThingKind::Volume => self.destroy_volume(id).await,
            ThingKind::Network => Ok(()),
        }
    }
}
