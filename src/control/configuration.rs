//! A configuration that is ready for use: valid, and with the secrets that it names read.

use crate::cluster::validate::Catalog;
use crate::config::Config;
use crate::error::Result;
use crate::events::{self, Webhook};
use crate::store::Store;

pub struct Configuration {
    pub config: Config,
    pub catalog: Catalog,
    pub webhooks: Vec<Webhook>,
}

impl Configuration {
    pub fn open(config: Config) -> Result<Self> {
        Ok(Self { catalog: config.catalog(), webhooks: config.webhooks()?, config })
    }

    /// From here on, each of the webhooks gets every event that it asks for.
    pub async fn register_webhooks(&self, store: &Store) -> Result<()> {
        events::register(store, &Vec::from_iter(self.webhooks.iter().map(|it| &*it.name))).await
    }
}
