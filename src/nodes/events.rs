//! A cluster's record of who did what, and why.

use super::Site;
use crate::store::{events, now};

const KEPT: u64 = 1000;

pub struct Event {
    pub actor: String,
    pub kind: &'static str,
    pub subject: String,
    pub reason: String,
}

impl Event {
    pub fn by(user: &str, kind: &'static str, subject: &str, reason: impl Into<String>) -> Self {
        Self {
            actor: format!("users/{user}"),
            kind,
            subject: subject.into(),
            reason: reason.into(),
        }
    }

    pub fn keepers(kind: &'static str, subject: &str, reason: impl Into<String>) -> Self {
        Self { actor: "keeper".into(), ..Self::by("", kind, subject, reason) }
    }
}

impl Site {
    /// Never fails, since no node or job may wait on the record of it.
    pub async fn note(&self, event: Event) {
        let Event { actor, kind, subject, reason } = event;
        // Only the first line is logged: the rest may quote what a user's script printed.
        tracing::info!(cluster = %self.name, actor, kind, subject, reason = reason.lines().next(), "event");
        crate::metrics::count_event(kind);
        let row = events::Model {
            id: uuid::Uuid::now_v7().to_string(),
            cluster: self.uid().into(),
            time: now(),
            actor,
            kind: kind.into(),
            subject,
            reason,
        };
        let store = async {
            let tx = self.begin().await?;
            events::add(&tx, row, KEPT).await?;
            tx.commit().await
        };
        if let Err(error) = store.await {
            tracing::warn!(cluster = %self.name, %error, "event not stored");
        }
    }
}
