//! A small, sound cluster, which each test changes in one way. A node's id is its hostname.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::clock::Time;
use crate::cluster::{ClusterSpec, Partition, fixtures};
use crate::pb::agent::{DaemonStatus, StatusResponse};
use crate::provider::{Capabilities, Enforcement};
use crate::reconcile::action::{Action, Needs, Running, SlurmView, Task};
use crate::reconcile::decision::Decision;
use crate::reconcile::observed::{AgentFact, NodeFacts, Observed, Room};
use crate::reconcile::render::{Part, Rendering};
use crate::reconcile::state::{FailureRecord, Offer};
use crate::reconcile::{ClusterState, Group, Load, Records, Secrets, Stage, Target};
use crate::slurm::{NodeState, Overview, QueuedJob, SeenPartition, SlurmChange};
use crate::store::clusters;
use crate::store::nodes::{Model as Node, Phase};

pub const STATIC: &str = "c-n-0";
pub const DYNAMIC: &str = "c-d-0";

pub struct Scene {
    pub spec: ClusterSpec,
    pub state: ClusterState,
    pub nodes: Vec<Node>,
    /// What `sinfo` and `squeue` show.
    pub states: BTreeMap<String, NodeState>,
    pub jobs: Vec<QueuedJob>,
    pub now: Time,
}

impl Scene {
    pub fn ready() -> Self {
        let mut spec = fixtures::spec();
        let sized = |static_count, dynamic_count| {
            let mut nodeset = spec.nodesets["cpu"].clone();
            (nodeset.static_count, nodeset.dynamic_count) = (static_count, dynamic_count);
            nodeset
        };
        spec.nodesets = [("n".into(), sized(1, 0)), ("d".into(), sized(0, 1))].into();
        spec.partitions =
            [("n".into(), Partition { nodesets: ["n".into()].into(), default: false })].into();
        spec.login.count = 1;
        let mut state = ClusterState::default();
        state.slurm.partitions.clone_from(&spec.partitions);
        state.slurm.declare(&spec, &Default::default());
        state.loaded = Some(state.slurm.restart_digest());
        state.offers.insert(
            "d".into(),
            Offer { slots: [0].into(), template: spec.nodesets["d"].template.clone() },
        );
        let mut scene = Self {
            spec,
            state,
            nodes: Vec::new(),
            states: BTreeMap::new(),
            jobs: Vec::new(),
            now: 1 << 50,
        };
        [Group::Controller, Group::Login, Group::Nodeset("n".into())]
            .into_iter()
            .for_each(|it| scene.add(it));
        scene.show(STATIC, "idle", "");
        scene.show(DYNAMIC, "idle+powered_down", "");
        scene
    }

    /// The dynamic node has been placed for a job, and Slurm has it in this state.
    pub fn waking(state: &str) -> Self {
        let mut scene = Self::ready();
        scene.add(Group::Nodeset("d".into()));
        let node = scene.node(DYNAMIC);
        (node.dynamic, node.phase) = (true, Phase::Placed);
        scene.show(DYNAMIC, state, "");
        scene
    }

    fn add(&mut self, group: Group) {
        let Target { group, template, digest, .. } = Target::of(&self.spec, group, Stage::Keep);
        let ((role, nodeset), name) =
            (group.role_and_nodeset(), group.hostname(&fixtures::name(), 0));
        self.state.templates.insert(digest.clone(), template);
        let (id, nodeset, phase) = (name.clone(), nodeset.into(), Phase::Serving);
        self.nodes.push(Node {
            id,
            name,
            role,
            nodeset,
            template: digest,
            phase,
            ..Node::default()
        });
    }

    pub fn node(&mut self, name: &str) -> &mut Node {
        self.nodes.iter_mut().find(|node| node.name == name).unwrap()
    }

    pub fn show(&mut self, name: &str, state: &str, reason: &str) {
        self.states.insert(name.into(), NodeState::new(state, reason));
    }

    pub fn fail(&mut self, name: &str, tries: u32) {
        let record = FailureRecord {
            tries,
            last_time: self.now,
            reason: "it died".into(),
            is_persistent: tries >= 5,
        };
        self.state.failures.insert(name.into(), record);
    }

    /// Every agent answers and has its files, and Slurm has just been read.
    pub fn observe(&self) -> (Records, Observed) {
        let (name, secrets) = (fixtures::name().to_string(), Secrets::generate());
        let row = clusters::Model {
            name,
            project: "p".into(),
            location: "lab".into(),
            kept: true,
            ..Default::default()
        };
        let records = Records::new(
            row,
            Some(self.spec.clone()),
            self.state.clone(),
            self.nodes.clone(),
            secrets,
        );
        let enforcement = Enforcement::OnPaper;
        let provider = Capabilities {
            is_remote: false,
            enforcement,
            is_single_user: false,
            highest_id: 65_535,
        };
        let rendering = Arc::new(Rendering::new(
            &records,
            records.secrets().unwrap(),
            Default::default(),
            None,
            provider,
        ));
        let mut observed = Observed {
            rendering: rendering.clone(),
            ..Observed::new(provider, Duration::from_secs(1))
        };
        observed.follow(&records, self.now);
        observed.fleet.dynamic_room.insert("d".into(), Room { fitting: 1, ..Room::default() });
        for node in &self.nodes {
            let daemons = vec![DaemonStatus {
                name: node.role.daemon().into(),
                running: true,
                ..Default::default()
            }];
            observed.edit(node, |facts| {
                facts.agent = AgentFact::Answers {
                    status: StatusResponse { daemons, ..Default::default() },
                    log: String::new(),
                };
                facts.files =
                    Part::ALL.map(|part| (part, rendering.part(part, node).clone())).into();
            });
        }
        let needs = Needs { load: true, slurmd_starts: true, reservations: true };
        let states = Overview {
            nodes: self.states.clone(),
            partitions: [("n".into(), SeenPartition::default())].into(),
        };
        let load = Load::new(self.jobs.clone(), Default::default());
        observed.slurm.partitions = Some(rendering.partitions.clone());
        observed.begin(
            &Action::ReadSlurm(crate::reconcile::action::Query { needs, logins: Vec::new() }),
            self.now,
        );
        observed.see(
            SlurmView { begin_time: self.now, needs, states, load, ..Default::default() },
            &records,
        );
        (records, observed)
    }

    /// `change` is given the facts of the nodes, and the rest of what has been observed.
    pub fn decide(
        &self,
        change: impl FnOnce(&mut BTreeMap<String, NodeFacts>, &mut Observed),
    ) -> Decision {
        let (records, mut observed) = self.observe();
        let mut nodes = std::mem::take(&mut observed.nodes);
        change(&mut nodes, &mut observed);
        crate::reconcile::decide::decide(
            &records,
            &Observed { nodes, ..observed },
            &Running::new(),
            self.now,
        )
    }
}

impl Decision {
    pub fn action(&self, task: &Task) -> Option<&Action> {
        self.actions.iter().find(|(other, _)| other == task).map(|(_, action)| action)
    }

    pub fn slurm_changes(&self) -> &[SlurmChange] {
        match self.action(&Task::Slurm) {
            Some(Action::ChangeSlurm(changes)) => changes,
            _ => &[],
        }
    }
}

pub fn job(state: &str, node: &str) -> QueuedJob {
    QueuedJob { id: "1".into(), state: state.into(), nodes: only(node), ..QueuedJob::default() }
}

pub fn only(node: &str) -> Vec<String> {
    vec![node.into()]
}
