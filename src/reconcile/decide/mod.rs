//! The pure heart of the reconciler: from records and observations to a decision.
//!
//! Nothing here is `async`, reads a clock or does I/O. Each rule is a file. A rule compares what is
//! with what should be, and never relies on having seen how the difference came about, so a lost
//! event or a crash only delays it.

mod accounting;
mod accounts;
mod autoscale;
mod back_off;
mod boot;
mod check;
mod controller;
mod drains;
mod evict;
mod files;
mod grow;
mod heal;
mod health_checks;
mod hooks;
mod maintenance;
mod orders;
mod partitions;
mod pass;
mod remove;
mod requeue;
mod reservations;
mod rollout;
mod settle;
mod shrink;
#[cfg(test)]
mod tests;
mod upgrade;

pub use pass::{RESYNC, SILENCE};

use self::pass::Pass;
use super::action::Running;
use super::decision::Decision;
use super::observed::Observed;
use super::records::Records;
use crate::clock::Time;

/// The order matters in two ways. Of two transitions for one node, the first wins. And Slurm is
/// changed in the order in which the rules ask.
pub fn decide(records: &Records, observed: &Observed, running: &Running, now: Time) -> Decision {
    let pass = &mut Pass::new(records, observed, running, now);
    evict::decide(pass);
    heal::decide(pass);
    remove::decide(pass);
    if records.secrets.is_ok() {
        files::decide(pass);
        controller::follow_release(pass);
        if !upgrade::decide(pass) {
            controller::decide(pass);
        }
        health_checks::decide(pass);
        maintenance::decide(pass);
        boot::decide(pass);
        rollout::decide(pass);
        autoscale::decide(pass);
        partitions::decide(pass);
        orders::decide(pass);
        drains::decide(pass);
        remove::tell_slurm(pass);
        reservations::decide(pass);
        requeue::decide(pass);
        hooks::decide(pass);
        accounting::decide(pass);
        accounts::decide(pass);
        back_off::decide(pass);
    }
    pass.schedule_slurm();
    settle::decide(pass);
    pass.finish()
}
