//! Running the server: `muster serve`, the one that `muster up` starts, and `muster down`.

use std::io::IsTerminal;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tracing_subscriber::EnvFilter;

use super::client::{Client, named_server};
use super::output::{confirm, note};
use super::{Global, cluster};
use crate::config::Config;
use crate::pb::director::ListClustersRequest;
use crate::pb::muster::StopServerRequest;
use crate::server;
use crate::store::Database;
use crate::wait::Poll;
use crate::words::{count, last_lines};

const DEFAULT_ADDRESS: &str = "127.0.0.1:7470";
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Serve {
    /// The address for gRPC and REST
    #[arg(long, default_value = DEFAULT_ADDRESS, value_name = "ADDRESS", value_parser = address)]
    listen: SocketAddr,
    /// Hosts, machine types and profiles [default: none, and everything is rehearsed]
    #[arg(long, env = "MUSTER_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// sqlite://PATH, or postgres://USER@HOST/NAME with any password in PGPASSWORD [default: a file in the data folder]
    #[arg(long, env = "MUSTER_DATABASE", hide_env_values = true, value_name = "URL")]
    database: Option<String>,
    /// The certificate and its chain, in PEM; read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback without TLS, as behind a proxy that has it
    #[arg(long, conflicts_with = "tls_cert")]
    allow_plaintext: bool,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let found = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or("expected HOST:PORT")
}

impl Serve {
    pub async fn run(self, global: &Global) -> Result<()> {
        // The driver would log a parameter of the URL that it does not know, such as `sslpassword`.
        let filter = EnvFilter::try_from_env("MUSTER_LOG")
            .unwrap_or_else(|_| "warn,muster=info".into())
            .add_directive("sqlx_postgres::options=error".parse()?);
        let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
        let logs = logs.with_ansi(colour).with_target(false).log_internal_errors(false);
        match std::env::var("MUSTER_LOG_FORMAT").as_deref() {
            Ok("json") => logs.json().init(),
            Ok("text" | "") | Err(_) => logs.init(),
            Ok(_) => bail!("MUSTER_LOG_FORMAT must be `text` or `json`"),
        }
        let Self { listen, config: config_file, database, tls_cert, tls_key, allow_plaintext } =
            self;
        let tls =
            tls_cert.zip(tls_key).map(|(certificate, key)| server::TlsFiles { certificate, key });
        if tls.is_none() && !listen.ip().is_loopback() && !allow_plaintext {
            bail!(
                "at {listen}, tokens would cross the network unencrypted\nhint: give --tls-cert and --tls-key, or --allow-plaintext"
            );
        }
        let (config, data_dir) = (Config::load(config_file.as_deref())?, global.data_dir()?);
        if database.is_none() && data_dir.last_start().is_some_and(|last| last.database.is_none()) {
            bail!(
                "this data folder's last server had its store in PostgreSQL\nhint: give --database, with sqlite://PATH to begin afresh"
            );
        }
        let database = database
            .map_or(Ok(Database::Sqlite(data_dir.database())), |url| Database::parse(&url))?;
        Ok(server::serve(server::Options { listen, tls, data_dir, config_file, config, database })
            .await?)
    }
}

