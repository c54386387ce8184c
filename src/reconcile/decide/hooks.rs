//! Changing prologs and epilogs. A script that fails drains its node and holds its job, so a new
//! one is tried before users' jobs meet it.

use super::pass::Pass;
use crate::reconcile::action::{Action, Needs, Task};
use crate::reconcile::observed::AgentFact;
use crate::reconcile::render::Part;
use crate::reconcile::report::Standing;
use crate::reconcile::state::HookTrial;
use crate::slurm::SlurmChange;
use crate::store::nodes::{Model as Node, NodeRole, Phase};

pub fn decide(pass: &mut Pass) {
    let records = pass.records;
    match records.state.hook_trial.as_ref().filter(|_| records.phase.has_operation()) {
        Some(trial) => pass.report.hook_trial = try_hooks(pass, trial),
        None => pass.cancel(&Task::HookTrial),
    }
    if records.state.hooks_changed {
        pass.report.is_in_sync = false;
        put_back(pass);
    }
}

/// Runs the scripts on a node that stays. Nodes that are yet to start meet them in the health job.
fn try_hooks(pass: &mut Pass, trial: &HookTrial) -> Standing {
    let (records, observed) = (pass.records, pass.observed);
    if let Some(failure) = pass.failure(&Task::HookTrial) {
        return Standing::Failed(failure.error.clone());
    }
    if observed.completed.get(&Task::HookTrial).is_some_and(|done| *done >= trial.generation) {
        return Standing::done();
    }
    if pass.is_busy(&Task::HookTrial) {
        return Standing::working();
    }
    let Some(view) = pass.poll(Needs::STATES) else { return Standing::Unknown };
    let state = |node: &Node| view.states.nodes.get(&node.name);
    let stays = |node: &&Node| {
        (node.role, node.phase) == (NodeRole::Compute, Phase::Serving)
            && trial.templates.contains(&node.template)
            && !node.retired
            && !matches!(observed.of(node).agent, AgentFact::Silent | AgentFact::Dead)
            && state(node).is_some_and(|state| state.is_registered())
    };
    let candidates = records.nodes.iter().filter(stays);
    let Some(node) = candidates.min_by_key(|node| !state(node).is_some_and(|it| it.is_idle()))
    else {
        return Standing::done();
    };
    pass.start(Task::HookTrial, Action::TryHooks { node: node.clone(), trial: trial.clone() });
    Standing::working()
}

/// Puts back the nodes and jobs that the old scripts took out, once no node has those any more.
fn put_back(pass: &mut Pass) {
    let release = SlurmChange::ReleaseHeld("launch failed requeued held".into());
    if pass.has_taken(&release) {
        pass.state().hooks_changed = false;
    } else if !pass.records.needs_restart()
        && super::files::is_everywhere(pass, Part::Slurm)
        && let Some(view) = pass.poll(Needs::STATES)
    {
        let blamed = view.states.nodes.iter().filter(|(_, state)| state.is_drained_by_a_hook());
        pass.change_slurm(SlurmChange::Undrain(blamed.map(|(name, _)| name.clone()).collect()));
        pass.change_slurm(release);
    }
}
