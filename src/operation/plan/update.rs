//! The plan of an update: add, check, drain, and only past the commit point, remove.

use std::collections::BTreeSet;

use super::{Action, Builder, Holdings};
use crate::cluster::{ClusterSpec, NodeTemplate, Nodeset};
use crate::operation::Step;

/// What the specs alone do not tell.
#[derive(Debug, Clone, Default)]
pub struct Situation {
    pub holdings: Holdings,
    /// Whether slurmctld must restart to learn of the wanted nodes and settings.
    pub restart: bool,
    /// Whether the cluster may differ from its spec, so that every part must be looked at.
    pub degraded: bool,
}

pub fn update(current: &ClusterSpec, wanted: &ClusterSpec, situation: &Situation) -> Vec<Step> {
    let Situation { holdings, restart, degraded } = situation;
    let (restart, degraded) = (*restart, *degraded);
    let mut plan = Builder::default();

    let mut ground = add_storage(&mut plan, current, wanted, situation);
    // Accounts come first if slurmdbd runs, since a partition's settings may name them.
    let have_other_accounts = wanted.accounting
        && (current.accounts != wanted.accounts || (degraded && !wanted.accounts.is_empty()));
    let has_slurmdbd = current.accounting && !degraded;
    ground.extend(
        (have_other_accounts && has_slurmdbd).then(|| plan.add(Action::UpdateAccounts, [])),
    );
    let settings = |spec: &ClusterSpec| {
        let scripts =
            (spec.prologs.clone(), spec.epilogs.clone(), spec.profile.health_checks.clone());
        (scripts, spec.login.os_login)
    };
    if restart || degraded || settings(current) != settings(wanted) {
        ground.push(plan.add(Action::UpdateOrchestrator { restart }, ground.clone()));
    }
    if have_other_accounts && !has_slurmdbd {
        ground.push(plan.add(Action::UpdateAccounts, ground.clone()));
    }
    let ground = change_images(&mut plan, current, wanted, ground);

    let mut added = ground.clone();
    let mut shrinking = BTreeSet::new();
    for (id, nodeset) in &wanted.nodesets {
        let Some(old) = current.nodesets.get(id) else {
            added.push(plan.add(Action::CreateNodeset(id.clone()), ground.clone()));
            continue;
        };
        let [fixed, dynamic] =
            [(old.static_count, nodeset.static_count), (old.dynamic_count, nodeset.dynamic_count)]
                .map(|(before, after)| {
                    moves((&old.template, before), (&nodeset.template, after), degraded)
                });
        let (grows, shrinks) = (fixed.0 || dynamic.0, fixed.1 || dynamic.1);
        added.extend(grows.then(|| plan.add(Action::UpdateNodeset(id.clone()), ground.clone())));
        shrinking.extend(shrinks.then_some(id));
    }
    let (old, new) = (&current.login, &wanted.login);
    let (logins_grow, logins_shrink) =
        moves((&old.template, old.count), (&new.template, new.count), degraded);
    added.extend(logins_grow.then(|| plan.add(Action::UpdateLoginNodes, ground)));

    // Partitions follow the health check, so that none is ever left with only unproven nodes.
    let mut last: Vec<usize> =
        (!added.is_empty()).then(|| plan.add(Action::CheckHealth, added)).into_iter().collect();
    let differing = wanted
        .partitions
        .iter()
        .filter(|(id, new)| degraded || current.partitions.get(*id) != Some(new));
    let (changed, created) =
        differing.map(|(id, _)| id.clone()).partition(|id| current.partitions.contains_key(id));
    let held_partitions = holdings.partitions.iter().filter(|_| degraded);
    let gone: BTreeSet<&String> = current
        .partitions
        .keys()
        .chain(held_partitions)
        .filter(|id| !wanted.partitions.contains_key(*id))
        .collect();
    let gone: Vec<String> = gone.into_iter().cloned().collect();
    let actions = [Action::CreatePartitions, Action::UpdatePartitions, Action::DrainPartitions];
    for (ids, action) in [created, changed, gone.clone()].into_iter().zip(actions) {
        if !ids.is_empty() {
            last = vec![plan.add(action(ids), last)];
        }
    }

    // Nodes drain after partitions, whose waiting jobs may still need them.
    let held_nodesets = holdings.nodesets.iter().filter(|_| degraded);
    shrinking.extend(
        current
            .nodesets
            .keys()
            .chain(held_nodesets)
            .filter(|id| !wanted.nodesets.contains_key(*id)),
    );
    let shrinking: Vec<_> =
        shrinking.into_iter().map(|id| (id.clone(), !wanted.nodesets.contains_key(id))).collect();
    let mut drained = last.clone();
    for (nodeset, all) in shrinking.clone() {
        drained.push(plan.add(Action::DrainNodes { nodeset, all }, last.clone()));
    }

    // If the commit point has passed already, it no longer keeps the removals waiting.
    let drained = if plan.irreversible { drained } else { Vec::new() };
    plan.irreversible = true;
    let partitions = match gone.is_empty() {
        true => drained.clone(),
        false => vec![plan.add(Action::RemovePartitions(gone), drained.clone())],
    };
    let mut removed: Vec<usize> = shrinking
        .into_iter()
        .map(|(nodeset, all)| plan.add(Action::RemoveNodes { nodeset, all }, partitions.clone()))
        .collect();
    removed.extend(logins_shrink.then(|| plan.add(Action::RemoveLoginNodes, drained)));
    let loses_accounts = current.accounts.keys().any(|it| !wanted.accounts.contains_key(it));
    if loses_accounts || (degraded && wanted.accounting) {
        plan.add(Action::RemoveAccounts, partitions);
    }
    let old_storage = current
        .storage
        .iter()
        .map(|storage| &storage.name)
        .filter(|name| wanted.resource(name).is_none());
    let released: Vec<usize> = old_storage
        .map(|name| plan.add(Action::DeleteStorage(name.clone()), removed.clone()))
        .collect();
    if current.has_shares() && !wanted.has_shares() {
        plan.add(Action::DeletePrivateServiceAccess, released);
    }
    plan.steps
}

