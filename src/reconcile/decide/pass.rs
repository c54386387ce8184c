//! What the rules share: their inputs, and the decision that they build up.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::clock::{self, Time};
use crate::error::Error;
use crate::reconcile::action::{Action, Needs, Query, Running, SlurmView, Task};
use crate::reconcile::decision::{Changes, Decision};
use crate::reconcile::observed::{AgentFact, Failure, Observed};
use crate::reconcile::phase::{Transition, next_phase};
use crate::reconcile::records::Records;
use crate::reconcile::render::Part;
use crate::reconcile::report::Report;
use crate::reconcile::state::ClusterState;
use crate::slurm::SlurmChange;
use crate::store::events::NewEvent;
use crate::store::nodes::{Model as Node, NodeRole, Phase};

/// How often everything is looked at although nothing is known to have happened.
pub const RESYNC: Duration = Duration::from_secs(60);
/// A node that has not answered for this long holds up nobody.
pub const SILENCE: Duration = Duration::from_secs(5);
/// Slurm shows some changes only at its next tick, so none is repeated sooner than this.
const REPEAT_PAUSE: Duration = Duration::from_secs(1);

pub struct Pass<'a> {
    pub records: &'a Records,
    pub observed: &'a Observed,
    pub running: &'a Running,
    pub now: Time,
    pub changes: Changes,
    pub report: Report,
    /// The phases that this pass has given nodes, by id.
    phases: BTreeMap<&'a str, Phase>,
    actions: BTreeMap<Task, Action>,
    cancellations: Vec<Task>,
    wake_time: Time,
    slurm_changes: Vec<SlurmChange>,
    /// What rules have asked to read of Slurm, and how often.
    slurm_read: Option<(Needs, Duration)>,
    lacks_view: bool,
}

impl<'a> Pass<'a> {
    pub fn new(
        records: &'a Records,
        observed: &'a Observed,
        running: &'a Running,
        now: Time,
    ) -> Self {
        Self {
            records,
            observed,
            running,
            now,
            changes: Changes { events: observed.events.clone(), ..Changes::default() },
            report: Report { is_in_sync: true, are_users_in_sync: true, ..Report::default() },
            phases: BTreeMap::new(),
            actions: BTreeMap::new(),
            cancellations: Vec::new(),
            wake_time: clock::after(now, RESYNC),
            slurm_changes: Vec::new(),
            slurm_read: None,
            lacks_view: false,
        }
    }

    pub fn finish(&mut self) -> Decision {
        let mut changes = std::mem::take(&mut self.changes);
        changes.state.take_if(|state| *state == self.records.state);
        changes.phases = self.phases.iter().map(|(id, phase)| (id.to_string(), *phase)).collect();
        Decision {
            changes,
            actions: std::mem::take(&mut self.actions).into_iter().collect(),
            cancellations: std::mem::take(&mut self.cancellations),
            wake_time: self.wake_time,
            report: std::mem::take(&mut self.report),
        }
    }

    // Changing records.

    /// The cluster's state as it will be stored.
    pub fn state(&mut self) -> &mut ClusterState {
        self.changes.state.get_or_insert_with(|| self.records.state.clone())
    }

    /// Moves the node on, and says whether it did. A node moves at most once in a pass.
    pub fn transition(&mut self, node: &'a Node, transition: Transition) -> bool {
        let next = next_phase(node.phase, transition).filter(|_| !self.has_moved(node));
        next.map(|phase| self.phases.insert(&node.id, phase)).is_some()
    }

    pub fn has_moved(&self, node: &Node) -> bool {
        self.phases.contains_key(node.id.as_str())
    }

    /// Whether the decision changes any node's record, which outdates what was counted from them.
    pub fn has_moved_any(&self) -> bool {
        !self.phases.is_empty() || !self.changes.releases.is_empty()
    }

    pub fn note(&mut self, kind: &'static str, subject: &str, reason: &str) {
        self.changes.events.push(NewEvent::automatic(kind, subject, reason));
    }

