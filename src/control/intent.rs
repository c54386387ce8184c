//! What a caller asked for with a change, which tells a repeated request from a new one.

use std::collections::BTreeSet;

use prost::Message;

use super::Caller;
use crate::cluster::{ClusterName, names, present};
use crate::error::{Error, Kind, Result};
use crate::operation::{Operation, Verb};
use crate::pb::{director, muster::SpecExtras};
use crate::store::{Tx, clusters, operations, requests};

/// What a change says besides Google's request message.
#[derive(Clone, Default)]
pub struct ChangeOptions {
    pub extras: SpecExtras,
    /// The etag that the cluster must have, or empty for any.
    pub etag: String,
    /// Absent for v1.
    pub api_version: Option<String>,
    /// Whether an administrator deletes the cluster although it is protected.
    pub overrides_protection: bool,
    /// Whether the request has the whole spec, and so no mask. Nothing is then done unless something differs.
    pub is_whole: bool,
    pub is_rollback: bool,
}

/// The etag of a name that no cluster has.
pub(super) fn etag_of_absent(name: &ClusterName) -> String {
    names::digest(name.to_string())
}

impl ChangeOptions {
    pub(super) fn require_etag(
        &self,
        name: &ClusterName,
        cluster: Option<&clusters::Model>,
    ) -> Result<()> {
        if self.etag.is_empty()
            || self.etag == cluster.map_or(etag_of_absent(name), clusters::Model::etag)
        {
            return Ok(());
        }
        Err(Kind::Aborted.because(format!(
            "aborted, since the etag is stale: it is not the one that `{name}` has now\n\
             hint: `muster cluster history` shows who changed it; plan again"
        )))
    }
}

pub(super) struct Intent {
    pub verb: Verb,
    pub target: ClusterName,
    /// This is empty if the caller gave none.
    pub request_id: String,
    pub actor: String,
    /// The digest of the spec that was sent, if there is one.
    pub digest: Option<String>,
    /// The paths of an update's mask.
    pub paths: Vec<String>,
}

pub(super) fn digest_of(sent: &director::Cluster, extras: &SpecExtras) -> Option<String> {
    let spec = present::without_outputs(sent.clone());
    Some(names::digest([spec.encode_to_vec(), extras.encode_to_vec()].concat()))
}

impl Intent {
    pub fn new(verb: Verb, target: ClusterName, request_id: String, caller: &Caller) -> Self {
        Self { verb, target, request_id, actor: caller.actor(), digest: None, paths: Vec::new() }
    }

    pub fn check(&self) -> Result<(), String> {
        names::check_request_id(&self.request_id)
    }

    pub async fn first_answer(&self, tx: &Tx) -> Result<Option<Operation>> {
        let Some(first) = requests::find(&**tx, &self.target.parent(), &self.request_id).await?
        else {
            return Ok(None);
        };
        if first.verb != self.verb.as_str() || first.target != self.target.to_string() {
            let why = format!("was already used to {} `{}`", first.verb, first.target);
            return Err(Error::invalid("request_id", why));
        }
        if first.digest.is_some_and(|first| !self.repeats(&first)) {
            let why = format!(
                "was already used to {} this cluster with another spec or mask",
                first.verb
            );
            return Err(Error::invalid("request_id", why));
        }
        Ok(Some(operations::get(&**tx, &first.operation).await?.into()))
    }

    /// A command that is repeated masks only what still differs, or else the description.
    fn repeats(&self, first: &str) -> bool {
        let (digest, paths) = first.split_once(' ').unwrap_or((first, ""));
        let paths = BTreeSet::from_iter(paths.split(' ').chain(["description"]));
        self.digest.as_deref() == Some(digest) && self.paths.iter().all(|it| paths.contains(&**it))
    }

    pub async fn remember(&self, tx: &Tx, answer: &Operation) -> Result<()> {
        if self.request_id.is_empty() {
            return Ok(());
        }
        let request = requests::Model {
            parent: self.target.parent(),
            id: self.request_id.clone(),
            verb: self.verb.as_str().into(),
            target: self.target.to_string(),
            operation: answer.record.name.clone(),
            digest: self.digest.as_ref().map(|it| format!("{it} {}", self.paths.join(" "))),
        };
        requests::insert(tx, request).await
    }
}
