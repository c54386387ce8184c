//! Reading the files in a `.deb`.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::images::decompressed;

/// A downloaded package.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Package {
    pub name: String,
    pub file: PathBuf,
}

/// Calls `visit` with each entry that a `.deb` would install, and its path without the leading `./`.
/// It unpacks no more than `max_bytes`.
pub fn for_each_entry(
    package: impl Read,
    max_bytes: u64,
    mut visit: impl FnMut(&Path, &mut tar::Entry<Box<dyn Read + '_>>) -> io::Result<()>,
) -> io::Result<()> {
    let mut members = ar::Archive::new(package);
    while let Some(member) = members.next_entry().transpose()? {
        if member.header().identifier().starts_with(b"data.tar") {
            let files: Box<dyn Read> = Box::new(decompressed(member)?.take(max_bytes));
            for entry in tar::Archive::new(files).entries()? {
                let mut entry = entry?;
                let path = entry.path()?.into_owned();
                visit(path.strip_prefix(".").unwrap_or(&path), &mut entry)?;
            }
        }
    }
    Ok(())
}
