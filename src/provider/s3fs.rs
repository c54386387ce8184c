//! How a bucket is mounted, on any provider.

use std::path::Path;

use super::BucketAccess;

pub const PROGRAM: &str = "s3fs";

/// S3 objects have no owners, so every user may read and write them all. Other clients may change
/// the bucket, so metadata is cached for only a second. Some servers cannot copy a folder's object,
/// which `chmod`, and so `tar`, would need without `nocopyapi`.
const OPTIONS: &str =
    "use_path_request_style,allow_other,umask=0000,stat_cache_expire=1,complement_stat,nocopyapi";

/// S3 takes 10,000 parts, so a file can have 625 GiB. s3fs reads ahead by as many parts as it sends
/// at once.
const PARTS: &str = "multipart_size=64,parallel_count=3";

impl BucketAccess {
    pub fn password_file(&self) -> String {
        format!("{}:{}\n", self.key_id, self.secret)
    }
}

/// The arguments with which s3fs mounts a bucket and stays in the foreground.
pub fn arguments(
    at: &Path,
    password_file: &Path,
    staging_folder: &Path,
    [endpoint, region, name]: [&str; 3],
) -> [String; 5] {
    let options = format!(
        "{OPTIONS},{PARTS},ensure_diskfree={},url={endpoint},endpoint={region},passwd_file={}",
        mib_to_keep_free(staging_folder),
        password_file.display()
    );
    [name.into(), at.display().to_string(), "-f".into(), "-o".into(), options]
}

/// s3fs stages an open file on disk, until it must keep this much free, and from then on sends each
/// part as it fills. A kubelet evicts pods when 10 to 15% of its disk is free.
fn mib_to_keep_free(folder: &Path) -> u64 {
    let Ok(disk) = rustix::fs::statvfs(folder) else { return 0 };
    ((disk.f_blocks / 5).min(disk.f_bavail / 2) * disk.f_frsize) >> 20
}
