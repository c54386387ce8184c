//! The real control, operation engine, steps, reconcilers and placement, in one thread, against a
//! fake world with a virtual clock and one seed. `scripts/simulate` runs it for as long as is asked.
//!
//! `chaos` makes random requests while faults land, and `every_step` breaks each step of each plan
//! in turn. `promptness` times operations, `full_fleet` leaves them no room, `year` runs a large
//! fleet for a long time, and `scale` times a very large one. `invariants` says what must hold, and `contract` holds the fakes to the real things.

mod agent;
mod calls;
mod chaos;
mod contract;
mod database;
mod every_step;
mod faults;
mod full_fleet;
mod invariants;
mod promptness;
mod provider;
mod scale;
mod server;
mod slurm;
mod slurmctld;
mod specs;
mod state_volume;
mod upkeep;
mod virtual_clock;
mod webhooks;
mod world;
mod year;

pub use calls::{around_commit, at_point};
pub use virtual_clock::{virtual_id, virtual_time};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}
