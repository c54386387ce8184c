//! One open call to each node's agent, which returns when something happens there.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{sleep, timeout};

use super::decide::{RESYNC, SILENCE};
use super::observed::AgentFact;
use super::ports::AgentPort;
use crate::pb::agent::StatusResponse;
use crate::provider::Compute;
use crate::words::last_lines;

/// A node may take a moment to die after its agent has gone quiet, so the first pauses are short.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(5))
    .with_factor(4.0)
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();

/// Tells of each change in the node, and ends when the node is dead.
pub async fn watch(
    id: &str,
    agent: Arc<dyn AgentPort>,
    compute: &dyn Compute,
    tell: impl Fn(AgentFact),
) {
    let mut pauses = PAUSES.build();
    loop {
        if let Ok(Ok(mut status)) = timeout(SILENCE, agent.status()).await {
            pauses = PAUSES.build();
            let has_hung_up = loop {
                let seen = status.events;
                tell(answer(status, &*agent).await);
                // A frozen agent says nothing either, so it is asked again after a while.
                match timeout(RESYNC, agent.await_event(seen)).await {
                    Ok(Ok(next)) => status = next,
                    ended => break ended.is_ok(),
                }
            };
            // The provider may know of a death that the agent does not, such as a sidecar's.
            if compute.is_running(id).await == Ok(false) {
                return tell(AgentFact::Dead);
            }
            if has_hung_up {
                sleep(Duration::from_millis(1)).await;
            }
        } else if compute.is_running(id).await == Ok(false) {
            return tell(AgentFact::Dead);
        } else {
            tell(AgentFact::Silent);
            sleep(pauses.next().unwrap_or(RESYNC)).await;
        }
    }
}

async fn answer(status: StatusResponse, agent: &dyn AgentPort) -> AgentFact {
    let given_up = status.daemons.iter().find(|daemon| daemon.given_up);
    let log = match given_up {
        Some(daemon) => log_tails(agent, &[&daemon.name]).await.unwrap_or_default(),
        None => String::new(),
    };
    AgentFact::Answers { status, log }
}

/// The ends of some logs, for an error message, or `None` if the agent does not answer.
pub async fn log_tails(agent: &dyn AgentPort, logs: &[&str]) -> Option<String> {
    let all = timeout(SILENCE, agent.read_logs("", 40)).await.ok()?.ok()?;
    let wanted = all.iter().filter(|log| logs.contains(&log.log.as_str()));
    Some(wanted.map(|log| last_lines(&format!("its {} log ends", log.log), &log.text)).collect())
}
