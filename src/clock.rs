//! The time of day, and the unit of back-offs. The simulation and the tests replace both.

use std::time::Duration;

/// Microseconds since 1970, which sort the same in every database.
pub type Time = i64;

pub fn now() -> Time {
    #[cfg(test)]
    if let Some(time) = crate::simulation::virtual_time() {
        return time;
    }
    chrono::Utc::now().timestamp_micros()
}

pub fn after(time: Time, duration: Duration) -> Time {
    time.saturating_add(duration.as_micros().try_into().unwrap_or(Time::MAX))
}

pub fn before(time: Time, duration: Duration) -> Time {
    time.saturating_sub(after(0, duration))
}

/// How long after `from` it is at `to`, or zero if the clock has gone back.
pub fn between(from: Time, to: Time) -> Duration {
    Duration::from_micros(to.saturating_sub(from).max(0) as u64)
}

/// Every back-off is a multiple of this: one second, unless a test has asked for less.
pub fn back_off_unit() -> Duration {
    #[cfg(feature = "faults")]
    if let Some(millis) = std::env::var("MUSTER_BACK_OFF_MS").ok().and_then(|it| it.parse().ok()) {
        return Duration::from_millis(millis);
    }
    Duration::from_secs(1)
}
