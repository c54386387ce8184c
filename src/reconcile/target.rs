//! What a group of nodes should be, and which of its nodes are in the way. Pure.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::cluster::{Capacity, ClusterName, ClusterSpec, NodeTemplate};
use crate::placement::{Hardware, Request, Scheduler};
use crate::slurm::{Layout, Switch};
use crate::store::nodes::{Model as Node, NodeRole, Phase};

/// From 100 on, a login node's name could be a compute node's.
const LOGIN_SLOTS: u32 = 99;

/// Nodes that are made from one template, and counted together.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub enum Group {
    Controller,
    Login,
    Nodeset(String),
}

impl Group {
    pub fn of(node: &Node) -> Self {
        match node.role {
            NodeRole::Controller => Self::Controller,
            NodeRole::Login => Self::Login,
            NodeRole::Compute => Self::Nodeset(node.nodeset.clone()),
        }
    }

    pub fn all_in(spec: &ClusterSpec) -> impl Iterator<Item = Self> {
        let nodesets = spec.nodesets.keys().cloned().map(Self::Nodeset);
        [Self::Controller, Self::Login].into_iter().chain(nodesets)
    }

    pub fn role_and_nodeset(&self) -> (NodeRole, &str) {
        match self {
            Self::Controller => (NodeRole::Controller, ""),
            Self::Login => (NodeRole::Login, ""),
            Self::Nodeset(id) => (NodeRole::Compute, id),
        }
    }

    pub fn holds(&self, node: &Node) -> bool {
        (node.role, node.nodeset.as_str()) == self.role_and_nodeset()
    }

    /// The group's nodes among `nodes`, without those that are already being removed.
    pub fn members<'a>(&self, nodes: &'a [Node]) -> Vec<&'a Node> {
        nodes.iter().filter(|node| self.holds(node) && !node.phase.is_leaving()).collect()
    }

    pub fn hostname(&self, cluster: &ClusterName, slot: u32) -> String {
        match self {
            Self::Controller => cluster.controller(),
            Self::Login => cluster.login_node(slot + 1),
            Self::Nodeset(id) => cluster.compute_node(id, slot),
        }
    }
}

impl std::fmt::Display for Group {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Controller => f.write_str("controller"),
            Self::Login => f.write_str("login"),
            Self::Nodeset(id) => write!(f, "nodeset {id}"),
        }
    }
}

impl From<Group> for String {
    fn from(group: Group) -> Self {
        group.to_string()
    }
}

impl From<String> for Group {
    fn from(text: String) -> Self {
        match text.strip_prefix("nodeset ") {
            Some(id) => Self::Nodeset(id.into()),
            None if text == "controller" => Self::Controller,
            None => Self::Login,
        }
    }
}

/// How far the reconciler may take a group towards its target. An update goes down this list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Only the nodes that were lost get successors.
    Hold,
    /// Missing nodes are started and joined. A failure goes to the waiting step.
    Start,
    /// Joined nodes are also checked and opened to users. A failure goes to the waiting step.
    Check,
    /// The same, but a failure is retried. Surplus nodes stay open.
    Keep,
    /// Surplus nodes are also closed to new work.
    Drain,
    /// Surplus nodes are also removed, as they fall idle.
    Settle,
}

impl Stage {
    pub fn reports_failures(self) -> bool {
        matches!(self, Self::Start | Self::Check)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub group: Group,
    pub stage: Stage,
    pub template: NodeTemplate,
    /// The template's digest.
    pub digest: String,
    pub count: usize,
    pub dynamic_count: usize,
    /// Whether this asks only for a first node of the template, and leaves the rest as it is.
    #[serde(default)]
    pub is_canary: bool,
    /// The generation at which a step stored this, or zero if it comes from the spec.
    pub generation: u64,
    /// How many lost nodes of the group have no successor yet. This follows from other records.
    #[serde(skip)]
    pub vacancies: usize,
    /// The hardware that new nodes must keep off. This follows from other records too.
    #[serde(skip)]
    pub avoided_hardware: Vec<Hardware>,
}

impl Target {
    /// A nodeset that the spec lacks should have no nodes.
    pub fn of(spec: &ClusterSpec, group: Group, stage: Stage) -> Self {
        let (template, count, dynamic_count) = match &group {
            Group::Controller => (spec.controller.clone(), 1, 0),
            Group::Login => (spec.login.template.clone(), spec.login.count, 0),
            Group::Nodeset(id) => spec.nodesets.get(id).map_or_else(Default::default, |set| {
                (set.template.clone(), set.static_count, set.dynamic_count)
            }),
        };
        let (count, dynamic_count) = (count as usize, dynamic_count as usize);
        Self { count, dynamic_count, stage, ..Self::empty(group, template) }
    }

    pub fn canary(spec: &ClusterSpec, group: Group) -> Self {
        Self { count: 1, is_canary: true, ..Self::of(spec, group, Stage::Start) }
    }

