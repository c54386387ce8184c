//! What the reconciler has seen of a cluster. It is only in memory, and any of it may be unknown.

mod actions;
mod fleet;
mod node;
mod slurm;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use self::actions::Ended;
pub use self::fleet::{FleetFacts, HostClosure, Room};
pub use self::node::{AgentFact, Boot, CheckResult, NodeFacts, PassedCheck};
pub use self::slurm::{Restart, SlurmFacts};
use super::action::{SlurmView, Task};
use super::records::Records;
use super::render::{FileSet, HeldFiles, Part, Rendering};
use super::state::AccountLevel;
use super::target::Group;
use crate::clock::{self, Time};
use crate::cluster::accounts::Accounts;
use crate::error::Error;
use crate::pb::agent::{DaemonStatus, StatusResponse};
use crate::provider::Capabilities;
use crate::slurm::Version;
use crate::store::events::NewEvent;
use crate::store::nodes::{Model as Node, NodeRole, Phase};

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

#[derive(Debug, Clone)]
pub struct Failure {
    pub error: Error,
    /// How many times in a row the task has failed.
    pub tries: u32,
    pub time: Time,
    /// The generation of the records that the task worked from.
    pub generation: u64,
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
