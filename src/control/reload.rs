//! Taking an edited configuration into use, on every replica.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::Mutex;

use super::configuration::Configuration;
use super::service::Control;
use crate::config::Config;
use crate::error::{Kind, Result};
use crate::identity::{Caller, Issuer};
use crate::ids;
use crate::pb::muster::ReloadConfigResponse;
use crate::storage::StorageCatalog;
use crate::store::events::{self, NewEvent};
use crate::store::{clusters, from_json, nodes, settings, tokens};
use crate::words::{count, some_of};

/// The settings through which a reload reaches the other replicas. The stamp is new each time.
const DOCUMENT: &str = "config";
const STAMP: &str = "config_stamp";

pub struct Reloader {
    control: Arc<Control>,
    file: Option<PathBuf>,
    /// The stamp of the last reload that this replica has followed. Holding this lock serializes reloads.
    stamp: Mutex<Option<String>>,
}

/// All that can fail about a configuration has been done for this.
struct Prepared {
    configuration: Configuration,
    storage: StorageCatalog,
    issuers: Vec<Arc<Issuer>>,
}

impl Reloader {
    /// A server starts with its own file, whatever was reloaded before.
    pub async fn start(control: Arc<Control>, file: Option<PathBuf>) -> Result<Self> {
        let stamp = settings::get(control.store.read(), STAMP).await?.into();
        Ok(Self { control, file, stamp })
    }

    /// Reads the file again, and applies it unless the call is only a check.
    pub async fn reload(&self, actor: &str, is_check: bool) -> Result<ReloadConfigResponse> {
        let no_file = "the server was started without a configuration file\nhint: start it again with --config";
        let file = self.file.as_ref().ok_or_else(|| Kind::Precondition.because(no_file))?;
        let mut stamp = self.stamp.lock().await;
        let running = self.control.configuration();
        let (config, keys_needing_restart) =
            running.config.take_from(&Config::load(Some(file))?)?;
        let differences = running.config.differences_to(&config);
        let changed = some_of(differences.iter().map(|it| &it.field));
        let response = ReloadConfigResponse {
            file: file.display().to_string(),
            differences: differences.into_iter().map(Into::into).collect(),
            keys_needing_restart,
            warnings: [self.dropped_hosts(&config).await?, self.unused_quotas(&config).await?]
                .concat(),
        };
        let (document, prepared) = (config.document().to_string(), self.prepare(config)?);
        if is_check {
            return Ok(response);
        }
        let (tx, fresh) = (self.control.store.begin_uncached().await?, ids::random());
        settings::put(&tx, vec![(DOCUMENT, document), (STAMP, fresh.clone())]).await?;
        let event = NewEvent::by(actor, "reload_config", &response.file, &changed);
        events::add(&tx, vec![event.about("")]).await?;
        tx.commit().await?;
        self.adopt(prepared).await;
        *stamp = Some(fresh);
        Ok(response)
    }

    /// Applies the configuration that another replica has reloaded, if there is a new one.
    pub async fn follow(&self) -> Result<()> {
        let (mut stamp, db) = (self.stamp.lock().await, self.control.store.read());
        let stored = settings::get(db, STAMP).await?;
        if stored != *stamp {
            let document = settings::get(db, DOCUMENT).await?.unwrap_or_default();
            let edited = Config::from_document(from_json(document.as_bytes(), "configuration")?)?;
            self.adopt(self.prepare(self.control.configuration().config.take_from(&edited)?.0)?)
                .await;
            *stamp = stored;
            tracing::info!("the configuration that another replica reloaded is in use");
        }
        Ok(())
    }

    fn prepare(&self, config: Config) -> Result<Prepared> {
        Ok(Prepared {
            storage: config.storage_catalog(&self.control.ports().storage.catalog.get().owner)?,
            issuers: self.control.tokens.issuers_for(config.issuers())?,
            configuration: Configuration::open(config)?,
        })
    }

    async fn adopt(&self, Prepared { configuration, storage, issuers }: Prepared) {
        let (control, ports, configuration) =
            (&self.control, self.control.ports(), Arc::new(configuration));
        let local = configuration.config.local_settings();
        ports.provider.compute.configure_hosts(local.rehearsed_hosts, local.allowance);
        ports.storage.catalog.set(storage);
        control.tokens.issuers.set(issuers);
        control.configuration.send_replace(configuration.clone());
        let hosts = match ports.provider.compute.hosts().await {
            Ok(hosts) => hosts,
            Err(_) => ports.placement.map().await.hosts.clone(),
        };
        let placed =
            ports.placement.configure(configuration.config.placement_settings(), hosts).await;
        // The next change of holds tends the reservations, and the leader registers the webhooks too.
        if let Err(error) = placed.and(configuration.register_webhooks(&control.store).await) {
            tracing::warn!(%error, "reservations and webhooks follow the new configuration late");
        }
    }

    async fn dropped_hosts(&self, config: &Config) -> Result<Vec<String>> {
        let names = |config: &Config| {
            BTreeSet::from_iter(config.rehearsed_hosts().into_iter().map(|it| it.name))
        };
        let dropped = &names(&self.control.configuration().config) - &names(config);
        let mut stranded: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for node in nodes::all(self.control.store.read()).await? {
            if dropped.contains(&node.host) {
                stranded.entry(node.host).or_default().push(node.name);
            }
        }
        let warning = |(host, nodes): (String, Vec<String>)| {
            format!(
                "host `{host}` is dropped, and has {}: {}. They keep running until `muster node replace` moves them",
                count(nodes.len(), "node"),
                some_of(nodes)
            )
        };
        Ok(stranded.into_iter().map(warning).collect())
    }

    /// A quota under a misspelt name limits nobody.
    async fn unused_quotas(&self, config: &Config) -> Result<Vec<String>> {
        let db = self.control.store.read();
        let holding = self
            .control
            .ports()
            .placement
            .read(|it| BTreeSet::from_iter(it.board.usage.keys().cloned()));
        let mut used = holding.await?;
        used.extend(clusters::all_names(db).await?.into_iter().map(|(_, name)| name.project));
        let holders =
            tokens::holders(db).await?.into_iter().flat_map(|it| from_json::<Caller>(&it, "token"));
        used.extend(holders.flat_map(|holder| holder.roles.into_keys()));
        let bindings = config.issuers().into_iter().flat_map(|issuer| issuer.bindings);
        used.extend(bindings.filter_map(|binding| Some(binding.grant?.0)));
        let unused = config.placement_settings().quotas.into_keys().filter(|it| !used.contains(it));
        Ok(unused
            .map(|id| format!("project `{id}` has a quota, and no cluster, hold, token or binding"))
            .collect())
    }
}
