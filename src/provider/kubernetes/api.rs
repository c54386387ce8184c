//! Calls to the Kubernetes API server, which are retried while it is unavailable.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::error::{Error, Kind, Result};
use crate::store::{LeaderGuard, Store};
use crate::wait::Poll;

/// How long the API server may be unavailable before a call fails.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(120);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONCURRENT_CALLS: usize = 32;
/// Starts fast and grows slowly, since most faults are brief. It has no limit of its own, because
/// `OUTAGE_TIMEOUT` must also count the time spent in calls.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(1))
    .with_factor(1.1)
    .with_max_delay(Duration::from_secs(1))
    .without_max_times();

tokio::task_local! {
    static LEADER_GUARD: LeaderGuard;
}

pub trait Object:
    kube::Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned
{
}
impl<K> Object for K where
    K: kube::Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned
{
}

pub struct ApiClient {
    client: kube::Client,
    store: Store,
    calls: Arc<Semaphore>,
}

/// The objects of one kind, in a Namespace or in all.
pub struct Objects<K> {
    pub raw: kube::Api<K>,
    calls: Arc<Semaphore>,
}

impl ApiClient {
    /// Connects to the API server. Also returns Muster's own Namespace, if Muster runs in a pod.
    pub async fn connect(store: Store) -> Result<(Self, Option<String>)> {
        let unusable = |why: String| {
            let hint = "set KUBECONFIG, or run the server in a pod";
            Kind::Precondition.because(format!("cannot reach Kubernetes: {why}\nhint: {hint}"))
        };
        let inside = kube::Config::incluster().ok();
        let inside = inside.filter(|_| std::env::var_os("KUBECONFIG").is_none());
        let namespace = inside.as_ref().map(|config| config.default_namespace.clone());
        let mut config = match inside {
            Some(config) => config,
            None => kube::Config::from_kubeconfig(&Default::default())
                .await
                .map_err(|error| unusable(error.to_string()))?,
        };
        config.default_retry = false;
        let client = kube::Client::try_from(config).map_err(|error| unusable(error.to_string()))?;
        match tokio::time::timeout(CALL_TIMEOUT, client.apiserver_version()).await {
            Ok(version) => version.map_err(|error| unusable(error_message(&error)))?,
            Err(_) => return Err(unusable("its API server does not answer".into())),
        };
        Ok((
            Self { client, store, calls: Arc::new(Semaphore::new(MAX_CONCURRENT_CALLS)) },
            namespace,
        ))
    }

    /// Runs `work` under the current leader guard: its API calls fail once this replica's present
    /// term as leader is over.
    pub fn with_leader_guard<F: Future>(
        &self,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        LEADER_GUARD.scope(self.store.leader_guard(), work)
    }

    pub fn within<K: Object<Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Objects<K> {
        let raw = kube::Api::namespaced(self.client.clone(), namespace);
        Objects { raw, calls: self.calls.clone() }
    }

    pub fn everywhere<K: Object>(&self) -> Objects<K> {
        Objects { raw: kube::Api::all(self.client.clone()), calls: self.calls.clone() }
    }

    pub fn unscoped<K: Object<Scope = ClusterResourceScope>>(&self) -> Objects<K> {
        self.everywhere()
    }

    /// The latest Event about an object, preferring a warning.
    pub async fn last_event(&self, namespace: &str, name: &str) -> Option<String> {
        let about = ListParams::default().fields(&format!("involvedObject.name={name}"));
        let events = self.within::<Event>(namespace).raw;
        let events =
            tokio::time::timeout(CALL_TIMEOUT, events.list(&about)).await.ok()?.ok()?.items;
        let weight = |event: &Event| {
            (event.type_.as_deref() == Some("Warning"), event.last_timestamp.clone())
        };
        let event = events.into_iter().max_by_key(weight)?;
        Some(format!("{}: {}", event.reason?, event.message?))
    }
}

impl<K: Object> Objects<K> {
    pub async fn get(&self, name: &str) -> Result<Option<K>> {
        self.call("read", name, &[404], || self.raw.get(name)).await
    }

    pub async fn labelled(&self, key: &str, value: &str) -> Result<Vec<K>> {
        let selector = ListParams::default().labels(&format!("{key}={value}"));
        let list = self.call("list", "", &[], || self.raw.list(&selector)).await?;
        Ok(list.map(|list| list.items).unwrap_or_default())
    }

    /// Creates the object, or returns the existing one of that name. Waits for one that is being
    /// deleted to go first.
    pub async fn ensure(&self, manifest: Value) -> Result<K> {
        let ((object, name), options) = (Self::read(manifest)?, PostParams::default());
        let poll = Poll::up_to(OUTAGE_TIMEOUT);
        loop {
            let made = self.call("create", &name, &[409], || self.raw.create(&options, &object));
            let found = match made.await? {
                Some(made) => Some(made),
                None => self.get(&name).await?,
            };
            match found.filter(|found| found.meta().deletion_timestamp.is_none()) {
                Some(found) => return Ok(found),
                None if poll.again().await => {}
                None => {
                    let why = format!("{} `{name}` is still being deleted", K::kind(&()));
                    return Err(Kind::Deadline.because(why));
                }
            }
        }
    }

