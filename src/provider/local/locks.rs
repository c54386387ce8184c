//! File locks that keep replicas with a shared data folder from working on one resource at once.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use crate::error::{IoContext, Kind, Result};

const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// Locks `name` until the returned file is closed. Each name locks one byte of the same empty file,
/// so nothing is left to clean up.
pub fn take(file: &Path, name: &str) -> Result<File> {
    let file = File::options()
        .append(true)
        .create(true)
        .open(file)
        .doing("open the provider's lock file")?;
    let digest = Sha256::digest(name);
    let byte = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: digest[..7].iter().fold(0, |start, byte| start << 8 | libc::off_t::from(*byte)),
        l_len: 1,
        l_pid: 0,
    };
    let started = Instant::now();
    // SAFETY: the descriptor is open, and the description outlives the call.
    while unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &byte) } != 0 {
        if started.elapsed() > LOCK_TIMEOUT {
            return Err(Kind::Unavailable
                .because("another replica has stalled in the middle of this; end its process"));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(file)
}
