//! What the start and the end of each action mean for the facts.

use std::sync::Arc;

use super::{Boot, CheckResult, NodeFacts, Observed, PassedCheck, Restart};
use crate::clock::Time;
use crate::error::Result;
use crate::reconcile::action::{Action, Outcome, Task};
use crate::reconcile::records::Records;
use crate::reconcile::render::{Part, Rendering};
use crate::reconcile::state::AccountLevel;
use crate::slurm::SlurmChange;
use crate::store::nodes::NodeRole;

/// An action that has ended, with what it worked from.
pub struct Ended {
    pub task: Task,
    pub action: Arc<Action>,
    pub records: Arc<Records>,
    pub rendering: Arc<Rendering>,
    pub result: Result<Outcome>,
}

impl Observed {
    /// Forgets what an action is about to change, since it may fail or be cancelled halfway.
    pub fn begin(&mut self, action: &Action, now: Time) {
        match action {
            Action::WriteFiles { node, parts, .. } => {
                self.edit(node, |facts| facts.files.retain(|part, _| !parts.contains(part)));
            }
            Action::Check { by_job, directly, .. } => {
                for node in by_job {
                    self.edit(node, |it| (it.had_health_job, it.progress) = (true, None));
                }
                directly.iter().for_each(|node| self.edit(node, NodeFacts::restart_watch));
            }
            Action::TryHooks { node, .. } => self.edit(node, NodeFacts::restart_watch),
            Action::StartDaemon(node) => self.edit(node, |facts| facts.may_have_work = true),
            Action::Guard { node, .. } => self.edit(node, |facts| facts.is_guarded = None),
            Action::ReadSlurm(query) => {
                (self.slurm.last_read, self.slurm.is_stale) = (Some((now, query.needs)), false);
            }
            Action::SetLevel { user, .. } => drop(self.levels.remove(user)),
            _ => {}
        }
    }

    pub fn end(&mut self, ended: Ended, now: Time) {
        let Ended { task, action, records, rendering, result } = ended;
        let generation = records.state.generation;
        let has_succeeded = result.is_ok();
        match result {
            Ok(outcome) => {
                // The failures of one boot's stages add up, or a boot that always fails in its
                // second stage would never back off.
                if !matches!(*action, Action::Launch(_) | Action::Prepare { .. }) {
                    self.failures.remove(&task);
                }
                self.succeed(&task, &action, outcome, &records, &rendering, now);
            }
            Err(error) if error.kind == crate::error::Kind::Cancelled => {}
            Err(error) => self.note_failure(task, error, generation, now),
        }
        match &*action {
            Action::Launch(node) | Action::Prepare { node, .. } | Action::StartDaemon(node)
                if !has_succeeded =>
            {
                self.edit(node, NodeFacts::forget_boot);
            }
            Action::StartDaemon(node) | Action::RestartSlurmd { node, .. } => {
                self.edit(node, NodeFacts::ask_agent_again);
                self.slurm.touch(now);
                if node.role == NodeRole::Controller {
                    self.slurm.forget_slurmctld(now);
                    self.slurm.partitions = Some(rendering.partitions.clone());
                    self.failures.remove(&Task::Slurm);
                }
            }
            Action::RestartSlurmctld | Action::Reconfigure => {
                records.controller().inspect(|node| self.edit(node, NodeFacts::ask_agent_again));
                self.slurm.forget_slurmctld(now);
            }
            Action::ReadSlurm(_) | Action::ChangeSlurm(_) if !has_succeeded => {
                self.slurm.forget_slurmctld(now);
            }
            Action::WriteFiles { node, .. } if !has_succeeded => {
                self.edit(node, NodeFacts::restart_watch)
            }
            Action::Check { .. } | Action::Stop(_) => self.slurm.touch(now),
            _ => {}
        }
    }

