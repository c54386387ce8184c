//! What a caller can ask for. The API translates and checks the call's role, and this decides.

mod access;
mod care;
mod changes;
mod health;
mod holds;
mod jobs;
mod leader_commands;
mod orphans;
mod preview;
mod sessions;
mod tokens;
mod update;
mod users;

use std::sync::Arc;

pub use access::{Caller, Role};
pub use changes::CreateRequest;
pub use holds::Finding;
pub use leader_commands::{Inbox, LeaderCommand};
pub use sessions::{ExecStart, NodeReport};
pub use tokens::Tokens;
pub use users::no_user;

use crate::cluster::validate::Catalog;
use crate::error::Result;
use crate::nodes::Fleet;
use crate::operation::Engine;
use crate::store::Store;

pub struct Control {
    pub store: Store,
    pub engine: Engine,
    pub tokens: Tokens,
    pub catalog: Catalog,
    pub fleet: Arc<Fleet>,
    pub queues: Arc<crate::jobs::Queues>,
}

impl Control {
    /// The zones that have hosts, the first host's first.
    pub async fn zones(&self) -> Result<Vec<String>> {
        let mut seen = std::collections::HashSet::new();
        let hosts = self.fleet.provider.compute.hosts().await?;
        Ok(hosts
            .iter()
            .map(|host| &host.traits.zone)
            .filter(|zone| seen.insert(*zone))
            .cloned()
            .collect())
    }
}
