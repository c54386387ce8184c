//! Keeping the scheduler and the store in step.
//!
//! Every decision is made inside a write transaction. The store has a stamp that changes with each
//! one. If it is not the one that memory has, because a transaction was rolled back or another
//! server wrote, memory is loaded again. So no decision is ever made on a stale fleet.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{Mutex, Notify, OwnedMutexGuard};

use super::hold::new_id;
use super::restrictions::Restrictions;
use super::{Decision, Hold, Request, Scheduler};
use crate::clock::now;
use crate::error::{Error, Kind, Result};
use crate::store::{Db, Store, Tx, decisions, events, from_json, holds, hosts, settings, to_json};

pub(super) const STAMP: &str = "ledger_stamp";
const MIX: &str = "ledger_mix";

#[derive(Clone)]
pub(super) struct Books {
    pub store: Store,
    pub memory: Arc<Mutex<Memory>>,
    pub changes: Arc<Changes>,
}

/// Counts changes, for those who keep answers that they got from the scheduler.
#[derive(Default)]
pub(super) struct Changes {
    pub version: AtomicU64,
    pub hosts_version: AtomicU64,
    pub notify: Notify,
}

impl Changes {
    pub fn announce(&self) {
        self.version.fetch_add(1, Ordering::SeqCst);
        self.notify.notify_waiters();
    }
}

pub(super) struct Memory {
    pub scheduler: Scheduler,
    /// Absent while memory may differ from the store.
    pub stamp: Option<String>,
}

/// The scheduler, for the length of one transaction. What is not saved is forgotten.
pub struct Ledger {
    memory: OwnedMutexGuard<Memory>,
    stamp: String,
    changes: Arc<Changes>,
    /// Answers to request ids, by key.
    answers: HashMap<String, Arc<Decision>>,
    history: Vec<Arc<Decision>>,
    /// The events to store in this transaction.
    pub(super) events: Vec<events::Model>,
    pub(super) has_grown: bool,
}

impl Books {
    pub async fn open(&self, tx: &Tx) -> Result<Ledger> {
        let mut memory = self.memory.clone().lock_owned().await;
        let stamp = settings::get(&**tx, STAMP).await?.unwrap_or_default();
        if memory.stamp.take().as_ref() != Some(&stamp) {
            memory.reload(&**tx, &self.changes).await?;
        }
        Ok(Ledger {
            memory,
            stamp,
            changes: self.changes.clone(),
            answers: HashMap::new(),
            history: Vec::new(),
            events: Vec::new(),
            has_grown: false,
        })
    }
}

impl Memory {
    pub async fn reload(&mut self, db: &impl Db, changes: &Changes) -> Result<()> {
        let fresh = load(db, &self.scheduler).await?;
        let have_hosts_changed = fresh.restrictions != self.scheduler.restrictions;
        self.scheduler = fresh;
        changes.hosts_version.fetch_add(have_hosts_changed.into(), Ordering::SeqCst);
        changes.announce();
        Ok(())
    }
}

async fn load(db: &impl Db, old: &Scheduler) -> Result<Scheduler> {
    let mix = settings::get(db, MIX).await?.and_then(|json| serde_json::from_str(&json).ok());
    let mut scheduler =
        Scheduler::new(old.board.map.clone(), old.settings.clone(), mix.unwrap_or_default());
    scheduler.restrict(Restrictions::load(db).await?);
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
    pub(super) fn scheduler_mut(&mut self) -> &mut Scheduler {
        &mut self.memory.scheduler
    }

    /// Takes in the fences and windows that this transaction has changed. Unsaved changes are lost.
    pub(super) async fn reload(&mut self, tx: &Tx) -> Result<()> {
        self.has_grown = true;
        self.memory.reload(&**tx, &self.changes).await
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

    pub(super) async fn save(&mut self, tx: &Tx) -> Result<()> {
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
        if !self.events.is_empty() {
            events::add(tx, std::mem::take(&mut self.events)).await?;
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
