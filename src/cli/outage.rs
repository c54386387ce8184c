//! Retries calls while the server is unreachable, as it is during a restart.

use std::cell::Cell;
use std::time::{Duration, Instant};

use backon::{ConstantBuilder, Retryable};
use tonic::Status;

use crate::error::Error;

const MIN_DELAY: Duration = Duration::from_millis(1);
const MAX_DELAY: Duration = Duration::from_secs(1);

/// Times the server's current outage. Each new outage gets the whole timeout again.
pub struct Outage {
    timeout: Duration,
    began: Cell<Option<Instant>>,
}

impl Outage {
    pub fn with_timeout(timeout: Duration) -> Self {
        Self { timeout, began: Cell::new(None) }
    }

    /// Starts the clock unless it is running, and returns when it started.
    pub fn begin(&self) -> Instant {
        let began = self.began.get().unwrap_or_else(Instant::now);
        self.began.set(Some(began));
        began
    }

    /// Records that the server answered, so that the next failure begins a new outage.
    pub fn end(&self) {
        self.began.set(None);
    }

    /// Repeats `call` after each transient error, until one outage has lasted for the timeout.
    pub async fn retry<T, F>(&self, call: impl FnMut() -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        // The delay follows the outage's length and not the number of attempts, so that it is
        // short again when a new outage begins.
        call.retry(ConstantBuilder::new().without_max_times())
            .when(|status| Error::from(status.clone()).is_transient())
            .adjust(|_, _| {
                let elapsed = self.begin().elapsed();
                (elapsed < self.timeout).then(|| (elapsed / 10).clamp(MIN_DELAY, MAX_DELAY))
            })
            .await
    }
}
