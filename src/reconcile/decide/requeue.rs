//! Batch jobs that lost a node. Slurm holds them back for two minutes, and Muster ends that wait
//! as soon as it is safe.

use std::time::Duration;

use super::pass::Pass;
use crate::clock;
use crate::reconcile::action::Needs;
use crate::reconcile::state::Requeue;
use crate::slurm::{QueuedJob, SlurmChange};

/// Slurm's own delay. A job that has not left its nodes by then gains nothing from Muster.
const SLURMS_DELAY: Duration = Duration::from_secs(120);

/// Call this before Slurm is told that the jobs' nodes are gone, since Slurm then forgets which they were.
pub fn record(pass: &mut Pass, jobs: &[String]) {
    for id in jobs {
        if pass.records.state.requeues.get(id).is_none_or(|known| known.safe_time.is_some()) {
            let requeue = Requeue { lost_time: pass.now, safe_time: None };
            pass.state().requeues.insert(id.clone(), requeue);
        }
    }
}

pub fn decide(pass: &mut Pass) {
    let mut safe = Vec::new();
    for (id, requeue) in &pass.records.state.requeues {
        match requeue.safe_time {
            Some(time) if pass.is_due(time) => safe.push(id.clone()),
            Some(_) => {}
            None if pass.has_passed(SLURMS_DELAY, requeue.lost_time) => {
                pass.state().requeues.remove(id);
            }
            None => {
                // Slurm sets the delay, and sends no new kill order, once the job has left its nodes.
                // A waiting array's tasks are not listed under their own ids, so absent means waiting.
                let Some(view) = pass.poll(Needs::LOAD) else { continue };
                let jobs = &view.load.jobs;
                if !jobs.iter().any(|job| job.id == *id && !job.is_pending()) {
                    let safe_time = Some(clock::after(pass.now, latest_kill(jobs)));
                    pass.state().requeues.insert(id.clone(), Requeue { safe_time, ..*requeue });
                }
            }
        }
    }
    let is_cleared = |id: &String| pass.has_taken(&SlurmChange::ClearRequeueDelay(id.clone()));
    let (cleared, due): (Vec<_>, Vec<_>) = safe.into_iter().partition(is_cleared);
    for id in cleared {
        pass.state().requeues.remove(&id);
    }
    due.into_iter().for_each(|id| pass.change_slurm(SlurmChange::ClearRequeueDelay(id)));
}

/// By default slurmctld tries for up to 12 seconds to tell a dead node to kill a job. The order names
/// no run, so a node that is back by then would kill the next one. For a job wider than Slurm's tree,
/// slurmctld spends that long on the head of a branch before it tries the rest.
fn latest_kill(queue: &[QueuedJob]) -> Duration {
    const TREE_WIDTH: u32 = 16;
    // Any job counts, since a waiting array's tasks are not listed under their own ids.
    let is_wide = queue.iter().any(|job| job.fewest_nodes > TREE_WIDTH);
    Duration::from_secs(if is_wide { 30 } else { 15 })
}
