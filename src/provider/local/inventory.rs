//! All that the provider has under this database's owner id.

use std::path::Path;

use super::backend::Machine;
use super::layout::{ORDERS, entries};
use super::sandbox::Orders;
use crate::error::Result;
use crate::provider::{Location, Place, ProviderResource, ProviderResourceKind, Volume};

fn id_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

impl Machine {
    pub(super) fn inventory(&self, pools: Vec<Location>) -> Vec<ProviderResource> {
        let thing = |kind, path: &Path, place: &Place| ProviderResource {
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
            things.push(ProviderResource {
                description: orders.map(|it| it.hostname).unwrap_or_default(),
                ..thing(ProviderResourceKind::Node, &folder, &Place::Own)
            });
        }
        for (kind, folder) in [
            (ProviderResourceKind::Cluster, self.layout.addresses()),
            (ProviderResourceKind::Cluster, self.layout.access("")),
            (ProviderResourceKind::Network, self.layout.network("")),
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
            things
                .extend(folders.map(|folder| thing(ProviderResourceKind::Volume, &folder, &place)));
        }
        things
    }

    pub(super) fn remove_resource(
        &self,
        ProviderResource { kind, id, place, .. }: ProviderResource,
    ) -> Result<()> {
        match kind {
            ProviderResourceKind::Node => self.remove_node(&id),
            ProviderResourceKind::Network => self.remove_network(&id),
            ProviderResourceKind::Volume => {
                self.remove_volume(&Volume { id, place, was_used: true, capacity_gb: 0 })
            }
            ProviderResourceKind::Cluster => {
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
