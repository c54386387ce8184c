//! The Kubernetes provider's settings and state. The files beside this one add its methods.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;

use super::api::ApiClient;
use super::authority::Authority;
use super::cache::WatchCache;
use crate::error::{Error, Result};
use crate::keyed::KeyedMutex;
use crate::placement::Allowance;
use crate::provider::Location;
use crate::store::{Store, settings};

/// The Kubernetes provider's part of the configuration.
#[derive(Debug, Clone)]
pub struct Settings {
    pub namespace: Option<String>,
    pub agent_image: Option<String>,
    pub node_selector: BTreeMap<String, String>,
    pub default_zone: String,
    pub block_label: String,
    pub rack_label: String,
    /// Where volumes go that no storage pool takes.
    pub storage: Location,
    pub host_timeout: Duration,
    pub start_timeout: Duration,
    pub port_forward: Option<bool>,
    /// The extended resource that counts as a GPU.
    pub gpu_resource: String,
    pub nested_containers: bool,
    pub allowance: Allowance,
    pub rehearsal: bool,
}

/// The Kubernetes provider. It is cheap to clone.
#[derive(Clone)]
pub struct Kubernetes(Arc<KubernetesState>);

/// What the clones of [`Kubernetes`] share.
pub struct KubernetesState {
    pub(super) api: ApiClient,
    pub(super) cache: WatchCache,
    pub(super) settings: Settings,
    pub(super) owner: String,
    /// The server's own Namespace, which holds the claims that outlive clusters.
    pub(super) server_namespace: String,
    pub(super) agent_image: String,
    pub(super) forwards_ports: bool,
    pub(super) authority: Authority,
    pub(super) locks: KeyedMutex,
    /// When each host last refused a pod.
    pub(super) refusals: Mutex<HashMap<String, Instant>>,
}

impl std::ops::Deref for Kubernetes {
    type Target = KubernetesState;

    fn deref(&self) -> &KubernetesState {
        &self.0
    }
}

impl Kubernetes {
    /// Opens the provider. `owner` is the database's id, which keeps its resources apart from those
    /// of other databases.
    pub async fn open(owner: &str, settings: Settings, store: Store) -> Result<Self> {
        let key = settings::get_or_set(&store, "agent_key", Authority::new_key()?).await?;
        let (api, own_namespace) = ApiClient::connect(store).await?;
        let agent_image = match (&settings.agent_image, &own_namespace) {
            (Some(image), _) => image.clone(),
            (None, Some(namespace)) => own_image(&api, namespace).await?,
            (None, None) => return Err(Error::invalid("kubernetes.agent_image", NO_IMAGE)),
        };
        Ok(Self(Arc::new(KubernetesState {
            cache: WatchCache::open(&api, owner).await?,
            owner: owner.into(),
            forwards_ports: settings.port_forward.unwrap_or(own_namespace.is_none()),
            server_namespace: settings
                .namespace
                .clone()
                .or(own_namespace)
                .unwrap_or("muster".into()),
            authority: Authority::open(&key)?,
            locks: KeyedMutex::default(),
            refusals: Mutex::default(),
            agent_image,
            settings,
            api,
        })))
    }

    /// Runs `work` after all earlier work on `id`, and to its end even if the caller is cancelled.
    pub(super) async fn serialized<T, F>(
        &self,
        id: &str,
        work: impl FnOnce(Self, String) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let work = self.api.with_leader_guard(work(self.clone(), id.into()));
        let lock = self.locks.lock(id).await;
        tokio::spawn(async move {
            let _lock = lock;
            work.await
        })
        .await?
    }
}

const NO_IMAGE: &str = "is required, unless the server runs in a pod whose name is its hostname";

async fn own_image(api: &ApiClient, namespace: &str) -> Result<String> {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let pod = api.within::<Pod>(namespace).get(&name).await?;
    let image = pod.and_then(|pod| pod.spec?.containers.into_iter().next()?.image);
    image.ok_or_else(|| Error::invalid("kubernetes.agent_image", NO_IMAGE))
}
