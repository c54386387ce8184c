//! `muster serve`.

use std::io::IsTerminal;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::{Result, bail};
use tracing_subscriber::EnvFilter;

use super::global::Global;
use crate::config::Config;
use crate::server;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7470";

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
        // At `warn`, sqlx logs the URL parameters that it does not know, which may be secret, such
        // as `sslpassword`.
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
        Ok(server::serve(server::Options { listen, tls, data_dir, config_file, config, database })
            .await?)
    }
}
