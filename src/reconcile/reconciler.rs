//! One cluster's loop: observe, decide, and then store or act.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::action::{Action, Running, Started, Task};
use super::commit::{Committed, commit};
use super::decide::{RESYNC, decide};
use super::decision::Decision;
use super::execute::{Context, execute};
use super::handle::{Handle, Status, Ticket};
use super::observe::Observer;
use super::observed::{AgentFact, Ended, Observed};
use super::ports::Ports;
use super::records::Records;
use super::watch::watch;
use crate::clock::{self, Time};
use crate::error::{Kind, Result};
use crate::store::clusters;
use crate::store::nodes::Model as Node;

/// Work on one cluster that a higher layer supplies.
pub type ClusterTask = Arc<dyn Fn(&clusters::Model) -> BoxFuture<'static, ()> + Send + Sync>;

/// The pauses after passes that could not reach the store or the provider.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();

enum Message {
    Heard { node: Arc<Node>, incarnation: u64, fact: AgentFact },
    Progress(Arc<Action>, String),
    Ended(Ended),
}

pub struct Reconciler {
    uid: String,
    ports: Arc<Ports>,
    handle: Arc<Handle>,
    /// Runs for as long as the cluster is in service and this server leads.
    companion: ClusterTask,
    /// The records, with the last ticket from before they were loaded, and when that was.
    loaded: Option<(Arc<Records>, Ticket, Instant)>,
    observer: Observer,
    observed: Observed,
    running: Running,
    workers: BTreeMap<Task, (CancellationToken, AbortOnDropHandle<()>)>,
    /// By node id, with the incarnation that each is watching.
    watches: BTreeMap<String, (u64, AbortOnDropHandle<()>)>,
    companion_task: Option<AbortOnDropHandle<()>>,
    sender: mpsc::UnboundedSender<Message>,
    inbox: mpsc::UnboundedReceiver<Message>,
}

impl Reconciler {
    pub fn new(
        uid: String,
        ports: Arc<Ports>,
        handle: Arc<Handle>,
        companion: ClusterTask,
    ) -> Self {
        let (sender, inbox) = mpsc::unbounded_channel();
        Self {
            observed: Observed::new(ports.provider.capabilities, clock::back_off_unit()),
            loaded: None,
            observer: Observer::default(),
            running: Running::new(),
            workers: BTreeMap::new(),
            watches: BTreeMap::new(),
            companion_task: None,
            uid,
            ports,
            handle,
            companion,
            sender,
            inbox,
        }
    }

    /// Returns when the cluster's record is gone.
    pub async fn run(mut self) {
        let mut pauses = PAUSES.build();
        loop {
            let began = Instant::now();
            match self.pass().await {
                Ok(None) => tokio::task::yield_now().await,
                Ok(Some(wake_time)) => {
                    pauses = PAUSES.build();
                    self.rest(wake_time, began.elapsed()).await;
                }
                Err(error) if error.kind == Kind::NotFound => return,
                Err(error) => {
                    tracing::warn!(error = error.message.lines().next(), "pass failed");
                    self.loaded = None;
                    sleep(pauses.next().unwrap_or(RESYNC)).await;
                }
            }
        }
    }

    /// Returns when the next pass is due, or `None` if there were changes to store, so that it is due now.
    async fn pass(&mut self) -> Result<Option<Time>> {
        let (records, ticket) = self.load().await?;
        while let Ok(message) = self.inbox.try_recv() {
            self.take(message);
        }
        self.observer.observe(&self.ports, &records, &mut self.observed).await?;

        let decision = decide(&records, &self.observed, &self.running, clock::now());

        if decision.changes.is_empty() {
            return Ok(Some(self.act(&records, ticket, decision)));
        }
        self.loaded = None;
        if let Committed::Stored(refusals) = commit(&self.ports, &records, decision.changes).await?
        {
            self.observed.events.clear();
            for (task, error) in refusals {
                self.observed.note_failure(task, error, records.state.generation, clock::now());
            }
        }
        Ok(None)
    }

    async fn load(&mut self) -> Result<(Arc<Records>, Ticket)> {
        let ticket = self.handle.last_ticket();
        if let Some((records, known, time)) = &self.loaded
            && *known == ticket
            && time.elapsed() < RESYNC
        {
            return Ok((records.clone(), ticket));
        }
        let store = &self.ports.store;
        let records =
            Arc::new(Records::load(store.read(), store.own_cluster(&self.uid).await?).await?);
        self.loaded = Some((records.clone(), ticket, Instant::now()));
        Ok((records, ticket))
    }

