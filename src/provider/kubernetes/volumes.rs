//! A volume is a backing claim in the server's Namespace, which outlives clusters. A cluster
//! reaches it through a claim of its own, on a second PersistentVolume for the same storage.

use std::path::Path;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim, Pod, ServiceAccount};
use serde_json::json;

use super::cache;
use super::claims::{is_bound, source_of};
use super::inside::DATA;
use super::names::{self, CLUSTER, OWNER, VOLUME};
use super::pod::{self, Contents};
use super::startup::{self, StartupState};
use super::state::Kubernetes;
use crate::error::{Kind, Result};
use crate::provider::{Location, Place, Volume, Writers};
use crate::wait::Poll;

/// Annotations of the backing claim: the volume's folder in it, unless the volume is the whole
/// claim, and who may write there.
const FOLDER: &str = "muster/folder";
const WRITERS: &str = "muster/writers";
const WIPE_TIMEOUT: Duration = Duration::from_secs(3600);

fn annotation<'a>(claim: &'a PersistentVolumeClaim, key: &str) -> &'a str {
    claim.metadata.annotations.as_ref().and_then(|all| all.get(key)).map_or("", String::as_str)
}

impl Kubernetes {
    fn location<'a>(&'a self, volume: &'a Volume) -> Option<&'a Location> {
        match &volume.place {
            Place::Own => Some(&self.settings.storage),
            Place::Pool(location) => Some(location),
            Place::Folder(_) | Place::Bucket(_) => None,
        }
    }

    fn folder_of(&self, id: &str) -> String {
        format!("{}/{id}", names::of(&self.owner))
    }

    async fn backing_claim(&self, id: &str) -> Result<Option<PersistentVolumeClaim>> {
        self.api.within(&self.server_namespace).get(&names::of(id)).await
    }

    pub(super) fn describe_volume(&self, volume: &Volume) -> String {
        match (&volume.place, self.location(volume)) {
            (Place::Folder(location), _) => location.to_string(),
            (_, None | Some(Location::Class { .. })) => {
                format!("claim {}/{}", self.server_namespace, names::of(&volume.id))
            }
            (_, Some(folder)) => format!("{folder}/{}/{DATA}", self.folder_of(&volume.id)),
        }
    }

    pub(super) async fn make_volume(&self, volume: Volume, writers: Writers) -> Result<()> {
        let Some(location) = self.location(&volume).cloned() else { return Ok(()) };
        let (name, is_provisioned) =
            (names::of(&volume.id), matches!(location, Location::Class { .. }));
        self.serialized(&volume.id.clone(), async move |it, _| {
            it.claim(&volume, &location, writers).await
        })
        .await?;
        if is_provisioned {
            tokio::select! {
                bound = self.await_bound(&self.server_namespace, &name) => drop(bound?),
                Err(error) = self.name_a_host(&name) => return Err(error),
            }
        }
        Ok(())
    }

