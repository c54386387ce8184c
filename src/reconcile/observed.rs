//! What the reconciler has seen of a cluster. It is only in memory, and any of it may be unknown.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::action::{Action, CheckFailure, Needs, Outcome, SlurmView, Task};
use super::records::Records;
use super::render::{FileSet, HeldFiles, Part, Rendering};
use super::state::AccountLevel;
use super::target::Group;
use super::upgrade::UpgradeStage;
use crate::clock::{self, Time};
use crate::cluster::accounts::Accounts;
use crate::error::{Error, Result};
use crate::pb::agent::{DaemonStatus, StatusResponse};
use crate::placement::FailureLimit;
use crate::provider::Capabilities;
use crate::slurm::{NodeState, PartitionConf, SlurmChange, Version};
use crate::store::events::NewEvent;
use crate::store::nodes::{Model as Node, NodeRole, Phase};
use crate::store::windows::Window;

/// A task that has not been tried again for this long is no longer wanted.
const FAILURE_LIFETIME: Duration = Duration::from_secs(180);

pub struct Observed {
    pub provider: Capabilities,
    pub back_off_unit: Duration,
    /// By node id. Every recorded node has an entry.
    pub nodes: BTreeMap<String, NodeFacts>,
    pub fleet: FleetFacts,
    /// The files that nodes should hold, given the records and the nodes' addresses.
    pub rendering: Arc<Rendering>,
    pub slurm: SlurmFacts,
    pub failures: BTreeMap<Task, Failure>,
    /// Events that were seen and have yet to be stored.
    pub events: Vec<NewEvent>,
    /// The generation at which each of these tasks last succeeded.
    pub completed: BTreeMap<Task, u64>,
    /// The levels that this server has given users in slurmdbd.
    pub levels: BTreeMap<String, AccountLevel>,
    /// The accounts that this server has last given slurmdbd, and how it then showed them.
    pub given_accounts: Option<(Accounts, Accounts)>,
    pub slurm_version: Option<Version>,
    pub has_seen_records: bool,
}

#[derive(Default)]
pub struct NodeFacts {
    /// The recorded phase that the other facts belong to, and when it was first seen.
    pub phase: Phase,
    pub phase_time: Time,
    pub agent: AgentFact,
    /// Rises when earlier answers of the agent no longer count, which restarts the node's watch.
    pub incarnation: u64,
    pub boot: Boot,
    /// Whether this server or an earlier one may have started the daemon that lets work in.
    pub may_have_work: bool,
    /// What a launch or a health check that is slow last said that it waits for.
    pub progress: Option<String>,
    pub ssh_endpoint: Option<String>,
    /// The release of Slurm that the node has, if it was asked at its launch.
    pub release: Option<Version>,
    /// The last stage of an upgrade that this controller has been through.
    pub upgrade_stage: Option<UpgradeStage>,
    /// When this dynamic node's slurmd had started, the last time that Slurm ignored its report.
    pub slurmd_start: Option<String>,
    pub files: HeldFiles,
    pub check: Option<PassedCheck>,
    /// The last result of each health check since the node booted, by name.
    pub check_results: BTreeMap<String, CheckResult>,
    /// Whether a health job of this server may have been left on the node.
    pub had_health_job: bool,
    /// Whether the node was stopped, or removed, in its present phase.
    pub is_stopped: bool,
    pub is_guarded: Option<bool>,
    /// The node's state in the last view of Slurm. Nothing is destroyed on the strength of this.
    pub last_slurm_state: Option<NodeState>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum AgentFact {
    /// The agent has not been asked yet.
    #[default]
    Unknown,
    /// `log` is the end of the log of a daemon that the agent has given up restarting.
    Answers {
        status: StatusResponse,
        log: String,
    },
    /// The agent does not answer, and the provider cannot say that the node is dead.
    Silent,
    Dead,
}

/// How far this server has taken a node's boot. Each stage may be repeated after a crash.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Boot {
    #[default]
    NotLaunched,
    Launched,
    Prepared(Time),
    Started(Time),
}

