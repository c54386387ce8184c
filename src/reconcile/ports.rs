//! All that the reconciler reaches the world through. The simulation replaces what is behind these.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::records::Records;
use crate::agent::Agent;
use crate::cluster::accounts::Accounts;
use crate::error::{Kind, Result};
use crate::pb::agent::{
    ApplyRequest, Command, Daemon, InspectRequest, Inspection, Outcome, StatusResponse,
};
use crate::pb::muster::NodeLog;
use crate::placement::Placement;
use crate::provider::Provider;
use crate::slurm::{
    AccountChange, Overview, QueuedJob, Reservation, ShownSettings, Slurm, SlurmChange,
    SlurmdStarts, Version,
};
use crate::storage::Storage;
use crate::store::Store;
use crate::store::nodes::Model as Node;

pub struct Ports {
    pub store: Store,
    pub placement: Placement,
    pub storage: Storage,
    pub provider: Provider,
    pub connector: Arc<dyn Connector>,
    pub sessions: Arc<SessionCounter>,
}

impl Ports {
    pub fn agent(&self, records: &Records, node: &Node) -> Result<Arc<dyn AgentPort>> {
        Ok(self.connector.agent(&node.id, &records.secrets()?.agent, records.row.epoch))
    }

    /// Slurm's commands, as run on this node.
    pub fn slurm_on(&self, records: &Records, node: &Node) -> Result<Arc<dyn SlurmPort>> {
        Ok(self.connector.slurm(&node.id, &records.secrets()?.agent, records.row.epoch))
    }

    /// Slurm's commands, as run on the controller.
    pub fn slurm(&self, records: &Records) -> Result<Arc<dyn SlurmPort>> {
        let controller = records.controller().filter(|node| node.phase.is_up());
        let away = || Kind::Unavailable.because("the controller is not up");
        self.slurm_on(records, controller.ok_or_else(away)?)
    }
}

/// Gives the ports of single nodes. A change that carries an outdated `epoch` is refused.
pub trait Connector: Send + Sync {
    fn agent(&self, node: &str, secret: &str, epoch: i64) -> Arc<dyn AgentPort>;
    fn slurm(&self, node: &str, secret: &str, epoch: i64) -> Arc<dyn SlurmPort>;
    /// Drops whatever is kept for a node that is gone.
    fn forget(&self, node: &str);
}

/// `agent.proto` describes these calls.
#[async_trait::async_trait]
pub trait AgentPort: Send + Sync {
    async fn status(&self) -> Result<StatusResponse>;
    async fn await_event(&self, seen: u64) -> Result<StatusResponse>;
    async fn apply(&self, request: ApplyRequest) -> Result<()>;
    async fn start_daemon(&self, daemon: Daemon) -> Result<()>;
    async fn stop_daemon(&self, name: &str) -> Result<()>;
    async fn run_startup(&self, path: &str, limit: Duration) -> Result<Outcome>;
    async fn run(&self, command: Command, limit: Duration) -> Result<Outcome>;
    async fn read_logs(&self, log: &str, lines: u32) -> Result<Vec<NodeLog>>;
    async fn inspect(&self, request: InspectRequest) -> Result<Inspection>;
}

/// [`Slurm`]'s methods of the same names describe these calls.
#[async_trait::async_trait]
pub trait SlurmPort: Send + Sync {
    async fn overview(&self) -> Result<Overview>;
    async fn jobs(&self) -> Result<Vec<QueuedJob>>;
    async fn reservations(&self) -> Result<Vec<Reservation>>;
    async fn slurmd_starts_of_sleepers(&self, nodes: &[String]) -> Result<SlurmdStarts>;
    async fn version(&self, program: &str) -> Result<Version>;
    async fn copy_state(&self) -> Result<()>;
    async fn try_slurmctld(&self) -> Result<()>;
    async fn accounts(&self) -> Result<Accounts>;
    async fn change_account(&self, change: &AccountChange) -> Result<()>;
    async fn change(&self, change: &SlurmChange) -> Result<()>;
    async fn check_syntax(&self, conf: &str) -> Result<Vec<String>>;
    async fn settings(&self) -> Result<ShownSettings>;
    async fn job_count(&self) -> Result<usize>;
    async fn qos_names(&self) -> Result<Vec<String>>;
    async fn run_on_each(
        &self,
        nodes: &[String],
        task: Vec<String>,
        limit: Duration,
    ) -> Result<Outcome>;
    async fn test_submission(&self) -> Result<()>;
    async fn enrol(&self, cluster: &str, users: &[String]) -> Result<()>;
    async fn set_administrator(&self, user: &str, is_one: bool) -> Result<()>;
}

#[async_trait::async_trait]
impl AgentPort for Agent {
    async fn status(&self) -> Result<StatusResponse> {
        self.status().await
    }
    async fn await_event(&self, seen: u64) -> Result<StatusResponse> {
        self.await_event(seen).await
    }
    async fn apply(&self, request: ApplyRequest) -> Result<()> {
        self.apply(request).await
    }
    async fn start_daemon(&self, daemon: Daemon) -> Result<()> {
        self.start_daemon(daemon).await
    }
    async fn stop_daemon(&self, name: &str) -> Result<()> {
        self.stop_daemon(name).await
    }
    async fn run_startup(&self, path: &str, limit: Duration) -> Result<Outcome> {
        self.run_startup(path, limit).await
    }
    async fn run(&self, command: Command, limit: Duration) -> Result<Outcome> {
        self.run(command, limit).await
    }
    async fn read_logs(&self, log: &str, lines: u32) -> Result<Vec<NodeLog>> {
        self.read_logs(log, lines).await
    }
    async fn inspect(&self, request: InspectRequest) -> Result<Inspection> {
        self.inspect(request).await
    }
}

