//! The server's one port, with or without TLS.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::agent::Stream;
use crate::error::{IoContext, Kind, Result};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

pub struct Port {
    listener: TcpListener,
    tls: Option<Tls>,
    /// So that a slow client holds up no other.
    handshakes: JoinSet<Option<(Box<dyn Stream>, SocketAddr)>>,
}

struct Tls {
    files: TlsFiles,
    acceptor: TlsAcceptor,
    read: [Option<SystemTime>; 2],
}

impl Port {
    pub async fn open(address: SocketAddr, files: Option<TlsFiles>) -> Result<Self> {
        let load = |files: TlsFiles| {
            Result::<Tls>::Ok(Tls { read: files.times(), acceptor: files.load()?, files })
        };
        let tls = files.map(load).transpose()?;
        let listener = TcpListener::bind(address).await.doing(format!("listen on {address}"))?;
        Ok(Self { listener, tls, handshakes: JoinSet::new() })
    }

    /// As a client on this machine reaches it.
    pub fn url(&self) -> Result<String> {
        let mut address = self.listener.local_addr().doing("listen")?;
        if address.ip().is_unspecified() {
            address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        Ok(format!("{}://{address}", if self.tls.is_some() { "https" } else { "http" }))
    }
}

impl TlsFiles {
    fn times(&self) -> [Option<SystemTime>; 2] {
        [&self.certificate, &self.key].map(|file| file.metadata().ok()?.modified().ok())
    }

    fn load(&self) -> Result<TlsAcceptor> {
        let [certificate, key] = [&self.certificate, &self.key]
            .map(|file| std::fs::read(file).doing(format!("read {}", file.display())));
        let lacks = |file: &PathBuf, what| {
            Kind::Invalid.because(format!("{} holds no {what} in PEM form", file.display()))
        };
        let chain = CertificateDer::pem_slice_iter(&certificate?).collect::<Result<Vec<_>, _>>();
        let chain = chain
            .ok()
            .filter(|it| !it.is_empty())
            .ok_or_else(|| lacks(&self.certificate, "certificate"))?;
        let key = PrivateKeyDer::from_pem_slice(&key?)
            .map_err(|_| lacks(&self.key, "unencrypted private key"))?;
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key));
        let mut config = config.map_err(|error| {
            Kind::Invalid.because(format!("--tls-key is not a usable key of --tls-cert: {error}"))
        })?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config).into())
    }
}

impl Tls {
    /// With the files as they are now, or while they are half renewed, as they were.
    fn current(&mut self) -> TlsAcceptor {
        let times = self.files.times();
        if std::mem::replace(&mut self.read, times) != times {
            match self.files.load() {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => tracing::warn!(%error, "the old certificate stays in use"),
            }
        }
        self.acceptor.clone()
    }
}

impl axum::serve::Listener for Port {
    type Io = Box<dyn Stream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (connection, peer) = tokio::select! {
                accepted = axum::serve::Listener::accept(&mut self.listener) => accepted,
                Some(ended) = self.handshakes.join_next() => match ended {
                    Ok(Some(ready)) => return ready,
                    _ => continue,
                },
            };
            let _ = connection.set_nodelay(true);
            let Some(tls) = &mut self.tls else { return (Box::new(connection), peer) };
            let handshake = tokio::time::timeout(HANDSHAKE_LIMIT, tls.current().accept(connection));
            self.handshakes.spawn(async move {
                Some((Box::new(handshake.await.ok()?.ok()?) as Self::Io, peer))
            });
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}
