//! Pulling an image from a registry.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{ACCEPT, WWW_AUTHENTICATE};
use reqwest::{StatusCode, Url};
use sha2::{Digest, Sha256};

use super::manifest::{Contents, Descriptor, MAX_DEPTH, Manifest, Platform, parse, too_deep};
use super::reference::{Reference, is_loopback};
use crate::error::{Kind, Result};
use crate::images::download::{Blob, Downloads, document, send};
use crate::wait::ProgressReporter;

const MEDIA_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

/// The type has no `Debug`, so that the password cannot end up in a log.
pub struct Login {
    pub username: String,
    pub password: String,
}

/// Returns the files of the image's layers, the lowest first.
pub async fn pull(
    downloads: &Downloads,
    reference: &Reference,
    login: Option<&Login>,
    report: ProgressReporter<'_>,
) -> Result<Vec<PathBuf>> {
    let mut registry = Registry { downloads: downloads.clone(), reference, login };
    let mut version = reference.version.clone();
    for _ in 0..MAX_DEPTH {
        let (config, layers) =
            match parse::<Manifest>(&registry.read("manifests", &version).await?)?.contents()? {
                Contents::Image { config, layers } => (config, layers),
                Contents::Other(manifest) => {
                    version = format!("sha256:{}", manifest.sha256()?);
                    continue;
                }
            };
        let config = registry.read("blobs", &format!("sha256:{}", config.sha256()?)).await?;
        parse::<Platform>(&config)?.require_ours()?;
        let blob = |layer: &Descriptor| {
            Ok(Blob {
                sha256: layer.sha256()?.into(),
                url: reference.url("blobs", &layer.digest),
                size: layer.size,
            })
        };
        let blobs = layers.iter().map(blob).collect::<Result<Vec<_>>>()?;
        return registry.downloads.fetch(&reference.to_string(), &blobs, report).await;
    }
    Err(too_deep())
}

struct Registry<'a> {
    downloads: Downloads,
    reference: &'a Reference,
    login: Option<&'a Login>,
}

impl Registry<'_> {
    /// Reads a small document, and checks it if its name is a digest.
    async fn read(&mut self, kind: &str, name: &str) -> Result<Vec<u8>> {
        let url = self.reference.url(kind, name);
        let ask = |downloads: &Downloads| send(downloads.get(&url).header(ACCEPT, MEDIA_TYPES));
        let mut response = ask(&self.downloads).await?;
        if let Some(challenge) = response.headers().get(WWW_AUTHENTICATE) {
            self.answer(challenge.to_str().unwrap_or_default()).await?;
            response = ask(&self.downloads).await?;
        }
        if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&response.status()) {
            return Err(self.refusal());
        }
        if response.status() == StatusCode::NOT_FOUND {
            return Err(
                Kind::NotFound.because(format!("the registry has no image {}", self.reference))
            );
        }
        let bytes = document(response).await?;
        if name
            .strip_prefix("sha256:")
            .is_some_and(|digest| digest != format!("{:x}", Sha256::digest(&bytes)))
        {
            return Err(
                Kind::Precondition.because(format!("the registry's {name} has another digest"))
            );
        }
        Ok(bytes)
    }

    /// Logs in the way that the `WWW-Authenticate` header asks for.
    async fn answer(&mut self, challenge: &str) -> Result<()> {
        let basic = self.login.map(|it| {
            format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", it.username, it.password)))
        });
        let parameter =
            |name: &str| challenge.split_once(&format!("{name}=\""))?.1.split('"').next();
        if !challenge.to_lowercase().starts_with("bearer") {
            return self.downloads.authorize(&basic.ok_or_else(|| self.refusal())?);
        }
        let realm = parameter("realm").and_then(|realm| Url::parse(realm).ok());
        let is_local = is_loopback(&self.reference.url("", ""));
        let mut url = realm
            .filter(|url| url.scheme() == "https" || (is_local && is_loopback(url)))
            .ok_or_else(|| {
                Kind::Precondition
                    .because("the registry names no HTTPS address to get a token from")
            })?;
        url.query_pairs_mut()
            .extend_pairs(parameter("service").map(|service| ("service", service)))
            .append_pair("scope", &format!("repository:{}:pull", self.reference.repository));
        basic.iter().try_for_each(|basic| self.downloads.authorize(basic))?;
        let response = send(self.downloads.get(&url)).await?;
        if response.status().is_client_error() {
            return Err(self.refusal());
        }
        let granted: serde_json::Value = parse(&document(response).await?)?;
        let token = granted["token"].as_str().or(granted["access_token"].as_str());
        self.downloads.authorize(&format!("Bearer {}", token.ok_or_else(|| self.refusal())?))
    }

    fn refusal(&self) -> crate::error::Error {
        let hint = match self.login {
            Some(_) => "check the name, and the login in Docker's config.json",
            None => "check the name; a private image needs `docker login` or `podman login` first",
        };
        Kind::Precondition
            .because(format!("the registry refuses to give {}\nhint: {hint}", self.reference))
    }
}
