//! Finishing what an update or an operator left to running jobs: old nodes go as they fall idle,
//! and then the partitions and storage that only they were using. Evicted nodes return.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::cluster::ClusterSpec;
use crate::error::{Kind, Result};
use crate::nodes::{Event, Group, Site, Standing, Target};
use crate::steps::{group, partition, storage};
use crate::store::clusters;
use crate::store::nodes::NodeRole;

const QUICKEST: Duration = Duration::from_millis(200);
const SLOWEST: Duration = Duration::from_secs(5);
const REST: Duration = Duration::from_secs(30);

/// Any step stops this first, so it has only to check that no operation has begun already.
pub async fn run(site: Site) {
    let (started, mut ledger) = (tokio::time::Instant::now(), site.fleet.placement.changes());
    loop {
        let standing = round(&site).await;
        site.wake();
        match standing {
            Ok(Standing::Settled) => return,
            Ok(Standing::AwaitsJobs) => {
                tokio::time::sleep((started.elapsed() / 20).clamp(QUICKEST, SLOWEST)).await
            }
            Ok(Standing::LacksRoom) => {
                tokio::time::sleep(QUICKEST).await;
                let _ = tokio::time::timeout(REST, ledger.changed()).await;
            }
            Err(error) => {
                tracing::warn!(error = error.message.lines().next(), "not settled");
                tokio::time::sleep(if error.is_transient() { SLOWEST } else { REST }).await;
            }
        }
    }
}

async fn round(site: &Site) -> Result<Standing> {
    let cluster = clusters::get(site.db(), site.uid()).await?;
    if cluster.operation.is_some() || !cluster.unsettled || cluster.degraded.is_some() {
        return Ok(Standing::Settled);
    }
    let (spec, before) = (cluster.cluster_spec()?, site.nodes().await?);
    let with_nodes = before
        .iter()
        .filter(|node| node.role == NodeRole::Compute)
        .map(|node| node.nodeset.clone());
    let nodesets: BTreeSet<String> = spec
        .nodesets
        .keys()
        .cloned()
        .chain(with_nodes)
        .chain(site.desired().await?.offers.into_keys())
        .collect();
    let groups: Vec<Group> =
        [Group::Login].into_iter().chain(nodesets.iter().map(|id| Group::Nodeset(id))).collect();
    let mut outcomes = Vec::new();
    for group in &groups {
        outcomes.push(settle_group(site, &spec, *group).await);
    }
    let unless_done = |is_done| if is_done { Standing::Settled } else { Standing::AwaitsJobs };
    outcomes.push(partition::remove_empty(site).await.map(unless_done));
    outcomes.push(storage::release_unused(site, &spec).await.map(unless_done));

    let after = site.nodes().await?;
    for (kind, these, others, why) in [
        ("add_node", &after, &before, "to make up for a node that is gone or going"),
        ("remove_node", &before, &after, "it was to go, and is idle"),
    ] {
        for node in these
            .iter()
            .filter(|node| !node.dynamic && !others.iter().any(|other| other.id == node.id))
        {
            site.note(Event::keepers(kind, &node.name, why)).await;
        }
    }
    let standing = outcomes
        .into_iter()
        .try_fold(Standing::Settled, |worst, one| one.map(|one| one.max(worst)))?;
    if standing != Standing::Settled {
        return Ok(standing);
    }
    let tx = site.begin().await?;
    // An eviction or an operator's order may have come meanwhile.
    let nodes = site.nodes().await?;
    if !groups.iter().all(|group| Target::of(&spec, *group).is_met_by(&nodes)) {
        return Ok(Standing::AwaitsJobs);
    }
    clusters::mark_settled(&tx, site.uid()).await?;
    tx.commit().await.map(|()| standing)
}

/// A new node that fails would fail again, so the old ones are kept and the cluster is degraded.
async fn settle_group(site: &Site, spec: &ClusterSpec, group: Group<'_>) -> Result<Standing> {
    match group::settle(site, spec, group, &drop).await {
        Err(error) if error.kind == Kind::Exhausted => Ok(Standing::LacksRoom),
        Err(error) if matches!(error.kind, Kind::Precondition | Kind::Deadline) => {
            site.abandon(&Target::of(spec, group)).await?;
            site.note(Event::keepers("give_up", &group.to_string(), &error.message)).await;
            let tx = site.begin().await?;
            clusters::mark_degraded(
                &tx,
                site.uid(),
                format!("{group} could not be brought to its spec: {error}"),
            )
            .await?;
            tx.commit().await.and(Err(error))
        }
        other => other,
    }
}
