//! The configuration's storage pools, S3 endpoint and existing resources.

use std::collections::BTreeSet;
use std::path::Path;

use reqwest::Url;

use super::schema::{Config, ExistingSection, PoolSection, S3Section};
use crate::cluster::validate::check_resource_name;
use crate::cluster::{ResourceKind, ResourceName, names};
use crate::error::{Error, IoContext, Result, Violations};
use crate::provider::Location;
use crate::storage::{Declared, Pool, S3, StorageCatalog};

pub const NEEDS_KUBERNETES: &str = "needs `provider: kubernetes`";

impl Config {
    pub(super) fn check_storage(&self, violations: &mut Violations) {
        for (name, pool) in &self.storage_pools {
            let path = format!("storage_pools.{name}");
            violations.check(&path, names::check_label(name));
            violations.check(format!("{path}.path"), pool.location(self.is_on_kubernetes()));
            if pool.kinds.iter().flatten().any(|kind| !kind.is_storage()) {
                violations
                    .add(format!("{path}.kinds"), "may hold `filestore`, `lustre` and `bucket`");
            }
        }
        if let Some(s3) = &self.s3 {
            violations.check("s3.endpoint", s3.url());
            violations.check("s3.region", s3.region.as_deref().map_or(Ok(()), names::check_label));
            violations
                .check("s3.secret_access_key_file", check_absolute(&s3.secret_access_key_file));
        }
        let mut seen = BTreeSet::new();
        for (index, existing) in self.existing_resources.iter().enumerate() {
            let (path, name) = (format!("existing_resources[{index}]"), existing.resource_name());
            violations.check(format!("{path}.name"), check_resource_name(&name));
            violations.check(format!("{path}.path"), existing.check_path(self));
            match (name.project(), &existing.project) {
                (None, None) if name.kind == ResourceKind::Bucket => {
                    violations.add(
                        format!("{path}.project"),
                        "is required, to say whose editors may import the bucket",
                    );
                }
                (Some(_), Some(_)) => {
                    violations.add(format!("{path}.project"), "is already in the name")
                }
                (_, given) => drop(violations.check(
                    format!("{path}.project"),
                    given.as_deref().map_or(Ok(()), names::check_project),
                )),
            }
            if !seen.insert(name) {
                violations.add(format!("{path}.name"), "is listed twice");
            }
        }
    }

    pub fn storage_catalog(&self, owner: &str) -> Result<StorageCatalog> {
        let pool = |(name, pool): (&String, &PoolSection)| {
            let kinds = pool
                .kinds
                .clone()
                .unwrap_or([ResourceKind::Filestore, ResourceKind::Lustre].into());
            let path = pool.location(true).ok()?;
            Some((name.clone(), Pool { path, capacity_gb: pool.capacity.0 >> 10, kinds }))
        };
        let declared = |existing: &ExistingSection| {
            let name = existing.resource_name();
            let project = name.project().or(existing.project.as_deref()).unwrap_or_default().into();
            (name, Declared { project, path: existing.path.as_deref().and_then(Location::parse) })
        };
        Ok(StorageCatalog {
            owner: owner.into(),
            pools: self.storage_pools.iter().filter_map(pool).collect(),
            declared: self.existing_resources.iter().map(declared).collect(),
            s3: self.s3.as_ref().map(S3Section::connect).transpose()?.map(Into::into),
            retention: self.trash_retention.0,
            stand_ins: self.rehearsal,
        })
    }
}

impl S3Section {
    /// Parses the endpoint. The error never quotes it, since it may hold a password.
    fn url(&self) -> Result<Url, String> {
        let is_plain = |url: &Url| {
            ["http", "https"].contains(&url.scheme())
                && url.as_str() == url.origin().ascii_serialization() + "/"
                && !url.as_str().contains(',')
        };
        Url::parse(&self.endpoint)
            .ok()
            .filter(is_plain)
            .ok_or_else(|| "must be http://HOST[:PORT] or https://HOST[:PORT]".into())
    }

    fn connect(&self) -> Result<S3> {
        let file = &self.secret_access_key_file;
        let secret = std::fs::read_to_string(file).doing(format!("read {}", file.display()))?;
        let secret = secret.trim_start_matches('\u{feff}').trim();
        if [secret, &self.access_key_id]
            .iter()
            .any(|key| key.is_empty() || key.contains(|c: char| c == ':' || c.is_whitespace()))
        {
            return Err(Error::invalid(
                "s3",
                "the key's id and its secret must each be one word, without `:`",
            ));
        }
        let url = self.url().map_err(|why| Error::invalid("s3.endpoint", why))?;
        S3::new(
            url,
            self.region.clone().unwrap_or("us-east-1".into()),
            self.access_key_id.clone(),
            secret.into(),
        )
    }
}

impl ExistingSection {
    fn resource_name(&self) -> ResourceName {
        ResourceName::new(self.kind, &self.name)
    }

    fn check_path(&self, config: &Config) -> Result<(), String> {
        match (self.kind, &self.path) {
            (ResourceKind::Network, Some(_)) => Err("a network has none".into()),
            (_, Some(path)) => locate(Some(path), None, config.is_on_kubernetes()).map(drop),
            (ResourceKind::Network, None) => Ok(()),
            (ResourceKind::Bucket, None) if config.s3.is_some() => Ok(()),
            (ResourceKind::Bucket, None) => {
                Err("is required, as the configuration has no `s3`".into())
            }
            (_, None) => Err("is required".into()),
        }
    }
}

impl PoolSection {
    fn location(&self, is_on_kubernetes: bool) -> Result<Location, String> {
        locate(self.path.as_deref(), self.storage_class.as_deref(), is_on_kubernetes)
    }
}

pub fn locate(
    path: Option<&str>,
    class: Option<&str>,
    is_on_kubernetes: bool,
) -> Result<Location, String> {
    match (path.map(Location::parse), class) {
        (Some(_), Some(_)) => Err("takes a `path` or a `storage_class`, and not both".into()),
        (Some(Some(folder @ Location::Folder(_))), None) => Ok(folder),
        (Some(Some(export)), None) if is_on_kubernetes => Ok(export),
        (Some(_), None) if is_on_kubernetes => {
            Err("must be an absolute path, or SERVER:/PATH for NFS".into())
        }
        (Some(_), None) => Err("must be an absolute path".into()),
        (None, Some(class)) if is_on_kubernetes => {
            Ok(Location::Class { storage_class: Some(class.into()) })
        }
        (None, Some(_)) => Err(format!("is required, since a `storage_class` {NEEDS_KUBERNETES}")),
        (None, None) if is_on_kubernetes => Err("needs a `path` or a `storage_class`".into()),
        (None, None) => Err("is required".into()),
    }
}

pub(super) fn check_absolute(path: &Path) -> Result<(), String> {
    path.is_absolute().then_some(()).ok_or_else(|| "must be an absolute path".into())
}
