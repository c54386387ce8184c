//! Holding each cluster to its spec, with the same moves as the steps.
//!
//! A cluster's keeper sleeps until a node, Slurm, an operation or the ledger gives a sign. Signs are
//! only hints: each round reads the records and Slurm afresh, and a slow sweep makes up for lost ones.

mod settle;
mod watch;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tracing::Instrument;

use self::watch::Watches;
use crate::error::{Kind, Result};
use crate::jobs::Queues;
use crate::nodes::{Fleet, Gang, Site};
use crate::store::clusters;
use crate::store::nodes::{Model as Node, NodeRole, Phase};

const SWEEP: Duration = Duration::from_secs(60);
const AFTER_FAILURE: Duration = Duration::from_secs(2);
const WHILE_CORDONED: Duration = Duration::from_secs(2);
/// How often holds are looked at for expiry, which needs only memory.
const TICK: Duration = Duration::from_millis(500);

/// Starts the keepers of the clusters that there are, and of each that is made later.
pub async fn run(fleet: Arc<Fleet>, queues: Arc<Queues>) {
    let mut calls = fleet.keeper_calls();
    loop {
        match clusters::all_ids(fleet.store.read()).await {
            Ok(all) => break all.iter().for_each(|uid| fleet.call_keeper(uid)),
            Err(_) => tokio::time::sleep(TICK).await,
        }
    }
    let evictions = async {
        loop {
            if let Err(error) = fleet.finish_evictions().await {
                tracing::warn!(%error, "evictions not finished");
            }
            tokio::time::sleep(TICK).await;
        }
    };
    let starts = async {
        while let Some(uid) = calls.recv().await {
            let cluster = match fleet.store.own_cluster(&uid).await {
                Ok(cluster) => cluster,
                Err(error) if error.is_transient() => {
                    tokio::time::sleep(TICK).await;
                    fleet.call_keeper(&uid);
                    continue;
                }
                Err(_) => continue,
            };
            let site = fleet.site(&cluster, cluster.epoch());
            if cluster.kept {
                let span = tracing::info_span!("keeper", cluster = cluster.name);
                let (keeper, archive) =
                    (Keeper::new(site.clone()).run(), queues.archive(site.clone()));
                let (keeper, archive) = (Box::pin(keeper), Box::pin(archive));
                let both = async {
                    tokio::select! {
                        () = keeper => {}
                        () = archive => {}
                    }
                };
                site.keeper().start(both.instrument(span)).await;
                site.wake();
            } else if cluster.operation.is_none() {
                let _ = site.finish_removals().await;
            }
        }
    };
    tokio::join!(evictions, starts);
}

struct Keeper {
    site: Site,
    watches: Watches,
    /// Work that takes as long as a node's boot, so that no round waits for it.
    tasks: JoinSet<()>,
    /// The names of the nodes that each task is working on.
    claims: HashMap<tokio::task::Id, Vec<String>>,
    /// How many dynamic nodes of each nodeset there was room for at the last round.
    room: Vec<(String, usize)>,
}

impl Keeper {
    fn new(site: Site) -> Self {
        Self {
            site,
            watches: Watches::default(),
            tasks: JoinSet::new(),
            claims: HashMap::new(),
            room: Vec::new(),
        }
    }