    // Time.

    /// Says whether `time` has come. If not, there will be a pass then.
    pub fn is_due(&mut self, time: Time) -> bool {
        if time > self.now {
            self.wake_time = self.wake_time.min(time);
        }
        time <= self.now
    }

    pub fn has_passed(&mut self, duration: Duration, since: Time) -> bool {
        self.is_due(clock::after(since, duration))
    }

    // Actions.

    pub fn is_busy(&self, task: &Task) -> bool {
        self.running.contains_key(task) || self.actions.contains_key(task)
    }

    pub fn failure(&self, task: &Task) -> Option<&'a Failure> {
        self.observed.failures.get(task)
    }

    /// Says whether the task has not failed, or has waited out its back-off. The waits double from
    /// a quarter of a unit up to eight units.
    pub fn may_try(&mut self, task: &Task) -> bool {
        self.failure(task).is_none_or(|failure| {
            let wait = self.observed.back_off_unit * (1 << (failure.tries - 1).min(5)) / 4;
            self.has_passed(wait, failure.time)
        })
    }

    /// Starts the action, unless its task is busy or backing off.
    pub fn start(&mut self, task: Task, action: Action) {
        if !self.is_busy(&task) && self.may_try(&task) {
            self.actions.insert(task, action);
        }
    }

    /// Fails the node's task, with an error that quotes its logs.
    pub fn fail_boot(&mut self, node: &Node, error: Error) {
        self.start(Task::Node(node.id.clone()), Action::Diagnose { node: node.clone(), error });
    }

    pub fn cancel(&mut self, task: &Task) {
        if self.running.contains_key(task) {
            self.cancellations.push(task.clone());
        }
    }

    /// Passes the task's failure on to the steps that wait for it.
    pub fn report_failure(&mut self, task: &Task) {
        match self.failure(task).map(|failure| &failure.error) {
            Some(error) if error.is_transient() => self.report.outage = Some(error.to_string()),
            Some(error) => self.report.refusal = Some(error.clone()),
            None => {}
        }
    }

    // Files.

    /// Whether the node has this part of its files, or is too silent or broken to be waited for.
    pub fn has_files(&mut self, node: &Node, part: Part) -> bool {
        let (facts, task) = (self.observed.of(node), Task::Files(node.id.clone()));
        self.observed.rendering.is_held(part, node, &facts.files)
            || matches!(facts.agent, AgentFact::Silent | AgentFact::Dead)
            || self.failure(&task).is_some_and(|failure| failure.tries > 2)
            || self.running.get(&task).is_some_and(|write| self.has_passed(SILENCE, write.time))
    }

    /// Whether slurmctld would read the present settings if it restarted now.
    pub fn controller_has_files(&self) -> bool {
        self.records.controller().is_some_and(|node| {
            let held = &self.observed.of(node).files;
            self.observed.rendering.is_held(Part::Slurm, node, held)
        })
    }

    // Slurm.

    /// The controller, if Slurm's commands can be expected to work there.
    pub fn controller(&self) -> Option<&'a Node> {
        let is_up = |node: &&Node| {
            node.phase == Phase::Serving && self.observed.of(node).agent != AgentFact::Dead
        };
        self.records.controller().filter(is_up).filter(|_| self.records.state.loaded.is_some())
    }

    /// The view of Slurm, if one has just been read. A pass that asks makes sure that another is
    /// read: at once if anything may have changed Slurm, and otherwise after `pace`.
    pub fn view(&mut self, needs: Needs, pace: Duration) -> Option<&'a SlurmView> {
        let (asked, quickest) = self.slurm_read.unwrap_or((needs, pace));
        self.slurm_read = Some((asked.and(needs), quickest.min(pace)));
        let view = self.view_if_read().filter(|view| view.needs.covers(needs));
        self.lacks_view |= view.is_none();
        view
    }

    /// The same, for a rule that waits for something in Slurm. Most waits are short, so polling is
    /// quick at first, and then ever slower.
    pub fn poll(&mut self, needs: Needs) -> Option<&'a SlurmView> {
        let slowest = Duration::from_secs(if self.records.phase.has_operation() { 1 } else { 5 });
        let quiet = clock::between(self.observed.slurm.change_time, self.now);
        let last_read = self.observed.slurm.last_read.map_or(0, |(time, _)| time);
        // The pace is fixed at the last read, or the deadline would recede as time passed.
        let quiet = quiet.saturating_sub(clock::between(last_read, self.now));
        self.view(needs, (quiet / 10).clamp(Duration::from_millis(2), slowest))
    }

    /// The view of Slurm, for a rule that has no reason of its own to have one read.
    pub fn view_if_read(&self) -> Option<&'a SlurmView> {
        self.controller().and(self.observed.slurm.view.as_ref())
    }

    /// Asks Slurm for a change, unless it was only just made, or was refused and is backing off.
    pub fn change_slurm(&mut self, change: SlurmChange) {
        if change.is_empty() {
            return;
        }
        let (last_batch, time) = &self.observed.slurm.last_batch;
        if last_batch.contains(&change) && !self.has_passed(REPEAT_PAUSE, *time) {
            self.report.is_in_sync = false;
            self.view(Needs::STATES, REPEAT_PAUSE);
        } else if self.may_try(&Task::Change(change.clone())) {
            self.slurm_changes.push(change);
        }
    }

    /// Whether Slurm has just taken this change.
    pub fn has_taken(&self, change: &SlurmChange) -> bool {
        self.observed.slurm.done.contains(change)
    }

    /// Starts the changes that the rules have asked for, or else the read.
    pub fn schedule_slurm(&mut self) {
        let slurm = &self.observed.slurm;
        if self.controller().is_none() {
            self.cancel(&Task::Slurm);
            self.report.is_in_sync = false;
            return;
        }
        if let Some(failure) = self.failure(&Task::Slurm) {
            // Commands also fail on a broken `slurm.conf`, which a write under way is about to replace.
            if self.controller_has_files() && failure.tries > 1 {
                self.report_failure(&Task::Slurm);
            }
            // Without a view no wait can end, so even a step that ignores refusals must time out.
            self.report.outage = Some(failure.error.to_string());
            self.report.is_in_sync = false;
        }
        let (needs, pace) = self.slurm_read.unwrap_or((Needs::STATES, RESYNC));
        let is_outdated = slurm.last_read.is_none_or(|(_, read)| {
            !read.covers(needs) || (slurm.is_stale && self.slurm_read.is_some())
        });
        if !self.slurm_changes.is_empty() {
            self.report.is_in_sync = false;
            let action = Action::ChangeSlurm(std::mem::take(&mut self.slurm_changes));
            return self.start(Task::Slurm, action);
        }
        if let Some(started) = self.running.get(&Task::Slurm) {
            let is_changing = matches!(*started.action, Action::ChangeSlurm(_));
            self.report.is_in_sync &= !is_changing && !self.lacks_view;
            return;
        }
        self.report.is_in_sync &= !(self.lacks_view && is_outdated);
        if self.slurm_read.is_none() && !self.records.phase.is_in_service() {
            return;
        }
        if is_outdated || slurm.last_read.is_some_and(|(time, _)| self.has_passed(pace, time)) {
            let answers = |node: &&Node| {
                let agent = &self.observed.of(node).agent;
                node.role == NodeRole::Login
                    && node.phase.is_up()
                    && !matches!(agent, AgentFact::Silent | AgentFact::Dead)
            };
            let logins = self.records.nodes.iter().filter(answers).cloned().collect();
            self.start(Task::Slurm, Action::ReadSlurm(Query { needs, logins }));
        }
    }
}

pub fn names<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Vec<String> {
    nodes.into_iter().map(|node| node.name.clone()).collect()
}
