//! Writes and removes a node's files to match the server's description.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use crate::data_dir::write_atomically;
use crate::error::{IoContext, Result};
use crate::pb::agent::{File, FolderContents, file::Kind};

const BLOCK_START: &str = "# Muster rewrites the lines from here...\n";
const BLOCK_END: &str = "# ...to here.\n";

pub fn apply(file: &File) -> Result<()> {
    let path = Path::new(&file.path);
    let what = format!("write {}", file.path);
    let make_parent = || path.parent().map_or(Ok(()), fs::create_dir_all).doing(&what);
    match &file.kind {
        Some(Kind::Content(content)) => {
            make_parent()?;
            write_atomically(path, content, file.mode)
        }
        Some(Kind::Block(lines)) => {
            let present = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
            let (before, rest) = present.split_once(BLOCK_START).unwrap_or(("", &present));
            let after = rest.split_once(BLOCK_END).map_or(rest, |(_, after)| after);
            let text = format!("{before}{BLOCK_START}{lines}{BLOCK_END}{after}");
            // A file that is a mount point cannot be replaced by a rename, so overwrite it in
            // place.
            write_atomically(path, text.as_bytes(), file.mode)
                .or_else(|_| overwrite(path, &text).doing(what))
        }
        Some(Kind::Folder(_)) => fs::create_dir_all(path)
            .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(file.mode)))
            .doing(what),
        None => {
            Err(crate::error::Kind::Precondition
                .because(format!("this agent is too old to {what}")))
        }
    }
}

/// Overwrites the file in place. Truncating comes last, so that readers never see an empty file.
fn overwrite(path: &Path, text: &str) -> std::io::Result<()> {
    let file = fs::File::options().write(true).open(path)?;
    file.write_all_at(text.as_bytes(), 0).and_then(|()| file.set_len(text.len() as u64))
}

pub fn remove_unlisted(earlier: &[String], manifest: &[String]) -> Result<()> {
    let listed: std::collections::HashSet<_> = manifest.iter().collect();
    let mut unlisted = earlier.iter().filter(|path| !listed.contains(path));
    unlisted.try_for_each(|path| remove(Path::new(path)).doing(format!("remove {path}")))
}

pub fn remove_others(folder: &FolderContents) -> Result<()> {
    let entries = fs::read_dir(&folder.path).into_iter().flatten().flatten();
    let files = entries.map(|entry| entry.path()).filter(|path| path.is_file());
    let present = Vec::from_iter(files.map(|path| path.display().to_string()));
    let listed = folder.names.iter().map(|name| format!("{}/{name}", folder.path));
    remove_unlisted(&present, &Vec::from_iter(listed))
}

fn remove(path: &Path) -> std::io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exclusive_folder_keeps_only_the_named_files() {
        let folder = tempfile::tempdir().unwrap();
        let exists = |name| folder.path().join(name).exists();
        ["ada", "bob"].iter().for_each(|name| fs::write(folder.path().join(name), "").unwrap());
        let path = folder.path().display().to_string();
        remove_others(&FolderContents { path, names: vec!["ada".into()] }).unwrap();
        assert!(exists("ada") && !exists("bob"));
    }

    #[test]
    fn a_kind_of_file_from_a_newer_server_is_refused_and_changes_nothing() {
        let present = tempfile::NamedTempFile::new().unwrap();
        let unknown = File { path: present.path().display().to_string(), mode: 0o644, kind: None };
        assert!(apply(&unknown).unwrap_err().message.contains("too old"));
        assert!(present.path().exists());
    }
}
