//! Keeping the scheduler and the store in step.
//!
//! Every decision is made inside a write transaction. The store has a stamp that changes with each
//! one. If it is not the one that memory has, because a transaction was rolled back or another
//! server wrote, memory is loaded again. So no decision is ever made on a stale fleet.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{Mutex, Notify, OwnedMutexGuard, mpsc};

use super::batch::{self, Call};
use super::board::Map;
use super::hold::new_id;
use super::{Decision, Hold, Host, Request, Scheduler, Settings};
use crate::error::{Error, Kind, Result};
use crate::store::{Db, Store, Tx, decisions, from_json, holds, hosts, now, settings, to_json};

const STAMP: &str = "ledger_stamp";
const MIX: &str = "ledger_mix";

#[derive(Clone)]
pub struct Placement {
    pub settings: Arc<Settings>,
    books: Books,
    pub(super) calls: mpsc::Sender<Call>,
}

#[derive(Clone)]
pub(super) struct Books {
    pub store: Store,
    memory: Arc<Mutex<Memory>>,
    changes: Arc<Changes>,
}

/// Counts changes, for those who keep answers that they got from the scheduler.
#[derive(Default)]
struct Changes {
    version: AtomicU64,
    hosts_version: AtomicU64,
    notify: Notify,
}

impl Changes {
    fn announce(&self) {
        self.version.fetch_add(1, Ordering::SeqCst);
        self.notify.notify_waiters();
    }
}

struct Memory {
    scheduler: Scheduler,
    /// Absent while memory may differ from the store.
    stamp: Option<String>,
}

/// The scheduler, for the length of one transaction. What is not saved is forgotten.
pub struct Ledger {
    memory: OwnedMutexGuard<Memory>,
    stamp: String,
    changes: Arc<Changes>,
    /// Answers to request ids, by key.
    answers: HashMap<String, Arc<Decision>>,
    history: Vec<Arc<Decision>>,
    has_grown: bool,
}

impl Placement {
    pub async fn start(store: Store, hosts: Vec<Host>, settings: Settings) -> Result<Self> {
        let settings = Arc::new(settings);
        let scheduler = Scheduler::new(Arc::default(), settings.clone(), Default::default());
        let memory = Arc::new(Mutex::new(Memory { scheduler, stamp: None }));
        let books = Books { store, memory, changes: Arc::default() };
        let placement = Self { settings, calls: batch::start(books.clone()), books };
        placement.set_hosts(hosts).await.map(|()| placement)
    }

    pub async fn open(&self, tx: &Tx) -> Result<Ledger> {
        self.books.open(tx).await
    }

    /// Lets `look` use the scheduler, which it must leave as it was. This takes no write lock.
    pub async fn read<T>(&self, look: impl FnOnce(&mut Scheduler) -> T) -> Result<T> {
        let Books { store, memory, changes } = &self.books;
        let mut memory = memory.lock().await;
        let stamp = match memory.stamp.clone().filter(|_| store.replica().is_none()) {
            Some(stamp) => stamp,
            // The stamp is read before the holds, so it can be too old, and never too new.
            None => settings::get(store.read(), STAMP).await?.unwrap_or_default(),
        };
        if memory.stamp.take().as_ref() != Some(&stamp) {
            memory.scheduler = load(store.read(), &memory.scheduler).await?;
            changes.announce();
        }
        let seen = look(&mut memory.scheduler);
        memory.stamp = Some(stamp);
        Ok(seen)
    }

    /// Learns of what other replicas have held or released, for those who wait for room.
    pub async fn catch_up(&self) -> Result<()> {
        self.read(|_| ()).await
    }

    /// The hosts as they were last set.
    pub async fn map(&self) -> Arc<Map> {
        self.books.memory.lock().await.scheduler.board.map.clone()
    }

    /// A copy on which to try requests.
    pub async fn sketch(&self) -> Result<Scheduler> {
        self.read(|scheduler| scheduler.clone()).await
    }

    /// Rises whenever there may be more room, or less.
    pub fn version(&self) -> u64 {
        self.books.changes.version.load(Ordering::SeqCst)
    }

    /// Rises whenever a host comes, goes, opens or closes.
    pub fn hosts_version(&self) -> u64 {
        self.books.changes.hosts_version.load(Ordering::SeqCst)
    }

    pub async fn changed_since(&self, version: u64) {
        let next = self.books.changes.notify.notified();
        if self.version() == version {
            next.await;
        }
    }

