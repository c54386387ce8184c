//! The server's configuration file.

mod fleet;
mod health_checks;
mod kubernetes;
#[cfg(test)]
mod manual;
mod oidc;
mod placement;
mod reload;
mod schema;
mod storage;
mod values;
mod webhooks;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

pub use schema::{Config, Limits, ProviderKind};
use serde_json::Value;

use self::schema::{ProfileSection, Section};
use crate::cluster::accounts::{self, Accounts};
use crate::cluster::profile::Settings;
use crate::cluster::validate::Catalog;
use crate::cluster::{Profile, names};
use crate::document::{self, snake_case};
use crate::error::{IoContext, Kind, Result, Violations};
use crate::provider::local;

/// The MiB in a size such as `16GiB`.
pub fn parse_size(text: &str) -> Result<i64, String> {
    values::Mebibytes::try_from(Value::from(text)).map(|size| size.0 as i64)
}

impl Config {
    /// Reads the configuration file. With no file, the server runs a rehearsal with the defaults.
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let Some(file) = file else {
            return Ok(Self { rehearsal: true, ..Self::default() });
        };
        let bytes = std::fs::read(file).doing(format!("read {}", file.display()))?;
        Self::parse(&bytes).map_err(|error| error.within(file.display()))
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Self::from_document(document::parse(bytes).map_err(|why| Kind::Invalid.because(why))?)
    }

    pub fn from_document(document: Value) -> Result<Self> {
        let mut violations = Violations::default();
        let fields = match document {
            Value::Null => serde_json::Map::new(),
            Value::Object(fields) => fields,
            _ => return Err(Kind::Invalid.because("the configuration must be a map of keys")),
        };
        // Only top-level keys are converted to snake case here; nested ones have serde aliases. A
        // key with no value counts as absent.
        let mut normal = serde_json::Map::new();
        for (key, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
            if normal.insert(snake_case(&key), value).is_some() {
                violations.add(key, "is given twice, in different spellings");
            }
        }
        let config: Self = serde_path_to_error::deserialize(Value::Object(normal.clone()))
            .map_err(|error| Kind::Invalid.because(in_plain_words(error.to_string())))?;
        config.check(&mut violations);
        violations.finish().map(|()| Self { document: normal, ..config })
    }

    fn check(&self, violations: &mut Violations) {
        self.check_provider(violations);
        self.check_fleet(violations);
        self.check_placement(violations);
        for (name, section) in &self.profiles {
            let path = format!("profiles.{name}");
            violations.check(&path, names::check_label(name));
            section.resolve(name).check(&path, violations);
            section.accounts(&path, violations);
            health_checks::check(
                &section.health_checks,
                &format!("{path}.health_checks"),
                violations,
            );
            violations.check(
                format!("{path}.image"),
                section.image.iter().try_for_each(|it| self.check_image(it)),
            );
        }
        self.check_storage(violations);
        self.check_webhooks(violations);
        self.check_oidc(violations);
        for (key, period) in
            [("replica_timeout", self.replica_timeout), ("health_interval", self.health_interval)]
        {
            if !(1..=3600).contains(&period.0.as_secs()) {
                violations.add(key, "must be from 1s to 1h");
            }
        }
        if self.event_retention.0.as_secs() == 0 {
            violations.add("event_retention", "must be at least 1s");
        }
        if !(8..=24).contains(&self.node_addresses.prefix_len()) {
            violations.add("node_addresses", "needs a prefix length from 8 to 24");
        }
    }

    pub fn catalog(&self) -> Catalog {
        let profiles = self.profiles.iter();
        Catalog {
            machine_types: self
                .machine_types
                .iter()
                .map(|(name, section)| (name.clone(), section.resolve(name)))
                .collect(),
            reservations: self
                .reservations()
                .into_iter()
                .map(|(name, it)| (name, it.machine))
                .collect(),
            profiles: profiles
                .map(|(name, section)| (name.clone(), section.resolve(name)))
                .collect(),
            image: self.kubernetes.as_ref().and_then(|section| section.node_image.clone()),
            slurm: None,
            containment: Default::default(),
            inodes: Default::default(),
            rehearsal: self.rehearsal,
        }
    }

    pub fn local_settings(&self) -> local::Settings {
        local::Settings {
            node_addresses: self.node_addresses,
            publish_address: self.publish_address,
            rehearsed_hosts: self.rehearsed_hosts(),
            rehearsal: self.rehearsal,
            allowance: self.allowance(None, None),
        }
    }

    pub fn replica_timeout(&self) -> Duration {
        self.replica_timeout.0
    }

    pub fn event_retention(&self) -> Duration {
        self.event_retention.0
    }

    pub fn health_interval(&self) -> Duration {
        self.health_interval.0
    }
}