#[derive(Debug, Clone)]
pub struct PassedCheck {
    pub time: Time,
    pub generation: u64,
    /// Why the node was checked through its agent. Absent if it ran a job.
    pub why_no_job: Option<String>,
}

#[derive(Debug, Clone)]
pub struct CheckResult {
    pub time: Time,
    pub failure: Option<CheckFailure>,
}

/// What placement says about the cluster's hosts, holds and missing nodes.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct FleetFacts {
    /// The hosts of the cluster's nodes that take no new nodes.
    pub closed_hosts: BTreeMap<String, HostClosure>,
    /// The hosts of the cluster's nodes on which evicted nodes of any cluster may still run.
    pub evicting_hosts: BTreeSet<String>,
    /// Why each of the cluster's evicted holds was evicted, by id.
    pub evicted: BTreeMap<String, String>,
    /// By id, the nodes that are on fenced hardware, each with a sentence that says so.
    pub fenced: BTreeMap<String, String>,
    /// The maintenance windows of the hosts of the cluster's nodes.
    pub windows: Vec<Window>,
    pub failure_limit: FailureLimit,
    /// Of the hosts of nodes whose health checks fail, those that the limit allows to be fenced.
    pub fenceable_hosts: BTreeSet<String>,
    pub hosts_with_fenceable_devices: BTreeSet<String>,
    /// For each group that lacks static nodes.
    pub room: BTreeMap<Group, Room>,
    /// For each nodeset that has sleeping dynamic nodes.
    pub dynamic_room: BTreeMap<String, Room>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostClosure {
    /// Its nodes are to leave as they fall idle.
    Cordoned,
    /// It is disabled, lost or refusing. Its nodes stay for as long as they live.
    Unusable,
    /// The provider no longer has it. The same holds for its nodes.
    Gone,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Room {
    /// How many of the missing nodes would fit now.
    pub fitting: usize,
    /// Why the rest would not.
    pub refusal: String,
    pub fits_without_outdated: bool,
    /// Whether all would fit if every other cluster and caller left.
    pub fits_alone: bool,
}

#[derive(Default)]
pub struct SlurmFacts {
    /// A read that has just ended. It is dropped once a pass has acted on it.
    pub view: Option<SlurmView>,
    /// Changes that Slurm has just taken. They are dropped in the same way.
    pub done: Vec<SlurmChange>,
    /// When the last read began, and what it included. Absent if slurmctld has started since.
    pub last_read: Option<(Time, Needs)>,
    /// Whether anything has happened since the last read began that may have changed Slurm.
    pub is_stale: bool,
    /// When that last happened. Polling slows down as this recedes.
    pub change_time: Time,
    /// The last batch of changes, and when it ended.
    pub last_batch: (Vec<SlurmChange>, Time),
    /// The partitions' settings as Muster last gave them. Absent if that is not known.
    pub partitions: Option<BTreeMap<String, PartitionConf>>,
    /// When each node was last undrained, by hostname.
    pub undrain_times: BTreeMap<String, Time>,
    /// How far slurmctld's restart for the layout with this digest has come.
    pub restart: Option<(String, Restart)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Restart {
    SettingsChecked,
    Restarted,
    Reconfigured,
}

#[derive(Debug, Clone)]
pub struct Failure {
    pub error: Error,
    /// How many times in a row the task has failed.
    pub tries: u32,
    pub time: Time,
    /// The generation of the records that the task worked from.
    pub generation: u64,
}

/// An action that has ended, with what it worked from.
pub struct Ended {
    pub task: Task,
    pub action: Arc<Action>,
    pub records: Arc<Records>,
    pub rendering: Arc<Rendering>,
    pub result: Result<Outcome>,
}

impl NodeFacts {
    pub fn daemon(&self, name: &str) -> Option<&DaemonStatus> {
        let AgentFact::Answers { status, .. } = &self.agent else { return None };
        status.daemons.iter().find(|daemon| daemon.name == name)
    }

    /// Whether the node's agent should be running, and so is worth watching.
    pub fn expects_agent(&self) -> bool {
        match self.phase {
            Phase::Placed | Phase::Restarting => self.boot != Boot::NotLaunched,
            Phase::Evicted => !self.is_stopped,
            phase => phase.is_up(),
        }
    }

    /// A new watch finds out within seconds if the agent has frozen, where an old one takes a minute.
    fn restart_watch(&mut self) {
        self.incarnation += 1;
    }

    fn ask_agent_again(&mut self) {
        self.agent = AgentFact::Unknown;
        self.restart_watch();
    }

    fn forget_boot(&mut self) {
        (self.boot, self.files, self.check) = Default::default();
        (self.progress, self.is_guarded, self.check_results) = Default::default();
        self.ask_agent_again();
    }
}

impl SlurmFacts {
    pub fn touch(&mut self, now: Time) {
        (self.is_stale, self.change_time) = (true, now);
    }

    /// A slurmctld that has just started has its partitions from its file, and its nodes' states
    /// from whenever it last saved them.
    fn forget_slurmctld(&mut self, now: Time) {
        (self.view, self.last_read, self.partitions) = (None, None, None);
        self.touch(now);
    }

    pub fn restart_of(&self, records: &Records) -> Option<Restart> {
        let (digest, stage) = self.restart.as_ref()?;
        (*digest == records.layout_digest).then_some(*stage)
    }
}

impl Observed {
    pub fn new(provider: Capabilities, back_off_unit: Duration) -> Self {
        Self {
            provider,
            back_off_unit,
            nodes: BTreeMap::new(),
            fleet: FleetFacts::default(),
            rendering: Arc::default(),
            slurm: SlurmFacts::default(),
            failures: BTreeMap::new(),
            events: Vec::new(),
            completed: BTreeMap::new(),
            levels: BTreeMap::new(),
            given_accounts: None,
            slurm_version: None,
            has_seen_records: false,
        }
    }

    pub fn of(&self, node: &Node) -> &NodeFacts {
        &self.nodes[&node.id]
    }

    /// Whether Slurm's commands fail for another reason than that slurmctld is away.
    pub fn is_slurm_unusable(&self) -> bool {
        self.failures.get(&Task::Slurm).is_some_and(|failure| !failure.error.is_transient())
    }

    /// Drops the facts that newly loaded records have outdated.
    pub fn follow(&mut self, records: &Records, now: Time) {
        let mut known = std::mem::take(&mut self.nodes);
        let is_inherited = !std::mem::replace(&mut self.has_seen_records, true);
        for node in &records.nodes {
            let may_have_work = is_inherited && node.phase != Phase::Down;
            let fresh = || NodeFacts {
                phase: node.phase,
                phase_time: now,
                may_have_work,
                ..NodeFacts::default()
            };
            let mut facts = known.remove(&node.id).unwrap_or_else(fresh);
            if facts.phase != node.phase {
                (facts.phase, facts.phase_time, facts.is_stopped) = (node.phase, now, false);
                self.failures.remove(&Task::Node(node.id.clone()));
                if node.phase == Phase::Down {
                    facts.forget_boot();
                    facts.may_have_work = false;
                }
                if node.phase.is_leaving() {
                    self.failures.remove(&Task::HealthCheck(Group::of(node)));
                }
            }
            self.nodes.insert(node.id.clone(), facts);
        }
        if !records.needs_restart() {
            self.slurm.restart = None;
        }
        self.slurm.touch(now);
    }

    /// A new wish ends the back-offs that it concerns, so that it is tried at once.
    pub fn forget_old_failures(&mut self, records: &Records, now: Time) {
        self.failures.retain(|task, failure| {
            let target = match task {
                Task::Node(id) | Task::Files(id) | Task::CheckScripts(id)
                    if !self.nodes.contains_key(id) =>
                {
                    return false;
                }
                Task::Node(id) => {
                    records.nodes.iter().find(|node| node.id == *id).and_then(|node| {
                        records.target_of(node).filter(|_| !node.phase.is_leaving())
                    })
                }
                Task::HealthCheck(group) | Task::Place(group) => records.targets.get(group),
                _ => None,
            };
            let wish = target.map_or(records.state.generation, |target| target.generation);
            let awaits_step = target.is_some_and(|target| target.stage.reports_failures());
            failure.generation >= wish
                && (awaits_step || clock::between(failure.time, now) < FAILURE_LIFETIME)
        });
    }

    /// Drops the view and the changes that Slurm and slurmdbd have taken, once a pass has acted on them.
    pub fn forget_news(&mut self) {
        (self.slurm.view, self.slurm.done, self.given_accounts) = Default::default();
    }

    /// A refusal to place nodes holds only until the fleet's room changes.
    pub fn see_fleet(&mut self, fleet: FleetFacts, now: Time) {
        if (&fleet.fenced, &fleet.windows) != (&self.fleet.fenced, &self.fleet.windows) {
            self.slurm.touch(now);
        }
        if fleet.dynamic_room != self.fleet.dynamic_room {
            self.failures.retain(|task, _| !matches!(task, Task::Wake(_)));
            self.slurm.touch(now);
        }
        self.fleet = fleet;
    }

    pub fn note_failure(&mut self, task: Task, error: Error, generation: u64, now: Time) {
        let tries = self.failures.get(&task).map_or(0, |failure| failure.tries) + 1;
        self.failures.insert(task, Failure { error, tries, time: now, generation });
    }

    /// Takes in what a node's watch has seen. `is_writing` says that the node's files are in flux.
    pub fn hear(&mut self, node: &Node, fact: AgentFact, is_writing: bool, now: Time) {
        let Some(facts) = self.nodes.get_mut(&node.id) else { return };
        let mut has_died = fact == AgentFact::Dead;
        if let AgentFact::Answers { status, .. } = &fact {
            let has_died_again = |daemon: &&DaemonStatus| {
                facts.daemon(&daemon.name).is_some_and(|known| known.deaths < daemon.deaths)
            };
            for daemon in status.daemons.iter().filter(has_died_again) {
                let code = daemon.last_exit_code.unwrap_or(-1);
                let why = format!("{} exited with code {code}", daemon.name);
                self.events.push(NewEvent::automatic("restart_daemon", &node.name, &why));
                has_died = true;
            }
            // An agent of the first release reports no digests, so only known writes count there.
            if status.reports_digests() && !is_writing {
                facts.files = held_files(status, &facts.files);
            }
        }
        if node.role == NodeRole::Controller && has_died {
            self.slurm.forget_slurmctld(now);
        } else if node.role == NodeRole::Controller && fact != facts.agent {
            // Slurm raises an event on the controller when it wants nodes started or stopped.
            self.slurm.touch(now);
        }
        if let (AgentFact::Answers { status: before, .. }, AgentFact::Answers { status, .. }) =
            (&facts.agent, &fact)
            && status.events > before.events
        {
            // An epilog raises an event when it has drained its node.
            self.slurm.touch(now);
        }
        if matches!((&facts.agent, &fact), (AgentFact::Silent, AgentFact::Answers { .. })) {
            self.failures.remove(&Task::Files(node.id.clone()));
        }
        facts.agent = fact;
    }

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

    pub fn see(&mut self, view: SlurmView, records: &Records) {
        for node in records.nodes.iter().filter(|node| node.role == NodeRole::Compute) {
            let state = view.states.nodes.get(&node.name).cloned();
            self.edit(node, |facts| facts.last_slurm_state = state);
        }
        if self.slurm.partitions.is_none() {
            self.slurm.partitions = Some(view.states.settings_among(&self.rendering.partitions));
        }
        self.slurm.undrain_times.retain(|name, _| {
            view.states.nodes.get(name).is_some_and(|state| !state.is_registered())
        });
        self.slurm.view = Some(view);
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

    pub fn edit(&mut self, node: &Node, change: impl FnOnce(&mut NodeFacts)) {
        self.nodes.get_mut(&node.id).map(change);
    }
}

/// The parts that an agent reports, with their contents where `known` has them.
fn held_files(status: &StatusResponse, known: &HeldFiles) -> HeldFiles {
    let held = |part: Part| {
        let digest = status.digests.get(part.key())?;
        let same = known.get(&part).filter(|files| files.digest == *digest);
        Some((part, same.cloned().unwrap_or_else(|| FileSet::known_by(digest))))
    };
    Part::ALL.into_iter().filter_map(held).collect()
}
