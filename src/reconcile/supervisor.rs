//! Running one reconciler for each cluster while this server leads, and starting any that panics again.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use futures::FutureExt;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use super::handle::Handle;
use super::ports::Ports;
use super::reconciler::{ClusterTask, Reconciler};
use crate::cluster::ClusterName;
use crate::error::Result;
use crate::store::{clusters, leader_commands};

/// How often holds are looked at for expiry, which needs only memory.
const EXPIRY_PERIOD: Duration = Duration::from_millis(500);
/// A busy ledger must not keep every reconciler forecasting.
const LEDGER_PAUSE: Duration = Duration::from_millis(50);
const AFTER_PANIC: Duration = Duration::from_secs(1);

pub struct Reconcilers {
    pub ports: Arc<Ports>,
    /// By the cluster's uid.
    handles: Mutex<BTreeMap<String, Arc<Handle>>>,
    new_handle: Notify,
}

impl Reconcilers {
    pub fn new(ports: Ports) -> Arc<Self> {
        Arc::new(Self { ports: ports.into(), handles: Mutex::default(), new_handle: Notify::new() })
    }

    /// The handle of a cluster's reconciler, which starts if it is not running. Only the leader has any.
    pub fn handle(&self, uid: &str) -> Arc<Handle> {
        let create = || {
            self.new_handle.notify_one();
            Arc::default()
        };
        self.handles.lock().unwrap().entry(uid.into()).or_insert_with(create).clone()
    }

    pub fn handles(&self) -> Vec<Arc<Handle>> {
        self.handles.lock().unwrap().values().cloned().collect()
    }

    /// Has the cluster's records read again, whichever replica leads. If this is lost, the next
    /// resync makes up for it.
    pub async fn wake(&self, uid: &str) {
        if self.ports.store.is_leader() {
            self.handle(uid).reload();
        } else {
            let command = leader_commands::LeaderCommand::Wake { cluster: uid.into() };
            let _ = leader_commands::send(&self.ports.store, &command).await;
        }
    }

    /// Runs until it is dropped, which stops every reconciler.
    pub async fn run(&self, companion: ClusterTask) {
        let list = || clusters::all_ids(self.ports.store.read());
        let all =
            list.retry(ConstantBuilder::new().with_delay(EXPIRY_PERIOD).without_max_times()).await;
        all.iter().flatten().for_each(|uid| drop(self.handle(uid)));
        tokio::join!(self.supervise(companion), self.follow_ledger());
    }

    /// Forgets what the reconcilers reported, since another replica may now change the clusters.
    pub fn stand_down(&self) {
        self.handles.lock().unwrap().clear();
    }

    async fn supervise(&self, companion: ClusterTask) {
        let (mut tasks, mut started) = (JoinSet::new(), std::collections::BTreeSet::new());
        loop {
            let handles = self.handles.lock().unwrap().clone();
            for (uid, handle) in handles.into_iter().filter(|(uid, _)| started.insert(uid.clone()))
            {
                let span = tracing::info_span!("reconciler", cluster = uid);
                tasks.spawn(
                    keep_running(uid, self.ports.clone(), handle, companion.clone())
                        .instrument(span),
                );
            }
            tokio::select! {
                biased;
                Some(Ok(uid)) = tasks.join_next() => {
                    self.handles.lock().unwrap().remove(&uid);
                    started.remove(&uid);
                }
                () = self.new_handle.notified() => {}
            }
        }
    }

    /// Wakes the reconcilers that a change of holds or hosts concerns.
    async fn follow_ledger(&self) {
        let placement = &self.ports.placement;
        let (mut version, mut hosts_version) = (placement.version(), placement.hosts_version());
        loop {
            let has_changed =
                timeout(EXPIRY_PERIOD, placement.changed_since(version)).await.is_ok();
            let earlier_hosts = std::mem::replace(&mut hosts_version, placement.hosts_version());
            version = placement.version();
            let is_concerned = |handle: &&Arc<Handle>| {
                hosts_version != earlier_hosts || handle.depends_on_ledger.load(Ordering::SeqCst)
            };
            if has_changed || hosts_version != earlier_hosts {
                self.handles().iter().filter(is_concerned).for_each(|handle| handle.wake());
            }
            if let Err(error) = placement.advance_windows().await {
                tracing::warn!(%error, "maintenance windows not advanced");
            }
            if let Err(error) = self.wake_evicted().await {
                tracing::warn!(%error, "evictions not looked at");
            }
            if has_changed {
                sleep(LEDGER_PAUSE).await;
            }
        }
    }

    async fn wake_evicted(&self) -> Result<()> {
        let mut by_cluster: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for hold in self.ports.placement.evicted().await? {
            by_cluster.entry(hold.cluster).or_default().push(hold.id);
        }
        for (name, holds) in by_cluster {
            let name = ClusterName::parse(&name).unwrap_or_default();
            match clusters::find(self.ports.store.read(), &name).await? {
                Some(cluster) => self.handle(&cluster.uid).wake(),
                None => self.ports.placement.release(holds).await?,
            }
        }
        Ok(())
    }
}

/// Returns the cluster's uid once the cluster is gone. A reconciler keeps nothing that matters in
/// memory, so a new one takes up where one that panicked left off.
async fn keep_running(
    uid: String,
    ports: Arc<Ports>,
    handle: Arc<Handle>,
    companion: ClusterTask,
) -> String {
    loop {
        let reconciler =
            Reconciler::new(uid.clone(), ports.clone(), handle.clone(), companion.clone());
        if AssertUnwindSafe(Box::pin(reconciler.run())).catch_unwind().await.is_ok() {
            return uid;
        }
        tracing::error!("the reconciler panicked, and starts again");
        sleep(AFTER_PANIC).await;
    }
}