/// Connects to the server, after starting one in the background if none answers.
pub async fn connect_or_start(global: &Global) -> Result<Client> {
    if let Some(client) = Client::find(global).await? {
        let wanted =
            std::env::var_os("MUSTER_CONFIG").and_then(|file| std::path::absolute(file).ok());
        let running = global.data_dir().ok().and_then(|dir| dir.last_start()?.config);
        if wanted.is_some() && wanted != running {
            note("warning: a server is already running, so MUSTER_CONFIG has no effect");
        }
        return Ok(client);
    }
    let listen = match named_server() {
        Some(url) => match url.trim_start_matches("http://").parse::<SocketAddr>() {
            Ok(address) if address.ip().is_loopback() => address.to_string(),
            _ => return Client::connect(global).await,
        },
        None if TcpListener::bind(DEFAULT_ADDRESS).is_ok() => DEFAULT_ADDRESS.into(),
        // Another user's server has the port. Clients find this one through its data folder.
        None => "127.0.0.1:0".into(),
    };
    let data_dir = global.data_dir()?;
    data_dir.create()?;
    let log = std::fs::File::options().create(true).append(true).open(data_dir.log());
    let log = log.with_context(|| format!("cannot write {}", data_dir.log().display()))?;
    let earlier_log = log.metadata()?.len() as usize;

    let mut command = Command::new(std::env::current_exe()?);
    command.args(["serve", "--listen", &listen, "--data-dir"]).arg(data_dir.path());
    if let Some(last) = data_dir.last_start() {
        let Some(database) = last.database.filter(|_| !last.has_tls) else {
            bail!(
                "no server answers, and this data folder's last one had PostgreSQL or TLS\nhint: start it with `muster serve`, as before"
            );
        };
        if database != data_dir.database() && database.exists() {
            command.arg("--database").arg(format!("sqlite://{}", database.display()));
        }
        if let Some(config) = last.config.filter(|_| std::env::var_os("MUSTER_CONFIG").is_none()) {
            note(format!("Using {}, as this data folder's last server did.", config.display()));
            command.arg("--config").arg(config);
        }
    }
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    // SAFETY: the closure makes two system calls.
    unsafe {
        command.pre_exec(|| {
            // A pipe that the caller waits on must not stay open in the server.
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
            Ok(rustix::process::setsid().map(drop)?)
        })
    };
    let mut server = command.spawn().context("cannot start the server")?;

    let poll = Poll::up_to(PATIENCE);
    while data_dir.server_url().is_none() {
        // If it lost a race with another `muster up`, the winner will do.
        let has_failed = server.try_wait()?.is_some() && !data_dir.is_locked();
        if has_failed || !poll.again().await {
            let log = std::fs::read(data_dir.log()).unwrap_or_default();
            let said = String::from_utf8_lossy(log.get(earlier_log..).unwrap_or_default());
            bail!("the server did not start{}", last_lines("its log ends", &said));
        }
    }
    let client = Client::connect(global).await?;
    note(format!(
        "Started a server at {}, with its data in {}.",
        client.url,
        data_dir.path().display()
    ));
    if client.server().await?.rehearsal {
        note("It is a rehearsal: this machine stands in for every zone and machine type.");
    }
    Ok(client)
}

pub async fn down(global: &Global) -> Result<()> {
    let data_dir = global.data_dir().ok();
    let client = match Client::find(global).await? {
        Some(client) => client,
        // Clusters outlive a dead server, and only a server can delete them.
        None if data_dir.as_ref().is_some_and(|dir| dir.last_start().is_some()) => {
            connect_or_start(global).await?
        }
        None if named_server().is_some() => Client::connect(global).await?,
        None => {
            note("No server is running.");
            return Ok(());
        }
    };
    // A script's last line must not end a shared server's clusters because of a variable in the shell.
    let host = reqwest::Url::parse(&client.url)
        .ok()
        .and_then(|url| url.host_str().map(String::from))
        .unwrap_or_default();
    let is_here = host == "localhost"
        || host
            .trim_matches(['[', ']'])
            .parse::<std::net::IpAddr>()
            .is_ok_and(|it| it.is_loopback());
    if !is_here && data_dir.as_ref().and_then(|dir| dir.server_url()).as_ref() != Some(&client.url)
    {
        bail!(
            "{} is another machine's server, so nothing was deleted\nhint: `muster cluster delete` removes one cluster",
            client.url
        );
    }
    if !client.server().await?.caller_is_admin {
        bail!("only an administrator may take the server down");
    }
    let everywhere =
        ListClustersRequest { parent: "projects/-/locations/-".into(), ..Default::default() };
    let names: Vec<String> =
        client.list_clusters(everywhere).await?.into_iter().map(|cluster| cluster.name).collect();
    if !names.is_empty() && !global.yes {
        note(names.join("\n"));
        confirm(&format!(
            "Delete {}, end their jobs and stop the server?",
            count(names.len(), "cluster")
        ))?;
    }
    for name in names {
        cluster::delete(&client, name, Default::default()).await?;
    }

    let url = client.url.clone();
    client.admin().stop_server(StopServerRequest {}).await?;
    drop(client);
    let poll = Poll::up_to(PATIENCE);
    while data_dir.as_ref().and_then(|dir| dir.server_url()).as_ref() == Some(&url) {
        anyhow::ensure!(poll.again().await, "the server did not stop");
    }
    note("The server is stopped.");
    Ok(())
}