    /// Takes the provider's hosts, if they differ from the known ones.
    pub async fn update_hosts(&self, mut hosts: Vec<Host>) -> Result<()> {
        hosts.sort_by(|a, b| a.name.cmp(&b.name));
        let known = self.map().await;
        if hosts == known.hosts {
            return Ok(());
        }
        let closure = |host: &Host| (host.name.clone(), host.traits.closed);
        let has_closure_changed = !hosts.iter().map(closure).eq(known.hosts.iter().map(closure));
        let stored = self.set_hosts(hosts).await;
        self.books.changes.hosts_version.fetch_add(has_closure_changed.into(), Ordering::SeqCst);
        stored
    }

    /// Holds on hosts that are gone stay on record, and count again if their host returns.
    async fn set_hosts(&self, hosts: Vec<Host>) -> Result<()> {
        let map = Arc::new(Map::new(hosts));
        let tx = self.books.store.begin().await?;
        let mut memory = self.books.memory.lock().await;
        (memory.scheduler, memory.stamp) =
            (Scheduler::new(map, self.settings.clone(), Default::default()), None);
        drop(memory);
        let mut ledger = self.open(&tx).await?;
        ledger.has_grown = true;
        ledger.scheduler_mut().tend_reservations(now());
        for (reservation, missing) in ledger.short_reservations() {
            tracing::warn!(reservation, missing, "the fleet has no room for all of a reservation");
        }
        ledger.save_and_commit(tx).await
    }

    pub async fn set_enabled(&self, name: &str, enabled: bool) -> Result<()> {
        let tx = self.books.store.begin().await?;
        let mut ledger = self.open(&tx).await?;
        let host = ledger.find_host(name)?;
        ledger.set_enabled(host, enabled);
        ledger.has_grown = true;
        hosts::set_disabled(&tx, name, !enabled).await?;
        ledger.save_and_commit(tx).await
    }

    /// Ends the holds whose time is up, and gives those whose nodes must still be stopped.
    pub async fn evicted(&self) -> Result<Vec<Hold>> {
        let evicted = |scheduler: &Scheduler| {
            scheduler.board.evicted.iter().map(|id| scheduler.board.holds[id].clone()).collect()
        };
        match self.read(|scheduler| (!scheduler.is_due(now())).then(|| evicted(scheduler))).await? {
            Some(holds) => Ok(holds),
            None => self.apply(move |ledger| Ok(evicted(ledger))).await,
        }
    }

    pub async fn trim_history(&self) -> Result<()> {
        let Some(cutoff) =
            decisions::cutoff(self.books.store.read(), self.settings.history_limit).await?
        else {
            return Ok(());
        };
        let tx = self.books.store.begin().await?;
        decisions::trim(&tx, &cutoff).await?;
        tx.commit().await
    }
}

impl Books {
    pub async fn open(&self, tx: &Tx) -> Result<Ledger> {
        let mut memory = self.memory.clone().lock_owned().await;
        let stamp = settings::get(&**tx, STAMP).await?.unwrap_or_default();
        if memory.stamp.take().as_ref() != Some(&stamp) {
            memory.scheduler = load(&**tx, &memory.scheduler).await?;
            self.changes.announce();
        }
        Ok(Ledger {
            memory,
            stamp,
            changes: self.changes.clone(),
            answers: HashMap::new(),
            history: Vec::new(),
            has_grown: false,
        })
    }
}

async fn load(db: &impl Db, old: &Scheduler) -> Result<Scheduler> {
    let mix = settings::get(db, MIX).await?.and_then(|json| serde_json::from_str(&json).ok());
    let mut scheduler =
        Scheduler::new(old.board.map.clone(), old.settings.clone(), mix.unwrap_or_default());
    for host in hosts::disabled(db).await?.iter().filter_map(|name| old.board.map.find(name)) {
        scheduler.set_enabled(host, false);
    }
    for row in holds::all(db).await? {
        match from_json(&row.hold, "hold") {
            Ok(hold) => scheduler.board.insert(Hold { id: row.id, ..hold }),
            Err(error) => tracing::error!(hold = row.id, %error, "not counted"),
        }
    }
    Ok(scheduler)
}

pub(super) fn key_of(request: &Request) -> Option<String> {
    (!request.request_id.is_empty()).then(|| format!("{}/{}", request.project, request.request_id))
}

impl Ledger {
    fn scheduler_mut(&mut self) -> &mut Scheduler {
        &mut self.memory.scheduler
    }

    pub(super) async fn recall(&mut self, tx: &Tx, keys: Vec<String>) -> Result<()> {
        for row in decisions::with_keys(&**tx, keys).await? {
            if let (Some(key), Ok(decision)) =
                (row.request_key, from_json(&row.decision, "decision"))
            {
                self.answers.insert(key, Arc::new(decision));
            }
        }
        Ok(())
    }

