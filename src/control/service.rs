//! The parts that every call works with.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::sync::watch;

use crate::cluster::ClusterName;
use crate::control::configuration::Configuration;
use crate::control::tokens::Tokens;
use crate::error::Result;
use crate::events::Recorder;
use crate::jobs::Queues;
use crate::operation::Engine;
use crate::reconcile::{Ports, Reconcilers, Records};
use crate::sessions::Gateway;
use crate::store::{Store, clusters};

pub struct Control {
    pub store: Store,
    pub engine: Engine,
    pub tokens: Tokens,
    /// A reload replaces the configuration, and tells those who have subscribed.
    pub configuration: watch::Sender<Arc<Configuration>>,
    pub recorder: Recorder,
    pub reconcilers: Arc<Reconcilers>,
    pub gateway: Gateway,
    pub queues: Arc<Queues>,
}

impl Control {
    pub fn ports(&self) -> &Ports {
        &self.reconcilers.ports
    }

    pub fn configuration(&self) -> Arc<Configuration> {
        self.configuration.borrow().clone()
    }

    /// The cluster's records, unless they are damaged.
    pub(super) async fn records(&self, name: &ClusterName) -> Result<Records> {
        let db = self.store.read();
        let records = Records::load(db, clusters::named(db, name).await?).await?;
        records.secrets()?;
        Ok(records)
    }

    /// The zones that have hosts, in the order of their first hosts.
    pub async fn zones(&self) -> Result<Vec<String>> {
        let (hosts, mut seen) = (self.ports().provider.compute.hosts().await?, HashSet::new());
        let zones = hosts.iter().map(|host| &host.traits.zone);
        Ok(zones.filter(|zone| seen.insert(*zone)).cloned().collect())
    }

    /// Tells placement of the provider's hosts if they have changed, and returns their number.
    pub async fn follow_hosts(&self) -> Result<usize> {
        let hosts = self.ports().provider.compute.hosts().await?;
        let count = hosts.len();
        self.ports().placement.update_hosts(hosts).await.map(|()| count)
    }
}
