//! What a group of nodes should be, and which of its nodes are in the way. Pure.

use crate::cluster::{Capacity, ClusterSpec, NodeTemplate};
use crate::store::nodes::{Model as Node, NodeRole, Phase};

/// Nodes that are looked after together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Group<'a> {
    Controller,
    Login,
    Nodeset(&'a str),
}

impl Group<'_> {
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
}

impl std::fmt::Display for Group<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Controller => f.write_str("controller"),
            Self::Login => f.write_str("login"),
            Self::Nodeset(id) => write!(f, "nodeset {id}"),
        }
    }
}

pub struct Target<'a> {
    pub group: Group<'a>,
    pub template: NodeTemplate,
    pub count: usize,
    pub dynamic_count: usize,
    pub digest: String,
}

impl<'a> Target<'a> {
    /// A nodeset that the spec lacks should have no nodes.
    pub fn of(spec: &ClusterSpec, group: Group<'a>) -> Self {
        let (template, count) = match group {
            Group::Controller => (spec.controller.clone(), 1),
            Group::Login => (spec.login.template.clone(), spec.login.count),
            Group::Nodeset(id) => spec
                .nodesets
                .get(id)
                .map(|set| (set.template.clone(), set.static_count))
                .unwrap_or_default(),
        };
        let dynamic_count = if let Group::Nodeset(id) = group {
            spec.nodesets.get(id).map_or(0, |set| set.dynamic_count)
        } else {
            0
        };
        Self {
            group,
            digest: template.digest(),
            template,
            count: count as usize,
            dynamic_count: dynamic_count as usize,
        }
    }

    /// For placing dynamic nodes.
    pub fn dynamic(nodeset: &'a str, template: NodeTemplate) -> Self {
        Self {
            group: Group::Nodeset(nodeset),
            digest: template.digest(),
            template,
            count: 0,
            dynamic_count: 0,
        }
    }

    pub fn is_flex_start(&self) -> bool {
        matches!(self.template.capacity, Capacity::FlexStart(_))
    }

    /// Whether the keeper has nothing left to do for it, given all the cluster's `nodes`.
    pub fn is_met_by(&self, nodes: &[Node]) -> bool {
        let members: Vec<Node> =
            nodes.iter().filter(|node| self.group.holds(node)).cloned().collect();
        (self.is_flex_start() || self.missing(&members) == 0)
            && self.surplus(&members, |_| false).is_empty()
    }

    pub fn is_current(&self, node: &Node) -> bool {
        node.template == self.digest
            && !node.retired
            && !matches!(node.phase, Phase::Stopping | Phase::Evicted)
    }

    pub fn missing(&self, members: &[Node]) -> usize {
        self.count.saturating_sub(
            members.iter().filter(|node| self.is_current(node) && !node.dynamic).count(),
        )
    }

    /// The members that must go: all outdated ones, and of the current ones those past the count.
    /// Of these, nodes that never served go first, then those already chosen, then idle ones.
    pub fn surplus(&self, members: &[Node], is_busy: impl Fn(&Node) -> bool) -> Vec<Node> {
        let (mut current, outdated): (Vec<_>, Vec<_>) =
            members.iter().cloned().partition(|node| self.is_current(node));
        current.sort_by_key(|node| {
            (!node.phase.has_served(), node.phase == Phase::Draining, !is_busy(node), node.slot)
        });
        let (dynamic, fixed): (Vec<_>, Vec<_>) = current.into_iter().partition(|node| node.dynamic);
        fixed
            .into_iter()
            .skip(self.count)
            .chain(dynamic.into_iter().skip(self.dynamic_count))
            .chain(outdated)
            .collect()
    }
}
