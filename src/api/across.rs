//! Lists that may cover many clusters, one after another in the order of their names.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::handler::{Api, field};
use super::listing::{Item, Listing};
use crate::cluster::ClusterName;
use crate::cluster::names::ClusterPattern;
use crate::control::{Caller, Role};
use crate::error::Result;
use crate::store::{Page, clusters};

/// Returns a page, the next page's token, and the names of the clusters that could not be read.
/// `fetch` gives a cluster's items after a position, and gives fewer than asked for only at their end.
pub async fn list<M: prost::Name, F: Future<Output = Result<Vec<Item<M>>>>>(
    api: &Api,
    caller: &Caller,
    parent: &str,
    listing: Listing<M>,
    fetch: impl Fn(ClusterName, String, usize) -> F,
) -> Result<(Vec<M>, String, Vec<String>)> {
    let pattern = ClusterPattern::parse(parent).map_err(field("parent"))?;
    if let Some(cluster) = pattern.exact() {
        let of_one = |page: Page| {
            fetch(cluster.clone(), page.after.unwrap_or_default().1, page.limit as usize)
        };
        return listing.collect(of_one).await.map(|(items, token)| (items, token, Vec::new()));
    }
    let mut all = clusters::all_names(api.control.store.read()).await?;
    all.retain(|(_, name)| pattern.covers(name) && caller.has(Role::Viewer, &name.project));
    let unreachable = Mutex::new(BTreeSet::new());
    let (all, fetch, failed) = (&all, &fetch, &unreachable);
    let of_all = |page: Page| async move {
        let (last, mut found) = (page.after.unwrap_or_default().1, Vec::new());
        let (last_cluster, position) = last.split_once(' ').unwrap_or_default();
        for (_, cluster) in all {
            let (name, room) =
                (cluster.to_string(), (page.limit as usize).saturating_sub(found.len()));
            if *name < *last_cluster || room == 0 {
                continue;
            }
            let after = if name == last_cluster { position } else { "" };
            match fetch(cluster.clone(), after.into(), room).await {
                Ok(items) => found.extend(
                    items.into_iter().map(|it| Item { name: format!("{name} {}", it.name), ..it }),
                ),
                Err(_) => _ = failed.lock().unwrap().insert(name),
            }
        }
        Ok(found)
    };
    let (items, token) = listing.collect(of_all).await?;
    Ok((items, token, unreachable.into_inner().unwrap().into_iter().collect()))
}