/// Adds the steps that try new images and that give the controller its own. Returns those that new
/// nodes must wait for.
///
/// Which Slurm an image has shows only when it runs. A newer slurmd needs the newer slurmctld, and
/// once that has taken a job the old one cannot follow it, so the commit point is before new nodes.
fn change_images(
    plan: &mut Builder,
    current: &ClusterSpec,
    wanted: &ClusterSpec,
    mut ground: Vec<usize>,
) -> Vec<usize> {
    let replaces_controller = current.controller != wanted.controller;
    if replaces_controller {
        ground = vec![plan.add(Action::TryImage, ground)];
    }
    let has_nodes = |nodeset: &Nodeset| nodeset.static_count + nodeset.dynamic_count > 0;
    let changing = wanted.nodesets.iter().filter(|(id, new)| {
        let old = current.nodesets.get(*id).filter(|old| has_nodes(old) && has_nodes(new));
        old.is_some_and(|old| !old.template.has_same_image(&new.template))
    });
    let canaries = Vec::from_iter(
        changing.map(|(id, _)| plan.add(Action::TryCanary(id.clone()), ground.clone())),
    );
    if !canaries.is_empty() {
        ground = canaries;
    }
    if !replaces_controller {
        return ground;
    }
    let mut last = plan.add(Action::CopyState, ground);
    if wanted.accounting {
        last = plan.add(Action::UpgradeSlurmdbd, [last]);
    }
    last = plan.add(Action::UpgradeSlurmctld, [last]);
    plan.irreversible = true;
    vec![plan.add(Action::OpenController, [last])]
}

/// Whether a group needs new nodes, and whether it has some to lose.
fn moves(old: (&NodeTemplate, u32), new: (&NodeTemplate, u32), degraded: bool) -> (bool, bool) {
    let is_replaced = old.0.digest() != new.0.digest();
    let grows = new.1 > old.1 || (is_replaced && new.1 > 0);
    let shrinks = new.1 < old.1 || (is_replaced && old.1 > 0);
    (grows || degraded, shrinks || degraded)
}

fn add_storage(
    plan: &mut Builder,
    current: &ClusterSpec,
    wanted: &ClusterSpec,
    situation: &Situation,
) -> Vec<usize> {
    let held = &situation.holdings.resources;
    let mut steps = Vec::new();
    if situation.degraded && !held.contains(&wanted.network.name) {
        steps.push(plan.add(Action::CreateNetwork(wanted.network.name.clone()), []));
    }
    let is_new =
        |name| current.resource(name).is_none() || (situation.degraded && !held.contains(name));
    let new: Vec<_> =
        wanted.storage.iter().map(|storage| &storage.name).filter(|name| is_new(name)).collect();
    let lacks_access = new.iter().any(|name| name.kind.is_share())
        && (situation.degraded || !current.has_shares());
    let access = lacks_access.then(|| plan.add(Action::CreatePrivateServiceAccess, []));
    steps.extend(new.into_iter().map(|name| plan.add(Action::CreateStorage(name.clone()), access)));
    steps
}

#[cfg(test)]
mod tests;
