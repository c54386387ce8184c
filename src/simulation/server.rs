//! One simulation: a world, and the servers that live and die in it.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::slurm::FakeConnector;
use super::slurmctld::{self, FATAL_SETTING, MISSPELT_SETTING};
use super::specs::Spec;
use super::virtual_clock::VirtualClock;
use super::world::{self, Machine, World, with};
use super::{agent, database, provider};
use crate::cluster::ClusterName;
use crate::config::Config;
use crate::control::{Caller, ChangeOptions, Control, CreateRequest};
use crate::error::Result;
use crate::operation::Operation;
use crate::pb::director::{CreateClusterRequest, DeleteClusterRequest, UpdateClusterRequest};
use crate::pb::muster::ClusterHealth;
use crate::reconcile::Records;
use crate::server::{assemble, leader};
use crate::store::{Store, clusters, operations};

pub struct Environment {
    pub hosts: u32,
    pub cpus_per_host: u32,
    pub is_remote: bool,
    /// Whether the servers are replicas, so that a deposed leader can go on running.
    pub has_replicas: bool,
}

pub struct Simulation {
    config: Arc<Config>,
    has_replicas: bool,
    clock: VirtualClock,
}

/// What a simulation came to.
#[derive(Default)]
pub struct Summary {
    pub violation: Option<String>,
    pub faults: BTreeMap<&'static str, u64>,
    pub digest: u64,
}

impl Simulation {
    pub fn new(seed: u64, environment: &Environment) -> Self {
        Self::configured(seed, environment, json!({}))
    }

    /// The keys of `more` replace those of the usual configuration.
    pub fn configured(seed: u64, environment: &Environment, more: Value) -> Self {
        let checked = |remedy| json!({"health_checks": [{"name": "gpu", "script": "true", "interval": "1m", "on_failure": remedy}]});
        let hosts = json!({"name": format!("h[1-{}]", environment.hosts), "zone": "lab-a", "cpus": environment.cpus_per_host, "memory": "1TiB"});
        let profiles = json!({
            "drains": checked("drain"),
            "replaces": checked("replace"),
            "other": {"slurm": {"MaxArraySize": 77}},
            "misspelt": {"slurm": {MISSPELT_SETTING: 5}},
            "fatal": {"slurm": {"PriorityType": FATAL_SETTING}},
        });
        let mut config = json!({"rehearsed_hosts": [hosts], "profiles": profiles});
        config.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let config = Config::from_document(config).unwrap();
        world::watch_for_panics();
        database::reset();
        world::replace(Some(World {
            rng: fastrand::Rng::with_seed(seed),
            hosts: config.rehearsed_hosts(),
            is_remote: environment.is_remote,
            is_tracing: std::env::var_os("MUSTER_SIMULATION_TRACE").is_some(),
            ..World::default()
        }));
        Self {
            config: config.into(),
            has_replicas: environment.has_replicas,
            clock: VirtualClock::new(),
        }
    }

    /// Starts a server and gives it to `work`. Returns `None` if a fault kills the server first.
    pub fn live<T>(&mut self, work: impl AsyncFnOnce(&mut Server) -> T) -> Option<T> {
        let (config, has_replicas) = (self.config.clone(), self.has_replicas);
        with(|world| world.server_death = Arc::default());
        self.clock.run(async {
            tokio::spawn(pass_time());
            let death = with(|world| world.server_death.clone());
            let live = async {
                let downtime =
                    with(|world| if world.leader == 0 { 0 } else { world.rng.u64(..8000) });
                sleep(Duration::from_millis(downtime)).await;
                let write_lock = Arc::default();
                let (control, work_of_leader) = start(&config, has_replicas, &write_lock).await;
                work(&mut Server { control, work_of_leader, config, has_replicas, write_lock })
                    .await
            };
            tokio::select! {
                biased;
                () = death.notified() => None,
                outcome = Box::pin(live) => Some(outcome),
            }
        })
    }

    pub fn finish(self) -> Summary {
        let World { violation, faults, digest, .. } = world::replace(None).unwrap();
        Summary { violation, faults, digest: digest.finish() }
    }
}

async fn pass_time() {
    loop {
        sleep(Duration::from_secs(1)).await;
        with(|world| {
            let has_backlog = |it: &(_, &Machine)| {
                it.1.life.as_ref().is_some_and(|life| !life.backlog.is_empty())
            };
            Vec::from_iter(world.machines.iter().filter(has_backlog).map(|it| String::clone(it.0)))
                .iter()
                .for_each(|id| agent::thaw(world, id));
            Vec::from_iter(world.slurms.keys().cloned())
                .iter()
                .for_each(|id| slurmctld::advance(world, id));
        });
    }
}

type WriteLock = Arc<tokio::sync::Mutex<()>>;
type LeaderWork = tokio::task::JoinHandle<()>;

async fn start(
    config: &Config,
    has_replicas: bool,
    write_lock: &WriteLock,
) -> (Arc<Control>, LeaderWork) {
    let number = with(|world| world.next_number());
    let store = Store::simulated(number, database::connect, write_lock.clone(), has_replicas);
    let start = async || {
        let control = assemble(
            store.clone(),
            provider::provider(number),
            Some(Arc::new(FakeConnector)),
            config,
            "owner",
        )
        .await?;
        let heartbeat = database::column("select value from settings where key = 'lead'").pop();
        store.become_leader(&heartbeat.unwrap_or_default()).await.map(|_| Arc::new(control))
    };
    let control = loop {
        match start().await {
            Ok(control) => break control,
            Err(error) => assert!(error.message.contains("was lost"), "{error}"),
        }
        sleep(Duration::from_secs(1)).await;
    };
    with(|world| {
        world.leader = number;
        world.trace(format_args!("server {number} leads"));
    });
    (control.clone(), lead(control))
}

