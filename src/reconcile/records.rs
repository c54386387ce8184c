//! One snapshot of all that the store holds about a cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::phase::ClusterPhase;
use super::secrets::Secrets;
use super::state::ClusterState;
use super::target::{Group, Stage, Target};
use super::upgrade::{Upgrade, UpgradeStage};
use crate::cluster::user::User;
use crate::cluster::{ClusterName, ClusterSpec, ResourceName};
use crate::error::{Error, Kind, Result};
use crate::slurm::Version;
use crate::store::nodes::{self, Model as Node, NodeRole, Phase};
use crate::store::{Db, clusters, resources, usage, users};

pub struct Records {
    pub row: clusters::Model,
    pub name: ClusterName,
    pub phase: ClusterPhase,
    /// The committed spec, which an update replaces at its commit point.
    pub spec: Option<ClusterSpec>,
    pub state: ClusterState,
    pub nodes: Vec<Node>,
    pub resources: Vec<resources::Model>,
    pub users: Vec<User>,
    /// An error here means that some record is damaged. Only removals then go on.
    pub secrets: Result<Secrets>,

    // These follow from the fields above.
    /// A group that has no target gets no new nodes, and its dead ones stay dead.
    pub targets: BTreeMap<Group, Target>,
    pub layout_digest: String,
    pub dynamic_slots: BTreeMap<String, (String, u32)>,
    /// The position of each node in `nodes`, by hostname.
    by_name: BTreeMap<String, usize>,
}

impl Records {
    pub async fn load(db: &impl Db, row: clusters::Model) -> Result<Self> {
        match Self::load_whole(db, row.clone()).await {
            Err(damage) if damage.kind == Kind::Damaged => Self::salvage(db, row, damage).await,
            loaded => loaded,
        }
    }

    async fn load_whole(db: &impl Db, row: clusters::Model) -> Result<Self> {
        let spec = row.kept.then(|| row.cluster_spec()).transpose()?;
        let (state, secrets) = (ClusterState::decode(&row.desired)?, Secrets::of(&row)?);
        let nodes = nodes::of_cluster(db, &row.uid).await?;
        let (resources, users) =
            (resources::of_cluster(db, &row.uid).await?, users::all(db).await?);
        Ok(Self { resources, users, ..Self::new(row, spec, state, nodes, Ok(secrets)) })
    }

    /// A damaged cluster must still be deletable, and removing a node needs only its id.
    async fn salvage(db: &impl Db, row: clusters::Model, damage: Error) -> Result<Self> {
        let stopping = |id| Node { id, phase: Phase::Stopping, ..Node::default() };
        let nodes = nodes::ids_stopping(db, &row.uid).await?.into_iter().map(stopping).collect();
        let records = Self::new(row, None, ClusterState::default(), nodes, Err(damage));
        Ok(Self { phase: ClusterPhase::Abandoned, ..records })
    }

    pub fn new(
        row: clusters::Model,
        spec: Option<ClusterSpec>,
        state: ClusterState,
        nodes: Vec<Node>,
        secrets: Result<Secrets>,
    ) -> Self {
        let (name, phase) = (row.cluster_name(), ClusterPhase::of(&row));
        let stage = if phase == ClusterPhase::Ready { Stage::Settle } else { Stage::Hold };
        let from_spec = spec.iter().flat_map(|spec| state.targets_for(spec, &nodes, stage));
        let mut targets: BTreeMap<_, _> = from_spec.collect();
        if phase.has_operation() {
            targets.extend(state.targets.clone());
        }
        let by_name: BTreeMap<_, _> =
            nodes.iter().enumerate().map(|(at, node)| (node.name.clone(), at)).collect();
        for (name, vacancy) in &state.vacancies {
            if by_name.get(name).is_none_or(|at| nodes[*at].phase.is_leaving()) {
                targets.entry(vacancy.group.clone()).and_modify(|target| target.vacancies += 1);
            }
        }
        for (group, hardware) in &state.avoided_hardware {
            targets
                .entry(group.clone())
                .and_modify(|it| it.avoided_hardware = hardware.iter().cloned().collect());
        }
        Self {
            targets,
            layout_digest: state.slurm.restart_digest(),
            dynamic_slots: state.dynamic_slots(&name),
            by_name,
            resources: Vec::new(),
            users: Vec::new(),
            row,
            name,
            phase,
            spec,
            state,
            nodes,
            secrets,
        }
    }

    pub fn secrets(&self) -> Result<&Secrets> {
        self.secrets.as_ref().map_err(Clone::clone)
    }

    pub fn node_named(&self, name: &str) -> Option<&Node> {
        self.by_name.get(name).map(|at| &self.nodes[*at])
    }

    pub fn controller(&self) -> Option<&Node> {
        self.nodes.iter().find(|node| node.role == NodeRole::Controller)
    }

    pub fn target_of(&self, node: &Node) -> Option<&Target> {
        self.targets.get(&Group::of(node))
    }

    /// Whether slurmctld must restart to learn of the layout.
    pub fn needs_restart(&self) -> bool {
        self.state.loaded.as_ref() != Some(&self.layout_digest)
    }

    /// What the node has held, from its placement until now.
    pub fn held_span(&self, node: &Node) -> usage::Model {
        let machine = self.state.template_of(node).map(|template| &template.machine);
        usage::Model {
            id: node.id.clone(),
            cluster: self.name.to_string(),
            cpus: machine.map_or(0, |machine| machine.cpus.into()),
            gpus: machine.map_or(0, |machine| machine.gpu_count().into()),
            start_time: node.create_time,
            end_time: crate::clock::now(),
            ..usage::Model::default()
        }
    }

    /// The hostnames of the nodes that mount this storage.
    pub fn nodes_mounting(&self, storage: &ResourceName) -> BTreeSet<&str> {
        let mounts_it = |node: &&Node| {
            self.state
                .template_of(node)
                .is_some_and(|it| it.mounts.values().any(|at| at == storage))
        };
        self.nodes.iter().filter(mounts_it).map(|node| node.name.as_str()).collect()
    }

    /// The upgrade, if it is neither committed nor given up.
    pub fn pending_upgrade(&self) -> Option<&Upgrade> {
        self.state.upgrade.as_ref().filter(|upgrade| {
            self.phase == ClusterPhase::Updating
                && upgrade.goal != UpgradeStage::Back
                && self.spec.as_ref().is_some_and(|spec| spec.controller.digest() != upgrade.digest)
        })
    }

    /// Whether a node of this release is too new for the controller, which is about to be replaced.
    pub fn awaits_upgrade_to(&self, release: Version) -> bool {
        self.pending_upgrade().is_some_and(|upgrade| release > upgrade.from)
    }
}
