//! The health check that new static nodes pass before users can reach them.

use std::time::Duration;

use super::pass::Pass;
use super::{back_off, health_checks, maintenance};
use crate::error::Kind;
use crate::reconcile::action::{Action, Needs, Task};
use crate::reconcile::observed::{AgentFact, PassedCheck};
use crate::reconcile::phase::{ClusterPhase, Transition};
use crate::reconcile::render::Part;
use crate::reconcile::report::Standing;
use crate::reconcile::target::{Group, Stage, Target};
use crate::store::nodes::{Model as Node, NodeRole, Phase};
use crate::words::{count, some_of};

/// How long a node may stay busy after its health job. An epilog may do real work.
const IDLE_WITHIN: Duration = Duration::from_secs(300);

/// A check would wait until its time limit for a node that has died, or an old one that has frozen.
pub fn cancel_if_outdated(pass: &mut Pass, group: &Group) {
    let task = Task::HealthCheck(group.clone());
    if let Some(Action::Check { by_job, directly, .. }) =
        pass.running.get(&task).map(|it| &*it.action)
    {
        let is_gone = |node: &Node| {
            pass.observed.nodes.get(&node.id).is_none_or(|it| {
                !it.phase.is_up() || (it.phase, &it.agent) == (Phase::Serving, &AgentFact::Silent)
            })
        };
        if by_job.iter().chain(directly).any(is_gone) || pass.controller().is_none() {
            pass.cancel(&task);
        }
    }
}

/// Tells the health step which compute nodes were checked without a job, and why.
pub fn report_direct_checks(pass: &mut Pass) {
    for node in pass.records.nodes.iter().filter(|node| node.role == NodeRole::Compute) {
        let why = pass.observed.of(node).check.as_ref().and_then(|it| it.why_no_job.clone());
        pass.report.direct_checks.extend(why.map(|why| (node.id.clone(), why)));
    }
}

/// Checks the `joined` nodes and admits them. Returns `None` once there is nothing left to check.
pub fn check<'a>(pass: &mut Pass<'a>, target: &Target, joined: &[&'a Node]) -> Option<Standing> {
    let observed = pass.observed;
    let mut unchecked =
        Vec::from_iter(joined.iter().copied().filter(|it| observed.of(it).check.is_none()));
    if (&target.group, target.stage) == (&Group::Login, Stage::Check) {
        // The health step checks the old login nodes too, but a dead one must not stop the update
        // that would replace it.
        let is_due = |node: &&Node| {
            let facts = observed.of(node);
            node.phase == Phase::Serving
                && !matches!(facts.agent, AgentFact::Silent | AgentFact::Dead)
                && facts.check.as_ref().is_none_or(|check| check.generation < target.generation)
        };
        unchecked.extend(target.group.members(&pass.records.nodes).into_iter().filter(is_due));
    }
    if !unchecked.is_empty() {
        start(pass, &target.group, &unchecked);
        return Some(Standing::Working(match target.group {
            Group::Nodeset(_) => {
                let facts = unchecked.iter().map(|node| observed.of(node));
                let why = facts.filter(|it| it.had_health_job).find_map(|it| it.progress.as_ref());
                let why = why.map(|why| format!("; {why}")).unwrap_or_default();
                format!("running a job on {}{why}", count(unchecked.len(), "node"))
            }
            _ => String::new(),
        }));
    }
    if joined.is_empty() {
        return None;
    }
    let busy = Vec::from_iter(joined.iter().filter(|node| {
        observed.of(node).check.as_ref().is_some_and(|check| !has_ended_well(pass, node, check))
    }));
    if joined.iter().any(|node| !health_checks::may_join(pass, node)) {
        return Some(Standing::Working("running the health checks' scripts".into()));
    }
    if busy.is_empty() && joined.iter().all(|node| maintenance::is_reserved(pass, node)) {
        admit(pass, target, joined);
    }
    let job_end =
        busy.first().and_then(|node| observed.of(node).check.as_ref()).map(|check| check.time);
    Some(Standing::Working(
        match job_end.is_some_and(|end| pass.has_passed(Duration::from_secs(1), end)) {
            true => {
                format!("waiting for the job to end on {}", some_of(busy.iter().map(|it| &it.name)))
            }
            false => String::new(),
        },
    ))
}

fn start(pass: &mut Pass, group: &Group, nodes: &[&Node]) {
    let (records, observed) = (pass.records, pass.observed);
    let task = Task::HealthCheck(group.clone());
    // The job must meet the present prolog, and a drain that is to come back must come first.
    let is_ready = |pass: &mut Pass, node: &Node| {
        pass.has_files(node, Part::Slurm) && !records.state.node_orders.contains_key(&node.name)
    };
    if pass.controller().is_none()
        || records.needs_restart()
        || !nodes.iter().all(|node| is_ready(pass, node))
    {
        return;
    }
    let state = |node: &Node| observed.of(node).last_slurm_state.as_ref();
    let lacks_state = |node: &&Node| node.role == NodeRole::Compute && state(node).is_none();
    let follows_drain = |node: &&Node| records.state.vacancies.contains_key(&node.name);
    let needs_view = nodes.iter().any(lacks_state) || nodes.iter().any(follows_drain);
    if needs_view && !pass.is_busy(&task) && pass.poll(Needs::STATES).is_none() {
        return;
    }
    // No job can run on a node that an operator has closed or reserved.
    let takes_job = |node: &Node| {
        state(node).is_some_and(|it| !it.is_closed_by_operator() && !it.is_reserved())
    };
    let (by_job, directly): (Vec<Node>, _) = nodes.iter().copied().cloned().partition(takes_job);
    let cancels_old_job = by_job.iter().any(|node| {
        observed.of(node).had_health_job || state(node).is_some_and(|state| state.has_jobs())
    });
    pass.start(task, Action::Check { by_job, directly, cancels_old_job });
}

/// A failing epilog drains its node only after the job has returned, so the node must be seen idle.
fn has_ended_well(pass: &mut Pass, node: &Node, check: &PassedCheck) -> bool {
    if check.why_no_job.is_some() {
        return true;
    }
    let Some(view) = pass.poll(Needs::STATES).filter(|view| view.begin_time >= check.time) else {
        return false;
    };
    let error = match view.states.nodes.get(&node.name) {
        Some(state) if state.is_idle() || state.is_closed_by_operator() => return true,
        Some(state) if state.is_refused() && !state.has_own_reason() => Kind::Precondition.because(
            format!("Slurm took it out of service after the health job: {}", state.reason),
        ),
        _ if pass.has_passed(IDLE_WITHIN, check.time) => {
            Kind::Deadline.because(format!("it is not idle {IDLE_WITHIN:?} after the health job"))
        }
        _ => return false,
    };
    pass.fail_boot(node, error);
    false
}

fn admit<'a>(pass: &mut Pass<'a>, target: &Target, nodes: &[&'a Node]) {
    for node in nodes {
        if pass.transition(node, Transition::Admit) && pass.records.phase == ClusterPhase::Ready {
            pass.note("add_node", &node.name, "to make up for a node that is gone or going");
        }
    }
    back_off::forget(pass, &target.group.to_string());
}
