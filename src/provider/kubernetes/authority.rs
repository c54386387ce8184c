//! The certificate authority for mutual TLS between the server and each agent.
//!
//! An agent's certificate names its node and is valid only for accepting connections, so no node
//! can pose as the server or as another node. No certificate expires, since nodes may run for years
//! without the server.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair,
};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::{PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::agent::{Credentials, Stream};
use crate::error::{Error, IoContext, Kind, Result};

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    connector: TlsConnector,
}

fn failure(error: impl std::fmt::Display) -> Error {
    Kind::Internal.because(format!("cannot make a certificate: {error}"))
}

impl Authority {
    pub fn new_key() -> Result<String> {
        Ok(KeyPair::generate().map_err(failure)?.serialize_pem())
    }

    /// Opens the authority. Agents trust its name and key, so they accept any server that has the
    /// same `key`.
    pub fn open(key: &str) -> Result<Self> {
        let mut own = CertificateParams::default();
        own.distinguished_name.push(DnType::CommonName, "Muster");
        own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let issuer = KeyPair::from_pem(key).and_then(|key| CertifiedIssuer::self_signed(own, key));
        let issuer = issuer.map_err(failure)?;

        let (certificate, key) = issue(&issuer, "server", ExtendedKeyUsagePurpose::ClientAuth)?;
        let mut roots = RootCertStore::empty();
        roots.add(issuer.der().clone()).map_err(failure)?;
        let mut config =
            ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
                .with_safe_default_protocol_versions()
                .map_err(failure)?
                .with_root_certificates(roots)
                .with_client_auth_cert(
                    vec![certificate.into()],
                    PrivateKeyDer::Pkcs8(key.serialize_der().into()),
                )
                .map_err(failure)?;
        config.alpn_protocols = vec![b"h2".into()];
        Ok(Self { issuer, connector: Arc::new(config).into() })
    }

    pub fn credentials(&self, node: &str) -> Result<Credentials> {
        let (certificate, key) = issue(&self.issuer, node, ExtendedKeyUsagePurpose::ServerAuth)?;
        Ok(Credentials {
            authority: self.issuer.pem(),
            certificate: certificate.pem(),
            key: key.serialize_pem(),
        })
    }

    pub async fn secure(&self, node: &str, stream: Box<dyn Stream>) -> Result<Box<dyn Stream>> {
        let name = ServerName::try_from(name_of(node)).map_err(failure)?;
        Ok(Box::new(self.connector.connect(name, stream).await.doing("greet its agent")?))
    }
}

fn name_of(id: &str) -> String {
    format!("{id}.muster.invalid")
}

fn issue(
    issuer: &CertifiedIssuer<'static, KeyPair>,
    id: &str,
    purpose: ExtendedKeyUsagePurpose,
) -> Result<(rcgen::Certificate, KeyPair)> {
    let mut subject = CertificateParams::new([name_of(id)]).map_err(failure)?;
    subject.distinguished_name.push(DnType::CommonName, id);
    subject.extended_key_usages = vec![purpose];
    let key = KeyPair::generate().map_err(failure)?;
    Ok((subject.signed_by(&key, issuer).map_err(failure)?, key))
}
