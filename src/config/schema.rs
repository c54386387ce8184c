//! The configuration file as it is written: its sections, keys and defaults. The files beside this
//! one check each section and turn it into settings.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::Ipv4Net;
use serde::Deserialize;
use serde_json::Value;

use super::values::{Mebibytes, Period, SettingValue};
use crate::cluster::health_check::{Occasion, Remedy};
use crate::cluster::shape::{Affinity, Array, NetworkNeed, Policy, Strategy};
use crate::cluster::{Gpus, PodPatch, ResourceKind};
use crate::provider::kubernetes::patch;

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub provider: ProviderKind,
    pub(super) kubernetes: Option<KubernetesSection>,
    pub rehearsal: bool,
    /// The most nodes, of all kinds and clusters, that a rehearsal runs.
    pub rehearsal_node_limit: usize,
    pub(super) rehearsed_hosts: Vec<HostSection>,
    pub(super) machine_types: BTreeMap<String, MachineType>,
    pub(super) placement: PlacementSection,
    pub(super) reservations: BTreeMap<String, ReservationSection>,
    pub(super) profiles: BTreeMap<String, ProfileSection>,
    /// The subnet from which nodes get their private addresses.
    #[cfg_attr(test, schemars(with = "String"))]
    pub node_addresses: Ipv4Net,
    /// Where login nodes with public IPs publish sshd.
    pub publish_address: IpAddr,
    pub(super) storage_pools: BTreeMap<String, PoolSection>,
    pub(super) s3: Option<S3Section>,
    pub(super) existing_resources: Vec<ExistingSection>,
    pub(super) trash_retention: Period,
    pub limits: Limits,
    /// How long the leader may miss its heartbeat before another replica takes over.
    pub(super) replica_timeout: Period,
    /// How long events are kept, and with them the revisions of deleted clusters.
    pub(super) event_retention: Period,
    /// How often the leader observes a cluster in which nothing has changed.
    pub(super) health_interval: Period,
    pub(super) webhooks: Vec<WebhookSection>,
    /// The OpenID Connect providers whose tokens are accepted.
    pub(super) oidc: Vec<OidcSection>,
    /// What was parsed, with its top-level keys in snake case.
    #[serde(skip)]
    pub(super) document: serde_json::Map<String, Value>,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct WebhookSection {
    /// Names the webhook in metrics, and keeps its place in the log when its URL changes.
    pub(super) name: Option<String>,
    pub(super) url: String,
    #[serde(alias = "secretFile")]
    pub(super) secret_file: PathBuf,
    #[serde(default)]
    pub(super) filter: String,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct OidcSection {
    pub(super) issuer: String,
    pub(super) audience: String,
    /// The claim that names the caller. `sub` by default.
    #[serde(alias = "userClaim")]
    pub(super) user_claim: Option<String>,
    #[serde(default)]
    pub(super) bindings: Vec<BindingSection>,
    /// The public OAuth client of `muster login`. The audience by default.
    #[serde(alias = "clientId")]
    pub(super) client_id: Option<String>,
    /// The secret that some providers give even a public client. The server tells it to anyone.
    #[serde(alias = "clientSecret")]
    pub(super) client_secret: Option<String>,
    /// The scopes that `muster login` asks for.
    pub(super) scopes: Option<Vec<String>>,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct BindingSection {
    pub(super) claim: String,
    pub(super) value: String,
    /// Absent for the role `admin`, which holds everywhere.
    pub(super) project: Option<String>,
    pub(super) role: BoundRole,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum BoundRole {
    Viewer,
    User,
    Editor,
    Admin,
}

/// Limits on API calls. They apply on each replica to each user who is not an administrator.
#[derive(Debug, Clone, Copy, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[serde(alias = "callsPerSecond")]
    pub calls_per_second: NonZeroU32,
    #[serde(alias = "openCalls")]
    pub open_calls: NonZeroU32,
}

impl Default for Limits {
    fn default() -> Self {
        const {
            Self {
                calls_per_second: NonZeroU32::new(500).unwrap(),
                open_calls: NonZeroU32::new(256).unwrap(),
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ProviderKind {
    Local,
    Kubernetes,
}

pub type Section = BTreeMap<String, SettingValue>;

#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct ProfileSection {
    pub(super) image: Option<String>,
    pub(super) pod: Option<PodSection>,
    pub(super) slurm: Section,
    pub(super) partitions: BTreeMap<String, Section>,
    pub(super) nodesets: BTreeMap<String, Section>,
    pub(super) files: BTreeMap<String, String>,
    #[serde(alias = "healthChecks")]
    pub(super) health_checks: Vec<HealthCheckSection>,
    /// By name, each with `sacctmgr`'s settings and its `Users`.
    pub(super) accounts: BTreeMap<String, Option<Section>>,
    pub(super) qos: BTreeMap<String, Option<Section>>,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct HealthCheckSection {
    pub(super) name: String,
    /// Runs as root on a compute node, and fails with any exit code but 0.
    pub(super) script: String,
    /// `join` and `interval` by default.
    pub(super) when: Option<BTreeSet<Occasion>>,
    pub(super) interval: Option<Period>,
    pub(super) timeout: Option<Period>,
    #[serde(default, alias = "onFailure")]
    pub(super) on_failure: Remedy,
    /// Every nodeset by default.
    #[serde(default)]
    pub(super) nodesets: BTreeSet<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            provider: ProviderKind::Local,
            kubernetes: None,
            rehearsal: false,
            // One Linux bridge has 1,023 ports.
            rehearsal_node_limit: 1000,
            rehearsed_hosts: Vec::new(),
            machine_types: BTreeMap::new(),
            placement: Default::default(),
            reservations: BTreeMap::new(),
            profiles: BTreeMap::new(),
            node_addresses: Ipv4Net::new_assert(Ipv4Addr::new(10, 213, 0, 0), 16),
            publish_address: Ipv4Addr::LOCALHOST.into(),
            storage_pools: BTreeMap::new(),
            s3: None,
            existing_resources: Vec::new(),
            limits: Limits::default(),
            replica_timeout: Period(Duration::from_secs(10)),
            event_retention: Period(Duration::from_secs(90 * 24 * 3600)),
            health_interval: Period(Duration::from_secs(30)),
            webhooks: Vec::new(),
            oidc: Vec::new(),
            document: Default::default(),
            trash_retention: Period(Duration::from_secs(7 * 24 * 3600)),
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct HostSection {
    /// A host's name, or a range of names such as `h[1-40]`.
    pub(super) name: String,
    pub(super) zone: String,
    #[serde(default)]
    pub(super) pool: String,
    pub(super) cpus: u32,
    pub(super) memory: Mebibytes,
    pub(super) disk: Option<Mebibytes>,
    #[serde(default)]
    pub(super) disks: Vec<HostDisk>,
    pub(super) gpus: Option<Gpus>,
    #[serde(default)]
    pub(super) devices: Vec<DeviceSection>,
    #[serde(default)]
    pub(super) fabrics: BTreeSet<String>,
    #[serde(default)]
    pub(super) topology: Topology,
    #[serde(default)]
    pub(super) tags: BTreeSet<String>,
    pub(super) overcommit: Option<Overcommit>,
    #[serde(alias = "systemReserve")]
    pub(super) system_reserve: Option<Reserve>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Topology {
    pub(super) block: String,
    pub(super) rack: String,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct HostDisk {
    pub(super) size: Mebibytes,
    pub(super) count: Option<u32>,
    pub(super) backend: Option<String>,
    #[serde(default)]
    pub(super) medium: String,
    pub(super) adapter: Option<u32>,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct DeviceSection {
    pub(super) r#type: String,
    #[serde(default)]
    pub(super) vendor: String,
    #[serde(default)]
    pub(super) model: String,
    pub(super) count: Option<u32>,
    pub(super) id: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct MachineType {
    pub(super) cpus: u32,
    pub(super) memory: Mebibytes,
    pub(super) gpus: Option<Gpus>,
    #[serde(default, alias = "wholeHost")]
    pub(super) whole_host: bool,
    #[serde(default)]
    pub(super) disks: Vec<NeededDisk>,
    #[serde(default)]
    pub(super) networks: Vec<NetworkNeed>,
    #[serde(default)]
    pub(super) devices: Vec<DeviceSection>,
    #[serde(default)]
    pub(super) raid: Vec<Array>,
    #[serde(default)]
    pub(super) pool: String,
    #[serde(default)]
    pub(super) tags: BTreeMap<String, Strategy>,
    #[serde(default)]
    pub(super) affinities: Vec<Affinity>,
    pub(super) policy: Option<Policy>,
    pub(super) pod: Option<PodSection>,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct NeededDisk {
    pub(super) size: Option<Mebibytes>,
    #[serde(default)]
    pub(super) backend: String,
    #[serde(default)]
    pub(super) medium: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct PlacementSection {
    pub(super) policy: Policy,
    pub(super) overcommit: Overcommit,
    #[serde(alias = "systemReserve")]
    pub(super) system_reserve: Reserve,
    #[serde(alias = "gpuEarmark")]
    pub(super) gpu_earmark: Earmark,
    pub(super) tags: BTreeMap<String, Strategy>,
    pub(super) fabrics: BTreeMap<String, Fabric>,
    #[serde(alias = "sharedDisks")]
    pub(super) shared_disks: BTreeMap<String, SharedDiskSection>,
    pub(super) quotas: BTreeMap<String, QuotaSection>,
    #[serde(alias = "holdTtl")]
    pub(super) hold_ttl: Option<Period>,
    #[serde(alias = "historyLimit")]
    pub(super) history_limit: Option<u32>,
    /// Quotas that spot nodes count against, in place of their project's other one.
    #[serde(alias = "spotQuotas")]
    pub(super) spot_quotas: BTreeMap<String, QuotaSection>,
    /// The share of the hosts that failed health checks may fence, and of a cluster's nodes that they may drain.
    #[serde(alias = "failureLimitPercent")]
    pub(super) failure_limit_percent: Option<u8>,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Overcommit {
    pub(super) cpus: Option<f64>,
    pub(super) memory: Option<f64>,
    pub(super) disk: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Reserve {
    pub(super) cpus: Option<u16>,
    pub(super) memory: Option<Mebibytes>,
    pub(super) disk: Option<Mebibytes>,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Earmark {
    pub(super) cpus: u16,
    pub(super) memory: Option<Mebibytes>,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Fabric {
    pub(super) addresses: u32,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct SharedDiskSection {
    pub(super) size: Mebibytes,
    #[serde(default)]
    pub(super) fabric: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct QuotaSection {
    pub(super) nodes: Option<u32>,
    pub(super) cpus: Option<u32>,
    pub(super) memory: Option<Mebibytes>,
    pub(super) gpus: Option<u32>,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ReservationSection {
    pub(super) project: String,
    pub(super) zone: String,
    #[serde(alias = "machineType")]
    pub(super) machine_type: String,
    pub(super) count: u16,
    /// Whether spot nodes may have its room while it is idle. They may by default.
    pub(super) lend: Option<bool>,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct PoolSection {
    pub(super) path: Option<String>,
    #[serde(alias = "storageClass")]
    pub(super) storage_class: Option<String>,
    pub(super) capacity: Mebibytes,
    pub(super) kinds: Option<BTreeSet<ResourceKind>>,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct S3Section {
    pub(super) endpoint: String,
    pub(super) region: Option<String>,
    #[serde(alias = "accessKeyId")]
    pub(super) access_key_id: String,
    #[serde(alias = "secretAccessKeyFile")]
    pub(super) secret_access_key_file: PathBuf,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ExistingSection {
    pub(super) kind: ResourceKind,
    pub(super) name: String,
    pub(super) path: Option<String>,
    pub(super) project: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct KubernetesSection {
    pub(super) namespace: Option<String>,
    #[serde(alias = "nodeImage")]
    pub(super) node_image: Option<String>,
    #[serde(alias = "agentImage")]
    pub(super) agent_image: Option<String>,
    #[serde(alias = "nodeSelector")]
    pub(super) node_selector: BTreeMap<String, String>,
    #[serde(alias = "defaultZone")]
    pub(super) default_zone: Option<String>,
    #[serde(alias = "blockLabel")]
    pub(super) block_label: Option<String>,
    #[serde(alias = "rackLabel")]
    pub(super) rack_label: Option<String>,
    pub(super) storage: Option<StorageSection>,
    #[serde(alias = "hostTimeout")]
    pub(super) host_timeout: Option<Period>,
    #[serde(alias = "startTimeout")]
    pub(super) start_timeout: Option<Period>,
    #[serde(alias = "portForward")]
    pub(super) port_forward: Option<bool>,
    #[serde(alias = "gpuResource")]
    pub(super) gpu_resource: Option<String>,
    #[serde(alias = "nestedContainers")]
    pub(super) nested_containers: bool,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct StorageSection {
    pub(super) path: Option<String>,
    #[serde(alias = "storageClass")]
    pub(super) storage_class: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(try_from = "Value")]
pub struct PodSection(#[cfg_attr(test, schemars(with = "Value"))] pub PodPatch);

impl TryFrom<Value> for PodSection {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        patch::parse(&value).map(Self)
    }
}