    fn succeed(
        &mut self,
        task: &Task,
        action: &Action,
        outcome: Outcome,
        records: &Records,
        rendering: &Rendering,
        now: Time,
    ) {
        let generation = records.state.generation;
        let hold = |facts: &mut NodeFacts, node, parts: &[Part]| {
            facts.files.extend(parts.iter().map(|it| (*it, rendering.part(*it, node).clone())));
        };
        let reach = |stage| Some((records.layout_digest.clone(), stage));
        match (action, outcome) {
            (Action::Launch(node), Outcome::Launched { ssh_endpoint, release }) => {
                if node.role == NodeRole::Controller {
                    self.slurm_version = release;
                }
                self.edit(node, |it| {
                    (it.boot, it.ssh_endpoint, it.release) = (Boot::Launched, ssh_endpoint, release)
                });
            }
            (Action::Upgrade(node, stage), _) => {
                self.edit(node, |it| it.upgrade_stage = Some(*stage))
            }
            (Action::GiveAccounts(wanted), Outcome::Accounts(shown)) => {
                self.given_accounts = Some((wanted.clone(), shown));
            }
            (Action::Prepare { node, .. }, Outcome::Prepared { slurmd_start }) => {
                self.edit(node, |facts| {
                    (facts.boot, facts.slurmd_start) = (Boot::Prepared(now), slurmd_start);
                    hold(facts, node, &Part::ALL);
                });
            }
            (Action::StartDaemon(node), _) => self.edit(node, |it| it.boot = Boot::Started(now)),
            (Action::RestartSlurmd { node, start }, _) => {
                self.edit(node, |facts| {
                    facts.slurmd_start.clone_from(start);
                    if facts.phase.is_up() {
                        facts.boot = Boot::Started(now);
                    }
                });
            }
            (Action::Stop(node) | Action::Remove(node) | Action::StopSlurmctld(node), _) => {
                // A stop that ends after its node has moved on says nothing of the new phase.
                self.edit(node, |facts| facts.is_stopped = facts.phase == node.phase);
            }
            (Action::Guard { node, is_guarded }, _) => {
                self.edit(node, |facts| facts.is_guarded = Some(*is_guarded));
            }
            (Action::WriteFiles { node, parts, .. }, _) => {
                self.edit(node, |facts| hold(facts, node, parts));
                if node.role == NodeRole::Controller && self.is_slurm_unusable() {
                    self.failures.remove(&Task::Slurm);
                }
            }
            (Action::Check { by_job, directly, .. }, Outcome::Checked { why_no_job }) => {
                let closed = Some("an operator has closed or reserved the node".to_owned());
                for (nodes, why_no_job) in [(by_job, why_no_job), (directly, closed)] {
                    let check = Some(PassedCheck { time: now, generation, why_no_job });
                    nodes.iter().for_each(|node| self.edit(node, |it| it.check = check.clone()));
                }
            }
            (Action::RunChecks { node, checks, time, .. }, Outcome::Verdicts(failures)) => {
                let results =
                    failures.into_iter().map(|failure| CheckResult { time: *time, failure });
                let names = checks.iter().map(|check| check.name.clone());
                self.edit(node, |facts| facts.check_results.extend(names.zip(results)));
            }
            (_, Outcome::Read(view)) => self.see(*view, records),
            (Action::ChangeSlurm(changes), Outcome::Changed(results)) => {
                for (change, result) in changes.iter().zip(results) {
                    self.note_change(change, result, generation, now);
                }
                self.slurm.last_batch = (self.slurm.done.clone(), now);
                self.slurm.touch(now);
            }
            (Action::CheckSettings, _) => self.slurm.restart = reach(Restart::SettingsChecked),
            (Action::RestartSlurmctld, _) => self.slurm.restart = reach(Restart::Restarted),
            (Action::Reconfigure, _) => self.slurm.restart = reach(Restart::Reconfigured),
            (Action::Enrol(users), _) => {
                self.levels.extend(users.iter().map(|user| (user.clone(), AccountLevel::User)));
            }
            (Action::SetLevel { user, level }, _) => drop(self.levels.insert(user.clone(), *level)),
            _ => drop(self.completed.insert(task.clone(), generation)),
        }
    }

    fn note_change(
        &mut self,
        change: &SlurmChange,
        result: Result<()>,
        generation: u64,
        now: Time,
    ) {
        let task = Task::Change(change.clone());
        if let Err(error) = result {
            if change.is_about_a_partition() {
                self.slurm.partitions = None;
            }
            return self.note_failure(task, error, generation, now);
        }
        self.failures.remove(&task);
        self.slurm.done.push(change.clone());
        match (change, &mut self.slurm.partitions) {
            (SlurmChange::SetPartition { id, settings, .. }, Some(known)) => {
                known.entry(id.clone()).or_default().extend(settings.clone());
            }
            (SlurmChange::DeletePartition(id), Some(known)) => drop(known.remove(id)),
            (SlurmChange::Undrain(names), _) => {
                self.slurm.undrain_times.extend(names.iter().map(|name| (name.clone(), now)));
            }
            _ => {}
        }
    }
}
