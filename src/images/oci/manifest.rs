//! The documents that describe an image, in OCI's form and in Docker's.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::{Kind, Result};
use crate::images::architecture;
use crate::words::{quoted, some_of};

/// How many indexes may lead to a manifest.
pub const MAX_DEPTH: usize = 4;
const MAX_LAYERS: usize = 256;

/// An image's manifest, or an index of manifests.
#[derive(Deserialize)]
pub struct Manifest {
    #[serde(default)]
    manifests: Vec<Descriptor>,
    config: Option<Descriptor>,
    #[serde(default)]
    layers: Vec<Descriptor>,
}

#[derive(Clone, Deserialize)]
pub struct Descriptor {
    pub digest: String,
    pub size: u64,
    platform: Option<Platform>,
}

/// An image's configuration has these fields too.
#[derive(Clone, Deserialize)]
pub struct Platform {
    #[serde(default)]
    os: String,
    #[serde(default)]
    architecture: String,
}

pub enum Contents {
    /// The manifest that is for this machine.
    Other(Descriptor),
    Image {
        config: Descriptor,
        layers: Vec<Descriptor>,
    },
}

pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| {
        Kind::Invalid.because(format!("the image's description is damaged: {error}"))
    })
}

impl Manifest {
    pub fn contents(self) -> Result<Contents> {
        if let Some(config) = self.config {
            if self.layers.len() > MAX_LAYERS {
                return Err(
                    Kind::Invalid.because(format!("the image has more than {MAX_LAYERS} layers"))
                );
            }
            return Ok(Contents::Image { config, layers: self.layers });
        }
        let fits =
            |it: &&Descriptor| it.platform.as_ref().is_none_or(|it| it.require_ours().is_ok());
        match self.manifests.iter().find(fits) {
            Some(ours) => Ok(Contents::Other(ours.clone())),
            None => Err(foreign(self.manifests.iter().filter_map(|it| it.platform.as_ref()))),
        }
    }
}

impl Descriptor {
    pub fn sha256(&self) -> Result<&str> {
        let digest = self
            .digest
            .strip_prefix("sha256:")
            .filter(|it| it.bytes().all(|byte| byte.is_ascii_hexdigit()));
        digest.ok_or_else(|| {
            Kind::Invalid.because(format!("{} is not a SHA-256 digest", quoted(&self.digest)))
        })
    }
}

impl Platform {
    pub fn require_ours(&self) -> Result<()> {
        let is_ours = ["", "linux"].contains(&&*self.os)
            && ["", architecture()].contains(&&*self.architecture);
        if is_ours { Ok(()) } else { Err(foreign([self])) }
    }
}

fn foreign<'a>(platforms: impl IntoIterator<Item = &'a Platform>) -> crate::error::Error {
    let names =
        some_of(platforms.into_iter().map(|it| quoted(&format!("{}/{}", it.os, it.architecture))));
    let found = if names.is_empty() { names } else { format!(", only for {names}") };
    Kind::Invalid.because(format!("there is no image for linux/{}{found}", architecture()))
}

pub fn too_deep() -> crate::error::Error {
    Kind::Invalid.because(format!("the image has more than {MAX_DEPTH} levels of indexes"))
}
