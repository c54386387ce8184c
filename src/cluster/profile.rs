//! Profiles: an operator's additions to Slurm's configuration.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::account_entity::Accounts;
use super::health_check::HealthCheck;
use crate::error::Violations;
use crate::words::quoted;

pub type Settings = BTreeMap<String, String>;

/// Raise this when a default in `slurm.conf` changes.
const DEFAULTS_VERSION: u32 = 1;

/// The id that stands for every partition or every nodeset.
pub const EVERY: &str = "*";

#[rustfmt::skip]
const OWNED_CLUSTER_KEYS: &[&str] = &[
    "AuthInfo", "AuthType", "BackupAddr", "BackupController", "ClusterName", "ControlAddr",
    "ControlMachine", "CredType", "DownNodes", "Epilog", "FrontendName", "Include", "MaxNodeCount",
    "NodeName", "NodeSet", "PartitionName", "Prolog", "PrologSlurmctld", "ResumeProgram",
    "ResumeRate", "ResumeTimeout", "ReturnToService", "SlurmUser", "SlurmctldAddr",
    "SlurmctldHost", "SlurmctldLogFile", "SlurmctldPidFile", "SlurmctldPort", "SlurmdLogFile",
    "SlurmdPidFile", "SlurmdPort", "SlurmdSpoolDir", "SlurmdUser", "StateSaveLocation",
    "SuspendExcNodes", "SuspendExcParts", "SuspendProgram", "SuspendRate", "SuspendTime",
    "SuspendTimeout",
];
const OWNED_PARTITION_KEYS: &[&str] = &[
    "Default",
    "Nodes",
    "PartitionName",
    "ResumeTimeout",
    "State",
    "SuspendTime",
    "SuspendTimeout",
];
#[rustfmt::skip]
const OWNED_NODE_KEYS: &[&str] = &[
    "Boards", "CPUs", "CoresPerSocket", "Gres", "NodeAddr", "NodeHostname", "NodeName", "Port",
    "Procs", "RealMemory", "Sockets", "SocketsPerBoard", "State", "ThreadsPerCore",
];
const OWNED_FILES: &[&str] = &[
    "slurm.conf",
    "slurmdbd.conf",
    "gres.conf",
    "cgroup.conf",
    "prolog",
    "prolog.d",
    "epilog",
    "epilog.d",
    "confine",
    "task-prolog",
    "wake",
    "await-nodes",
];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// Empty for a cluster with no profile.
    pub name: String,
    pub image: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<super::PodPatch>,
    pub cluster: Settings,
    pub partitions: BTreeMap<String, Settings>,
    pub nodesets: BTreeMap<String, Settings>,
    /// The contents of extra files to put beside `slurm.conf`, by name.
    pub files: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub health_checks: Vec<HealthCheck>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub accounts: Accounts,
    /// Which of Muster's defaults lie under these settings. A cluster keeps them until it is refreshed.
    #[serde(default, skip_serializing_if = "super::machine::is_default")]
    pub defaults_version: u32,
}

impl Profile {
    /// The profile of a new cluster that has none.
    pub fn empty() -> Self {
        Self { defaults_version: DEFAULTS_VERSION, ..Self::default() }
    }

    /// Whether the cluster still has the defaults of Muster's first release.
    pub fn has_first_defaults(&self) -> bool {
        self.defaults_version == 0
    }

    /// Whether any of the operator's text goes into `slurm.conf`.
    pub fn has_settings(&self) -> bool {
        !(self.cluster.is_empty() && self.partitions.is_empty() && self.nodesets.is_empty())
    }

    /// Looks up a cluster-wide setting, ignoring the key's case.
    pub fn setting(&self, key: &str) -> Option<&str> {
        self.cluster.iter().find(|(it, _)| it.eq_ignore_ascii_case(key)).map(|(_, value)| &**value)
    }

    /// Whether Slurm's `PrivateData` hides each user's jobs from the others.
    pub fn hides_jobs(&self) -> bool {
        self.setting("PrivateData").is_some_and(|private| private.to_lowercase().contains("job"))
    }

    pub fn for_partition(&self, id: &str) -> Settings {
        layered(&self.partitions, id)
    }

    pub fn for_nodeset(&self, id: &str) -> Settings {
        layered(&self.nodesets, id)
    }

    /// Refuses the keys and files that Muster owns, and any text that could inject another setting.
    pub fn check(&self, path: &str, violations: &mut Violations) {
        check_settings(&self.cluster, OWNED_CLUSTER_KEYS, &format!("{path}.slurm"), violations);
        for (group, sections, owned) in [
            ("partitions", &self.partitions, OWNED_PARTITION_KEYS),
            ("nodesets", &self.nodesets, OWNED_NODE_KEYS),
        ] {
            for (id, settings) in sections {
                check_settings(settings, owned, &format!("{path}.{group}.{id}"), violations);
            }
        }
        for name in self.files.keys() {
            let plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
            if name.is_empty() || name.starts_with('.') || !name.chars().all(plain) {
                let why = format!("{} is not a plain file name", quoted(name));
                violations.add(format!("{path}.files"), why);
            } else if OWNED_FILES.contains(&name.as_str()) {
                violations.add(format!("{path}.files"), format!("Muster owns `{name}`"));
            }
        }
    }
}

/// Sets a key, and returns the value that it had in any spelling.
pub fn replace(settings: &mut Settings, key: String, value: String) -> Option<String> {
    let known = settings.keys().find(|known| known.eq_ignore_ascii_case(&key)).cloned();
    let earlier = known.and_then(|known| settings.remove(&known));
    settings.insert(key, value);
    earlier
}

/// The settings for `*`, overridden by those for `id`. Keys match in any case, as they do in Slurm.
fn layered(sections: &BTreeMap<String, Settings>, id: &str) -> Settings {
    let mut settings = Settings::new();
    for (key, value) in [EVERY, id].iter().filter_map(|id| sections.get(*id)).flatten() {
        replace(&mut settings, key.clone(), value.clone());
    }
    settings
}

fn check_settings(settings: &Settings, owned: &[&str], path: &str, violations: &mut Violations) {
    for (key, value) in settings {
        if violations.check(path, check_key(key)).is_some() {
            violations.check(format!("{path}.{key}"), check_setting(key, value, owned));
        }
    }
}

pub fn check_cluster_setting(key: &str, value: &str) -> Result<(), String> {
    check_key(key).and_then(|()| check_setting(key, value, OWNED_CLUSTER_KEYS))
}

pub fn check_partition_setting(key: &str, value: &str) -> Result<(), String> {
    check_key(key).and_then(|()| check_setting(key, value, OWNED_PARTITION_KEYS))
}

fn check_key(key: &str) -> Result<(), String> {
    if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric()) {
        return Err(format!("{} is not the name of a Slurm setting", quoted(key)));
    }
    Ok(())
}

fn check_setting(key: &str, value: &str, owned: &[&str]) -> Result<(), String> {
    if let Some(key) = owned.iter().find(|owned| owned.eq_ignore_ascii_case(key)) {
        Err(format!("Muster owns `{key}`"))
    } else if value.is_empty() {
        Err("needs a value".into())
    } else if value.contains(|c: char| c.is_control() || "\"#\\".contains(c)) {
        Err("cannot hold a line break, `\"`, `#` or `\\`".into())
    } else {
        Ok(())
    }
}