    /// A target for no nodes, by which dynamic nodes of `template` can be placed.
    pub fn empty(group: Group, template: NodeTemplate) -> Self {
        let digest = template.digest();
        Self {
            group,
            stage: Stage::Keep,
            template,
            digest,
            count: 0,
            dynamic_count: 0,
            is_canary: false,
            generation: 0,
            vacancies: 0,
            avoided_hardware: Vec::new(),
        }
    }

    pub fn is_flex_start(&self) -> bool {
        matches!(self.template.capacity, Capacity::FlexStart(_))
    }

    pub fn is_current(&self, node: &Node) -> bool {
        node.template == self.digest && !node.retired
    }

    /// How many static nodes the group lacks.
    pub fn missing(&self, members: &[&Node]) -> usize {
        let fixed = || members.iter().filter(|node| !node.dynamic);
        // Flex-start nodes whose time is up do not come back until an operation asks again.
        let wanted = match self.is_flex_start() && self.stage != Stage::Start {
            true => self.count.min(fixed().count() + self.vacancies),
            false => self.count,
        };
        wanted.saturating_sub(fixed().filter(|node| self.is_current(node)).count())
    }

    /// The static members that are to be replaced.
    pub fn outdated<'a>(&self, members: &[&'a Node]) -> Vec<&'a Node> {
        members.iter().copied().filter(|node| !node.dynamic && !self.is_current(node)).collect()
    }

    /// The members that must go: all outdated ones, and of the current ones those past the count.
    /// Of the latter, nodes that never served go first, then those that are already draining, then
    /// dead ones, then idle ones.
    pub fn surplus<'a>(
        &self,
        members: &[&'a Node],
        is_busy: impl Fn(&Node) -> bool,
    ) -> Vec<&'a Node> {
        let (mut current, outdated): (Vec<&Node>, Vec<&Node>) =
            members.iter().partition(|node| self.is_current(node));
        current.sort_by_cached_key(|node| {
            let phase = node.phase;
            let is_draining = phase == Phase::Draining;
            (!phase.has_served(), is_draining, phase == Phase::Down, !is_busy(node), node.slot)
        });
        let (dynamic, fixed): (Vec<_>, Vec<_>) = current.into_iter().partition(|node| node.dynamic);
        let fixed = fixed.into_iter().skip(self.count);
        fixed.chain(dynamic.into_iter().skip(self.dynamic_count)).chain(outdated).collect()
    }

    /// How many of `going` may stay busy after the operation: those that are only being replaced
    /// by nodes of the same size. Login nodes always may.
    pub fn may_linger(&self, going: &[&Node], templates: &BTreeMap<String, NodeTemplate>) -> usize {
        if self.group == Group::Login {
            return going.len();
        }
        let is_replaced_by_its_like = |node: &&&Node| {
            let old = templates.get(&node.template);
            !self.is_current(node) && old.is_some_and(|old| old.is_sized_like(&self.template))
        };
        going.iter().filter(is_replaced_by_its_like).count().min(self.count + self.dynamic_count)
    }

    pub fn request(&self, cluster: &ClusterName, count: usize) -> Request {
        Request {
            project: cluster.project.clone(),
            cluster: cluster.to_string(),
            group: format!("{}/{}/{}", cluster.location, cluster.id, self.group),
            avoided_hardware: self.avoided_hardware.clone(),
            ..Request::of_nodes(&self.template, count)
        }
    }

    /// The numbers that the target's static nodes can have.
    pub fn slots(&self, layout: &Layout) -> Vec<u32> {
        match &self.group {
            Group::Controller => vec![0],
            Group::Login => (0..LOGIN_SLOTS).collect(),
            Group::Nodeset(id) => {
                let slots = layout.nodesets.get(id).into_iter();
                slots.flat_map(|slots| slots.for_static(&self.template.machine)).collect()
            }
        }
    }

    /// Those of [`slots`](Self::slots) that none of the cluster's `nodes` has.
    pub fn free_slots(&self, layout: &Layout, nodes: &[Node]) -> Vec<u32> {
        let own = nodes.iter().filter(|node| self.group.holds(node));
        let taken: HashSet<u32> = own.map(|node| node.slot as u32).collect();
        self.slots(layout).into_iter().filter(|slot| !taken.contains(slot)).collect()
    }

    /// Gives one of the `free` slots to the node on each of `hosts`, and notes its rack in the layout.
    pub fn seat(
        &self,
        layout: &mut Layout,
        free: Vec<u32>,
        scheduler: &Scheduler,
        hosts: &[&str],
    ) -> Vec<u32> {
        let Group::Nodeset(id) = &self.group else { return free };
        let map = &scheduler.board.map;
        let switch = |name: &&str| match map.find(name).map(|at| &map.hosts[at]) {
            Some(host) => Switch { block: host.block.clone(), rack: host.rack.clone() },
            None => Switch::default(),
        };
        layout.seat(id, free, &Vec::from_iter(hosts.iter().map(switch)))
    }
}

/// Whether the group has static nodes that are still on their way into service.
pub fn has_new_nodes(members: &[&Node]) -> bool {
    members.iter().any(|node| !node.dynamic && !node.phase.has_served())
}
