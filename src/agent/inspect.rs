//! Looks at the file systems that jobs need.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{StatVfsMountFlags, statvfs};
use tokio::sync::Mutex;

use crate::cluster::names::digest;
use crate::mounts;
use crate::pb::agent::{InspectRequest, Inspection};
use crate::words::quoted;

/// With less than this free, Slurm's own files soon fail to be written.
const FULL_BELOW_BYTES: u64 = 16 << 20;
const ANSWER_WITHIN: Duration = Duration::from_millis(1500);

/// Runs one inspection at a time, so that a file system which hangs costs one thread.
#[derive(Default)]
pub struct Inspector(Arc<Mutex<()>>);

impl Inspector {
    pub async fn inspect(&self, request: InspectRequest) -> Inspection {
        let paths = crate::words::some_of(request.mount_points.iter().map(|path| quoted(path)));
        let look = async {
            let guard = self.0.clone().lock_owned().await;
            tokio::task::spawn_blocking(move || (inspect(request), guard).0).await.ok()
        };
        tokio::time::timeout(ANSWER_WITHIN, look).await.ok().flatten().unwrap_or_else(|| {
            Inspection {
                problems: vec![format!("one of its file systems does not answer: {paths}")],
                ..Inspection::default()
            }
        })
    }
}

fn inspect(
    InspectRequest { mount_points, mut folders, file_digests }: InspectRequest,
) -> Inspection {
    let mounted = mounts::mounted();
    let problem = |path: &String| {
        let real = Path::new(path).canonicalize().unwrap_or(path.into());
        if !mounted.iter().any(|mount| mount.point == real) {
            return Some(format!("nothing is mounted at {}", quoted(path)));
        }
        let disk = match statvfs(&real) {
            Ok(disk) => disk,
            Err(error) => return Some(format!("{} cannot be read: {error}", quoted(path))),
        };
        // Some file systems count no blocks or no inodes, and show zero of each.
        let lacks_blocks = disk.f_blocks > 0
            && disk.f_bavail.saturating_mul(disk.f_frsize)
                < FULL_BELOW_BYTES.min(disk.f_blocks.saturating_mul(disk.f_frsize) / 20);
        let lacks_inodes = disk.f_files > 0 && disk.f_favail == 0;
        let is_writable = !disk.f_flag.contains(StatVfsMountFlags::RDONLY);
        (is_writable && (lacks_blocks || lacks_inodes))
            .then(|| format!("the disk at {} is full", quoted(path)))
    };
    folders.retain(|path| match std::fs::metadata(path) {
        Ok(folder) => folder.mode() & 0o222 == 0 || folder.mode() & 0o111 == 0,
        Err(error) => error.kind() == ErrorKind::NotFound,
    });
    let is_changed = |(path, expected): &(String, String)| {
        !std::fs::read(path).is_ok_and(|content| digest(content) == *expected)
    };
    Inspection {
        changed_files: file_digests.into_iter().filter(is_changed).map(|(path, _)| path).collect(),
        problems: mount_points.iter().filter_map(problem).collect(),
        missing_folders: folders,
    }
}
