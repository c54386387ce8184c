//! Other programs that the provider runs.

use std::fs;
use std::path::PathBuf;

use crate::agent::NODE_PATH;

/// Looks along `PATH`, and in the system folders that an ordinary user's `PATH` lacks.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let system = std::env::split_paths(NODE_PATH);
    std::env::split_paths(&path).chain(system).map(|dir| dir.join(name)).find(|file| file.is_file())
}

/// Why `program` cannot use `device`, or `None` if it can.
pub fn why_unusable(program: &str, device: &str) -> Option<String> {
    if find_program(program).is_none() {
        return Some(format!("{program} is not installed"));
    }
    let opened = fs::File::options().read(true).write(true).open(device);
    opened.err().map(|error| format!("{device}: {error}"))
}
