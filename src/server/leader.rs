//! The work that one server does for all: operations, reconcilers, webhooks and garbage collection.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::clock::{before, now};
use crate::control::{Control, Inbox};
use crate::error::Result;
use crate::events::deliver;
use crate::reconcile::ClusterTask;
use crate::storage::Storage;
use crate::store::{
    Replica, Store, deleted_clusters, events, leader_commands, observations, operations, revisions,
    tokens, usage,
};

/// How often the leader looks for what other replicas have stored.
const TICK: Duration = Duration::from_millis(100);
const USAGE_RETENTION: Duration = Duration::from_secs(5 * 366 * 24 * 3600);

/// The time between heartbeats, which is short enough for a few to be lost.
pub fn period(replica: &Replica) -> Duration {
    (replica.timeout / 8).min(Duration::from_secs(1))
}

/// Becomes the leader if there is none, so that a server that is alone has resumed its work before it listens.
pub async fn begin(control: &Control) -> Result<bool> {
    let leads = control.store.become_leader("").await? || control.store.is_leader();
    if leads {
        adopt_operations(control, &mut HashSet::new()).await?;
    }
    Ok(leads)
}

/// Leads whenever this replica can. Returns when told to stop, with the work handed over.
pub async fn run(control: Arc<Control>, mut leads: bool, stop: CancellationToken) {
    let Some(replica) = control.store.replica() else {
        stop.run_until_cancelled(work(&control)).await;
        return;
    };
    while leads || stop.run_until_cancelled(await_leadership(&control, replica)).await.is_some() {
        tracing::info!("this replica leads");
        let hold = async {
            while replica.heartbeat().await {
                sleep(period(replica)).await;
            }
        };
        tokio::select! {
            () = work(&control) => {}
            () = hold => {}
            () = stop.cancelled() => {}
        }
        replica.end_term();
        control.engine.stop_all().await;
        control.reconcilers.stand_down();
        control.gateway.connections.forget_all();
        replica.resign().await;
        tracing::info!("this replica no longer leads");
        leads = false;
    }
}

async fn await_leadership(control: &Control, replica: &Replica) {
    let (store, mut tidied) = (&control.store, Instant::now());
    let mut unchanged: Option<(String, Instant)> = None;
    loop {
        // After an outage the count begins again, since the leader could not write its heartbeat either.
        unchanged = replica.observe().await.ok().map(|seen| match unchanged.take() {
            Some((before, since)) if before == seen => (seen, since),
            _ => (seen, Instant::now()),
        });
        if let Some((seen, since)) = &unchanged
            && (seen.is_empty() || since.elapsed() >= replica.timeout)
            && store.become_leader(seen).await == Ok(true)
        {
            return;
        }
        // Nothing tells a follower when a cluster that it has served is deleted.
        if tidied.elapsed() > Duration::from_secs(600) {
            control.gateway.connections.forget_all();
            tidied = Instant::now();
        }
        sleep(period(replica).min(2 * TICK)).await;
    }
}

async fn work(control: &Arc<Control>) {
    let owner = control.clone();
    let companion: ClusterTask = Arc::new(move |cluster| {
        let archive = owner.queues.archive(owner.gateway.to(cluster));
        let monitor = owner.clone().monitor(cluster.uid.clone(), cluster.cluster_name());
        Box::pin(async { _ = tokio::join!(archive, Box::pin(monitor)) })
    });
    // The futures are boxed, since together they would not fit on a thread's stack.
    tokio::join!(
        Box::pin(control.reconcilers.run(companion)),
        Box::pin(deliver_webhooks(control)),
        Box::pin(collect_garbage(control)),
        Box::pin(empty_trash(&control.ports().storage)),
        Box::pin(serve_replicas(control))
    );
}

/// Each webhook has a loop of its own, so that one which is down delays no other.
async fn deliver_webhooks(control: &Control) {
    let mut reloads = control.configuration.subscribe();
    loop {
        let configuration = reloads.borrow_and_update().clone();
        let deliver_all = async {
            while configuration.register_webhooks(&control.store).await.is_err() {
                sleep(Duration::from_secs(1)).await;
            }
            join_all(configuration.webhooks.iter().map(|it| deliver(&control.store, it))).await;
            std::future::pending().await
        };
        tokio::select! {
            () = deliver_all => {}
            _ = reloads.changed() => {}
        }
    }
}

async fn serve_replicas(control: &Arc<Control>) {
    let (mut adopted, mut inbox) = (HashSet::new(), Inbox::default());
    while control.store.replica().is_some() {
        let look = async {
            adopt_operations(control, &mut adopted).await?;
            inbox.take_new(control).await?;
            control.ports().placement.catch_up().await
        };
        if let Err(error) = look.await {
            tracing::debug!(%error, "other replicas' work not taken up");
        }
        sleep(TICK).await;
    }
}

/// Each operation is taken up once in a term, so that one which cannot run is not tried for ever.
pub async fn adopt_operations(control: &Control, adopted: &mut HashSet<String>) -> Result<()> {
    let unfinished = operations::unfinished(control.store.read()).await?;
    adopted.retain(|name| unfinished.contains(name));
    for name in unfinished {
        if !adopted.contains(&name) {
            match control.engine.adopt(&name).await {
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => tracing::error!(operation = name, %error, "cannot resume"),
                Ok(()) => {}
            }
            adopted.insert(name);
        }
    }
    Ok(())
}

async fn collect_garbage(control: &Control) {
    if let Ok(orphans @ [_, ..]) = control.orphans().await.as_deref() {
        tracing::warn!(
            count = orphans.len(),
            "some things have no record; `muster orphan list` shows them"
        );
    }
    loop {
        control.store.keep_reserve();
        let outcomes = [
            control.ports().placement.trim_history().await,
            crate::jobs::forget_old(&control.store).await,
            forget_old_records(&control.store, control.configuration().config.event_retention())
                .await,
        ];
        for error in outcomes.into_iter().filter_map(Result::err) {
            tracing::warn!(%error, "garbage collection failed");
        }
        sleep(collection_period(&control.ports().storage)).await;
    }
}

/// This is apart from the other garbage collection, since storage can hang.
async fn empty_trash(storage: &Storage) {
    loop {
        if let Err(error) = storage.empty_trash().await {
            tracing::warn!(%error, "the trash was not emptied");
        }
        sleep(collection_period(storage)).await;
    }
}

fn collection_period(storage: &Storage) -> Duration {
    storage.catalog.get().retention.clamp(Duration::from_secs(1), Duration::from_secs(30))
}

async fn forget_old_records(store: &Store, event_retention: Duration) -> Result<()> {
    const HOUR: i64 = 3_600_000_000;
    events::remove_older(store, before(now(), event_retention)).await?;
    let tx = store.begin().await?;
    revisions::remove_abandoned(&tx, before(now(), event_retention)).await?;
    deleted_clusters::remove_purged(&tx).await?;
    observations::remove_strays(&tx).await?;
    usage::remove_older(&tx, before(now(), USAGE_RETENTION)).await?;
    leader_commands::remove_older(&tx, now() - HOUR).await?;
    // A day is late enough for a replica whose clock is behind.
    tokens::remove_older(&tx, now() - 24 * HOUR).await?;
    tx.commit().await
}
