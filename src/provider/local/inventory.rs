//! All that the provider has under this database's owner id.

use std::path::Path;

use super::Machine;
use super::layout::{ORDERS, entries};
use super::sandbox::Orders;
use crate::error::Result;
use crate::provider::{Location, Place, Thing, ThingKind, Volume};

fn id_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

impl Machine {
    pub(super) fn inventory(&self, pools: Vec<Location>) -> Vec<Thing> {
        let thing = |kind, path: &Path, place: &Place| Thing {
            kind,
            id: id_of(path),
            description: path.display().to_string(),
            place: place.clone(),
        };
        let mut things = Vec::new();
        for folder in entries(&self.layout.nodes()) {
            let orders = std::fs::read(folder.join(ORDERS))
                .ok()
                .and_then(|json| serde_json::from_slice::<Orders>(&json).ok());
            things.push(Thing {
                description: orders.map(|it| it.hostname).unwrap_or_default(),
                ..thing(ThingKind::Node, &folder, &Place::Own)
            });
        }
        for (kind, folder) in [
            (ThingKind::Cluster, self.layout.addresses()),
            (ThingKind::Cluster, self.layout.access("")),
            (ThingKind::Network, self.layout.network("")),
        ] {
            things.extend(
                entries(&folder)
                    .filter(|path| !id_of(path).starts_with('.'))
                    .map(|path| thing(kind, &path, &Place::Own)),
            );
        }
        for place in pools.into_iter().map(Place::Pool).chain([Place::Own]) {
            let shelf = self
                .layout
                .shelf(&Volume {
                    id: String::new(),
                    place: place.clone(),
                    was_used: true,
                    capacity_gb: 0,
                })
                .unwrap_or_default();
            let folders = entries(&shelf.join("volumes")).chain(entries(&shelf.join("trash")));
            things.extend(folders.map(|folder| thing(ThingKind::Volume, &folder, &place)));
        }
        things
    }

    pub(super) fn remove_thing(&self, Thing { kind, id, place, .. }: Thing) -> Result<()> {
        match kind {
            ThingKind::Node => self.remove_node(&id),
            ThingKind::Network => self.remove_network(&id),
            ThingKind::Volume => {
                self.remove_volume(&Volume { id, place, was_used: true, capacity_gb: 0 })
            }
            ThingKind::Cluster => {
                self.layout
                    .mounted_buckets(&id)
                    .iter()
                    .try_for_each(|bucket| self.unmount_bucket(&id, bucket))?;
                self.remove_tree(&self.layout.access(&id))?;
                self.addresses.release(&id)
            }
        }
    }
}
