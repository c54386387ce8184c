//! One log file for each daemon and script.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{IoContext, Kind, Result};
use crate::pb::muster::NodeLog;
use crate::words::{quoted, suggest};

pub const LOG_FOLDER: &str = "/var/log/muster";
const MAX_READ_BYTES: u64 = 512 << 10;
const MAX_LOG_BYTES: u64 = 32 << 20;

fn path(name: &str) -> PathBuf {
    Path::new(LOG_FOLDER).join(format!("{name}.log"))
}

/// Opens a log for appending. Users cannot read it, since a startup script may print secrets.
pub fn open(name: &str) -> std::io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path(name))
}

fn names() -> Vec<String> {
    let entries = fs::read_dir(LOG_FOLDER).into_iter().flatten().flatten();
    let names =
        entries.filter_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(".log")?.into()));
    let mut names: Vec<String> = names.collect();
    names.sort();
    names
}

/// The last `lines` lines of the named log, or of every log if `name` is empty.
pub fn read(name: &str, lines: usize) -> Result<Vec<NodeLog>> {
    let known = names();
    if !name.is_empty() && !known.iter().any(|log| log == name) {
        let message = format!("the node has no log {}{}", quoted(name), suggest(name, known));
        return Err(Kind::NotFound.because(message));
    }
    let wanted = known.into_iter().filter(|log| name.is_empty() || log == name);
    wanted.map(|log| Ok(NodeLog { text: tail(&log, lines).doing("read a log")?, log })).collect()
}

pub fn tail(name: &str, lines: usize) -> std::io::Result<String> {
    let mut file = File::open(path(name))?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_READ_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(MAX_READ_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let all: Vec<&str> = text.split_inclusive('\n').collect();
    Ok(all[all.len().saturating_sub(lines)..].concat())
}

/// Every minute, moves each oversized log's content to `NAME.log.1`. Writers open logs in append
/// mode, so they need not reopen them.
pub async fn rotate() {
    loop {
        tokio::time::sleep(Duration::from_secs(60)).await;
        for name in names() {
            if fs::metadata(path(&name)).is_ok_and(|file| file.len() > MAX_LOG_BYTES) {
                let _ = fs::copy(path(&name), path(&name).with_extension("log.1"));
                let _ = open(&name).and_then(|file| file.set_len(0));
            }
        }
    }
}