    /// Starts the decision's actions, none of which is awaited here, and publishes its report.
    fn act(&mut self, records: &Arc<Records>, ticket: Ticket, decision: Decision) -> Time {
        let Decision { actions, cancellations, wake_time, mut report, .. } = decision;
        for task in &cancellations {
            self.workers.get(task).inspect(|(token, _)| token.cancel());
        }
        actions.into_iter().for_each(|(task, action)| self.start(records, task, action));
        self.observed.forget_news();
        self.follow_nodes(records);
        match records.phase.is_in_service() {
            true => drop(
                self.companion_task.get_or_insert_with(|| spawn((self.companion)(&records.row))),
            ),
            false => self.companion_task = None,
        }

        let depends_on_ledger = self.observer.depends_on_ledger(&self.observed);
        self.handle.depends_on_ledger.store(depends_on_ledger, Ordering::SeqCst);
        // The ledger may have changed before the supervisor knew that this cluster cares.
        if depends_on_ledger && !self.observer.has_seen(self.ports.placement.version()) {
            self.handle.wake();
        }
        if let Some(last) = self.handle.status().filter(|last| Arc::ptr_eq(&last.records, records))
        {
            report.inherit(&last.report);
        }
        self.handle.publish(Status { ticket, records: records.clone(), report });
        wake_time
    }

    fn start(&mut self, records: &Arc<Records>, task: Task, action: Action) {
        let (action, time, token) = (Arc::new(action), clock::now(), CancellationToken::new());
        self.observed.begin(&action, time);
        self.running.insert(task.clone(), Started { action: action.clone(), time });
        let rendering = self.observed.rendering.clone();
        let cx = Context { ports: self.ports.clone(), records: records.clone(), rendering };
        let (sender, cancelled, key) = (self.sender.clone(), token.clone(), task.clone());
        let work = async move {
            let report = |text| drop(sender.send(Message::Progress(action.clone(), text)));
            let work = AssertUnwindSafe(execute(&cx, &action, &report)).catch_unwind();
            let result = match cancelled.run_until_cancelled(Box::pin(work)).await {
                Some(Ok(result)) => result,
                Some(Err(_)) => Err(Kind::Internal.because("an action of the reconciler panicked")),
                None => Err(Kind::Cancelled.because("the action is no longer wanted")),
            };
            // Only the first line is logged: the rest may quote what a user's script printed.
            if let Some(error) = result.as_ref().err().filter(|it| it.kind != Kind::Cancelled) {
                tracing::warn!(?task, error = error.message.lines().next(), "action failed");
            }
            let Context { records, rendering, .. } = cx;
            let _ = sender.send(Message::Ended(Ended { task, action, records, rendering, result }));
        };
        self.workers.insert(key, (token, spawn(work)));
    }

    /// Keeps one watch on each node whose agent should be running.
    fn follow_nodes(&mut self, records: &Records) {
        let facts = &self.observed.nodes;
        self.watches.retain(|id, (incarnation, _)| {
            facts.get(id).is_some_and(|it| it.expects_agent() && it.incarnation == *incarnation)
        });
        for node in records.nodes.iter().filter(|node| facts[&node.id].expects_agent()) {
            if self.watches.contains_key(&node.id) {
                continue;
            }
            let Ok(agent) = self.ports.agent(records, node) else { continue };
            let (compute, sender) = (self.ports.provider.compute.clone(), self.sender.clone());
            let (id, node, incarnation) =
                (node.id.clone(), Arc::new(node.clone()), facts[&node.id].incarnation);
            let task = spawn(async move {
                let tell = |fact| {
                    drop(sender.send(Message::Heard { node: node.clone(), incarnation, fact }))
                };
                watch(&node.id, agent, &*compute, tell).await;
            });
            self.watches.insert(id, (incarnation, task));
        }
    }

    /// Waits for a reason to make a pass.
    async fn rest(&mut self, wake_time: Time, last_pass: Duration) {
        let timer = sleep(clock::between(clock::now(), wake_time));
        let mut timer = std::pin::pin!(timer);
        loop {
            let message = tokio::select! {
                biased;
                () = self.handle.woken() => return,
                () = &mut timer => return,
                Some(message) = self.inbox.recv() => message,
            };
            if self.take(message) {
                break;
            }
        }
        // A pass costs more in a larger cluster, so there more messages share one.
        let deadline = Instant::now() + (last_pass * 10).min(Duration::from_millis(100));
        while self.running.len() > 8
            && let Ok(Some(message)) = tokio::time::timeout_at(deadline, self.inbox.recv()).await
        {
            self.take(message);
        }
    }

    /// Says whether the message brought news.
    fn take(&mut self, message: Message) -> bool {
        match message {
            Message::Heard { node, incarnation, fact } => {
                let facts = self.observed.nodes.get(&node.id);
                let is_news =
                    facts.is_some_and(|it| it.incarnation == incarnation && it.agent != fact);
                if is_news {
                    let is_writing = [Task::Files(node.id.clone()), Task::Node(node.id.clone())]
                        .iter()
                        .any(|task| self.running.contains_key(task));
                    self.observed.hear(&node, fact, is_writing, clock::now());
                }
                return is_news;
            }
            Message::Progress(action, text) => {
                let node = match &*action {
                    Action::Launch(node) => Some(node),
                    Action::Check { by_job, .. } => by_job.first(),
                    _ => None,
                };
                node.inspect(|node| self.observed.edit(node, |facts| facts.progress = Some(text)));
            }
            Message::Ended(ended) => {
                self.running.remove(&ended.task);
                self.workers.remove(&ended.task);
                // This is the one action that changes records.
                if ended.task == Task::Storage {
                    self.handle.reload();
                }
                self.observed.end(ended, clock::now());
            }
        }
        true
    }
}

fn spawn(work: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(work.in_current_span()))
}
