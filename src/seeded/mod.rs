//! Helpers that make property tests and fuzz tests repeatable and quick.

#[cfg(not(fuzzing))]
pub mod edits;
#[cfg(fuzzing)]
pub mod guided;

use proptest::test_runner::{Config, RngSeed};

/// The proptest settings for every run: a fixed seed, and no file of past failures.
pub fn config() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Calls `$check` on texts derived from `$samples`: seeded edits in `cargo test`, and libFuzzer's
/// mutations in `scripts/fuzz`, which finds the calling tests by their prefix `fuzzed_`.
///
/// This is a macro because bolero names a fuzz target after the function that `check!` expands in.
macro_rules! fuzz {
    ($samples:expr, $check:expr) => {{
        #[cfg(not(fuzzing))]
        $crate::seeded::edits::run($samples, $check);
        #[cfg(fuzzing)]
        bolero::check!().for_each($crate::seeded::guided::target($samples, $check));
    }};
}
pub(crate) use fuzz;