    /// Creates the object, and leaves an existing one as it is. Unlike `ensure`, this needs no
    /// permission to read it.
    pub async fn create_if_absent(&self, manifest: Value) -> Result<()> {
        let ((object, name), options) = (Self::read(manifest)?, PostParams::default());
        self.call("create", &name, &[409], || self.raw.create(&options, &object)).await.map(drop)
    }

    /// Creates the object, or overwrites the existing one of that name.
    pub async fn replace(&self, manifest: Value) -> Result<()> {
        let ((object, name), options) = (Self::read(manifest)?, PostParams::default());
        if self
            .call("create", &name, &[409], || self.raw.create(&options, &object))
            .await?
            .is_none()
        {
            self.call("update", &name, &[409], || self.raw.replace(&name, &options, &object))
                .await?;
        }
        Ok(())
    }

    /// Parses a manifest into an object and its name. An error quotes none of the manifest, since
    /// it may be a Secret.
    fn read(manifest: Value) -> Result<(K, String)> {
        let object: K = serde_path_to_error::deserialize(manifest).map_err(|error| {
            Kind::Internal.because(format!("a {} is malformed at {}", K::kind(&()), error.path()))
        })?;
        let name = object.meta().name.clone().unwrap_or_default();
        Ok((object, name))
    }

    pub async fn set_label(&self, name: &str, key: &str, value: &str) -> Result<()> {
        let patch = Patch::Merge(serde_json::json!({"metadata": {"labels": {key: value}}}));
        let options = PatchParams::default();
        self.call("label", name, &[404], || self.raw.patch(name, &options, &patch)).await.map(drop)
    }

    pub async fn set_annotation(&self, name: &str, key: &str, value: &str) -> Result<()> {
        let patch = Patch::Merge(serde_json::json!({"metadata": {"annotations": {key: value}}}));
        let options = PatchParams::default();
        self.call("annotate", name, &[404], || self.raw.patch(name, &options, &patch))
            .await
            .map(drop)
    }

    /// Starts deleting the object, and does not wait until it is gone.
    pub async fn delete(&self, name: &str) -> Result<()> {
        self.delete_with(name, DeleteParams::background()).await
    }

    /// Deletes the object with a grace period. A newer object of the same name is left alone.
    pub async fn delete_within(&self, object: &K, grace_seconds: u32) -> Result<()> {
        let meta = object.meta();
        let same = Preconditions { uid: meta.uid.clone(), resource_version: None };
        let options = DeleteParams::background().grace_period(grace_seconds).preconditions(same);
        self.delete_with(meta.name.as_deref().unwrap_or_default(), options).await
    }

    async fn delete_with(&self, name: &str, options: DeleteParams) -> Result<()> {
        self.call("delete", name, &[404, 409], || self.raw.delete(name, &options)).await.map(drop)
    }

    /// Makes a call, and retries transient failures for up to `OUTAGE_TIMEOUT`. Returns `None` if
    /// the answer has one of the `expected` status codes.
    async fn call<T, F: Future<Output = kube::Result<T>>>(
        &self,
        verb: &str,
        name: &str,
        expected: &[u16],
        call: impl Fn() -> F,
    ) -> Result<Option<T>> {
        let (started, follows_a_fault) = (Instant::now(), AtomicBool::new(false));
        // The outer error is the API server's, and may be retried. The inner one is the leader
        // guard's, which ends the call at once.
        let attempt = || async {
            let _slot = self.calls.acquire().await;
            if let Ok(Err(not_leader)) = LEADER_GUARD.try_with(LeaderGuard::check) {
                return Ok(Err(not_leader));
            }
            match tokio::time::timeout(CALL_TIMEOUT, call()).await {
                Ok(Ok(answer)) => Ok(Ok(Some(answer))),
                Ok(Err(kube::Error::Api(status))) if expected.contains(&status.code) => {
                    Ok(Ok(None))
                }
                Ok(Err(error)) => {
                    Err(classify(&error, follows_a_fault.swap(true, Ordering::Relaxed)))
                }
                Err(_) => Err(Kind::Unavailable.because("the API server does not answer")),
            }
        };
        let may_retry = |error: &Error| error.is_transient() && started.elapsed() < OUTAGE_TIMEOUT;
        attempt.retry(BACKOFF).when(may_retry).await.map_err(|error| {
            let what = format!("Kubernetes did not {verb} {} {name}", K::kind(&()));
            error.within(what.trim_end())
        })?
    }
}

/// Decides whether an error is transient. A restarted API server refuses callers until it has
/// loaded their permissions, so a 401 or 403 that follows another fault is.
fn classify(error: &kube::Error, follows_a_fault: bool) -> Error {
    let kind = match error {
        kube::Error::Api(status) => match status.code {
            401 | 403 if follows_a_fault => Kind::Unavailable,
            403 if status.message.contains("not yet ready to handle") => Kind::Unavailable,
            408 | 429 | 500.. => Kind::Unavailable,
            _ => Kind::Precondition,
        },
        _ => Kind::Unavailable,
    };
    kind.because(error_message(error))
}

pub fn error_message(error: &kube::Error) -> String {
    let mut cause: &dyn std::error::Error = match error {
        kube::Error::Api(status) => return status.message.clone(),
        other => other,
    };
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}
