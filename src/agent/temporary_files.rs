//! Files that exist only while one command runs, and that only the command's user can read.

use std::fs;
use std::path::PathBuf;

use super::files;
use crate::error::{IoContext, Result};
use crate::pb::agent::File;

/// Removes the files when dropped, and their folders if that empties them.
pub struct TemporaryFiles(Vec<PathBuf>);

impl TemporaryFiles {
    pub fn new(wanted: &[File], uid: Option<u32>) -> Result<Self> {
        let guard = Self(wanted.iter().map(|file| file.path.clone().into()).collect());
        for file in wanted {
            files::apply(file)?;
            std::os::unix::fs::chown(&file.path, uid, None).doing("hand over a file")?;
        }
        Ok(guard)
    }
}

impl Drop for TemporaryFiles {
    fn drop(&mut self) {
        for path in &self.0 {
            let _ = fs::remove_file(path);
            let _ = path.parent().map(fs::remove_dir);
        }
    }
}
