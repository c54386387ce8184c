//! Counting failures, so that retries slow down and health can say what keeps failing.

use std::time::Duration;

use super::pass::Pass;
use crate::clock;
use crate::reconcile::action::Task;
use crate::reconcile::state::FailureRecord;

/// At this failure in a row the `give_up` event is raised, for those who watch for it. Trying goes on.
const PERSISTENT_AT: u32 = 5;
/// After this long without another failure, the count starts again.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);
/// Begins the subject of a record that only mirrors a task's failures.
const TASK: &str = "the task of ";

/// Counts a failure of a node or a group.
pub fn count_failure(pass: &mut Pass, subject: &str, reason: &str) {
    let now = pass.now;
    let earlier = pass.records.state.failures.get(subject);
    let tries = earlier.map_or(0, |record| record.tries) + 1;
    let is_persistent = tries >= PERSISTENT_AT;
    let record = FailureRecord { tries, last_time: now, reason: reason.into(), is_persistent };
    let counted = pass.state().failures.insert(subject.into(), record);
    if tries == PERSISTENT_AT && counted.is_some_and(|it| it.tries < tries) {
        pass.note("give_up", subject, &format!("it failed {tries} times; last: {reason}"));
    }
}

/// A node that works again keeps its count for a while, so that one which keeps dying slows down.
pub fn count_recovery(pass: &mut Pass, hostname: &str) {
    if pass.records.state.failures.get(hostname).is_some_and(|record| record.is_persistent) {
        pass.state().failures.entry(hostname.into()).and_modify(|it| it.is_persistent = false);
    }
}

pub fn forget(pass: &mut Pass, subject: &str) {
    if pass.records.state.failures.contains_key(subject) {
        pass.state().failures.remove(subject);
    }
}

/// The subject's failure, if its back-off is not over yet.
pub fn pending<'a>(pass: &mut Pass<'a>, subject: &str) -> Option<&'a FailureRecord> {
    let record = pass.records.state.failures.get(subject)?;
    (!pass.is_due(record.retry_time(pass.observed.back_off_unit))).then_some(record)
}

/// Forgets old failures, and stores those of tasks that keep failing, for health to show.
pub fn decide(pass: &mut Pass) {
    let (records, now) = (pass.records, pass.now);
    let failing = pass.observed.failures.iter().filter(|(_, it)| it.tries >= PERSISTENT_AT);
    let failing: Vec<_> =
        failing.filter_map(|(task, failure)| Some((subject_of(pass, task)?, failure))).collect();
    for (subject, record) in &records.state.failures {
        let is_over = match subject.starts_with(TASK) {
            true => !failing.iter().any(|(failing, _)| failing == subject),
            false => clock::between(record.last_time, now) > FORGOTTEN_AFTER,
        };
        // A failure that this very pass has counted stays.
        if is_over && pass.state().failures.get(subject) == Some(record) {
            pass.state().failures.remove(subject);
        }
    }
    for (subject, failure) in failing {
        if records.state.failures.get(&subject).is_none_or(|it| it.last_time < failure.time) {
            let (tries, last_time, reason) =
                (failure.tries, failure.time, failure.error.to_string());
            let record = FailureRecord { tries, last_time, reason, is_persistent: true };
            pass.state().failures.insert(subject, record);
        }
    }
}

fn subject_of(pass: &Pass, task: &Task) -> Option<String> {
    let name = |id: &String| Some(&pass.records.nodes.iter().find(|node| node.id == *id)?.name);
    let doing = match task {
        Task::Node(id) => format!("starting or stopping {}", name(id)?),
        Task::Files(id) => format!("writing the files of {}", name(id)?),
        Task::HealthCheck(group) => format!("checking the new nodes of {group}"),
        Task::CheckScripts(id) => format!("running the health checks of {}", name(id)?),
        Task::Slurm => "reading Slurm".into(),
        Task::Change(_) => "changing Slurm".into(),
        Task::Slurmctld => "restarting slurmctld".into(),
        Task::Accounting => "telling slurmdbd of users and accounts".into(),
        Task::Storage => "releasing storage".into(),
        // A step reports a trial, and health finds a lack of room by itself.
        Task::HookTrial | Task::Place(_) | Task::Wake(_) => return None,
    };
    Some(format!("{TASK}{doing}"))
}
