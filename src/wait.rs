//! Waiting for a condition, with a deadline.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// Tells whoever watches what is being waited for.
pub type ProgressReporter<'a> = &'a (dyn Fn(String) + Sync);

/// Paces a polling loop: quick at first, since most waits are short, and then ever slower.
pub struct Poll {
    started: Instant,
    limit: Duration,
}

impl Poll {
    pub fn up_to(limit: Duration) -> Self {
        Self { started: Instant::now(), limit }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn is_over(&self) -> bool {
        self.elapsed() >= self.limit
    }

    /// Pauses before the next try, or returns false if time is up.
    pub async fn again(&self) -> bool {
        let elapsed = self.elapsed();
        if elapsed >= self.limit {
            return false;
        }
        sleep((elapsed / 10).clamp(Duration::from_millis(1), Duration::from_secs(1))).await;
        true
    }
}
