//! Running one operation: store each change of state, and only then act on it.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::FutureExt;
use prost::Message;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::progress::{Next, OperationEvent};
use super::{Action, Operation, Step, StepState, Verb};
use crate::clock;
use crate::clock::now;
use crate::error::{Kind, Result};
use crate::faults;
use crate::metrics::{self, Timed};
use crate::store::{Epoch, Store, clusters, revisions};

/// For how many back-off units a step is tried again after transient faults.
const RETRY_UNITS: u32 = 120;

/// The pauses between tries, which go on for ever.
fn pauses() -> ExponentialBuilder {
    let unit = clock::back_off_unit();
    ExponentialBuilder::new().with_min_delay(unit / 20).with_max_delay(unit * 2).without_max_times()
}

/// What the steps of a plan do. Both calls may be repeated, and may be dropped at any await.
#[async_trait::async_trait]
pub trait Steps: Send + Sync {
    /// Adopts whatever an earlier attempt left. Returns a line that says what was done.
    async fn run(&self, action: &Action, cx: &StepContext) -> Result<String>;

    /// Succeeds even if `run` never began or stopped halfway.
    async fn undo(&self, action: &Action, cx: &StepContext) -> Result<()>;

    /// Is called when an operation has ended. The cluster's record may have gone with it.
    async fn ended(&self, operation: &Operation);
}

pub struct StepContext {
    pub epoch: Epoch,
    /// When the step first began, on whichever server that was.
    pub start_time: i64,
    index: usize,
    events: mpsc::UnboundedSender<OperationEvent>,
}

impl StepContext {
    pub fn elapsed(&self) -> Duration {
        clock::between(self.start_time, now())
    }

    /// Tells watchers what the step is doing or waiting for.
    pub fn report(&self, message: String) {
        let _ = self.events.send(OperationEvent::Said(self.index, message));
    }
}

pub type CancelRequest = oneshot::Sender<Result<()>>;

pub struct Runner {
    pub store: Store,
    pub steps: Arc<dyn Steps>,
    pub epoch: Epoch,
    pub operation: Operation,
    pub published: watch::Sender<Arc<Operation>>,
    pub tasks: JoinSet<()>,
}

impl Runner {
    /// Fails only if another operation or leader has started a new epoch.
    pub async fn run(&mut self, mut cancels: mpsc::Receiver<CancelRequest>) -> Result<()> {
        let (sender, mut events) = mpsc::unbounded_channel();
        let mut started = BTreeSet::new();
        let mut cancelling: Option<CancelRequest> = None;
        let mut must_store = true;
        loop {
            let mut next = self.operation.progress.advance(now());
            if next == Next::Interrupt {
                self.tasks.shutdown().await;
                while let Ok(event) = events.try_recv() {
                    self.apply(event);
                }
                self.apply(OperationEvent::Interrupted);
                next = self.operation.progress.advance(now());
            }
            if must_store {
                self.store_until_it_works(next == Next::Finish).await?;
            }
            self.published.send_replace(Arc::new(self.operation.clone()));
            if let Some(reply) = cancelling.take() {
                let _ = reply.send(Ok(()));
            }
            if next == Next::Finish {
                return Ok(());
            }

            for (index, step) in self.operation.progress.steps.iter().enumerate() {
                if step.is_active() && started.insert((index, step.state == StepState::Undoing)) {
                    let cx = StepContext {
                        epoch: self.epoch.clone(),
                        index,
                        start_time: step.start_time.unwrap_or_default(),
                        events: sender.clone(),
                    };
                    let span = tracing::info_span!("step", id = step.id);
                    self.tasks.spawn(
                        work(self.steps.clone(), self.store.clone(), step.clone(), cx)
                            .instrument(span),
                    );
                }
            }

            tokio::select! {
                biased;
                Some(event) = events.recv() => {
                    must_store = self.apply(event);
                    while let Ok(event) = events.try_recv() {
                        must_store |= self.apply(event);
                    }
                }
                Some(reply) = cancels.recv() => {
                    must_store = !self.operation.progress.committed;
                    if must_store {
                        self.apply(OperationEvent::CancelRequested);
                        cancelling = Some(reply);
                    } else {
                        let why = "the operation is past its commit point, and cannot be cancelled";
                        let _ = reply.send(Err(Kind::Precondition.because(why)));
                    }
                }
            }
        }
    }

    /// Says whether the event must be stored. A mere message waits for the next one that must, unless
    /// other replicas have no other way to learn of it.
    fn apply(&mut self, event: OperationEvent) -> bool {
        let must_store = match &event {
            OperationEvent::Said(index, message) => {
                self.store.replica().is_some()
                    && self.operation.progress.steps[*index].message != *message
            }
            _ => true,
        };
        self.operation.progress.on(event, now());
        must_store
    }

