//! One open call to each node's agent, which returns when something happens there.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::nodes::{Event, Site};
use crate::store::nodes::Model as Node;

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);

/// By node id.
#[derive(Default)]
pub struct Watches(HashMap<String, AbortOnDropHandle<()>>);

impl Watches {
    pub fn follow(&mut self, site: &Site, nodes: &[Node]) {
        let mut known = std::mem::take(&mut self.0);
        for node in nodes.iter().filter(|node| node.phase.is_up()) {
            let start = || {
                AbortOnDropHandle::new(tokio::spawn(
                    watch(site.clone(), node.clone()).in_current_span(),
                ))
            };
            self.0.insert(
                node.id.clone(),
                known.remove(&node.id).filter(|task| !task.is_finished()).unwrap_or_else(start),
            );
        }
    }
}

/// Ends if the node is dead. The round that follows its revival starts another.
async fn watch(site: Site, node: Node) {
    let Ok(agent) = site.agent(&node) else { return };
    let (mut seen, mut deaths) = (0, None::<BTreeMap<String, u32>>);
    let mut pause = SHORTEST_PAUSE;
    loop {
        let Ok(status) = agent.await_sign(seen).await else {
            if site.fleet.provider.compute.is_running(&node.id).await == Ok(false) {
                // One that was dead from the start is known to the round that started this.
                if seen > 0 || pause > SHORTEST_PAUSE {
                    site.wake();
                }
                return;
            }
            // It may take a moment to die.
            tokio::time::sleep(pause).await;
            pause = (pause * 4).min(super::SWEEP);
            site.wake();
            (seen, deaths) = (0, None);
            continue;
        };
        pause = SHORTEST_PAUSE;
        for daemon in &status.daemons {
            if deaths.as_ref().is_some_and(|known| {
                known.get(&daemon.name).is_some_and(|count| *count < daemon.deaths)
            }) {
                let why = format!(
                    "{} exited with code {}",
                    daemon.name,
                    daemon.last_exit_code.unwrap_or(-1)
                );
                site.note(Event::keepers("restart_daemon", &node.name, why)).await;
            }
        }
        if seen > 0 || status.events > 1 {
            site.wake();
        }
        (seen, deaths) = (
            status.events,
            Some(status.daemons.into_iter().map(|it| (it.name, it.deaths)).collect()),
        );
    }
}
