//! The operations that this server is running.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures::Stream;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Operation;
use super::progress::Event;
use super::runner::{CancelRequest, Runner, Steps};
use crate::error::{Kind, Result};
use crate::store::{Lease, Store, clusters, now, operations};

#[derive(Clone)]
pub struct Engine {
    store: Store,
    steps: Arc<dyn Steps>,
    /// By operation name.
    running: Arc<Mutex<HashMap<String, Handle>>>,
}

#[derive(Clone)]
struct Handle {
    lease: Lease,
    /// Closes when the runner and all its steps have stopped.
    published: watch::Receiver<Arc<Operation>>,
    cancels: mpsc::Sender<CancelRequest>,
    stop: CancellationToken,
}

impl Engine {
    pub fn new(store: Store, steps: Arc<dyn Steps>) -> Self {
        Self { store, steps, running: Arc::default() }
    }

    /// Takes up the operations that an earlier server left unfinished.
    pub async fn resume(&self) -> Result<()> {
        for name in operations::unfinished(self.store.read()).await? {
            let poll = crate::wait::Poll::up_to(std::time::Duration::from_secs(10));
            while let Err(error) = self.resume_one(&name).await {
                if !error.is_passing() || !poll.again().await {
                    tracing::error!(operation = name, %error, "cannot resume");
                    break;
                }
            }
        }
        Ok(())
    }

    async fn resume_one(&self, name: &str) -> Result<()> {
        let tx = self.store.begin().await?;
        let mut operation = Operation::from(operations::get(&*tx, name).await?);
        match clusters::take_lease(&tx, &operation.record.cluster).await {
            Ok(lease) => {
                tx.commit().await?;
                operation.progress.on(Event::Resumed, now());
                self.launch(operation, lease);
                Ok(())
            }
            Err(error) if error.kind == Kind::NotFound => {
                operation.progress.error = Some(Kind::Damaged.because("its cluster has no record"));
                operation.record.end_time = Some(now());
                operations::update(&tx, operation.to_record()).await?;
                tx.commit().await
            }
            Err(error) => Err(error),
        }
    }

    /// Runs a stored operation, once those that held the cluster's lease before it have stopped.
    pub fn launch(&self, operation: Operation, lease: Lease) {
        let name = operation.record.name.clone();
        let span = tracing::info_span!("operation", id = name.rsplit('/').next());
        let (published, watcher) = watch::channel(Arc::new(operation.clone()));
        let (cancels, cancel_requests) = mpsc::channel(1);
        let stop = CancellationToken::new();

        let mut running = self.running.lock().unwrap();
        let is_older = |other: &&Handle| {
            other.lease.cluster == lease.cluster && other.lease.number < lease.number
        };
        let older: Vec<Handle> = running.values().filter(is_older).cloned().collect();
        running.insert(
            name.clone(),
            Handle { lease: lease.clone(), published: watcher, cancels, stop: stop.clone() },
        );

        let (store, steps, running) =
            (self.store.clone(), self.steps.clone(), self.running.clone());
        let mut runner =
            Runner { store, steps, lease, operation, published, tasks: Default::default() };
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
                None => tracing::info!("preempted"),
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

    pub async fn get(&self, name: &str) -> Result<Arc<Operation>> {
        match self.handle(name) {
            Some(handle) => Ok(handle.published.borrow().clone()),
            None => Ok(Arc::new(operations::get(self.store.read(), name).await?.into())),
        }
    }

    /// The operation now and after each change, up to its end.
    pub fn watch(&self, name: String) -> impl Stream<Item = Result<Arc<Operation>>> + use<> {
        let engine = self.clone();
        let published = self.handle(&name).map(|handle| handle.published);
        futures::stream::try_unfold(Some((published, true)), move |state| {
            let (engine, name) = (engine.clone(), name.clone());
            async move {
                let Some((mut published, first)) = state else { return Ok(None) };
                let operation = loop {
                    if let Some(live) = &mut published
                        && (first || live.changed().await.is_ok())
                    {
                        break live.borrow_and_update().clone();
                    }
                    let stored = engine.get(&name).await?;
                    if first || stored.is_done() {
                        break stored;
                    }
                    // It is stored, and about to be launched.
                    tokio::time::sleep(std::time::Duration::from_millis(50)).await;
                    published = engine.handle(&name).map(|handle| handle.published);
                };
                let rest = (!operation.is_done()).then_some((published, false));
                Ok(Some((operation, rest)))
            }
        })
    }

    /// Returns once the request is stored. Cancelling again is no error, even after the end.
    pub async fn cancel(&self, name: &str) -> Result<()> {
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
