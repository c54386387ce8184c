//! What breaks in a fleet and what its operator does: bad hardware, fences and maintenance windows.

use std::collections::BTreeSet;
use std::time::Duration;

use super::server::Server;
use super::world::with;
use crate::clock::{self, Time};
use crate::store::fences::{self, Model as Fence};
use crate::store::windows::{self, Window};

const OPERATOR: &str = "admin";

pub fn window(
    hosts: BTreeSet<String>,
    start_time: Time,
    lead: Duration,
    length: Duration,
) -> Window {
    Window {
        id: crate::ids::random(),
        prepare_time: start_time - lead.as_micros() as Time,
        end_time: clock::after(start_time, length),
        actor: OPERATOR.into(),
        start_time,
        hosts,
        ..Window::default()
    }
}

/// Does one thing at random. It may fail, as any call may.
pub async fn take_turn(server: &Server, rng: &mut fastrand::Rng) {
    let placement = &server.control.ports().placement;
    let host = with(|world| rng.choice(&world.hosts).unwrap().name.clone());
    let count = |kind| with(|world| world.count_fault(kind, &host));
    match rng.u8(..10) {
        0..3 => {
            with(|world| world.broken_hosts.insert(host.clone()));
            count("host's hardware broken");
        }
        3..5 => mend(server, &host).await,
        5..7 => {
            count("host fenced");
            let (reason, actor, create_time) = ("a fan".into(), OPERATOR.into(), clock::now());
            let _ = placement
                .fence(Fence { host, device: String::new(), reason, actor, create_time })
                .await;
        }
        _ => {
            count("maintenance window");
            let [delay, lead, length] =
                [120, 60, 120].map(|most| Duration::from_secs(rng.u64(1..most)));
            let _ = placement
                .add_window(&window([host].into(), clock::after(clock::now(), delay), lead, length))
                .await;
        }
    }
}

pub async fn mend(server: &Server, host: &str) {
    with(|world| {
        world.broken_hosts.remove(host);
        world.trace(format_args!("USER mends {host}"));
    });
    let _ = server.control.ports().placement.unfence(OPERATOR, host, "").await;
}

/// Mends every host, and waits until the windows are over.
pub async fn end(server: &Server) {
    with(|world| world.broken_hosts.clear());
    let (db, began) = (server.control.store.read(), tokio::time::Instant::now());
    let left = async || {
        for fence in fences::all(db).await.unwrap() {
            mend(server, &fence.host).await;
        }
        // A check that had failed just before may still have its host fenced.
        let is_early = began.elapsed() < Duration::from_secs(180);
        (is_early || !windows::all(db).await.unwrap().is_empty()).then(|| "a window is left".into())
    };
    server.await_no(left).await;
}
