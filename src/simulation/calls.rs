//! What can happen to any call that leaves the server.

use std::time::Duration;

use tokio::time::sleep;

use super::world::{self, Outage, World, with};
use super::{database, invariants};
use crate::error::{Error, Kind, Result};

#[derive(Clone, Copy, PartialEq)]
enum CallFault {
    DropRequest,
    DropReply,
    Delay,
    Repeat,
    KillServer,
}

fn roll(world: &mut World, subject: &str) -> Option<CallFault> {
    if world.fault_odds == 0 || world.rng.u32(..world.fault_odds) > 0 {
        return None;
    }
    let (fault, kind) = match world.rng.u8(..13) {
        0..3 => (CallFault::DropRequest, "request dropped"),
        3..6 => (CallFault::DropReply, "reply dropped"),
        6..9 => (CallFault::Delay, "call delayed"),
        9..12 => (CallFault::Repeat, "call repeated"),
        _ => (CallFault::KillServer, "server killed in a call"),
    };
    world.count_fault(kind, subject);
    Some(fault)
}

pub fn lost(what: &str) -> Error {
    Kind::Unavailable.because(format!("{what} was lost"))
}

pub async fn kill_server<T>() -> T {
    with(|world| world.server_death.notify_one());
    std::future::pending().await
}

/// Has `effect` take place in the world, after some latency and unless a fault prevents it. Calls
/// that are `in_order` take effect before any wait, as a provider's do.
pub async fn call<T>(
    what: String,
    in_order: bool,
    effect: impl Fn(&mut World) -> Result<T>,
) -> Result<T> {
    let (fault, latency) = with(|world| {
        let fault = roll(world, &what);
        let most = if fault == Some(CallFault::Delay) { 15_000 } else { 8 };
        (fault, Duration::from_millis(world.rng.u64(1..most)))
    });
    if !in_order {
        sleep(latency).await;
    }
    let outcome = with(|world| {
        let mut outcome = if fault == Some(CallFault::DropRequest) {
            Err(lost("the request"))
        } else {
            effect(world)
        };
        if fault == Some(CallFault::Repeat) {
            outcome = effect(world);
        }
        let said = outcome.as_ref().err().map_or("ok", |error| &error.message);
        world.trace(format_args!("{what}: {said}"));
        outcome
    });
    sleep(if in_order { latency } else { Duration::from_millis(1) }).await;
    match fault {
        Some(CallFault::DropReply) => Err(lost("the reply")),
        Some(CallFault::KillServer) => kill_server().await,
        _ => outcome,
    }
}

/// Fails a commit before or after it takes effect, and checks the invariants that rest on records.
/// `server` is the number of the simulated server that commits.
pub async fn around_commit(
    server: Option<u32>,
    commit: impl Future<Output = Result<()>>,
) -> Result<()> {
    let Some(server) = server else { return commit.await };
    sleep(Duration::from_millis(1)).await;
    let fault = with(|world| {
        let is_fault = world.fault_odds > 0 && world.rng.u32(..world.fault_odds) == 0;
        let kinds = [
            "commit failed before its effect",
            "commit failed after its effect",
            "server killed at a commit",
        ];
        let fault = is_fault.then(|| world.rng.choice([0, 0, 0, 1, 1, 1, 2]).unwrap());
        fault.inspect(|fault| world.count_fault(kinds[*fault], ""));
        fault.or(world.suffers(Outage::Database).then_some(0))
    });
    if fault == Some(0) {
        return Err(lost("the commit"));
    }
    let tables = database::written_tables();
    commit.await?;
    with(|world| {
        world.trace(format_args!("commit {}", tables.join(" ")));
        invariants::after_commit(world, server, &tables);
    });
    match fault {
        Some(1) => Err(lost("the commit's reply")),
        Some(_) => kill_server().await,
        None => Ok(()),
    }
}

/// What a simulation has armed at a named point of `crate::faults`. It fires once.
pub async fn at_point(name: &str) -> Result<()> {
    let fault = world::exists().then(|| {
        with(|world| world.armed.remove(name).inspect(|_| world.count_fault("step broken", name)))
    });
    match fault.flatten() {
        None => Ok(()),
        Some("hang") => std::future::pending().await,
        Some("kill") => kill_server().await,
        Some(_) => Err(Kind::Internal.because(format!("injected fault at {name}"))),
    }
}
