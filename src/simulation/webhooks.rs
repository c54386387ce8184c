//! A watcher and a webhook's receiver miss no event while servers die and the receiver is away.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::sleep;

use super::server::{Environment, Server, Simulation};
use super::specs::Spec;
use super::world::with;
use crate::clock::{self, Time};
use crate::events::{Cursor, Feed, Position, Receiver, deliver, register};
use crate::pb::muster::Event;
use crate::store::events;

const ABSENCE: Duration = Duration::from_secs(3600);

/// Takes events from `return_time` on, and then loses every third answer.
struct Flaky {
    name: &'static str,
    return_time: Time,
    taken: Mutex<Vec<String>>,
}

impl Receiver for Flaky {
    fn name(&self) -> &str {
        self.name
    }

    fn wants(&self, event: &Event) -> bool {
        event.kind != "update"
    }

    async fn send(&self, event: &Event) -> Result<(), String> {
        sleep(Duration::from_millis(200)).await;
        if clock::now() < self.return_time {
            return Err("connection refused".into());
        }
        let mut taken = self.taken.lock().unwrap();
        taken.push(event.id.clone());
        if taken.len().is_multiple_of(3) { Err("timed out".into()) } else { Ok(()) }
    }
}

impl Flaky {
    fn without_repeats(&self) -> Vec<String> {
        let mut taken = self.taken.lock().unwrap().clone();
        taken.dedup();
        taken
    }
}

#[test]
fn no_event_is_missed_across_deaths_of_the_server_and_an_hour_without_the_receiver() {
    let environment =
        Environment { hosts: 1, cpus_per_host: 32, is_remote: false, has_replicas: true };
    let mut simulation = Simulation::new(1, &environment);
    let begin = async |server: &mut Server| {
        register(&server.control.store, &["away", "present"]).await.unwrap();
        server.create("c", &Spec::with_nodes(1)).await.unwrap();
        server.await_operations().await;
        clock::now()
    };
    let start = simulation.live(begin).unwrap();
    let receiver =
        |name, return_time| Arc::new(Flaky { name, return_time, taken: Mutex::default() });
    let (away, present) = (receiver("away", clock::after(start, ABSENCE)), receiver("present", 0));
    let watched = Arc::new(Mutex::new(Vec::<Position>::new()));
    let follow = |server: &Server| {
        for receiver in [away.clone(), present.clone()] {
            let store = server.control.store.clone();
            tokio::spawn(async move { deliver(&store, &*receiver).await });
        }
        let (store, watched) = (server.control.store.clone(), watched.clone());
        tokio::spawn(async move {
            let last = watched.lock().unwrap().last().copied().unwrap_or_default();
            let mut feed = Feed::resume(&store, last).await.unwrap();
            while let Ok(rows) = feed.next().await {
                watched.lock().unwrap().extend(rows.iter().map(Position::after));
            }
        });
    };

    // Each of these servers dies at a random moment of an update.
    for round in 0..16 {
        simulation.live(async |server: &mut Server| {
            follow(server);
            server.await_operations().await;
            sleep(ABSENCE / 15).await;
            if round == 12 {
                assert_eq!(away.without_repeats(), [""; 0]);
                assert!(present.without_repeats().len() > 12);
            }
            server.update("c", &Spec::with_nodes(2 - round % 2)).await.unwrap();
            sleep(Duration::from_millis(with(|world| world.rng.u64(..3000)))).await;
        });
    }
    let end = async |server: &mut Server| {
        follow(server);
        server.await_operations().await;
        sleep(Duration::from_secs(300)).await;
        let db = server.control.store.read();
        (events::after(db, 0, 10_000).await.unwrap(), Cursor::load(db, "away").await.unwrap())
    };
    let (log, cursor) = simulation.live(end).unwrap();

    assert_eq!(log.iter().filter(|row| row.kind == "finish_operation").count(), 17);
    assert_eq!(*watched.lock().unwrap(), Vec::from_iter(log.iter().map(Position::after)));
    let wanted = log.iter().filter(|row| row.kind != "update");
    let wanted = Vec::from_iter(wanted.map(|row| Position::after(row).to_string()));
    assert_eq!([away.without_repeats(), present.without_repeats()], [wanted.clone(), wanted]);
    assert!((60..400).contains(&cursor.failures) && cursor.failing_since.is_none(), "{cursor:?}");
    assert_eq!(simulation.finish().violation, None);
}
