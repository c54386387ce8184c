//! The operations that this server is running.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures::Stream;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Operation;
use super::progress::OperationEvent;
use super::runner::{CancelRequest, Runner, Steps};
use crate::clock::now;
use crate::error::{Kind, Result};
use crate::store::{Epoch, Store, clusters, operations};

#[derive(Clone)]
pub struct Engine {
    store: Store,
    steps: Arc<dyn Steps>,
    /// By operation name.
    running: Arc<Mutex<HashMap<String, Handle>>>,
}

#[derive(Clone)]
struct Handle {
    epoch: Epoch,
    /// Closes when the runner and all its steps have stopped.
    published: watch::Receiver<Arc<Operation>>,
    cancels: mpsc::Sender<CancelRequest>,
    stop: CancellationToken,
}

impl Engine {
    pub fn new(store: Store, steps: Arc<dyn Steps>) -> Self {
        Self { store, steps, running: Arc::default() }
    }

    /// Runs an operation that has just been stored, or leaves it for the leader.
    pub async fn start(&self, operation: Operation, epoch: Epoch) {
        match self.store.replica() {
            None => self.launch(operation, epoch),
            // The leader looks for it anyway, and may have found it already.
            Some(_) if self.store.is_leader() => drop(self.adopt(&operation.record.name).await),
            Some(_) => {}
        }
    }

    /// Runs a stored operation, unless it is running here or has ended.
    pub async fn adopt(&self, name: &str) -> Result<()> {
        // The operation cannot end, nor be adopted a second time, while this transaction is open.
        let tx = self.store.begin().await?;
        self.store.require_leader(&*tx).await?;
        let mut operation = Operation::from(operations::get(&*tx, name).await?);
        if operation.is_done() || self.is_running(name) {
            return Ok(());
        }
        let cluster = operation.record.cluster.clone();
        match clusters::epoch_number(&*tx, &cluster).await? {
            Some(number) => {
                operation.progress.on(OperationEvent::Resumed, now());
                self.launch(operation, Epoch { cluster, number });
                Ok(())
            }
            None => {
                operation.progress.error = Some(Kind::Damaged.because("its cluster has no record"));
                operation.record.end_time = Some(now());
                operation.store(&tx).await?;
                tx.commit().await
            }
        }
    }

    /// Returns once no step runs here. The operations stay as they were last stored.
    pub async fn stop_all(&self) {
        let handles = Vec::from_iter(self.running.lock().unwrap().values().cloned());
        handles.iter().for_each(|handle| handle.stop.cancel());
        for mut handle in handles {
            while handle.published.changed().await.is_ok() {}
        }
    }

    /// Runs a stored operation, once those of the cluster's earlier epochs have stopped.
    fn launch(&self, operation: Operation, epoch: Epoch) {
        let name = operation.record.name.clone();
        let span = tracing::info_span!("operation", id = name.rsplit('/').next());
        let (published, watcher) = watch::channel(Arc::new(operation.clone()));
        let (cancels, cancel_requests) = mpsc::channel(1);
        let stop = CancellationToken::new();

        let mut running = self.running.lock().unwrap();
        let is_older = |other: &&Handle| {
            other.epoch.cluster == epoch.cluster && other.epoch.number < epoch.number
        };
        let older: Vec<Handle> = running.values().filter(is_older).cloned().collect();
        running.insert(
            name.clone(),
            Handle { epoch: epoch.clone(), published: watcher, cancels, stop: stop.clone() },
        );

        let (store, steps, running) =
            (self.store.clone(), self.steps.clone(), self.running.clone());
        let mut runner =
            Runner { store, steps, epoch, operation, published, tasks: Default::default() };
        let task = async move {
            for mut other in older {
                other.stop.cancel();
                while other.published.changed().await.is_ok() {}
            }
            let record = &runner.operation.record;
            tracing::info!(verb = record.verb, cluster = record.target, "started");
            match stop.run_until_cancelled(runner.run(cancel_requests)).await {
                Some(Ok(())) => {
                    tracing::info!(succeeded = runner.operation.progress.error.is_none(), "ended")
                }
                Some(Err(error)) => tracing::info!(%error, "stopped"),
                None => tracing::info!("handed over"),
            }
            runner.tasks.shutdown().await;
            running.lock().unwrap().remove(&name);
        };
        tokio::spawn(task.instrument(span));
    }

    pub fn is_running(&self, name: &str) -> bool {
        self.handle(name).is_some()
    }

    fn handle(&self, name: &str) -> Option<Handle> {
        self.running.lock().unwrap().get(name).cloned()
    }

    /// The operation's live state, or `None` if it has ended or another replica is running it.
    pub fn live(&self, name: &str) -> Option<Arc<Operation>> {
        Some(self.running.lock().unwrap().get(name)?.published.borrow().clone())
    }

    pub async fn get(&self, name: &str) -> Result<Arc<Operation>> {
        match self.live(name) {
            Some(operation) => Ok(operation),
            None => Ok(Arc::new(operations::get(self.store.read(), name).await?.into())),
        }
    }

    /// The operation now and after each change, up to its end.
    pub fn watch(&self, name: String) -> impl Stream<Item = Result<Arc<Operation>>> + use<> {
        let engine = self.clone();
        let published = self.handle(&name).map(|handle| handle.published);
        futures::stream::try_unfold(Some((published, None::<Arc<Operation>>)), move |state| {
            let (engine, name) = (engine.clone(), name.clone());
            async move {
                let Some((mut published, last)) = state else { return Ok(None) };
                let first = last.is_none();
                let operation = loop {
                    if let Some(live) = &mut published
                        && (first || live.changed().await.is_ok())
                    {
                        break live.borrow_and_update().clone();
                    }
                    let stored = engine.get(&name).await?;
                    let has_moved = |last: &Arc<Operation>| last.to_record() != stored.to_record();
                    if last.as_ref().is_none_or(has_moved) {
                        break stored;
                    }
                    // The operation is about to be launched, or another replica runs it.
                    tokio::time::sleep(std::time::Duration::from_millis(50)).await;
                    published = engine.handle(&name).map(|handle| handle.published);
                };
                let rest = (!operation.is_done()).then_some((published, Some(operation.clone())));
                Ok(Some((operation, rest)))
            }
        })
    }

    /// Returns once the request is stored. Cancelling again is no error, even after the end.
    pub async fn cancel(&self, name: &str) -> Result<()> {
        if self.store.replica().is_some() {
            self.adopt(name).await?;
        }
        if let Some(handle) = self.handle(name) {
            let (reply, answer) = oneshot::channel();
            let _ = handle.cancels.send(reply).await;
            if let Ok(answer) = answer.await {
                return answer;
            }
        }
        let operation = Operation::from(operations::get(self.store.read(), name).await?);
        match (operation.is_done(), operation.progress.cancel_requested) {
            (true, true) => Ok(()),
            (true, false) => Err(Kind::Precondition.because("the operation has already ended")),
            (false, _) => Err(Kind::Unavailable.because("the operation is not running yet")),
        }
    }
}
