//! Making an image from each kind of source.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use super::backend::Backend;
use super::helper::HelperCommand;
use super::identity::Identity;
use super::images::{Draft, check_root, has_slurm, name_is_taken};
use super::sandbox::{PROGRAM_FOLDERS, SLURM_PACKAGES};
use crate::error::{IoContext, Kind, Result};
use crate::images::debian::{Suite, bootstrap};
use crate::images::{Downloads, ImageSource, StoredImage, oci};
use crate::keyed::KeyedMutex;
use crate::provider::Images;
use crate::wait::ProgressReporter;
use crate::words::last_lines;

const UNPACK_TIMEOUT: Duration = Duration::from_secs(3600);

pub(super) struct Importer {
    pub(super) backend: Arc<Backend>,
    /// Every node of a new cluster asks for its Slurm, which is to be fetched only once.
    pub(super) by_name: KeyedMutex,
}

#[async_trait::async_trait]
impl Images for Importer {
    async fn create_image(
        &self,
        name: &str,
        source: ImageSource,
        report: ProgressReporter<'_>,
    ) -> Result<StoredImage> {
        let is_layer = matches!(source, ImageSource::SlurmLayer { .. });
        let _only_one = self.by_name.lock(name).await;
        if let Some(stored) = self.backend.stored_image(name) {
            return if is_layer { Ok(stored) } else { Err(name_is_taken(name)) };
        }
        let created = self.create(name, source, report).await;
        if let Err(error) = self.remove_leftovers().await {
            tracing::warn!(%error, "an unfinished image remains");
        }
        match created {
            // Another replica was quicker.
            Err(error) if is_layer => self.backend.stored_image(name).ok_or(error),
            created => created,
        }
    }

    fn list_images(&self) -> Vec<StoredImage> {
        self.backend.stored_images()
    }

    fn withdraw_image(&self, name: &str) -> Result<()> {
        self.backend.withdraw_image(name)
    }

    async fn remove_leftovers(&self) -> Result<()> {
        let backend = self.backend.clone();
        tokio::task::spawn_blocking(move || backend.remove_leftover_images()).await?
    }

    fn has_slurm(&self, image: Option<&str>) -> bool {
        has_slurm(&self.backend.image_root(image))
    }
}

impl Importer {
    async fn create(
        &self,
        name: &str,
        source: ImageSource,
        report: ProgressReporter<'_>,
    ) -> Result<StoredImage> {
        let draft = Arc::new(self.backend.new_draft()?);
        let downloads =
            || Downloads::new(&crate::data_dir::cache_folder(self.backend.paths.data_dir()));
        let (origin, layers) = match source {
            ImageSource::SlurmLayer { release, mirror } => {
                let downloads = downloads()?;
                let suite = Suite::open(&downloads, release, mirror.as_deref(), report).await?;
                let packages =
                    suite.download(&SLURM_PACKAGES, report).await.map_err(as_permanent)?;
                report(format!("unpacking Slurm {}", suite.slurm_version));
                self.in_draft(&draft, |backend, draft| {
                    let (folder, identity) = (draft.folder.clone(), backend.identity);
                    HelperCommand::SlurmLayer { folder, identity, packages }
                        .run_for(UNPACK_TIMEOUT, Stdio::null())
                })
                .await?;
                (format!("Slurm {} from Debian {}", suite.slurm_version, release.suite), Vec::new())
            }
            ImageSource::Debian { release, packages, mirror } => {
                let (downloads, tar_file) = (downloads()?, draft.scratch().join("root.tar"));
                let suite = Suite::open(&downloads, release, mirror.as_deref(), report).await?;
                bootstrap(&suite, &packages, &tar_file, report).await?;
                (
                    format!("Debian {} with Slurm {}", release.suite, suite.slurm_version),
                    vec![tar_file],
                )
            }
            ImageSource::Path(path) if path.is_dir() && !path.join("oci-layout").exists() => {
                let origin = path.display().to_string();
                check_root(&path)
                    .map_err(|why| Kind::Invalid.because(format!("{origin} {why}")))?;
                report(format!("copying {origin}"));
                self.in_draft(&draft, move |backend, draft| backend.copy_root(&path, draft))
                    .await?;
                (origin, Vec::new())
            }
            ImageSource::Path(path) => {
                report(format!("reading {}", path.display()));
                (path.display().to_string(), oci::layers_at(&path, &draft.scratch()).await?)
            }
            ImageSource::Registry { reference, login } => {
                let layers = oci::pull(&downloads()?, &reference, login.as_ref(), report).await;
                (reference.to_string(), layers.map_err(as_permanent)?)
            }
        };
        for (number, layer) in (1..).zip(&layers) {
            let which = format!("layer {number} of {}", layers.len());
            report(format!("unpacking {which}"));
            let file = File::open(layer).doing(format!("read {}", layer.display()))?;
            let unpacked =
                self.in_draft(&draft, |backend, draft| backend.unpack(file, draft)).await;
            unpacked.map_err(|error| error.within(which))?;
        }
        let name = name.to_owned();
        self.in_draft(&draft, move |backend, draft| backend.publish_image(draft, &name, origin))
            .await
    }

    /// Runs blocking work, which keeps the draft locked even if the caller is cancelled.
    async fn in_draft<T: Send + 'static>(
        &self,
        draft: &Arc<Draft>,
        work: impl FnOnce(&Backend, &Draft) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (backend, draft) = (self.backend.clone(), draft.clone());
        tokio::task::spawn_blocking(move || work(&backend, &draft)).await?
    }
}

/// A download has been tried several times by now, so the caller should not go on trying.
fn as_permanent(error: crate::error::Error) -> crate::error::Error {
    if !error.is_transient() {
        return error;
    }
    Kind::Precondition.because(format!("{error}\nhint: what has arrived is kept, so try again"))
}

impl Backend {
    fn unpack(&self, tar_file: impl Into<Stdio>, draft: &Draft) -> Result<()> {
        let unpack =
            HelperCommand::Unpack { folder: draft.folder.clone(), identity: self.identity };
        unpack.run_for(UNPACK_TIMEOUT, tar_file)
    }

    /// Copies the parts of a root folder that nodes see.
    fn copy_root(&self, root: &Path, draft: &Draft) -> Result<()> {
        let parts =
            PROGRAM_FOLDERS.into_iter().chain(["etc", "opt", "var/lib/dpkg"]).map(PathBuf::from);
        let log = draft.scratch().join("tar.log");
        let mut tar = Command::new("tar");
        tar.args(["-cf", "-"]).current_dir(root).stdout(Stdio::piped());
        tar.stderr(File::create(&log).doing("create a log")?);
        if self.identity != Identity::Root {
            // The owners of the files may not exist in nodes, and private files are never shown there.
            tar.args(["--owner=0", "--group=0", "--mode=a-s", "--ignore-failed-read"]);
        }
        let tar = tar.args(parts.filter(|part| root.join(part).symlink_metadata().is_ok())).spawn();
        let mut tar = tar.doing("run tar")?;
        let unpacked = self.unpack(tar.stdout.take().expect("it is piped"), draft);
        let status = tar.wait().doing("run tar")?;
        unpacked?;
        if !status.success() {
            let said = last_lines("tar said", &std::fs::read_to_string(log).unwrap_or_default());
            return Err(Kind::Precondition.because(format!("cannot copy {}{said}", root.display())));
        }
        Ok(())
    }
}