    async fn store_until_it_works(&mut self, finished: bool) -> Result<()> {
        let mut pauses = pauses().build();
        loop {
            match self.store(finished).await {
                Err(error) if error.is_transient() => {
                    tracing::error!(%error, "progress not stored")
                }
                outcome => return outcome,
            }
            sleep(pauses.next().unwrap_or_default()).await;
        }
    }

    async fn store(&mut self, finished: bool) -> Result<()> {
        let (operation, uid) = (&mut self.operation, &self.epoch.cluster);
        let succeeded = operation.progress.error.is_none();
        let is_gone = finished
            && ((operation.is(Verb::Delete) && succeeded)
                || (operation.is(Verb::Create) && operation.progress.is_undone()));
        let tx = self.store.begin_as(&self.epoch).await?;
        // A record that was lost claims to be committed, but has an error and no steps.
        let progress = &operation.progress;
        if operation.is(Verb::Update)
            && progress.committed
            && (succeeded || !progress.steps.is_empty())
            && clusters::commit_pending(&tx, uid).await?
        {
            revisions::add(&tx, &operation.record).await?;
        }
        if is_gone {
            clusters::remove(&tx, uid).await?;
        } else if finished {
            let reason = progress
                .error
                .as_ref()
                .map(|error| format!("the last operation ended halfway: {error}"));
            clusters::end_operation(&tx, uid, (!progress.is_undone()).then_some(reason)).await?;
            if succeeded {
                clusters::set_kept(&tx, uid, true).await?;
                revisions::add(&tx, &operation.record).await?;
                let cluster = clusters::get(&*tx, uid).await?.present(&*tx).await?;
                operation.record.response = Some(cluster.encode_to_vec());
            }
        }
        operation.record.end_time = finished.then(now);
        operation.store(&tx).await?;
        tx.commit().await?;
        if finished {
            let outcome = operation.progress.error.as_ref().map_or("succeeded", |error| {
                if error.kind == Kind::Cancelled { "cancelled" } else { "failed" }
            });
            let took = clock::between(operation.record.create_time, now());
            metrics::time(
                Timed::Operation,
                [("verb", &operation.record.verb), ("outcome", outcome)],
                took,
            );
            self.steps.ended(operation).await;
        }
        Ok(())
    }
}

/// Does or undoes one step, trying again after transient faults, and reports how it ended.
async fn work(steps: Arc<dyn Steps>, store: Store, step: Step, cx: StepContext) {
    let undoing = step.state == StepState::Undoing;
    let once = || async {
        if undoing {
            faults::point(&step.id, "undo").await?;
            return steps.undo(&step.action, &cx).await.map(|()| String::new());
        }
        faults::point(&step.id, "before").await?;
        let message = steps.run(&step.action, &cx).await?;
        faults::point(&step.id, "after").await.map(|()| message)
    };
    let (started, mut pauses, mut faults) = (Instant::now(), pauses().build(), None);
    let outcome = loop {
        let attempt = Instant::now();
        let outcome = AssertUnwindSafe(once()).catch_unwind().await;
        // Faults count as one outage unless an attempt between them has lasted as long as one may.
        let limit = clock::back_off_unit() * RETRY_UNITS;
        let first_fault = *faults
            .insert(faults.filter(|_| attempt.elapsed() < limit).unwrap_or_else(Instant::now));
        match outcome.unwrap_or_else(|_| Err(Kind::Internal.because("the step panicked"))) {
            // An outage of the database is waited out, however long it lasts.
            Err(_) if !store.is_sound().await => {}
            Err(error) if error.is_transient() && first_fault.elapsed() < limit => {
                tracing::warn!(error = error.message.lines().next(), "trying again");
                let _ = cx
                    .events
                    .send(OperationEvent::Retried(cx.index, format!("trying again: {error}")));
            }
            outcome => break outcome,
        }
        sleep(pauses.next().unwrap_or_default()).await;
    };
    let ending = [["failed", "done"], ["undo_failed", "undone"]][usize::from(undoing)]
        [usize::from(outcome.is_ok())];
    metrics::time(
        Timed::Step,
        [("type", step.action.kind()), ("outcome", ending)],
        started.elapsed(),
    );
    // Only the first line is logged: the rest may quote what a user's script printed.
    match &outcome {
        Ok(outcome) => tracing::info!(undoing, outcome, "ended"),
        Err(error) => tracing::warn!(undoing, error = error.message.lines().next(), "failed"),
    }
    let _ = cx.events.send(match (outcome, undoing) {
        (Ok(message), false) => OperationEvent::Succeeded(cx.index, message),
        (Err(error), false) => OperationEvent::Failed(cx.index, error),
        (Ok(_), true) => OperationEvent::Undone(cx.index),
        (Err(error), true) => OperationEvent::UndoFailed(cx.index, error),
    });
}
