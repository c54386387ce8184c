//! A cache of Nodes and pods, kept by two watches. It may lag, so a pod that it lacks may exist.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod, PodSpec};
use kube::runtime::watcher::{self, Event};
use tokio::sync::{oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

use super::api::{ApiClient, Object, error_message};
use super::names::{self, label};
use super::quantity::{self, Resources};
use crate::error::{Kind, Result};

const RETRY_DELAY: Duration = Duration::from_millis(500);
/// A watch whose connection has died in silence is begun again after this long.
const WATCH_SECONDS: u32 = 60;

pub struct WatchCache {
    /// The Kubernetes Nodes, by name.
    pub nodes: watch::Receiver<Nodes>,
    pub pods: watch::Receiver<Pods>,
    _watches: [AbortOnDropHandle<()>; 2],
}

#[derive(Default)]
pub struct Nodes(pub BTreeMap<String, Node>);

#[derive(Default)]
pub struct Pods {
    owner: String,
    /// This database's pods, by node id.
    pub own: HashMap<String, Arc<Pod>>,
    /// The ids of those, by the cluster's uid.
    ids: HashMap<String, HashSet<String>>,
    /// The host and the requests of every other scheduled pod, by uid.
    pub others: HashMap<String, (String, Resources)>,
}

trait WatchedObjects<K>: Send + Sync + 'static {
    fn emptied(&self) -> Self;
    fn put(&mut self, object: K);
    fn remove(&mut self, object: &K);
}

impl WatchedObjects<Node> for Nodes {
    fn emptied(&self) -> Self {
        Self::default()
    }

    fn put(&mut self, mut node: Node) {
        node.metadata.managed_fields = None;
        node.status.iter_mut().for_each(|status| status.images = None);
        self.0.insert(node.metadata.name.clone().unwrap_or_default(), node);
    }

    fn remove(&mut self, node: &Node) {
        self.0.remove(names::address(&node.metadata).1);
    }
}

impl Pods {
    pub fn of_cluster(&self, cluster: &str) -> impl Iterator<Item = &Pod> {
        self.ids
            .get(cluster)
            .into_iter()
            .flatten()
            .filter_map(|id| self.own.get(id).map(Arc::as_ref))
    }

    fn own_id<'a>(&self, pod: &'a Pod) -> Option<&'a str> {
        label(&pod.metadata, names::NODE)
            .filter(|_| label(&pod.metadata, names::OWNER) == Some(&self.owner))
    }
}

impl WatchedObjects<Pod> for Pods {
    fn emptied(&self) -> Self {
        Self { owner: self.owner.clone(), ..Self::default() }
    }

    fn put(&mut self, mut pod: Pod) {
        if let Some(id) = self.own_id(&pod).map(String::from) {
            let PodSpec { node_name, hostname, .. } = pod.spec.take().unwrap_or_default();
            pod.spec = Some(PodSpec { node_name, hostname, ..PodSpec::default() });
            pod.metadata.managed_fields = None;
            self.ids.entry(cluster_of(&pod).into()).or_default().insert(id.clone());
            self.own.insert(id, Arc::new(pod));
            return;
        }
        let uid = pod.metadata.uid.clone().unwrap_or_default();
        let spec = pod.spec.as_ref().filter(|_| !has_ended(&pod));
        match spec.and_then(|spec| Some((spec.node_name.clone()?, quantity::requests(spec)))) {
            Some(usage) => self.others.insert(uid, usage),
            None => self.others.remove(&uid),
        };
    }

    fn remove(&mut self, pod: &Pod) {
        let Some(id) = self.own_id(pod) else {
            self.others.remove(pod.metadata.uid.as_deref().unwrap_or_default());
            return;
        };
        self.own.remove(id);
        if self.ids.get_mut(cluster_of(pod)).is_some_and(|ids| ids.remove(id) && ids.is_empty()) {
            self.ids.remove(cluster_of(pod));
        }
    }
}

fn cluster_of(pod: &Pod) -> &str {
    label(&pod.metadata, names::CLUSTER).unwrap_or_default()
}

pub fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|it| it.phase.as_deref()), Some("Succeeded" | "Failed"))
}

impl WatchCache {
    /// Starts the watches, and returns once both have their first full list.
    pub async fn open(api: &ApiClient, owner: &str) -> Result<Self> {
        let pods = Pods { owner: owner.into(), ..Pods::default() };
        let ((nodes, one), (pods, other)) = tokio::try_join!(
            follow::<Node, _>(api, Nodes::default()),
            follow::<Pod, _>(api, pods)
        )?;
        Ok(Self { nodes, pods, _watches: [one, other] })
    }

    pub fn pod(&self, node: &str) -> Option<Arc<Pod>> {
        self.pods.borrow().own.get(node).cloned()
    }

    /// Waits until the node's pod differs from `seen`, or for at most `limit`.
    pub async fn await_change(&self, node: &str, seen: Option<&Arc<Pod>>, limit: Duration) {
        let mut pods = self.pods.clone();
        let differs = |pods: &Pods| pods.own.get(node).map(Arc::as_ptr) != seen.map(Arc::as_ptr);
        let _ = tokio::time::timeout(limit, pods.wait_for(differs)).await;
    }
}

async fn follow<K: Object + Send + 'static, T: WatchedObjects<K>>(
    api: &ApiClient,
    table: T,
) -> Result<(watch::Receiver<T>, AbortOnDropHandle<()>)> {
    let events = watcher::watcher(
        api.everywhere::<K>().raw,
        watcher::Config::default().timeout(WATCH_SECONDS),
    );
    let (mut draft, (first, listed)) = (table.emptied(), oneshot::channel());
    let (table, receiver) = watch::channel(table);
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        let (mut events, mut first, mut is_failing) = (pin!(events), Some(first), false);
        while let Some(event) = events.next().await {
            let was_failing = std::mem::replace(&mut is_failing, event.is_err());
            match event {
                Ok(Event::Init) => draft = draft.emptied(),
                Ok(Event::InitApply(object)) => draft.put(object),
                Ok(Event::InitDone) => {
                    draft = table.send_replace(draft).emptied();
                    first.take().map(|first| first.send(Ok(())));
                }
                Ok(Event::Apply(object)) => table.send_modify(|table| table.put(object)),
                Ok(Event::Delete(object)) => table.send_modify(|table| table.remove(&object)),
                Err(error) => {
                    let why = match &error {
                        watcher::Error::InitialListFailed(error)
                        | watcher::Error::WatchStartFailed(error) => error_message(error),
                        other => other.to_string(),
                    };
                    let why = format!("cannot watch Kubernetes' {}: {why}", K::plural(&()));
                    match first.take() {
                        Some(first) => drop(first.send(Err(Kind::Precondition.because(why)))),
                        None if !was_failing => tracing::warn!("{why}"),
                        None => {}
                    }
                    tokio::time::sleep(RETRY_DELAY).await;
                }
            }
        }
    }));
    listed.await.unwrap_or_else(|_| Err(Kind::Internal.because("a watch ended")))?;
    Ok((receiver, task))
}
