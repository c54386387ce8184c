//! The network and the storage resources.

use std::collections::BTreeMap;

use super::check::Check;
use crate::cluster::{Resource, ResourceKind, ResourceName, names};
use crate::pb::director::{self as pb, network_resource_config, storage_resource_config};
use crate::words::quoted;

const NETWORK: &str = "projects/{project}/global/networks/{network}";
const SUBNETWORK: &str = "projects/{project}/regions/{region}/subnetworks/{subnetwork}";
const SHARE: &str = "projects/{project}/locations/{location}/instances/{instance}";

/// Storage resources by id. `None` marks an invalid one, so that references to it add no second
/// error.
pub type Storages<'a> = BTreeMap<&'a str, Option<Resource>>;

impl Check<'_> {
    pub(super) fn network(
        &mut self,
        networks: &BTreeMap<String, pb::NetworkResource>,
    ) -> Option<Resource> {
        use network_resource_config::Config;
        let path = "cluster.network_resources";
        if networks.len() > 1 {
            self.violations.add(path, "a cluster has at most one network");
        }
        let Some((id, resource)) = networks.first_key_value() else {
            // No spec can give this name, so no other cluster can join.
            let private = format!("{}/networks/private", self.name);
            return Some(resource_at(path, ResourceKind::Network, &private, false));
        };
        let path = format!("{path}[{id:?}]");
        self.violations.check(&path, names::check_id(id));
        let path = format!("{path}.config");
        let config = resource.config.as_ref().and_then(|config| config.config.as_ref());
        let (field, name, existing) = match self.required(&path, config)? {
            Config::NewNetwork(new) => (format!("{path}.new_network.network"), &new.network, false),
            Config::ExistingNetwork(old) => {
                let subnetwork = names::parse::<3>(&old.subnetwork, SUBNETWORK);
                self.violations.check(format!("{path}.existing_network.subnetwork"), subnetwork);
                (format!("{path}.existing_network.network"), &old.network, true)
            }
        };
        self.violations.check(&field, names::parse::<2>(name, NETWORK))?;
        Some(resource_at(&field, ResourceKind::Network, name, existing))
    }

    pub(super) fn storage_resources<'a>(
        &mut self,
        resources: &'a BTreeMap<String, pb::StorageResource>,
    ) -> Storages<'a> {
        let mut storages = Storages::new();
        for (id, resource) in self.at_most("cluster.storage_resources", resources) {
            let path = format!("cluster.storage_resources[{id:?}]");
            self.violations.check(&path, names::check_id(id));
            let path = format!("{path}.config");
            let config = resource.config.as_ref().and_then(|config| config.config.as_ref());
            let storage =
                self.required(&path, config).and_then(|config| self.storage(&path, config));
            if let Some(new) = &storage
                && storages.values().flatten().any(|other| other.name == new.name)
            {
                self.violations.add(&new.field, format!("{} is listed twice", new.name));
            }
            storages.insert(id, storage);
        }
        storages
    }

    fn storage(
        &mut self,
        path: &str,
        config: &storage_resource_config::Config,
    ) -> Option<Resource> {
        use ResourceKind::{Bucket, Filestore, Lustre};
        use storage_resource_config::Config;
        let at = |rest: &str| format!("{path}.{rest}");
        let storage = match config {
            Config::NewFilestore(new) => Resource {
                capacity_gb: self.filestore(&at("new_filestore"), new),
                ..resource_at(&at("new_filestore.filestore"), Filestore, &new.filestore, false)
            },
            Config::NewLustre(new) => Resource {
                capacity_gb: self.lustre(&at("new_lustre"), new),
                ..resource_at(&at("new_lustre.lustre"), Lustre, &new.lustre, false)
            },
            Config::NewBucket(new) => {
                resource_at(&at("new_bucket.bucket"), Bucket, &new.bucket, false)
            }
            Config::ExistingFilestore(old) => {
                resource_at(&at("existing_filestore.filestore"), Filestore, &old.filestore, true)
            }
            Config::ExistingLustre(old) => {
                resource_at(&at("existing_lustre.lustre"), Lustre, &old.lustre, true)
            }
            Config::ExistingBucket(old) => {
                resource_at(&at("existing_bucket.bucket"), Bucket, &old.bucket, true)
            }
        };
        let named_well = match storage.name.kind {
            Bucket => check_bucket(&storage.name.name),
            _ => self.check_share(&storage),
        };
        self.violations.check(&storage.field, named_well).map(|()| storage)
    }

    fn check_share(&self, share: &Resource) -> Result<(), String> {
        let [_, place, _] = names::parse(&share.name.name, SHARE)?;
        let location = &self.name.location;
        if !share.existing && !names::zone_is_in(place, location) {
            return Err(format!("`{place}` is not in the cluster's location, `{location}`"));
        }
        Ok(())
    }

    fn filestore(&mut self, path: &str, new: &pb::NewFilestoreConfig) -> u64 {
        if new.tier() == pb::new_filestore_config::Tier::Unspecified {
            self.violations.add(format!("{path}.tier"), "must be ZONAL or REGIONAL");
        }
        let [share] = new.file_shares.as_slice() else {
            self.violations.add(format!("{path}.file_shares"), "must hold exactly one share");
            return 0;
        };
        let path = format!("{path}.file_shares[0]");
        self.required(&format!("{path}.file_share"), share.file_share.chars().next());
        self.within(&format!("{path}.capacity_gb"), share.capacity_gb, [1024, 102_400])
    }

    fn lustre(&mut self, path: &str, new: &pb::NewLustreConfig) -> u64 {
        let name = &new.filesystem;
        if !(1..=8).contains(&name.len()) || !name.chars().all(|c| c.is_ascii_alphanumeric()) {
            self.violations.add(format!("{path}.filesystem"), "must be 1 to 8 letters and digits");
        }
        self.within(&format!("{path}.capacity_gb"), new.capacity_gb, [18_000, 7_632_000])
    }
}

fn resource_at(field: &str, kind: ResourceKind, name: &str, existing: bool) -> Resource {
    Resource { existing, field: field.into(), ..Resource::new(ResourceName::new(kind, name)) }
}

pub fn check_resource_name(name: &ResourceName) -> Result<(), String> {
    match name.kind {
        ResourceKind::Network => names::parse::<2>(&name.name, NETWORK).map(drop),
        ResourceKind::Filestore | ResourceKind::Lustre => {
            names::parse::<3>(&name.name, SHARE).map(drop)
        }
        ResourceKind::Bucket => check_bucket(&name.name),
        ResourceKind::ControllerState => Err("must be a network's, a share's or a bucket's".into()),
    }
}

fn check_bucket(name: &str) -> Result<(), String> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let well_formed = (3..=222).contains(&name.len())
        && name.starts_with(plain)
        && name.ends_with(plain)
        && name.chars().all(|c| plain(c) || "-_.".contains(c));
    if well_formed {
        return Ok(());
    }
    Err(format!(
        "{} must be 3 to 222 lowercase letters and digits, with `-_.` only inside",
        quoted(name)
    ))
}