    /// A class with `WaitForFirstConsumer` provisions once its claim names a Node. No pod ever
    /// mounts a backing claim, so the scheduler would never name one.
    async fn name_a_host(&self, claim: &str) -> Result<()> {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let said = self.api.last_event(&self.server_namespace, claim).await.unwrap_or_default();
            if let Some(host) = self.any_host().filter(|_| said.contains("first consumer")) {
                let claims = self.api.within::<PersistentVolumeClaim>(&self.server_namespace);
                return claims
                    .set_annotation(claim, "volume.kubernetes.io/selected-node", &host)
                    .await;
            }
        }
    }

    async fn claim(&self, volume: &Volume, location: &Location, writers: Writers) -> Result<()> {
        let name = names::of(&volume.id);
        if self.backing_claim(&volume.id).await?.is_some() {
            return Ok(());
        }
        let namespaces = self.api.unscoped::<Namespace>();
        if namespaces.get(&self.server_namespace).await?.is_none() {
            namespaces.ensure(json!({"metadata": {"name": self.server_namespace}})).await?;
        }
        let mut metadata = json!({
            "namespace": self.server_namespace,
            "name": name,
            "labels": {OWNER: self.owner, VOLUME: volume.id},
            "annotations": {WRITERS: writers},
        });
        if let Some(source) = source_of(location) {
            metadata["annotations"][FOLDER] = self.folder_of(&volume.id).into();
            return self.create_claim_and_volume(metadata, &name, source).await;
        }
        if volume.was_used {
            return Err(Kind::Precondition.because(format!(
                "claim {}/{name} is gone, and with it what it held",
                self.server_namespace
            )));
        }
        let class = if let Location::Class { storage_class } = location {
            storage_class.as_deref()
        } else {
            None
        };
        let claim = json!({"metadata": metadata, "spec": {
            "storageClassName": class,
            "accessModes": ["ReadWriteMany"],
            "resources": {"requests": {"storage": format!("{}G", volume.capacity_gb.max(1))}},
        }});
        self.api
            .within::<PersistentVolumeClaim>(&self.server_namespace)
            .ensure(claim)
            .await
            .map(drop)
    }

    /// Creates the cluster's claim for a volume, named by the volume's id, and waits until it is
    /// bound.
    pub(super) async fn attach(&self, cluster: &str, volume: &Volume) -> Result<Contents> {
        let (namespace, id) = (names::of(cluster), &volume.id);
        let (backing, declared) = match &volume.place {
            Place::Folder(location) => (None, source_of(location)),
            _ => {
                let gone = || {
                    Kind::Precondition.because(format!(
                        "claim {}/{} is gone; has `kubernetes.namespace` changed?",
                        self.server_namespace,
                        names::of(id)
                    ))
                };
                (Some(self.backing_claim(id).await?.ok_or_else(gone)?), None)
            }
        };
        if !self.api.within(&namespace).get(id).await?.as_ref().is_some_and(is_bound) {
            let source = match &backing {
                Some(backing) => self.source_behind(backing).await?,
                None => declared.unwrap_or_default(),
            };
            let labels = json!({OWNER: self.owner, CLUSTER: cluster, VOLUME: id});
            let (metadata, name) = (
                json!({"namespace": namespace, "name": id, "labels": labels}),
                format!("{namespace}-{id}"),
            );
            self.serialized(cluster, async move |it, _| {
                it.create_claim_and_volume(metadata, &name, source).await
            })
            .await?;
            self.await_bound(&namespace, id).await?;
        }
        Ok(backing.map_or(Contents::Declared, |claim| Contents::Made {
            folder: annotation(&claim, FOLDER).into(),
            writers: serde_json::from_value(annotation(&claim, WRITERS).into())
                .unwrap_or(Writers::Daemons),
        }))
    }

    pub(super) async fn detach(&self, cluster: &str, id: &str) -> Result<()> {
        let namespace = names::of(cluster);
        self.delete_claim_and_volume(&namespace, id, &format!("{namespace}-{id}")).await
    }

    /// Destroys a volume. Storage that a class provisioned is left to that class's reclaim policy.
    pub(super) async fn destroy_volume(&self, id: &str) -> Result<()> {
        let name = names::of(id);
        if let Some(claim) =
            self.backing_claim(id).await?.filter(|it| it.metadata.deletion_timestamp.is_none())
            && !annotation(&claim, FOLDER).is_empty()
        {
            self.await_bound(&self.server_namespace, &name).await?;
            let wiped = self.wipe(&name, annotation(&claim, FOLDER).as_ref()).await;
            self.api.within::<Pod>(&self.server_namespace).delete(&name).await?;
            wiped.map_err(|error| error.within("cannot empty the volume"))?;
        }
        self.delete_claim_and_volume(&self.server_namespace, &name, &name).await
    }

    /// Removes a volume's folder by running a pod, since the server cannot reach the storage
    /// itself.
    async fn wipe(&self, name: &str, folder: &Path) -> Result<()> {
        self.api
            .within::<ServiceAccount>(&self.server_namespace)
            .create_if_absent(json!({"metadata": {"name": "default"}}))
            .await?;
        let (pods, poll) =
            (self.api.within::<Pod>(&self.server_namespace), Poll::up_to(WIPE_TIMEOUT));
        let mut pod = pods.ensure(pod::wiper(self, name, folder)).await?;
        let mut failing_since = None;
        loop {
            let why = match startup::of(&pod) {
                _ if pod
                    .status
                    .as_ref()
                    .is_some_and(|it| it.phase.as_deref() == Some("Succeeded")) =>
                {
                    return Ok(());
                }
                StartupState::Failed(why) | StartupState::Refused(why) => {
                    return Err(Kind::Precondition.because(why));
                }
                StartupState::Running if !cache::has_ended(&pod) => None,
                StartupState::Stuck(why) | StartupState::Unschedulable(why) => {
                    Some((why, startup::STUCK_TIMEOUT))
                }
                _ => Some((
                    "its pod did not start".into(),
                    self.settings.start_timeout.min(Duration::from_secs(120)),
                )),
            };
            if let Some((why, timeout)) = why
                && failing_since.get_or_insert_with(std::time::Instant::now).elapsed() > timeout
            {
                let reason = self.api.last_event(&self.server_namespace, name).await.unwrap_or(why);
                return Err(Kind::Precondition.because(reason));
            }
            if !poll.again().await {
                return Err(Kind::Deadline.because("it took too long"));
            }
            pod = pods
                .get(name)
                .await?
                .ok_or_else(|| Kind::Unavailable.because("its pod is gone"))?;
        }
    }
}
