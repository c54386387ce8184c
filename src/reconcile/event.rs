//! A cluster's record of who did what, and why.

use crate::cluster::ClusterName;
use crate::store::{Tx, events};
use crate::{clock, ids};

const KEPT: u64 = 1000;

#[derive(Debug, Clone, PartialEq)]
pub struct ClusterEvent {
    pub actor: String,
    pub kind: &'static str,
    pub subject: String,
    pub reason: String,
}

impl ClusterEvent {
    pub fn by_user(user: &str, kind: &'static str, subject: &str, reason: &str) -> Self {
        Self { actor: format!("users/{user}"), ..Self::automatic(kind, subject, reason) }
    }

    /// Something that Muster did by itself. `keeper` is the released name of that actor.
    pub fn automatic(kind: &'static str, subject: &str, reason: &str) -> Self {
        Self { actor: "keeper".into(), kind, subject: subject.into(), reason: reason.into() }
    }

    /// Adds the events to a transaction. A failure is only logged, since no node or job may wait
    /// on the record of it.
    pub async fn store_all(events: &[Self], tx: &Tx, uid: &str, cluster: &ClusterName) {
        let row = |event: &Self| {
            let Self { actor, kind, subject, reason } = event.clone();
            // Only the first line is logged: the rest may quote what a user's script printed.
            tracing::info!(%cluster, actor, kind, subject, reason = reason.lines().next(), "event");
            crate::metrics::count_event(kind);
            let (id, time) = (ids::ordered(), clock::now());
            events::Model {
                id,
                cluster: uid.into(),
                time,
                actor,
                kind: kind.into(),
                subject,
                reason,
            }
        };
        if let Err(error) = events::add(tx, events.iter().map(row).collect(), KEPT).await {
            tracing::warn!(%cluster, %error, "events not stored");
        }
    }
}
