//! A cluster's spec as the user gave it, with the fields that Google's message lacks.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use prost::Message;
use tonic::metadata::MetadataValue;

use super::input::read_file;
use crate::cluster::json;
use crate::document;
use crate::pb::director::Cluster;
use crate::pb::muster::SpecExtras;

#[derive(Default)]
pub struct Spec {
    pub cluster: Cluster,
    pub extras: SpecExtras,
}

impl Spec {
    pub fn read(file: &Path) -> Result<Self> {
        let read =
            || Self::from_json(document::parse(&read_file(file)?).map_err(|why| anyhow!(why))?);
        read().with_context(|| file.display().to_string())
    }

    pub fn request<T>(&self, message: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        request
            .metadata_mut()
            .insert_bin(json::EXTRAS_KEY, MetadataValue::from_bytes(&self.extras.encode_to_vec()));
        request
    }

    pub fn from_json(document: serde_json::Value) -> Result<Self> {
        anyhow::ensure!(!document.is_null(), "the spec is empty");
        let (cluster, extras) = json::cluster(document)?;
        Ok(Self { cluster, extras })
    }
}