/// Replaces the Rust type names in a serde error with words that an operator knows.
fn in_plain_words(complaint: String) -> String {
    match complaint.rsplit_once(", expected ") {
        Some((start, "u16" | "u32" | "usize")) => {
            format!("{start}, expected a whole number in range")
        }
        Some((start, "a nonzero u32")) => format!("{start}, expected a whole number above zero"),
        Some((start, "f64")) => format!("{start}, expected a number"),
        Some((start, kind)) if kind.starts_with("struct ") => {
            format!("{start}, expected a map of keys")
        }
        _ => complaint,
    }
}

fn settings(section: &Section) -> Settings {
    section.iter().map(|(key, value)| (key.clone(), value.0.clone())).collect()
}

impl ProfileSection {
    fn resolve(&self, name: &str) -> Profile {
        let by_id = |sections: &BTreeMap<String, Section>| {
            sections.iter().map(|(id, section)| (id.clone(), settings(section))).collect()
        };
        Profile {
            name: name.into(),
            image: self.image.clone(),
            pod: self.pod.clone().map(|section| section.0),
            cluster: settings(&self.slurm),
            partitions: by_id(&self.partitions),
            nodesets: by_id(&self.nodesets),
            files: self.files.clone(),
            health_checks: self.health_checks.iter().filter_map(|it| it.resolve()).collect(),
            accounts: self.accounts("", &mut Violations::default()),
            ..Profile::empty()
        }
    }

    fn accounts(&self, path: &str, violations: &mut Violations) -> Accounts {
        let (mut all, mut is_whole) = (Accounts::new(), true);
        let kinds = [
            ("accounts", &self.accounts, accounts::declare_account as fn(&str, &_) -> _),
            ("qos", &self.qos, accounts::declare_qos),
        ];
        for (key, sections, declare) in kinds {
            for (name, section) in sections {
                let settings = section.as_ref().map(settings).unwrap_or_default();
                let declared =
                    violations.check(format!("{path}.{key}.{name}"), declare(name, &settings));
                is_whole &= declared.is_some();
                all.extend(declared.into_iter().flatten());
            }
        }
        if is_whole {
            violations.check(path, accounts::check_references(&all));
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Machine;

    fn complaint(text: &str) -> String {
        Config::parse(text.as_bytes()).unwrap_err().message
    }

    #[test]
    fn spellings_and_windows_files_read_alike() {
        let clean = "machine_types:\n  small: {cpus: 1, memory: 1GiB}\n";
        let saved = "\u{feff}machineTypes:\r\n  small: {cpus: 1, memory: 1 GiB}\r\nprofiles:\r\n";
        for text in [clean, saved] {
            let catalog = Config::parse(text.as_bytes()).unwrap().catalog();
            assert_eq!(catalog.machine_types["small"], Machine::plain("small", 1, 1024));
            assert!(!catalog.rehearsal);
        }
    }

    #[test]
    fn the_example_is_valid() {
        let config = Config::parse(include_bytes!("../../examples/config.yaml")).unwrap();
        assert_eq!(config.rehearsed_hosts().len(), 3);
    }

    #[test]
    fn unknown_keys_are_refused_with_their_path() {
        let complaint = complaint("machine_types: {small: {cpu: 1}}");
        assert!(complaint.starts_with("machine_types.small.cpu: unknown field"), "{complaint}");
    }

    #[test]
    fn a_profile_cannot_take_what_muster_owns_or_add_a_line() {
        insta::assert_snapshot!(complaint(
            r#"
profiles:
  p:
    slurm: {slurmuser: me, MaxJobCount: "1\nProlog=/x"}
    partitions: {"*": {Nodes: ALL}}
    nodesets: {gpu: {"Weight=1 CPUs": 9}}
    files: {"../passwd": "", slurm.conf: ""}
"#
        ));
    }

    #[test]
    fn fuzzed_files_are_usable_or_called_invalid() {
        let kubernetes = "provider: kubernetes\nkubernetes: {node_image: a, storage: {path: 'nfs:/a'}, host_timeout: 5s}\n\
        profiles: {p: {pod: {spec: {containers: [{name: node, resources: {limits: {a.b/c: 2}}}]}}}}";
        crate::seeded::fuzz!(&[include_str!("../../examples/config.yaml"), kubernetes], |text| {
            match Config::parse(text.as_bytes()) {
                Ok(config) => drop((
                    config.catalog(),
                    config.placement_settings(),
                    config.kubernetes_settings(),
                )),
                Err(error) => assert_eq!(error.kind, Kind::Invalid),
            }
        });
    }

    #[test]
    fn keys_of_one_provider_are_refused_with_the_other() {
        let local = "kubernetes: {}\nprofiles: {p: {image: slurm, pod: {}}}\nstorage_pools: {a: {storage_class: x, capacity: 1TiB}}";
        let kubernetes = "provider: kubernetes\nkubernetes: {storage: {path: here}, host_timeout: 0s}\nprofiles: {p: {image: /srv/image}}";
        insta::assert_snapshot!([complaint(local), complaint(kubernetes)].join("\n"));
    }
}