    /// Schedules, and notes it in the history. A request id that was recalled gets its first answer.
    pub fn decide(&mut self, request: Request) -> Result<Arc<Decision>> {
        let key = key_of(&request);
        match key.as_ref().and_then(|key| self.answers.get(key)) {
            Some(first) if first.request == request => return Ok(first.clone()),
            Some(_) => {
                return Err(Error::invalid("request_id", "was already used for another request"));
            }
            None => {}
        }
        let decision = Arc::new(self.schedule(request, now()));
        self.answers.extend(key.map(|key| (key, decision.clone())));
        self.history.push(decision.clone());
        let outcome = if decision.refusal.is_empty() { "placed" } else { "refused" };
        crate::metrics::time(
            crate::metrics::Timed::Placement,
            [("outcome", outcome)],
            decision.duration,
        );
        Ok(decision)
    }

    /// Places all the requests or none, and fails with the reason if none.
    pub fn decide_all(&mut self, requests: Vec<Request>) -> Result<Vec<Arc<Decision>>> {
        // A copy goes first, so that nothing is evicted for a request whose sibling does not fit.
        if requests.len() > 1 {
            let mut sketch = Scheduler::clone(self);
            for decision in requests.iter().map(|request| sketch.schedule(request.clone(), now())) {
                if let Err(refusal) = decision.granted() {
                    self.history.push(decision.into());
                    return Err(refusal);
                }
            }
        }
        let decide = |request| {
            let decision = self.decide(request)?;
            decision.granted()?;
            Ok(decision)
        };
        requests.into_iter().map(decide).collect()
    }

    /// Memory stays locked until the commit has ended, so no reader sees what may yet be rolled back.
    pub async fn save_and_commit(mut self, tx: Tx) -> Result<()> {
        let has_changed = self.has_grown || !self.changed.is_empty();
        self.save(&tx).await?;
        // The commit has a task of its own, so that a cancelled caller cannot unlock memory early.
        let commit = tokio::spawn(async move {
            let committed = tx.commit().await;
            self.memory.stamp = committed.is_ok().then_some(self.stamp);
            if has_changed {
                self.changes.announce();
            }
            committed
        });
        commit.await?
    }

    async fn save(&mut self, tx: &Tx) -> Result<()> {
        if self.has_grown
            || self
                .changed
                .iter()
                .any(|id| !self.board.holds.contains_key(id) || self.board.evicted.contains(id))
        {
            self.scheduler_mut().tend_reservations(now());
        }
        let (mut kept, mut gone) = (Vec::new(), Vec::new());
        for id in std::mem::take(&mut self.scheduler_mut().changed) {
            match self.board.holds.get(&id) {
                Some(hold) => kept.push(holds::Model {
                    id,
                    project: hold.project.clone(),
                    decision: hold.decision.clone(),
                    hold: to_json(hold),
                }),
                None => gone.push(id),
            }
        }
        let row = |decision: &Arc<Decision>| decisions::Model {
            id: decision.id.clone(),
            project: decision.request.project.clone(),
            request_key: key_of(&decision.request),
            decision: to_json(decision),
        };
        let history: Vec<_> = self.history.iter().map(row).collect();
        if self.has_grown || !(kept.is_empty() && gone.is_empty() && history.is_empty()) {
            self.stamp = new_id();
            let mix = (!history.is_empty())
                .then(|| (MIX, String::from_utf8_lossy(&to_json(&self.mix)).into_owned()));
            settings::put(tx, [(STAMP, self.stamp.clone())].into_iter().chain(mix).collect())
                .await?;
            holds::remove(tx, gone).await?;
            holds::put(tx, kept).await?;
            decisions::put(tx, history).await?;
        }
        Ok(())
    }
}

impl Scheduler {
    /// A misspelt name would otherwise be a host that is silently not used, or not avoided.
    pub fn check_hosts(&self, request: &Request) -> Result<()> {
        request
            .candidates
            .iter()
            .chain(&request.avoid_hosts)
            .try_for_each(|name| self.find_host(name).map(drop))
    }
    pub fn find_host(&self, name: &str) -> Result<usize> {
        self.board.map.find(name).ok_or_else(|| {
            let nearest =
                crate::words::suggest(name, self.board.map.hosts.iter().map(|host| &host.name));
            Kind::NotFound
                .because(format!("there is no host {}{nearest}", crate::words::quoted(name)))
        })
    }
}

impl std::ops::Deref for Ledger {
    type Target = Scheduler;

    fn deref(&self) -> &Scheduler {
        &self.memory.scheduler
    }
}

impl std::ops::DerefMut for Ledger {
    fn deref_mut(&mut self) -> &mut Scheduler {
        self.scheduler_mut()
    }
}
