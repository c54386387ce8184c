//! Choosing the login node through which a user comes in.

use std::time::Duration;

use tokio::time::timeout;

use super::Site;
use crate::error::{Kind, Result};
use crate::store::clusters;
use crate::store::nodes::{Model as Node, NodeRole, Phase};
use crate::wait::Poll;

/// How long a listing waits for what it observes.
pub const GLANCE: Duration = Duration::from_secs(2);

/// While this is held, no login node is taken for idle.
pub type Door = tokio::sync::OwnedRwLockReadGuard<()>;

pub fn is_open_to_users(node: &Node) -> bool {
    node.role == NodeRole::Login && node.phase.has_served()
}

impl Site {
    pub async fn hold_door(&self) -> Door {
        self.memory.door.clone().read_owned().await
    }

    /// The first login node that answers. On a full fleet the only one goes before the next one
    /// starts, and then this waits.
    pub async fn enter(&self) -> Result<(Node, Door)> {
        let poll = Poll::up_to(Duration::from_secs(600));
        loop {
            let door = self.hold_door().await;
            let mut logins: Vec<Node> =
                self.nodes_for_users().await?.into_iter().filter(is_open_to_users).collect();
            logins.sort_by_key(|node| node.phase == Phase::Draining);
            while logins.len() > 1 && !self.is_reachable(&logins[0]).await {
                logins.remove(0);
            }
            if let Some(login) = logins.into_iter().next() {
                return Ok((login, door));
            }
            drop(door);
            let cluster = clusters::get(self.db(), self.uid()).await?;
            if !cluster.unsettled || cluster.degraded.is_some() || !poll.again().await {
                let why = "no login node is ready; `muster operation list` shows what is going on";
                return Err(Kind::Precondition.because(why));
            }
        }
    }

    pub async fn is_reachable(&self, node: &Node) -> bool {
        let Ok(agent) = self.agent(node) else { return false };
        matches!(timeout(GLANCE, agent.status()).await, Ok(Ok(_)))
    }
}
