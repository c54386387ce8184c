//! The JSON that a cluster's row holds beside its spec: what is wanted, and what is known to be so.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::accounts::DeclaredAccounts;
use super::target::{Group, Stage, Target};
use super::upgrade::{Upgrade, UpgradeStage};
use crate::clock::{self, Time};
use crate::cluster::{ClusterName, ClusterSpec, NodeTemplate, ResourceName, Script};
use crate::error::{Kind, Result};
use crate::placement::Hardware;
use crate::slurm::{AddressCache, ChangedSetting, Layout, PartitionState, QueuedJob, Version};
use crate::store::from_json;
use crate::store::nodes::Model as Node;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterState {
    // What steps and operators want.
    /// Rises with each wish that is stored.
    pub generation: u64,
    /// What Slurm's configuration is rendered from.
    pub slurm: Layout,
    /// Whether login nodes accept users' stored SSH keys.
    pub os_login: bool,
    /// What the running operation wants of each group of nodes.
    pub targets: BTreeMap<Group, Target>,
    pub hook_trial: Option<HookTrial>,
    pub upgrade: Option<Upgrade>,
    pub accounts: DeclaredAccounts,
    /// Set from a change of prologs or epilogs until what the old ones took out has been put back.
    pub hooks_changed: bool,
    /// Operators' orders that Slurm has yet to take, by hostname.
    pub node_orders: BTreeMap<String, NodeOrder>,
    /// The ids of the nodes that an operator wants replaced at once, with whatever runs on them.
    pub declared_dead: BTreeSet<String>,
    /// The level that each user's last token called for.
    pub wanted_levels: BTreeMap<String, AccountLevel>,
    /// The reason of each drain that was ordered through Muster, by hostname. Any other is drift.
    pub ordered_drains: BTreeMap<String, String>,
    /// By partition, what operators changed with `scontrol`. `slurm.conf` repeats it, so a restart keeps it.
    pub operator_settings: BTreeMap<String, Vec<ChangedSetting>>,
    /// Rises when Slurm's files are to be written again although their contents are the same.
    pub files_version: u32,
    /// The volumes that an undelete takes out of the trash, each with the name that it gets.
    pub undeleted_volumes: Vec<(ResourceName, String)>,
    /// The hardware of the nodes that operators have had replaced, until each group has its successors.
    pub avoided_hardware: BTreeMap<Group, BTreeSet<Hardware>>,
    /// By id, the nodes whose health checks are to run again now, and since when.
    pub suspects: BTreeMap<String, Time>,

    // What the reconciler has recorded.
    /// By node id.
    pub failed_checks: BTreeMap<String, FailedCheck>,
    /// Whether Slurm may have reservations of Muster's.
    pub may_have_reservations: bool,
    /// The ids of the evicted nodes whose jobs have had their signal.
    pub signalled: BTreeSet<String>,
    /// By hostname, the orders that slurmctld has taken and may not have saved yet.
    pub unsaved_orders: BTreeMap<String, UnsavedOrder>,
    /// The restart digest of the layout that slurmctld has read. Absent during a restart.
    pub loaded: Option<String>,
    /// What `loaded` was when the controller began to move, for as long as the layout stays that.
    pub loaded_before_move: Option<String>,
    /// By digest, as node records refer to them.
    pub templates: BTreeMap<String, NodeTemplate>,
    /// By nodeset.
    pub offers: BTreeMap<String, Offer>,
    /// By subject: a hostname, a group, or a task that keeps failing.
    #[serde(rename = "troubles")]
    pub failures: BTreeMap<String, FailureRecord>,
    /// The hostnames of removed compute nodes that Slurm may still have. They cannot be reused yet.
    #[serde(rename = "unreported")]
    pub removed_names: BTreeSet<String>,
    /// By hostname, the static nodes that were lost. Their successors take their names.
    pub vacancies: BTreeMap<String, Vacancy>,
    /// The nodeset of each replaced node whose name may still be in one of Slurm's reservations.
    pub replaced: BTreeMap<String, String>,
    /// By id, the batch jobs that lost a node and that still have Slurm's requeue delay.
    pub requeues: BTreeMap<String, Requeue>,
    /// The ids of the nodes that Muster may have drained in Slurm, or left unguarded.
    #[serde(rename = "cordoned")]
    pub closed_nodes: BTreeSet<String>,
    /// The partitions that Muster may have closed or paused. Any other's state is the operator's.
    pub closed_partitions: BTreeSet<String>,
    /// The partitions that an operator has closed. `slurm.conf` repeats it, so a restart keeps it.
    pub operator_partitions: BTreeMap<String, PartitionState>,
    /// The users that slurmdbd has been told of.
    pub enrolled: BTreeMap<String, AccountLevel>,
    pub address_cache: AddressCache,
    /// Whether agents look names up in directories, in place of a full `/etc/hosts`. It never goes back.
    pub has_name_service: bool,
    /// Zero if no controller has been launched by this release of Muster.
    pub slurm_version: Version,
    /// The release of each template's nodes, by its digest. Any other has the controller's.
    pub releases: BTreeMap<String, Version>,
    /// Where the ids went on after the last crash of slurmctld that there has been an event for.
    pub ids_after_crash: u32,
}

/// The first of a node's health checks that fails, and what has been done about it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FailedCheck {
    pub name: String,
    pub message: String,
    pub is_drained: bool,
    /// Whether the node stays in service only because too many are drained.
    pub is_over_limit: bool,
    /// When its hardware was last fenced, or zero.
    pub fence_time: Time,
}

impl std::fmt::Display for FailedCheck {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "check `{}` failed: {}", self.name, self.message)
    }
}

