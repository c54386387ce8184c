//! The simulation's time and ids. Outside a simulation, this thread has neither.

use std::cell::Cell;

use tokio::time::Instant;
use uuid::Uuid;

use crate::clock::{self, Time};

/// Some day in 2027.
const START: Time = 1_800_000_000_000_000;

thread_local! {
    /// The virtual time at some instant of the running server's paused clock.
    static BASE: Cell<Option<(Time, Instant)>> = const { Cell::new(None) };
    static IDS: Cell<u64> = const { Cell::new(0) };
}

pub fn virtual_time() -> Option<Time> {
    BASE.get().map(|(time, instant)| clock::after(time, instant.elapsed()))
}

/// Moves the time of day on, and no timer. A long run skips its quiet hours this way.
pub fn skip_to(later: Time) {
    BASE.set(Some((later.max(clock::now()), Instant::now())));
}

/// Each id is higher than the last, in its first bytes as in its last.
pub fn virtual_id() -> Option<Uuid> {
    BASE.get()?;
    IDS.set(IDS.get() + 1);
    Some(Uuid::from_u64_pair(IDS.get(), IDS.get()))
}

/// Carries the virtual time from one server's runtime to the next.
pub struct VirtualClock(Time);

impl VirtualClock {
    pub fn new() -> Self {
        IDS.set(0);
        Self(START)
    }

    /// Runs `work` on a runtime of its own. Dropping that afterwards is the server's death: every
    /// task ends where it stands.
    pub fn run<T>(&mut self, work: impl Future<Output = T>) -> T {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let outcome = runtime.unwrap().block_on(async {
            BASE.set(Some((self.0, Instant::now())));
            let outcome = work.await;
            self.0 = clock::now();
            outcome
        });
        BASE.set(None);
        outcome
    }
}

/// Seconds since the simulation began, for its trace.
pub fn elapsed() -> f64 {
    (virtual_time().unwrap_or(START) - START) as f64 / 1e6
}