fn lead(control: Arc<Control>) -> LeaderWork {
    tokio::spawn(async move {
        let follow = async {
            let mut adopted = Default::default();
            loop {
                let _ = leader::adopt_operations(&control, &mut adopted).await;
                let _ = control.follow_hosts().await;
                sleep(Duration::from_secs(5)).await;
            }
        };
        tokio::join!(control.reconcilers.run(Arc::new(|_| Box::pin(async {}))), follow);
    })
}

pub struct Server {
    pub control: Arc<Control>,
    work_of_leader: LeaderWork,
    config: Arc<Config>,
    pub has_replicas: bool,
    write_lock: WriteLock,
}

pub fn admin() -> Caller {
    Caller::administrator("admin")
}

pub fn name(id: &str) -> ClusterName {
    ClusterName::new("p", "lab", id)
}

impl Server {
    /// A server that is no part of any simulation.
    pub fn around(control: Arc<Control>, config: Config) -> Self {
        let (work_of_leader, config) = (lead(control.clone()), config.into());
        Self { control, work_of_leader, config, has_replicas: false, write_lock: Arc::default() }
    }

    pub async fn stop_reconciling(&mut self) {
        self.work_of_leader.abort();
        let _ = (&mut self.work_of_leader).await;
    }

    pub fn resume_reconciling(&mut self) {
        self.work_of_leader = lead(self.control.clone());
    }

    /// Another replica takes over. The old leader goes on for a while, unaware of that.
    pub async fn be_deposed(&mut self) {
        let (control, work) = start(&self.config, true, &self.write_lock).await;
        let (old, old_work) = (
            std::mem::replace(&mut self.control, control),
            std::mem::replace(&mut self.work_of_leader, work),
        );
        let unaware_for = Duration::from_millis(with(|world| world.rng.u64(..30_000)));
        tokio::spawn(async move {
            sleep(unaware_for).await;
            old_work.abort();
            old.engine.stop_all().await;
        });
    }

    pub async fn create(&self, id: &str, spec: &Spec) -> Result<Operation> {
        let (cluster, extras) = spec.message(id);
        let request = CreateClusterRequest {
            parent: name(id).parent(),
            cluster_id: id.into(),
            cluster: Some(cluster),
            ..Default::default()
        };
        self.control
            .clone()
            .create_cluster(
                admin(),
                CreateRequest { request, options: ChangeOptions { extras, ..Default::default() } },
            )
            .await
    }

    pub async fn update(&self, id: &str, spec: &Spec) -> Result<Operation> {
        let (mut cluster, extras) = spec.message(id);
        cluster.name = name(id).to_string();
        let paths = ["orchestrator", "compute_resources", "storage_resources", "labels"]
            .map(String::from)
            .into();
        let request = UpdateClusterRequest {
            cluster: Some(cluster),
            update_mask: Some(prost_types::FieldMask { paths }),
            ..Default::default()
        };
        self.control
            .clone()
            .update_cluster(admin(), request, ChangeOptions { extras, ..Default::default() })
            .await
    }

    pub async fn delete(&self, id: &str) -> Result<Operation> {
        if let Some(records) = self.records(id).await.filter(|_| world::exists()) {
            with(|world| world.doomed.insert(records.row.uid));
        }
        let request = DeleteClusterRequest { name: name(id).to_string(), ..Default::default() };
        self.control.clone().delete_cluster(admin(), request, Default::default()).await
    }

    pub async fn health(&self, id: &str) -> Result<ClusterHealth> {
        Ok(self.control.check_up(&name(id)).await?.health)
    }

    pub async fn records(&self, id: &str) -> Option<Records> {
        let db = self.control.store.read();
        Some(Records::load(db, clusters::find(db, &name(id)).await.unwrap()?).await.unwrap())
    }

    pub async fn operation(&self, name: &str) -> Operation {
        operations::get(self.control.store.read(), name).await.unwrap().into()
    }

    /// Waits until `obstacle` finds none. If an hour passes first, the last one is a violation.
    pub async fn await_no(&self, mut obstacle: impl AsyncFnMut() -> Option<String>) {
        let began = tokio::time::Instant::now();
        while let Some(found) = obstacle().await.filter(|_| with(|world| world.violation.is_none()))
        {
            with(|world| {
                world.require(began.elapsed() < Duration::from_secs(3600), || {
                    format!("after an hour, {found}")
                })
            });
            sleep((began.elapsed() / 4).max(Duration::from_millis(100))).await;
        }
    }

    pub async fn await_operations(&self) {
        let unfinished = async || {
            let name = operations::unfinished(self.control.store.read()).await.unwrap().pop()?;
            let steps = self.control.engine.get(&name).await.unwrap().progress.steps.clone();
            let active = steps
                .iter()
                .filter(|step| step.is_active())
                .map(|step| (&step.id, step.state, &step.message));
            Some(format!("{name} has not ended: {:?}", Vec::from_iter(active)))
        };
        self.await_no(unfinished).await;
    }
}
