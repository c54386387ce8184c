//! Taking surplus nodes away without ending a job.
//!
//! A node is first recorded as `Draining`, and `drains` closes it in Slurm. It is removed only when
//! one view shows it both closed and without work. If it dies meanwhile, see `heal::on_death`.

use super::pass::{Pass, names};
use super::reservations;
use crate::reconcile::action::{Needs, SlurmView};
use crate::reconcile::phase::{ClusterPhase, Transition};
use crate::reconcile::report::Standing;
use crate::reconcile::state::Vacancy;
use crate::reconcile::target::{Stage, Target};
use crate::store::nodes::{Model as Node, NodeRole, Phase};
use crate::words::some_of;

/// Closes the surplus nodes, and waits for the jobs on those that may not outlast the operation.
pub fn drain<'a>(pass: &mut Pass<'a>, target: &Target, members: &[&'a Node]) -> Standing {
    let (view, going) = match close_surplus(pass, target, members) {
        Ok(closed) => closed,
        Err(standing) => return standing,
    };
    let tolerated = target.may_linger(&going, &pass.records.state.templates);
    await_jobs(view, &going, tolerated).unwrap_or(Standing::Done { lingering: names(going) })
}

/// Closes the surplus nodes, and removes those that are idle.
pub fn remove<'a>(pass: &mut Pass<'a>, target: &Target, members: &[&'a Node]) -> Standing {
    let records = pass.records;
    let is_leaving =
        records.nodes.iter().any(|node| target.group.holds(node) && node.phase.is_leaving());
    if target.missing(members) > 0 {
        // The fleet is full, and `make_room` takes the old nodes one at a time.
        return Standing::Done { lingering: names(target.outdated(members)) };
    }
    let (view, going) = match close_surplus(pass, target, members) {
        Ok(closed) => closed,
        Err(_) if is_leaving => return Standing::working(),
        Err(standing) => return standing,
    };
    let (idle, staying): (Vec<_>, Vec<_>) =
        going.into_iter().partition(|node| is_idle(view, node) && !is_spared(view, target, node));
    idle.iter().for_each(|node| take_away(pass, node));
    match is_leaving || !idle.is_empty() {
        true => Standing::working(),
        false => Standing::Done { lingering: names(staying) },
    }
}

/// Removes one of the `outdated` nodes, so that its successor fits.
pub fn make_room<'a>(pass: &mut Pass<'a>, target: &Target, outdated: &[&'a Node]) -> Standing {
    let Some(view) = pass.poll(Needs::LOAD) else { return Standing::Unknown };
    let may_go = |node: &&&Node| {
        node.phase != Phase::Restarting
            && (node.phase == Phase::Down || !view.load.is_on(node))
            && !is_spared(view, target, node)
    };
    let candidates = outdated.iter().filter(may_go);
    if let Some(node) = candidates.min_by_key(|node| node.phase == Phase::Serving) {
        if is_idle(view, node) {
            take_away(pass, node);
            // A flex-start group is not filled up to its count, so the successor is noted as due.
            if target.is_flex_start() {
                pass.state().vacancies.insert(node.name.clone(), Vacancy::left_by(node));
            }
        }
        pass.transition(node, Transition::Drain);
        return Standing::working();
    }
    // All are closed, so that whichever falls idle first stays so.
    if !close(pass, view, outdated) {
        return Standing::working();
    }
    // The step need not wait if all may be replaced in the background.
    let must_wait = target.stage == Stage::Start
        && (target.is_canary
            || target.may_linger(outdated, &pass.records.state.templates) < outdated.len());
    let waiting = must_wait.then(|| await_jobs(view, outdated, outdated.len() - 1)).flatten();
    waiting.unwrap_or_else(Standing::done)
}

/// Returns the surplus nodes once they are all closed. Idle nodes are chosen first.
fn close_surplus<'a>(
    pass: &mut Pass<'a>,
    target: &Target,
    members: &[&'a Node],
) -> Result<(&'a SlurmView, Vec<&'a Node>), Standing> {
    if target.surplus(members, |_| false).is_empty() {
        return Err(Standing::done());
    }
    let view = pass.poll(Needs::LOAD).ok_or(Standing::Unknown)?;
    let going = target.surplus(members, |node| view.load.is_on(node));
    if close(pass, view, &going) { Ok((view, going)) } else { Err(Standing::working()) }
}

/// Starts the drains that are missing, and says whether the view shows all of them in effect.
fn close<'a>(pass: &mut Pass<'a>, view: &SlurmView, nodes: &[&'a Node]) -> bool {
    let is_open = |node: &&&Node| match node.phase {
        Phase::Serving => true,
        Phase::Draining => node.role == NodeRole::Compute && !is_closed(view, node),
        _ => false,
    };
    let open = Vec::from_iter(nodes.iter().filter(is_open));
    open.iter().for_each(|node| _ = pass.transition(node, Transition::Drain));
    open.is_empty()
}

fn is_closed(view: &SlurmView, node: &Node) -> bool {
    match node.role {
        NodeRole::Compute => view.states.nodes.get(&node.name).is_none_or(|it| it.is_drained()),
        _ => view.closed_logins.contains(&node.id),
    }
}

fn is_idle(view: &SlurmView, node: &Node) -> bool {
    match node.phase {
        Phase::Down => true,
        Phase::Draining => is_closed(view, node) && !view.load.is_on(node),
        _ => false,
    }
}

/// A successor would not have the drain, so a node that an operator drained waits to be resumed.
fn is_spared(view: &SlurmView, target: &Target, node: &Node) -> bool {
    view.states.nodes.get(&node.name).is_some_and(|state| state.is_drained_by_others())
        && !node.retired
        && !target.is_current(node)
        && target.count > 0
}

fn take_away<'a>(pass: &mut Pass<'a>, node: &'a Node) {
    if !pass.transition(node, Transition::Remove) || node.dynamic {
        return;
    }
    reservations::record_if_replaced(pass, node);
    if pass.records.phase == ClusterPhase::Ready {
        pass.note("remove_node", &node.name, "it was to go, and is idle");
    }
}

/// Names the jobs that must end for at most `tolerated` of the nodes to be busy, if any must.
fn await_jobs(view: &SlurmView, nodes: &[&Node], tolerated: usize) -> Option<Standing> {
    let (busy, jobs) = view.load.in_the_way(nodes, tolerated);
    (!busy.is_empty())
        .then(|| Standing::AwaitsJobs { jobs, place: format!("on {}", some_of(busy)) })
}
