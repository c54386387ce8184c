//! Placement as the rest of the server uses it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::{Mutex, mpsc};

use super::batch::{self, Call};
use super::board::Map;
use super::ledger::{Books, Ledger, Memory, STAMP, key_of};
use super::restrictions::Restrictions;
use super::{Decision, Hold, Host, Request, Scheduler, Settings};
use crate::clock::now;
use crate::error::Result;
use crate::live::Live;
use crate::store::events::NewEvent;
use crate::store::{Store, Tx, decisions, hosts, settings};

#[derive(Clone)]
pub struct Placement {
    pub settings: Arc<Live<Settings>>,
    books: Books,
    calls: mpsc::Sender<Call>,
}

impl Placement {
    pub async fn start(store: Store, hosts: Vec<Host>, settings: Settings) -> Result<Self> {
        let settings = Arc::new(Live::from(settings));
        let scheduler = Scheduler::new(Arc::default(), settings.get(), Default::default());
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
        // The stamp is read before the holds, so it can be too old, and never too new.
        let stamp = settings::get(store.read(), STAMP).await?.unwrap_or_default();
        if memory.stamp.take().as_ref() != Some(&stamp) {
            memory.reload(store.read(), changes).await?;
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

    /// The fences and windows as memory has them, which may be behind the store.
    pub(super) async fn known_restrictions(&self) -> Arc<Restrictions> {
        self.books.memory.lock().await.scheduler.restrictions.clone()
    }

    pub(super) fn store(&self) -> &Store {
        &self.books.store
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
        let stored = match self.change_hosts(&hosts).await {
            Ok(true) => Ok(()),
            _ => self.set_hosts(hosts).await,
        };
        self.books.changes.hosts_version.fetch_add(has_closure_changed.into(), Ordering::SeqCst);
        stored
    }

    /// The usual change, of what some hosts have free, needs no hold to be read again, here or on
    /// another replica. Returns false for any other.
    async fn change_hosts(&self, hosts: &[Host]) -> Result<bool> {
        let tx = self.books.store.begin().await?;
        let (mut ledger, disabled) = (self.open(&tx).await?, hosts::disabled(&*tx).await?);
        let Some((map, changed)) = ledger.board.map.following(hosts) else { return Ok(false) };
        ledger.change_hosts(map, &changed, &disabled);
        ledger.tend_reservations(now());
        ledger.save_and_commit(tx).await?;
        self.books.changes.announce();
        Ok(true)
    }

    /// Takes a new configuration. It is in force even if this fails, which only delays what it changes for reservations.
    pub async fn configure(&self, settings: Settings, hosts: Vec<Host>) -> Result<()> {
        self.settings.set(settings);
        let stored = self.set_hosts(hosts).await;
        self.books.changes.hosts_version.fetch_add(1, Ordering::SeqCst);
        stored
    }

    /// Holds on hosts that are gone stay on record, and count again if their host returns.
    async fn set_hosts(&self, hosts: Vec<Host>) -> Result<()> {
        let map = Arc::new(Map::new(hosts));
        let mut memory = self.books.memory.lock().await;
        (memory.scheduler, memory.stamp) =
            (Scheduler::new(map, self.settings.get(), Default::default()), None);
        drop(memory);
        let tx = self.books.store.begin().await?;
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
        // This is called often, so memory answers alone when it has nothing to report.
        let is_quiet = |Memory { scheduler, stamp }: &Memory| {
            stamp.is_some() && scheduler.board.evicted.is_empty() && !scheduler.is_due(now())
        };
        if is_quiet(&*self.books.memory.lock().await) {
            return Ok(Vec::new());
        }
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
            decisions::cutoff(self.books.store.read(), self.settings.get().history_limit).await?
        else {
            return Ok(());
        };
        let tx = self.books.store.begin().await?;
        decisions::trim(&tx, &cutoff).await?;
        tx.commit().await
    }

    /// If the request gets holds, the event that names `actor` shares their transaction.
    pub async fn schedule(&self, request: Request, actor: String) -> Result<Arc<Decision>> {
        batch::submit(&self.calls, key_of(&request), move |ledger| {
            ledger.check_hosts(&request)?;
            let decision = ledger.decide(request)?;
            if !decision.holds.is_empty() {
                let event = NewEvent::by(&actor, "schedule", &decision.id, "");
                ledger.events.push(event.about(&format!("projects/{}", decision.request.project)));
            }
            Ok(decision)
        })
        .await
    }

    pub async fn release(&self, ids: Vec<String>) -> Result<()> {
        self.apply(move |ledger| {
            ids.iter().for_each(|id| ledger.release(id));
            Ok(())
        })
        .await
    }

    /// Returns once what `change` did is stored. If it fails, it must have changed nothing.
    pub async fn apply<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Ledger) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        batch::submit(&self.calls, None, change).await
    }
}
