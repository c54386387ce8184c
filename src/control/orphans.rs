//! Things that carry this database's owner id, and that it has no record of.

use std::collections::HashSet;

use super::Control;
use crate::error::{Kind, Result};
use crate::pb::muster::{Orphan, orphan};
use crate::provider::{ProviderResource, ProviderResourceKind};
use crate::store::{clusters, nodes, resources};

/// The callers of these check who is asking.
impl Control {
    pub async fn orphans(&self) -> Result<Vec<Orphan>> {
        Ok(self.unrecorded().await?.into_iter().map(describe).collect())
    }

    async fn unrecorded(&self) -> Result<Vec<ProviderResource>> {
        // A record outlasts its thing at both ends, so what is there before and after had one between.
        let pools = Vec::from_iter(
            self.ports().storage.catalog.get().pools.values().map(|pool| pool.path.clone()),
        );
        let before = self.ports().provider.inventory.list_resources(pools.clone()).await?;
        let before: HashSet<String> = before.into_iter().map(|thing| thing.id).collect();
        let db = self.store.read();
        let mut recorded: HashSet<String> = clusters::all_ids(db).await?.into_iter().collect();
        recorded.extend(nodes::all(db).await?.into_iter().map(|node| node.id));
        recorded.extend(resources::all(db).await?.into_iter().map(|resource| resource.id));
        let mut things = self.ports().provider.inventory.list_resources(pools).await?;
        things.retain(|thing| before.contains(&thing.id) && !recorded.contains(&thing.id));
        things.sort_by(|a, b| (a.kind, &a.id).cmp(&(b.kind, &b.id)));
        things.dedup_by(|a, b| (a.kind, &a.id) == (b.kind, &b.id));
        Ok(things)
    }

    /// Removes none unless every id is an orphan's. Nodes go first, as the rest may be in their use.
    pub async fn remove_orphans(&self, ids: &[String]) -> Result<()> {
        let mut orphans = self.unrecorded().await?;
        orphans.retain(|thing| ids.contains(&thing.id));
        if let Some(id) = ids.iter().find(|id| !orphans.iter().any(|thing| thing.id == **id)) {
            return Err(
                Kind::NotFound.because(format!("there is no orphan {}", crate::words::quoted(id)))
            );
        }
        for orphan in orphans {
            tracing::info!(kind = ?orphan.kind, id = orphan.id, "removing an orphan");
            self.ports().provider.inventory.remove_resource(orphan).await?;
        }
        Ok(())
    }
}

fn describe(thing: ProviderResource) -> Orphan {
    let kind = match thing.kind {
        ProviderResourceKind::Node => orphan::Kind::Node,
        ProviderResourceKind::Cluster => orphan::Kind::Cluster,
        ProviderResourceKind::Network => orphan::Kind::Network,
        ProviderResourceKind::Volume => orphan::Kind::Volume,
    };
    Orphan { id: thing.id, kind: kind.into(), description: thing.description }
}
