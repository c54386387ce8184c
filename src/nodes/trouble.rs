//! Counting failures, so that the keeper backs off and in the end stops.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Desired, Event, Site};
use crate::error::Result;
use crate::store::now;

const MOST_TRIES: u32 = 5;
/// After this long without another failure, the count starts again.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    pub tries: u32,
    pub last_time: i64,
    pub reason: String,
    /// Set when the keeper has stopped trying.
    pub is_final: bool,
}

impl Trouble {
    fn age(&self) -> Duration {
        Duration::from_micros((now() - self.last_time).max(0) as u64)
    }
}

impl Desired {
    /// `subject` is a node's name, or `nodeset ID` for its dynamic nodes. The waits double from a second.
    pub fn wait_before_trying(&self, subject: &str) -> Duration {
        match self.troubles.get(subject) {
            None => Duration::ZERO,
            Some(trouble) if trouble.is_final => Duration::MAX,
            Some(trouble) => {
                (Duration::from_secs(1 << trouble.tries) / 2).saturating_sub(trouble.age())
            }
        }
    }
}

impl Site {
    /// Counts a failure, and says whether to try again.
    pub(super) async fn count_failure(&self, subject: &str, reason: &str) -> Result<bool> {
        let mut tries = 0;
        self.desire(|desired| {
            desired
                .troubles
                .retain(|_, trouble| trouble.is_final || trouble.age() < FORGOTTEN_AFTER);
            tries = desired.troubles.get(subject).map_or(0, |trouble| trouble.tries) + 1;
            let trouble = Trouble {
                tries,
                last_time: now(),
                reason: reason.into(),
                is_final: tries >= MOST_TRIES,
            };
            desired.troubles.insert(subject.into(), trouble);
        })
        .await?;
        if tries >= MOST_TRIES {
            self.note(Event::keepers(
                "give_up",
                subject,
                format!("it failed {tries} times; last: {reason}"),
            ))
            .await;
        }
        Ok(tries < MOST_TRIES)
    }

    pub(super) async fn forget_trouble(&self, subject: &str) -> Result<()> {
        if self.desired().await?.troubles.contains_key(subject) {
            self.desire(|desired| drop(desired.troubles.remove(subject))).await?;
        }
        Ok(())
    }
}