#[async_trait::async_trait]
impl SlurmPort for Slurm {
    async fn overview(&self) -> Result<Overview> {
        self.overview().await
    }
    async fn jobs(&self) -> Result<Vec<QueuedJob>> {
        self.jobs().await
    }
    async fn reservations(&self) -> Result<Vec<Reservation>> {
        self.reservations().await
    }
    async fn slurmd_starts_of_sleepers(&self, nodes: &[String]) -> Result<SlurmdStarts> {
        self.slurmd_starts_of_sleepers(nodes).await
    }
    async fn version(&self, program: &str) -> Result<Version> {
        self.version(program).await
    }
    async fn copy_state(&self) -> Result<()> {
        self.copy_state().await
    }
    async fn try_slurmctld(&self) -> Result<()> {
        self.try_slurmctld().await
    }
    async fn accounts(&self) -> Result<Accounts> {
        self.accounts().await
    }
    async fn change_account(&self, change: &AccountChange) -> Result<()> {
        self.change_account(change).await
    }
    async fn change(&self, change: &SlurmChange) -> Result<()> {
        self.change(change).await
    }
    async fn check_syntax(&self, conf: &str) -> Result<Vec<String>> {
        self.check_syntax(conf).await
    }
    async fn settings(&self) -> Result<ShownSettings> {
        self.settings().await
    }
    async fn qos_names(&self) -> Result<Vec<String>> {
        self.qos_names().await
    }
    async fn job_count(&self) -> Result<usize> {
        self.job_count().await
    }
    async fn run_on_each(
        &self,
        nodes: &[String],
        task: Vec<String>,
        limit: Duration,
    ) -> Result<Outcome> {
        self.run_on_each(nodes, task, limit).await
    }
    async fn test_submission(&self) -> Result<()> {
        self.test_submission().await
    }
    async fn enrol(&self, cluster: &str, users: &[String]) -> Result<()> {
        self.enrol(cluster, users).await
    }
    async fn set_administrator(&self, user: &str, is_one: bool) -> Result<()> {
        self.set_administrator(user, is_one).await
    }
}

/// One connection to each node's agent, which the reconciler and users' sessions share.
pub struct Connections {
    provider: Provider,
    by_node: Mutex<HashMap<String, Agent>>,
}

impl Connections {
    pub fn new(provider: Provider) -> Self {
        Self { provider, by_node: Mutex::default() }
    }

    /// The agent has no epoch, so it can run users' commands and can change nothing.
    pub fn to(&self, node: &str, secret: &str) -> Agent {
        let connect = || {
            let (compute, id) = (self.provider.compute.clone(), node.to_owned());
            Agent::new(secret.into(), self.provider.capabilities.is_remote, move || {
                let (compute, id) = (compute.clone(), id.clone());
                async move { compute.connect(&id).await }
            })
        };
        self.by_node.lock().unwrap().entry(node.into()).or_insert_with(connect).clone()
    }

    pub fn forget_all(&self) {
        self.by_node.lock().unwrap().clear();
    }
}

impl Connector for Connections {
    fn agent(&self, node: &str, secret: &str, epoch: i64) -> Arc<dyn AgentPort> {
        Arc::new(self.to(node, secret).at_epoch(epoch))
    }

    fn slurm(&self, node: &str, secret: &str, epoch: i64) -> Arc<dyn SlurmPort> {
        Arc::new(Slurm(self.to(node, secret).at_epoch(epoch)))
    }

    fn forget(&self, node: &str) {
        self.by_node.lock().unwrap().remove(node);
    }
}

/// Counts the callers who are using a login node in ways that its agent does not count, such as
/// those whose session is not open yet. Nobody ever waits for it, so a slow caller delays no other.
#[derive(Default)]
pub struct SessionCounter(Mutex<BTreeMap<String, usize>>);

/// Keeps a login node from being taken for idle, until it is dropped.
pub struct SessionGuard(Arc<SessionCounter>, String);

impl SessionCounter {
    /// `key` is a node's id, or a cluster's uid while the caller has yet to pick one of its nodes.
    pub fn enter(self: &Arc<Self>, key: &str) -> SessionGuard {
        *self.0.lock().unwrap().entry(key.into()).or_default() += 1;
        SessionGuard(self.clone(), key.into())
    }

    pub fn is_in_use(&self, node: &Node) -> bool {
        let counts = self.0.lock().unwrap();
        counts.contains_key(&node.id) || counts.contains_key(&node.cluster)
    }
}

impl Drop for SessionGuard {
    fn drop(&mut self) {
        let mut counts = self.0.0.lock().unwrap();
        if *counts.entry(self.1.clone()).and_modify(|count| *count -= 1).or_default() == 0 {
            counts.remove(&self.1);
        }
    }
}
