//! Which of the replicas that share a database leads: runs the operations, the reconcilers and garbage collection.
//!
//! The leader writes a heartbeat to one row. A follower that sees no change for the timeout takes over,
//! and in that transaction raises every cluster's epoch. No two clocks are ever compared.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sea_orm::ConnectionTrait;

use super::connection::Connection;
use super::{Db, Store, clusters, settings};
use crate::error::{Kind, Result};
use crate::ids;

/// Holds `TERM/HEARTBEAT`, or nothing while no replica leads.
const KEY: &str = "lead";

pub struct Replica {
    /// Heartbeats have a connection of their own, so that no queue of work delays one.
    heartbeat_connection: Connection,
    /// The store's other connections, which are abandoned when this one fails.
    pools: Vec<Arc<Connection>>,
    pub timeout: Duration,
    term: Mutex<Option<Term>>,
    /// When the database last answered, or `None` if it has failed since.
    heard: Mutex<Option<Instant>>,
}

#[derive(Clone)]
struct Term {
    id: String,
    /// When the term runs out, which is before any other replica can have taken over.
    until: Instant,
}

/// Taken when work is asked for, and checked just before it is done, however much later that is.
pub struct LeaderGuard(Option<(Arc<Replica>, String)>);

impl LeaderGuard {
    pub fn check(&self) -> Result<()> {
        let holds = |(replica, id): &(Arc<Replica>, String)| {
            replica.term().is_some_and(|term| term.id == *id && Instant::now() < term.until)
        };
        if self.0.as_ref().is_none_or(holds) { Ok(()) } else { Err(lost()) }
    }
}

fn lost() -> crate::error::Error {
    Kind::Unavailable.because("this replica no longer leads")
}

impl Replica {
    pub(super) fn new(
        heartbeat_connection: Connection,
        pools: Vec<Arc<Connection>>,
        timeout: Duration,
    ) -> Self {
        Self {
            heartbeat_connection,
            pools,
            timeout,
            term: Mutex::default(),
            heard: Some(Instant::now()).into(),
        }
    }

    fn term(&self) -> Option<Term> {
        self.term.lock().unwrap().clone()
    }

    fn extend(&self, id: String, from: Instant) {
        *self.term.lock().unwrap() = Some(Term { id, until: from + self.timeout.mul_f32(0.8) });
    }

    pub fn heartbeat_connection(&self) -> &Connection {
        &self.heartbeat_connection
    }

    /// Gives up on a database that hangs, and notes whether it answered.
    pub async fn listen<T>(&self, query: impl Future<Output = Result<T>>) -> Result<T> {
        let (asked, late) =
            (Instant::now(), |_| Err(Kind::Unavailable.because("the database does not answer")));
        let answer = tokio::time::timeout(self.timeout / 2, query).await.unwrap_or_else(late);
        *self.heard.lock().unwrap() = answer.is_ok().then_some(asked);
        // The primary may be frozen, or demoted. Its successor is found only by connecting again.
        if answer.is_err() {
            self.heartbeat_connection.abandon().await;
            for pool in &self.pools {
                pool.abandon().await;
            }
        }
        answer
    }

    /// The leader's last heartbeat.
    pub async fn observe(&self) -> Result<String> {
        Ok(self.listen(settings::get(&self.heartbeat_connection, KEY)).await?.unwrap_or_default())
    }

    /// Writes a heartbeat, and says whether this replica still leads. It does so until its term
    /// runs out, even if the database is away.
    pub async fn heartbeat(&self) -> bool {
        let (Some(term), sent) = (self.term(), Instant::now()) else { return false };
        let value = format!("{}/{}", term.id, ids::random());
        let write =
            self.listen(settings::replace(&self.heartbeat_connection, KEY, &term.id, &value));
        match tokio::time::timeout_at(term.until.into(), write).await {
            // Once the term has run out, work has been refused, and only a new term puts that right.
            _ if Instant::now() >= term.until => false,
            Ok(Ok(true)) => {
                self.extend(term.id, sent);
                true
            }
            Ok(Ok(false)) | Err(_) => false,
            Ok(Err(_)) => true,
        }
    }

    /// From now on the work of this term is refused.
    pub fn end_term(&self) {
        self.term.lock().unwrap().iter_mut().for_each(|term| term.until = Instant::now());
    }

    /// Lets another replica take over at once. Call this after the term's work has stopped.
    pub async fn resign(&self) {
        let term = self.term.lock().unwrap().take();
        if let Some(term) = term {
            let _ =
                self.listen(settings::replace(&self.heartbeat_connection, KEY, &term.id, "")).await;
        }
    }
}

impl Store {
    /// A server with an embedded database is always the leader.
    pub fn is_leader(&self) -> bool {
        self.replica.as_ref().is_none_or(|replica| replica.term().is_some())
    }

    /// A guard that is taken on a follower is for a caller's own work, and always passes.
    pub fn leader_guard(&self) -> LeaderGuard {
        LeaderGuard(
            self.replica.as_ref().and_then(|replica| Some((replica.clone(), replica.term()?.id))),
        )
    }

    pub fn is_reachable(&self) -> bool {
        let is_fresh = |replica: &Arc<Replica>| {
            replica.heard.lock().unwrap().is_some_and(|time| time.elapsed() < replica.timeout)
        };
        self.replica.as_ref().is_none_or(is_fresh)
    }

    /// Tries a few times, for work that has no caller to try again. A shared database drops
    /// connections and slow transactions.
    pub async fn persist<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl Fn() -> F,
    ) -> Result<T> {
        let mut tries = 0;
        loop {
            tries += 1;
            match (work().await, &self.replica) {
                (Err(error), Some(replica)) if error.is_transient() && tries < 10 => {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    let _ = replica
                        .listen(async {
                            Ok(replica.heartbeat_connection.execute_unprepared("select 1").await?)
                        })
                        .await;
                }
                (outcome, _) => return outcome,
            }
        }
    }

    /// Whether a failure of this server's work can be the work's own fault.
    pub async fn is_sound(&self) -> bool {
        let Some(replica) = &self.replica else { return true };
        replica.observe().await.is_ok() && self.leader_guard().check().is_ok()
    }

    /// An epoch that was read before this succeeds is of this term, and not a successor's.
    pub async fn require_leader(&self, db: &impl Db) -> Result<()> {
        let Some(replica) = &self.replica else { return Ok(()) };
        let (stored, term) =
            (settings::get(db, KEY).await?.unwrap_or_default(), replica.term().ok_or_else(lost)?);
        if stored.starts_with(&term.id) { self.leader_guard().check() } else { Err(lost()) }
    }

    /// The cluster's row. This fails unless this server leads, so the row's epoch is its to use.
    pub async fn own_cluster(&self, uid: &str) -> Result<clusters::Model> {
        let cluster = clusters::get(self.read(), uid).await?;
        self.require_leader(self.read()).await.map(|()| cluster)
    }

    /// Becomes the leader, unless the row is no longer as it was `observed`.
    pub async fn become_leader(&self, observed: &str) -> Result<bool> {
        let (tx, id) = (self.begin().await?, ids::random());
        super::migrations::require_known(&tx).await?;
        let sent = Instant::now();
        if self.replica.is_some() {
            if settings::get(&*tx, KEY).await?.is_none() {
                settings::put(&tx, vec![(KEY, String::new())]).await?;
            }
            if !settings::swap(&*tx, KEY, observed, &id).await? {
                return Ok(false);
            }
        }
        clusters::raise_epochs(&tx).await?;
        tx.commit().await?;
        self.replica.iter().for_each(|replica| replica.extend(id.clone(), sent));
        Ok(true)
    }
}
