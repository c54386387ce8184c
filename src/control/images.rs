//! The images that the server stores, and which clusters use them.

use std::collections::{BTreeMap, BTreeSet};

use super::Control;
use crate::cluster::{ClusterName, SlurmRelease};
use crate::error::{Kind, Result};
use crate::images::{ImageSource, StoredImage};
use crate::provider::Images;
use crate::store::{Db, clusters};
use crate::wait::ProgressReporter;
use crate::words::some_of;

impl Control {
    fn images(&self) -> Result<&dyn Images> {
        self.ports().provider.images.as_deref().ok_or_else(|| {
            Kind::Precondition.because(
                "the `kubernetes` provider stores no images, since hosts pull them\n\
                 hint: give a registry's reference to `muster up --image`",
            )
        })
    }

    /// Whether the image brings its own Slurm, as far as the provider can tell.
    pub(super) fn has_slurm(&self, image: Option<&str>) -> bool {
        self.ports().provider.images.as_ref().is_none_or(|images| images.has_slurm(image))
    }

    pub async fn create_image(
        &self,
        name: &str,
        source: ImageSource,
        report: ProgressReporter<'_>,
    ) -> Result<StoredImage> {
        self.images()?.create_image(name, source, report).await
    }

    /// Frees the space of imports that were interrupted.
    pub async fn remove_unfinished_images(&self) {
        if let Ok(images) = self.images()
            && let Err(error) = images.remove_leftovers().await
        {
            tracing::warn!(%error, "an unfinished image remains");
        }
    }

    /// Each image, by name, with the clusters that use it.
    pub async fn list_images(&self) -> Result<Vec<(StoredImage, Vec<ClusterName>)>> {
        let (mut images, mut users) =
            (self.images()?.list_images(), clusters_by_image(self.store.read()).await?);
        images.sort_by(|a, b| a.name.cmp(&b.name));
        let with_users = |image: StoredImage| {
            let clusters = users.remove(&image.name).unwrap_or_default();
            (image, clusters)
        };
        Ok(images.into_iter().map(with_users).collect())
    }

    pub async fn delete_image(&self, name: &str) -> Result<()> {
        let images = self.images()?;
        // A create checks its image in a transaction too, so the two cannot cross.
        let tx = self.store.begin().await?;
        if let Some(clusters) = clusters_by_image(&*tx).await?.remove(name) {
            return Err(Kind::Precondition.because(format!(
                "image `{name}` is in use by {}\nhint: give those clusters another image, or delete them",
                some_of(clusters)
            )));
        }
        images.withdraw_image(name)?;
        drop(tx);
        images.remove_leftovers().await
    }
}

async fn clusters_by_image(db: &impl Db) -> Result<BTreeMap<String, Vec<ClusterName>>> {
    let mut found: BTreeMap<String, Vec<ClusterName>> = BTreeMap::new();
    for uid in clusters::all_ids(db).await? {
        let cluster = match clusters::get(db, &uid).await {
            Err(error) if error.kind == Kind::NotFound => continue,
            cluster => cluster?,
        };
        // The provider itself refuses to delete the image of a damaged cluster's nodes.
        let specs = [cluster.cluster_spec(), cluster.wanted_spec()].into_iter().flatten();
        let templates = specs.flat_map(|spec| {
            spec.nodesets.into_values().map(|it| it.template).chain([spec.controller])
        });
        let images = templates.flat_map(|template| {
            let layer = template.slurm.and_then(|it| SlurmRelease::named(&it).ok());
            template.image.into_iter().chain(layer.map(SlurmRelease::layer_name))
        });
        for image in BTreeSet::from_iter(images) {
            found.entry(image).or_default().push(cluster.cluster_name());
        }
    }
    Ok(found)
}
