//! Sending the log to one receiver, in order and at least once.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::feed::{Feed, Position, message};
use super::webhook::Receiver;
use crate::clock::{self, Time};
use crate::error::{Kind, Result};
use crate::store::{Db, Store, events, from_json, settings};

const KEY_PREFIX: &str = "webhook/";

/// How far a receiver has got. It is stored, so that the next leader goes on from there.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Cursor {
    pub position: Position,
    pub deliveries: u64,
    pub failures: u64,
    /// The events that passed `event_retention` before they could be looked at.
    pub dropped: u64,
    /// When the first of the present run of failures was.
    pub failing_since: Option<Time>,
}

impl Cursor {
    pub async fn load(db: &impl Db, name: &str) -> Result<Self> {
        let stored = settings::get(db, &format!("{KEY_PREFIX}{name}")).await?;
        let absent = || Kind::Unavailable.because("the webhook has no cursor yet");
        from_json(stored.ok_or_else(absent)?.as_bytes(), "cursor of the webhook")
    }

    fn to_text(&self) -> String {
        serde_json::to_string(self).expect("a cursor is plain data")
    }

    async fn save(&self, store: &Store, name: &str) -> Result<()> {
        let tx = store.begin_uncached().await?;
        store.require_leader(&*tx).await?;
        settings::put(&tx, vec![(&format!("{KEY_PREFIX}{name}"), self.to_text())]).await?;
        tx.commit().await
    }
}

/// Starts each new receiver at the end of the log, and forgets those that are no longer named.
pub async fn register(store: &Store, names: &[&str]) -> Result<()> {
    let keys = Vec::from_iter(names.iter().map(|name| format!("{KEY_PREFIX}{name}")));
    for key in &keys {
        let fresh = Cursor { position: Position::end_of_log(store).await?, ..Cursor::default() };
        settings::get_or_set(store, key, fresh.to_text()).await?;
    }
    let tx = store.begin_uncached().await?;
    settings::remove_others(&tx, KEY_PREFIX, keys).await?;
    tx.commit().await
}

/// Runs until it is dropped.
pub async fn deliver(store: &Store, receiver: &impl Receiver) {
    loop {
        if let Err(error) = deliver_from_cursor(store, receiver).await {
            tracing::warn!(webhook = receiver.name(), %error, "delivery was interrupted");
        }
        sleep(clock::back_off_unit()).await;
    }
}

async fn deliver_from_cursor(store: &Store, receiver: &impl Receiver) -> Result<()> {
    let name = receiver.name();
    let mut cursor = Cursor::load(store.read(), name).await?;
    let mut feed = match Feed::resume(store, cursor.position).await {
        Err(error) if error.kind == Kind::OutOfRange => {
            skip_to_oldest(store, &mut cursor).await?;
            return cursor.save(store, name).await.and(Err(error));
        }
        feed => feed?,
    };
    loop {
        let rows = feed.next().await?;
        let last = rows.last().map(Position::after);
        for row in rows {
            let (position, event) = (Position::after(&row), message(row));
            let is_wanted = receiver.wants(&event);
            if is_wanted {
                let mut pauses = pauses();
                while let Err(error) = receiver.send(&event).await {
                    tracing::warn!(webhook = name, event = event.id, error, "not delivered");
                    cursor.failures += 1;
                    cursor.failing_since.get_or_insert_with(clock::now);
                    cursor.save(store, name).await?;
                    sleep(pauses.next().unwrap_or_default()).await;
                }
                cursor.deliveries += 1;
            }
            (cursor.position, cursor.failing_since) = (position, None);
            if is_wanted || Some(position) == last {
                cursor.save(store, name).await?;
            }
        }
    }
}

/// The pauses double from one back-off unit up to sixty, and go on for ever.
fn pauses() -> impl Iterator<Item = Duration> {
    let unit = clock::back_off_unit();
    ExponentialBuilder::new()
        .with_min_delay(unit)
        .with_max_delay(unit * 60)
        .without_max_times()
        .build()
}

async fn skip_to_oldest(store: &Store, cursor: &mut Cursor) -> Result<()> {
    let number = events::oldest(store.read()).await?.map_or(0, |event| event.number - 1);
    cursor.dropped += (number - cursor.position.number).max(0) as u64;
    cursor.position = Position { number, time: 0 };
    Ok(())
}
