//! PersistentVolumeClaims, and the PersistentVolumes that are made for them.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec};
use serde_json::{Value, json};

use super::names;
use super::state::Kubernetes;
use crate::error::{Kind, Result};
use crate::provider::Location;
use crate::wait::Poll;

/// How long to wait for a claim that has no storage class. Only an existing volume can be bound to
/// it, so a longer wait would not help.
const NO_CLASS_TIMEOUT: Duration = Duration::from_secs(3);

/// The PersistentVolume spec for a folder or an NFS export. `None` for a storage class, which has
/// no volume until a claim is bound.
pub fn source_of(location: &Location) -> Option<Value> {
    // The capacity is required, but nothing enforces it on a folder.
    let mut spec = json!({"accessModes": ["ReadWriteMany"], "capacity": {"storage": "1Gi"}});
    match location {
        Location::Folder(path) => spec["hostPath"] = json!({"path": path, "type": "Directory"}),
        Location::Nfs { server, export } => spec["nfs"] = json!({"server": server, "path": export}),
        Location::Class { .. } => return None,
    }
    Some(spec)
}

pub fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    claim.metadata.deletion_timestamp.is_none()
        && claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound"))
}

impl Kubernetes {
    /// Creates the claim that `metadata` describes, and a PersistentVolume with the spec `source`
    /// that only this claim can bind.
    pub(super) async fn create_claim_and_volume(
        &self,
        metadata: Value,
        volume_name: &str,
        mut source: Value,
    ) -> Result<()> {
        let (namespace, volumes) = (
            metadata["namespace"].as_str().unwrap_or_default(),
            self.api.unscoped::<PersistentVolume>(),
        );
        source["claimRef"] = json!({"namespace": namespace, "name": metadata["name"]});
        source["persistentVolumeReclaimPolicy"] = "Retain".into();
        source["storageClassName"] = "".into();
        let claim = json!({"metadata": metadata, "spec": {
            "volumeName": volume_name,
            "storageClassName": "",
            "accessModes": source["accessModes"],
            "resources": {"requests": source["capacity"]},
        }});
        let volume = json!({"metadata": {"name": volume_name, "labels": metadata["labels"]}, "spec": source});
        let (mut volume, poll) =
            (Some(volumes.ensure(volume).await?), Poll::up_to(Duration::from_secs(2)));
        // A claim that comes before the binder has seen its volume waits up to 15 seconds.
        let is_unseen = |volume: PersistentVolume| {
            volume.status.and_then(|it| it.phase).is_none_or(|it| it == "Pending")
        };
        while volume.is_some_and(is_unseen) && poll.again().await {
            volume = volumes.get(volume_name).await?;
        }
        self.api.within::<PersistentVolumeClaim>(namespace).ensure(claim).await.map(drop)
    }

    pub(super) async fn delete_claim_and_volume(
        &self,
        namespace: &str,
        claim: &str,
        volume: &str,
    ) -> Result<()> {
        self.api.within::<PersistentVolumeClaim>(namespace).delete(claim).await?;
        self.api.unscoped::<PersistentVolume>().delete(volume).await
    }

    pub(super) async fn await_bound(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<PersistentVolumeClaim> {
        let limit = self.settings.start_timeout;
        let (claims, poll) =
            (self.api.within::<PersistentVolumeClaim>(namespace), Poll::up_to(limit));
        loop {
            // Check the deadline before the call, so that a call delayed by an outage is followed
            // by one more try.
            let is_last = poll.is_over();
            match claims.get(name).await? {
                Some(claim) if is_bound(&claim) => return Ok(claim),
                None => {
                    return Err(
                        Kind::Unavailable.because(format!("claim {namespace}/{name} is gone"))
                    );
                }
                Some(claim)
                    if poll.elapsed() > NO_CLASS_TIMEOUT
                        && claim
                            .spec
                            .as_ref()
                            .is_some_and(|it| it.storage_class_name.is_none()) =>
                {
                    let hint = "set `kubernetes.storage` in the configuration";
                    return Err(Kind::Precondition.because(format!("claim {namespace}/{name} has no volume, and Kubernetes has no default storage class\nhint: {hint}")));
                }
                Some(_) if is_last => {
                    let why = self
                        .api
                        .last_event(namespace, name)
                        .await
                        .unwrap_or("Kubernetes gives no reason".into());
                    let limit = humantime::format_duration(limit);
                    return Err(Kind::Deadline.because(format!(
                        "claim {namespace}/{name} was not bound within {limit}: {why}"
                    )));
                }
                Some(_) => drop(poll.again().await),
            }
        }
    }

    /// The spec of the PersistentVolume that a claim is bound to.
    pub(super) async fn source_behind(&self, claim: &PersistentVolumeClaim) -> Result<Value> {
        let name =
            claim.spec.as_ref().and_then(|spec| spec.volume_name.as_deref()).unwrap_or_default();
        let spec =
            self.api.unscoped::<PersistentVolume>().get(name).await?.and_then(|volume| volume.spec);
        let lost = || {
            let (namespace, name) = names::address(&claim.metadata);
            Kind::Precondition.because(format!("claim {namespace}/{name} has lost its volume"))
        };
        Ok(json!(PersistentVolumeSpec {
            volume_attributes_class_name: None,
            ..spec.ok_or_else(lost)?
        }))
    }
}
