//! The first process of every node, and the server's client for it.
//!
//! The agent knows nothing of Slurm: it writes the files, and runs the daemons and commands, that
//! the server names. It loads no library after it starts, so any root file system will do.

mod accounts;
mod client;
mod clipping;
mod daemons;
mod directory;
mod draining;
mod exec;
mod files;
mod inspect;
mod limits;
mod logs;
mod messages;
mod ports;
mod process;
mod protocol;
mod resolver;
mod service;
mod shared_socket;
mod ssh;
mod startup;
mod streams;
mod temporary_files;
mod terminal;

use std::sync::Arc;
use std::time::Duration;

pub use client::{Agent, CALL_TIMEOUT, Stream};
use futures::FutureExt;
pub use limits::set_limits;
pub use logs::LOG_FOLDER;
pub use process::PATH as NODE_PATH;
pub use protocol::{
    EPOCH_KEY, MAX_MESSAGE_BYTES, PROTOCOL, RESOLVER_ADDRESS, SECRET_KEY, STREAM_CHUNK_BYTES,
    STREAM_WINDOW_BYTES,
};
pub use ssh::{SSH_PORT, ssh_sessions};
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{SignalKind, signal};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};

use crate::error::{IoContext, Kind, Result};
use crate::pb::agent::agent_server::AgentServer;

/// The folder where a provider puts `gpu0`, `gpu1` and so on. Each links to a device, or to
/// `/dev/null` if the GPU is simulated.
pub const GPU_FOLDER: &str = "/dev/muster";
/// The file in which a provider may list the variables of the node's container, one on each line.
pub const ENVIRONMENT_FILE: &str = "/run/muster/environment";
/// The signal with which systemd stops a node. It goes to all the node's processes, and only the
/// agent may act on it: a job that ended before its node would not be requeued.
pub const STOP_SIGNAL: (&str, i32) = ("SIGURG", libc::SIGURG);
/// How long the daemons get to save their state when the node is told to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// The socket on which the agent accepts the server's calls.
pub enum Listener {
    /// A Unix socket that was opened outside the node, where the node's users cannot reach it.
    Socket(std::os::unix::net::UnixListener),
    /// A TCP port with mutual TLS: callers need a certificate from the certificate authority.
    Tls(std::net::TcpListener, Credentials),
}

/// The agent's TLS credentials, in PEM. The type has no `Debug`, so that it cannot end up in a log.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Credentials {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

/// The sockets and the secret that a provider passes to the agent at startup.
pub struct Inheritance {
    pub listener: Listener,
    /// A bound socket. Once sshd runs, the agent listens on it and relays its connections.
    pub published_ssh: Option<std::os::fd::OwnedFd>,
    pub secret: String,
}

/// Runs the agent until the node is killed or told to terminate.
pub fn run(inheritance: Inheritance) -> Result<()> {
    let _ = rustix::thread::set_name(c"muster-agent");
    set_limits();
    // The runtime has one thread, so that no child is reaped before its waiter is registered.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.doing("start the agent")?.block_on(serve(inheritance))
}

async fn serve(inheritance: Inheritance) -> Result<()> {
    let Inheritance { listener, published_ssh, secret } = inheritance;
    std::fs::create_dir_all(LOG_FOLDER).doing("create the log folder")?;
    let children = process::Children::start_reaping()?;
    tokio::spawn(logs::rotate());
    let (events, mut sigusr1) = (
        tokio::sync::watch::Sender::new(1),
        signal(SignalKind::user_defined1()).doing("watch for signals")?,
    );
    let on_sigusr1 = events.clone();
    tokio::spawn(async move {
        while sigusr1.recv().await.is_some() {
            on_sigusr1.send_modify(|events| *events += 1);
        }
    });
    let service = Arc::new(service::Service::new(children, secret, events, published_ssh));
    let server =
        AgentServer::from_arc(service.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let failure = |error: tonic::transport::Error| Kind::Internal.because(error.to_string());
    let builder = Server::builder().initial_stream_window_size(STREAM_WINDOW_BYTES);
    let serving = match listener {
        Listener::Socket(socket) => {
            let socket = socket.set_nonblocking(true).and_then(|()| UnixListener::from_std(socket));
            let incoming = UnixListenerStream::new(socket.doing("listen for the server")?);
            builder.serve_with_incoming(server, incoming).left_future()
        }
        Listener::Tls(port, Credentials { authority, certificate, key }) => {
            let port = port.set_nonblocking(true).and_then(|()| TcpListener::from_std(port));
            let incoming = TcpIncoming::from(port.doing("listen for the server")?)
                .with_nodelay(Some(true))
                .with_keepalive(Some(Duration::from_secs(60)));
            let tls = ServerTlsConfig::new()
                .identity(Identity::from_pem(certificate, key))
                .client_ca_root(Certificate::from_pem(authority))
                .timeout(Duration::from_secs(10));
            builder
                .tls_config(tls)
                .map_err(failure)?
                .serve_with_incoming(server, incoming)
                .right_future()
        }
    };
    let mut sigterm = signal(SignalKind::terminate()).doing("watch for signals")?;
    let mut stop = signal(SignalKind::from_raw(STOP_SIGNAL.1)).doing("watch for signals")?;
    tokio::select! {
        served = serving => return served.map_err(failure),
        _ = sigterm.recv() => {}
        _ = stop.recv() => {}
    }
    // Jobs get no signal and die with the node, so that Slurm requeues them.
    let _ = tokio::time::timeout(STOP_TIMEOUT, service.stop_daemons()).await;
    std::process::exit(0)
}