/// Prologs and epilogs to try on a node before users' jobs meet them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HookTrial {
    pub prologs: Vec<Script>,
    pub epilogs: Vec<Script>,
    /// Whether to run a plain job too, since the nodes have new settings.
    pub tries_settings: bool,
    /// The digests of the templates whose nodes the update keeps.
    pub templates: BTreeSet<String>,
    /// The generation at which the step stored this.
    pub generation: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeOrder {
    Drain { reason: String },
    Resume,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UnsavedOrder {
    pub order: NodeOrder,
    pub time: Time,
    /// How often slurmctld had died by then, if that was known.
    pub deaths: Option<u32>,
}

/// A user's rights in slurmdbd.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AccountLevel {
    User,
    /// Recorded before each change, so that no right that was given is ever forgotten.
    Changing,
    Editor,
}

/// The dynamic nodes that a nodeset's jobs may have.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub slots: BTreeSet<u32>,
    pub template: NodeTemplate,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Vacancy {
    pub group: Group,
    pub slot: u32,
    /// False if an operator asked for the replacement, which then ends their drain.
    pub keeps_drain: bool,
}

impl Vacancy {
    pub fn left_by(node: &Node) -> Self {
        Self { group: Group::of(node), slot: node.slot as u32, keeps_drain: !node.retired }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Requeue {
    pub lost_time: Time,
    /// When the job can safely run again. Absent until it has left its nodes.
    pub safe_time: Option<Time>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FailureRecord {
    pub tries: u32,
    pub last_time: Time,
    pub reason: String,
    /// Whether health reports it: from the fifth failure in a row until the next success.
    #[serde(rename = "is_final")]
    pub is_persistent: bool,
}

impl FailureRecord {
    /// The first retry is at once. The waits then double from one `unit` up to sixty.
    pub fn retry_time(&self, unit: Duration) -> Time {
        let units = if self.tries < 2 { 0 } else { (1 << (self.tries - 2).min(6)).min(60) };
        clock::after(self.last_time, unit * units)
    }
}

impl ClusterState {
    pub fn decode(json: &[u8]) -> Result<Self> {
        from_json(json, "state of the cluster")
    }

    /// Whether slurmctld must restart to learn of the layout.
    pub fn needs_restart(&self) -> bool {
        self.loaded != Some(self.slurm.restart_digest())
    }

    /// Why new nodes of some group keep failing, if they do.
    pub fn persistent_group_failure(&self, spec: &ClusterSpec) -> Option<&str> {
        let mut failures = Group::all_in(spec).filter_map(|it| self.failures.get(&it.to_string()));
        failures.find(|failure| failure.is_persistent).map(|failure| failure.reason.as_str())
    }

    pub fn abandon_upgrade(&mut self) {
        self.upgrade.iter_mut().for_each(|upgrade| upgrade.goal = UpgradeStage::Back);
    }

    /// Zero if it is not known, as in a cluster whose controller the first release of Muster started.
    pub fn release_of(&self, node: &Node) -> Version {
        self.releases.get(&node.template).copied().unwrap_or(self.slurm_version)
    }

    /// Fails unless a controller of release `to` could take over the state and the nodes.
    pub fn check_upgrade(&self, nodes: &[Node], from: Version, to: Version) -> Result<()> {
        from.check_upgrade_to(to)?;
        let mut releases =
            nodes.iter().filter_map(|node| Some((node, *self.releases.get(&node.template)?)));
        match releases.find(|(_, release)| *release < from && !to.supports(*release)) {
            Some((node, release)) => Err(Kind::Precondition.because(format!(
                "{} has Slurm {release}, which is too old for a controller of {to}\n\
                 hint: wait until it has been replaced, or give its nodeset a newer image first",
                node.name
            ))),
            None => Ok(()),
        }
    }

    pub fn template_of(&self, node: &Node) -> Option<&NodeTemplate> {
        self.templates.get(&node.template)
    }

    /// The targets that hold the cluster to `spec`, also for nodesets that it no longer has.
    pub fn targets_for(
        &self,
        spec: &ClusterSpec,
        nodes: &[Node],
        stage: Stage,
    ) -> BTreeMap<Group, Target> {
        let offered = self.offers.keys().cloned().map(Group::Nodeset);
        let groups = Group::all_in(spec).chain(nodes.iter().map(Group::of)).chain(offered);
        let groups = BTreeSet::from_iter(groups).into_iter();
        groups.map(|group| (group.clone(), Target::of(spec, group, stage))).collect()
    }

    /// Stores a step's target. Failures from before it no longer count against the group.
    pub fn set_target(&mut self, target: Target) {
        self.failures.remove(&target.group.to_string());
        self.targets.insert(target.group.clone(), Target { generation: self.generation, ..target });
    }

    /// Takes the closing partitions that hold none of `jobs` out of the layout.
    pub fn remove_empty_partitions(&mut self, jobs: &[QueuedJob]) {
        let Layout { partitions, closing, .. } = &mut self.slurm;
        for id in closing.extract_if(.., |id| !jobs.iter().any(|job| job.is_in(id))) {
            partitions.remove(&id);
            self.closed_partitions.insert(id);
        }
    }

    /// The nodeset and the number of each dynamic slot, by hostname.
    pub fn dynamic_slots(&self, cluster: &ClusterName) -> BTreeMap<String, (String, u32)> {
        let nodesets = self.slurm.nodesets.iter();
        let slots = nodesets.flat_map(|(id, slots)| slots.dynamic().map(move |slot| (id, slot)));
        slots.map(|(id, slot)| (cluster.compute_node(id, slot), (id.clone(), slot))).collect()
    }
}
