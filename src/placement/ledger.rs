//! Keeping the scheduler and the store in step.
//!
//! Every decision is made inside a write transaction. The store has a stamp that changes with each
//! one; if it is not the one that memory has, because a transaction was rolled back or another
//! server wrote, memory is loaded again. So no decision is ever made on a stale fleet.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, watch};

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
    changes: watch::Sender<()>,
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
    changes: watch::Sender<()>,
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
        let books = Books { store, memory, changes: watch::channel(()).0 };
        let placement = Self { settings, calls: batch::start(books.clone()), books };
        placement.set_hosts(hosts).await.map(|()| placement)
    }

    pub async fn open(&self, tx: &Tx) -> Result<Ledger> {
        self.books.open(tx).await
    }

    /// Lets `look` use the scheduler, which it must leave as it was.
    pub async fn read<T>(&self, look: impl FnOnce(&mut Scheduler) -> T) -> Result<T> {
        let tx = self.books.store.begin().await?;
        let mut ledger = self.open(&tx).await?;
        let seen = look(&mut ledger);
        ledger.memory.stamp = Some(ledger.stamp.clone());
        Ok(seen)
    }

    /// Learns of what other replicas have held or released, for those who wait for room.
    pub async fn catch_up(&self) -> Result<()> {
        let stored = settings::get(self.books.store.read(), STAMP).await?;
        if self.books.memory.lock().await.stamp != stored {
            self.read(|_| ()).await?;
        }
        Ok(())
    }

    /// The hosts as they were last set.
    pub async fn map(&self) -> Arc<Map> {
        self.books.memory.lock().await.scheduler.board.map.clone()
    }

    /// A copy on which to try requests.
    pub async fn sketch(&self) -> Result<Scheduler> {
        self.read(|scheduler| scheduler.clone()).await
    }

    /// Changes whenever there may be more room, or less.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.books.changes.subscribe()
    }

    /// Holds on hosts that are gone stay on record, and count again if their host returns.
    pub async fn set_hosts(&self, hosts: Vec<Host>) -> Result<()> {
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
        ledger.save(&tx).await?;
        tx.commit().await
    }

    pub async fn set_enabled(&self, name: &str, enabled: bool) -> Result<()> {
        let tx = self.books.store.begin().await?;
        let mut ledger = self.open(&tx).await?;
        let host = ledger.find_host(name)?;
        ledger.set_enabled(host, enabled);
        ledger.has_grown = true;
        hosts::set_disabled(&tx, name, !enabled).await?;
        ledger.save(&tx).await?;
        tx.commit().await
    }

    /// Ends the holds whose time is up, and gives those whose nodes must still be stopped.
    pub async fn evicted(&self) -> Result<Vec<Hold>> {
        let memory = self.books.memory.lock().await;
        if memory.stamp.is_some()
            && !memory.scheduler.is_due(now())
            && memory.scheduler.board.evicted.is_empty()
        {
            return Ok(Vec::new());
        }
        drop(memory);
        self.apply(|ledger| {
            Ok(ledger.board.evicted.iter().map(|id| ledger.board.holds[id].clone()).collect())
        })
        .await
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
            if self.store.replica().is_some() {
                self.changes.send_replace(());
            }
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

    pub async fn save(mut self, tx: &Tx) -> Result<()> {
        if self.has_grown
            || self
                .changed
                .iter()
                .any(|id| !self.board.holds.contains_key(id) || self.board.evicted.contains(id))
        {
            self.scheduler_mut().tend_reservations(now());
        }
        if self.has_grown || !self.changed.is_empty() {
            self.changes.send_replace(());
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
        self.memory.stamp = Some(self.stamp);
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
