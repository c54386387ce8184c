//! Mounting buckets. Each cluster has one s3fs for each of its buckets, outside its nodes, so that
//! they agree on what the bucket holds and never see its keys.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::backend::Backend;
use super::detached_process::DetachedProcess;
use super::helper::HelperCommand;
use super::paths::make_private;
use super::programs::why_unusable;
use crate::data_dir::write_atomically;
use crate::error::{Kind, Result};
use crate::provider::{BucketAccess, Launch};
use crate::words::last_lines;

pub const MOUNTER: &str = crate::provider::s3fs::PROGRAM;
pub const FUSE: &str = "/dev/fuse";
/// The name of the mount point in the mounter's folder. The mounter is the s3fs process.
pub const MOUNT_POINT: &str = "bucket";
pub const KEYS: &str = "keys";
const MOUNT_TIMEOUT: Duration = Duration::from_secs(30);

pub fn check_mountable() -> Result<()> {
    match why_unusable(MOUNTER, FUSE) {
        None => Ok(()),
        Some(why) => Err(Kind::Precondition.because(format!(
            "buckets cannot be mounted: {why}\nhint: `muster doctor` gives the fix"
        ))),
    }
}

impl Backend {
    /// Starts the bucket's s3fs unless it runs, and returns its folder. The mount exists only in
    /// that process's mount namespace.
    pub(super) fn mount_bucket(
        &self,
        launch: &Launch,
        id: &str,
        bucket: &BucketAccess,
    ) -> Result<PathBuf> {
        let _lock = self.mounters.lock().unwrap();
        let folder = self.paths.mounter(&launch.cluster, id);
        make_private(&folder.join(MOUNT_POINT))?;
        let mounter = DetachedProcess::new(&folder, MOUNTER);
        mounter.ensure(|| {
            write_atomically(&folder.join(KEYS), bucket.password_file().as_bytes(), 0o600)?;
            HelperCommand::Bucket {
                folder: folder.clone(),
                network: self.paths.network(&launch.network),
                identity: self.identity,
                endpoint: bucket.endpoint.clone(),
                region: bucket.region.clone(),
                name: bucket.name.clone(),
            }
            .command()
        })?;
        await_mount(&mounter, id).map(|()| folder)
    }

    /// Kills the bucket's s3fs. No data is lost, because closing a file waits for its upload.
    pub(super) fn unmount_bucket(&self, cluster: &str, id: &str) -> Result<()> {
        let folder = self.paths.mounter(cluster, id);
        if !folder.exists() {
            return Ok(());
        }
        DetachedProcess::new(&folder, MOUNTER).kill()?;
        self.remove_tree(&folder)
    }
}

fn await_mount(mounter: &DetachedProcess, id: &str) -> Result<()> {
    let (started, ours) = (Instant::now(), format!("{id}/{MOUNT_POINT} "));
    while let Some((pid, _)) = mounter.find()?
        && started.elapsed() < MOUNT_TIMEOUT
    {
        let mounts = fs::read_to_string(Path::new("/proc").join(pid.to_string()).join("mounts"));
        if mounts.is_ok_and(|mounts| mounts.contains(&ours)) {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Err(Kind::Precondition.because(format!(
        "{MOUNTER} did not mount the bucket{}",
        last_lines("it said", &mounter.log())
    )))
}
