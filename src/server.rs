//! Putting the server together.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::serve::ListenerExt;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::cluster::user::ADMIN;
use crate::config::{Config, ProviderKind};
use crate::control::{Caller, Control, Tokens};
use crate::data_dir::{DataDir, write_atomically};
use crate::error::{IoContext, Kind, Result};
use crate::keys::random_hex;
use crate::nodes::Fleet;
use crate::operation::Engine;
use crate::placement::Placement;
use crate::provider::Provider;
use crate::provider::local::Local;
use crate::steps::ClusterSteps;
use crate::storage::Storage;
use crate::store::{Store, clusters, new_id, settings, users};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// Hard limits are often in the millions, and some of Slurm's programs close every number in turn.
const OPEN_FILES: u64 = 8192;

pub struct Options {
    pub listen: SocketAddr,
    pub data_dir: DataDir,
    /// Where `config` came from.
    pub config_file: Option<std::path::PathBuf>,
    pub config: Config,
    /// A `sqlite:` URL; a file in the data folder by default.
    pub database: Option<String>,
}

/// Serves until told to stop. Nodes keep running, and unfinished operations resume next time.
pub async fn serve(options: Options) -> Result<()> {
    let Options { listen, data_dir, config_file, config, database } = options;
    let database = database.map_or(Ok(data_dir.database()), |url| sqlite_file(&url))?;
    let _claim = data_dir.lock().await?;
    let listener = TcpListener::bind(listen).await.doing(format!("listen on {listen}"))?;
    let url = url_of(listener.local_addr().doing("listen")?);
    raise_open_file_limit();

    let control = Arc::new(assemble(Store::open(&database).await?, &data_dir, &config).await?);
    renew_admin_token(&control, &data_dir).await?;
    control.engine.resume().await?;
    tokio::spawn(crate::keeper::run(control.fleet.clone(), control.queues.clone()));
    tokio::spawn(keep_house(control.clone(), data_dir.clone()));

    let stop = CancellationToken::new();
    let app = crate::api::router(control, stop.clone()).await?;
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, stop) = (signal(kind).doing("watch for signals")?, stop.clone());
        tokio::spawn(async move { signals.recv().await.inspect(|()| stop.cancel()) });
    }
    if config.rehearsal {
        tracing::info!(
            "rehearsal: this machine stands in for any zone, machine type, reservation and \
             existing resource, for up to {} nodes",
            config.rehearsal_node_limit
        );
    }
    if !listen.ip().is_loopback() {
        tracing::warn!("tokens cross the network unencrypted; put a TLS proxy in front");
    }
    data_dir.remember(config_file.as_deref(), &database)?;
    data_dir.announce(&url)?;
    tracing::info!(token = %data_dir.admin_token().display(), "listening on {url}");

    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    let serving = axum::serve(listener, app).with_graceful_shutdown(stop.clone().cancelled_owned());
    tokio::select! {
        served = serving => served.doing("serve"),
        // Watches and shells would keep it for ever.
        () = async { stop.cancelled().await; tokio::time::sleep(Duration::from_millis(500)).await } => Ok(()),
    }
}

async fn assemble(store: Store, data_dir: &DataDir, config: &Config) -> Result<Control> {
    let owner = settings::get_or_set(&store, "owner", new_id()).await?;
    data_dir.check_home_of(&owner, !clusters::all_ids(store.read()).await?.is_empty())?;
    let provider = match config.provider {
        ProviderKind::Local => Arc::new(Local::open(data_dir.path(), &owner, config)?),
    };
    let placement =
        Placement::start(store.clone(), provider.hosts().await?, config.placement_settings())
            .await?;
    let storage = Storage {
        store: store.clone(),
        provider: provider.clone(),
        stock: config.stock(&owner)?,
        retention: config.trash_retention(),
    };
    let fleet = Fleet::new(store.clone(), provider, placement, storage);
    let steps = Arc::new(ClusterSteps { fleet: fleet.clone() });
    Ok(Control {
        engine: Engine::new(store.clone(), steps),
        tokens: Tokens::new(
            &settings::get_or_set(&store, "token_key", random_hex()).await?,
            users::deletions(store.read()).await?,
        )?,
        catalog: config.catalog(),
        queues: Arc::default(),
        fleet,
        store,
    })
}

/// The URL may hold a password, so it is never repeated.
fn sqlite_file(url: &str) -> Result<std::path::PathBuf> {
    let path = url.strip_prefix("sqlite://").or(url.strip_prefix("sqlite:"));
    let path =
        path.filter(|path| !path.is_empty() && !path.starts_with(':') && !path.contains('?'));
    path.map(Into::into).ok_or_else(|| Kind::Invalid.because("--database must be sqlite://PATH"))
}

fn url_of(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("http://{address}")
}

/// The server keeps a connection to every node.
fn raise_open_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = Some(limit.maximum.map_or(OPEN_FILES, |maximum| maximum.min(OPEN_FILES)));
    let _ = setrlimit(Resource::Nofile, limit);
}

/// Writes a new one if the file is missing, is another database's, or is within a month of expiry.
async fn renew_admin_token(control: &Control, data_dir: &DataDir) -> Result<()> {
    let present = std::fs::read_to_string(data_dir.admin_token()).unwrap_or_default();
    if control
        .tokens
        .verify(present.trim())
        .is_ok_and(|(_, expiry)| expiry > chrono::Utc::now() + DAY * 30)
    {
        return Ok(());
    }
    let admin = Caller { user: ADMIN.into(), admin: true, roles: Default::default() };
    let (token, _) = control.issue_token(admin, DAY * 365).await?;
    write_atomically(&data_dir.admin_token(), format!("{token}\n").as_bytes(), 0o600)
}

async fn keep_house(control: Arc<Control>, data_dir: DataDir) {
    // The last server may have died between storing a user and telling the nodes.
    control.spread_users().await;
    if let Ok(orphans @ [_, ..]) = control.orphans().await.as_deref() {
        tracing::warn!(
            count = orphans.len(),
            "some things have no record; `muster orphan list` shows them"
        );
    }
    let trash_retention = control.fleet.storage.retention;
    loop {
        control.store.mind_ballast();
        let chores = [
            control.fleet.storage.empty_trash().await,
            control.fleet.placement.trim_history().await,
            forget_old_events(&control.store).await,
            crate::jobs::forget_old(&control.store).await,
            renew_admin_token(&control, &data_dir).await,
        ];
        for error in chores.into_iter().filter_map(Result::err) {
            tracing::warn!(%error, "housekeeping failed");
        }
        tokio::time::sleep(trash_retention.clamp(Duration::from_secs(1), Duration::from_secs(30)))
            .await;
    }
}

async fn forget_old_events(store: &Store) -> Result<()> {
    let tx = store.begin().await?;
    crate::store::events::remove_strays(&tx).await?;
    tx.commit().await
}
