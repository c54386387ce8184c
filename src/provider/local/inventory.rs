//! Listing and removing the provider resources that have this database's owner id.

use std::path::Path;

use super::backend::Backend;
use super::paths::{SPEC_FILE, entries};
use super::sandbox::SandboxSpec;
use crate::error::Result;
use crate::provider::{Location, Place, ProviderResource, ProviderResourceKind, Volume};

fn id_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

impl Backend {
    pub(super) fn inventory(&self, pools: Vec<Location>) -> Vec<ProviderResource> {
        let resource = |kind, path: &Path, place: &Place| ProviderResource {
            kind,
            id: id_of(path),
            description: path.display().to_string(),
            place: place.clone(),
        };
        let mut resources = Vec::new();
        for folder in entries(&self.paths.nodes()) {
            let spec = std::fs::read(folder.join(SPEC_FILE))
                .ok()
                .and_then(|json| serde_json::from_slice::<SandboxSpec>(&json).ok());
            resources.push(ProviderResource {
                description: spec.map(|it| it.hostname).unwrap_or_default(),
                ..resource(ProviderResourceKind::Node, &folder, &Place::Own)
            });
        }
        for (kind, folder) in [
            (ProviderResourceKind::Cluster, self.paths.addresses()),
            (ProviderResourceKind::Cluster, self.paths.access("")),
            (ProviderResourceKind::Network, self.paths.network("")),
        ] {
            resources.extend(
                entries(&folder)
                    .filter(|path| !id_of(path).starts_with('.'))
                    .map(|path| resource(kind, &path, &Place::Own)),
            );
        }
        for place in pools.into_iter().map(Place::Pool).chain([Place::Own]) {
            let volume_root = self
                .paths
                .volume_root(&Volume {
                    id: String::new(),
                    place: place.clone(),
                    was_used: true,
                    capacity_gb: 0,
                })
                .unwrap_or_default();
            let folders =
                entries(&volume_root.join("volumes")).chain(entries(&volume_root.join("trash")));
            resources.extend(
                folders.map(|folder| resource(ProviderResourceKind::Volume, &folder, &place)),
            );
        }
        resources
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
                self.paths
                    .mounted_buckets(&id)
                    .iter()
                    .try_for_each(|bucket| self.unmount_bucket(&id, bucket))?;
                self.remove_tree(&self.paths.access(&id))?;
                self.release_cluster(&id)
            }
        }
    }
}