    async fn run(mut self) {
        let mut ledger = self.site.fleet.placement.changes();
        loop {
            ledger.mark_unchanged();
            let rest = match self.round().await {
                Ok(Some(rest)) => rest,
                Ok(None) => return,
                Err(error) => {
                    tracing::warn!(error = error.message.lines().next(), "round failed");
                    if error.is_transient() { AFTER_FAILURE } else { SWEEP }
                }
            };
            let mut timer = std::pin::pin!(tokio::time::sleep(rest));
            loop {
                tokio::select! {
                    () = &mut timer => break,
                    () = self.site.woken() => break,
                    Some(ended) = self.tasks.join_next_with_id() => {
                        self.claims.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
                        break;
                    }
                    _ = ledger.changed(), if !self.room.is_empty() => {
                        if self.site.dynamic_room().await.ok().as_ref() != Some(&self.room) {
                            break;
                        }
                        // A busy ledger must not keep every keeper forecasting.
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                }
            }
        }
    }

    /// Gives the time until the next round, or none if the cluster is no longer to be kept.
    async fn round(&mut self) -> Result<Option<Duration>> {
        let cluster = match self.site.fleet.store.own_cluster(self.site.uid()).await {
            Ok(cluster) if cluster.kept => cluster,
            Err(error) if error.kind != Kind::NotFound => return Err(error),
            _ => return Ok(None),
        };
        self.site.epoch = cluster.epoch();
        let site = self.site.clone();
        if let Some(wait) = site.heal_controller(&cluster).await? {
            return Ok(Some(wait.min(SWEEP)));
        }

        site.report_evictions().await?;
        let (nodes, desired) = (site.nodes().await?, site.desired().await?);
        self.watches.follow(&site, &nodes);
        let claimed: BTreeSet<String> = self.claims.values().flatten().cloned().collect();
        let mut rest = SWEEP;
        let is_ours =
            |node: &&Node| node.role != NodeRole::Controller && !claimed.contains(&node.name);
        let ours: Vec<&Node> = nodes.iter().filter(is_ours).collect();
        let served: Vec<&Node> =
            ours.iter().copied().filter(|node| node.phase.has_served()).collect();
        if cluster.operation.is_none() && (!cluster.unsettled || cluster.degraded.is_some()) {
            for node in ours.into_iter().filter(|node| node.phase == Phase::Stopping) {
                site.remove(std::slice::from_ref(node)).await?;
            }
        }
        let probes: Vec<_> = served.iter().map(|node| site.ailment(node)).collect();
        let ailments = futures::future::join_all(probes).await;
        for (node, ailment) in served.into_iter().zip(ailments) {
            if let Some(ailment) = ailment? {
                match desired.wait_before_trying(&node.name) {
                    Duration::ZERO => {
                        let (site, node) = (site.clone(), node.clone());
                        self.spawn(vec![node.name.clone()], async move {
                            site.heal(&node, ailment).await
                        });
                    }
                    wait => rest = rest.min(wait),
                }
            }
        }

        if !site.catch_up_addresses().await? {
            rest = rest.min(5 * AFTER_FAILURE);
        }
        if site.heed_cordons(&nodes, &desired.cordoned).await? {
            rest = rest.min(WHILE_CORDONED);
        }
        if desired.slurm.has_dynamic_slots() {
            rest = rest.min(self.scale(&nodes, &claimed).await?);
        }
        if cluster.unsettled && cluster.operation.is_none() && cluster.degraded.is_none() {
            site.settler().start(settle::run(site.clone()).in_current_span()).await;
        }
        Ok(Some(rest))
    }

    async fn scale(&mut self, nodes: &[Node], claimed: &BTreeSet<String>) -> Result<Duration> {
        let site = self.site.clone();
        let demand = site.read_demand(nodes, claimed).await?;
        let is_one_job: fn(&Gang, &Gang) -> bool = |a, b| a.job == b.job && !a.job.is_empty();
        for gangs in demand.gangs.chunk_by(is_one_job) {
            for placed in site.place_job(gangs).await? {
                let (site, names) =
                    (site.clone(), placed.iter().map(|node| node.name.clone()).collect());
                self.spawn(names, async move { site.start_gang(placed).await });
            }
        }
        self.room = site.gate_dynamic_slots().await?;
        Ok(demand.look_again_in.unwrap_or(SWEEP))
    }

    fn spawn(
        &mut self,
        nodes: Vec<String>,
        work: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        let logged = async move {
            if let Err(error) = work.await {
                tracing::warn!(error = error.message.lines().next(), "work on a node failed");
                tokio::time::sleep(AFTER_FAILURE).await;
            }
        };
        self.claims.insert(self.tasks.spawn(logged.in_current_span()).id(), nodes);
    }
}
