//! How a bucket is mounted, on any provider.

use std::path::Path;

use super::BucketAccess;

pub const PROGRAM: &str = "s3fs";

/// S3 objects have no owners, so every user may read and write them all. Other clients may change
/// the bucket, so metadata is cached for only a second. Some servers cannot copy a folder's object,
/// which `chmod`, and so `tar`, would need without `nocopyapi`.
const OPTIONS: &str =
    "use_path_request_style,allow_other,umask=0000,stat_cache_expire=1,complement_stat,nocopyapi";

impl BucketAccess {
    pub fn password_file(&self) -> String {
        format!("{}:{}\n", self.key_id, self.secret)
    }
}

/// The arguments with which s3fs mounts a bucket and stays in the foreground.
pub fn arguments(
    at: &Path,
    password_file: &Path,
    [endpoint, region, name]: [&str; 3],
) -> [String; 5] {
    let options = format!(
        "{OPTIONS},url={endpoint},endpoint={region},passwd_file={}",
        password_file.display()
    );
    [name.into(), at.display().to_string(), "-f".into(), "-o".into(), options]
}
