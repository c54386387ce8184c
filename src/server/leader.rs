//! The work that one server does for all: operations, keepers and chores.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::control::{Control, Inbox};
use crate::error::Result;
use crate::storage::Storage;
use crate::store::{Replica, Store, events, leader_commands, now, operations, tokens};

/// How often the lead looks for what other replicas have stored.
const TICK: Duration = Duration::from_millis(100);

/// Often enough for a few beats to be lost.
pub fn period(replica: &Replica) -> Duration {
    (replica.timeout / 8).min(Duration::from_secs(1))
}

/// Takes the lead if nobody has it, so that a server that is alone has resumed its work before it listens.
pub async fn begin(control: &Control) -> Result<bool> {
    let leads = control.store.become_leader("").await? || control.store.is_leader();
    if leads {
        adopt_operations(control, &mut HashSet::new()).await?;
    }
    Ok(leads)
}

/// Leads whenever it can. Returns when told to stop, with the work handed over.
pub async fn run(control: Arc<Control>, mut leads: bool, stop: CancellationToken) {
    let Some(replica) = control.store.replica() else {
        stop.run_until_cancelled(work(&control)).await;
        return;
    };
    while leads || stop.run_until_cancelled(await_turn(&control, replica)).await.is_some() {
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
        control.fleet.stand_down().await;
        replica.resign().await;
        tracing::info!("this replica no longer leads");
        leads = false;
    }
}

async fn await_turn(control: &Control, replica: &Replica) {
    let (store, mut tidied) = (&control.store, Instant::now());
    let mut unchanged: Option<(String, Instant)> = None;
    loop {
        // After an outage the count begins again, since the lead could not beat either.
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
        // Nothing tells it when a cluster that it has served is deleted.
        if tidied.elapsed() > Duration::from_secs(600) {
            control.fleet.stand_down().await;
            tidied = Instant::now();
        }
        sleep(period(replica).min(2 * TICK)).await;
    }
}

async fn work(control: &Arc<Control>) {
    let keepers = crate::keeper::run(control.fleet.clone(), control.queues.clone());
    // Together they would not fit on a thread's stack.
    tokio::join!(
        Box::pin(keepers),
        Box::pin(keep_house(control)),
        Box::pin(empty_trash(&control.fleet.storage)),
        Box::pin(serve_replicas(control))
    );
}

async fn serve_replicas(control: &Arc<Control>) {
    let (mut adopted, mut inbox) = (HashSet::new(), Inbox::default());
    while control.store.replica().is_some() {
        let look = async {
            adopt_operations(control, &mut adopted).await?;
            inbox.take_new(control).await?;
            control.fleet.placement.catch_up().await
        };
        if let Err(error) = look.await {
            tracing::debug!(%error, "other replicas' work not taken up");
        }
        sleep(TICK).await;
    }
}

/// Each is taken up once in a term, so that one which cannot run is not tried for ever.
async fn adopt_operations(control: &Control, adopted: &mut HashSet<String>) -> Result<()> {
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

async fn keep_house(control: &Control) {
    // The last server may have died between storing a user and telling the nodes.
    control.spread_users().await;
    if let Ok(orphans @ [_, ..]) = control.orphans().await.as_deref() {
        tracing::warn!(
            count = orphans.len(),
            "some things have no record; `muster orphan list` shows them"
        );
    }
    loop {
        control.store.keep_reserve();
        let chores = [
            control.fleet.placement.trim_history().await,
            crate::jobs::forget_old(&control.store).await,
            forget_old_records(&control.store).await,
        ];
        for error in chores.into_iter().filter_map(Result::err) {
            tracing::warn!(%error, "housekeeping failed");
        }
        sleep(chore_period(&control.fleet.storage)).await;
    }
}

/// Apart from the other chores, since storage can hang.
async fn empty_trash(storage: &Storage) {
    loop {
        if let Err(error) = storage.empty_trash().await {
            tracing::warn!(%error, "the trash was not emptied");
        }
        sleep(chore_period(storage)).await;
    }
}

fn chore_period(storage: &Storage) -> Duration {
    storage.retention.clamp(Duration::from_secs(1), Duration::from_secs(30))
}

async fn forget_old_records(store: &Store) -> Result<()> {
    const HOUR: i64 = 3_600_000_000;
    let tx = store.begin().await?;
    events::remove_strays(&tx).await?;
    leader_commands::remove_older(&tx, now() - HOUR).await?;
    // Late enough for a replica whose clock is behind.
    tokens::remove_older(&tx, now() - 24 * HOUR).await?;
    tx.commit().await
}
