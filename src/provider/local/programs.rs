//! Other programs that the provider runs.

use std::fs;
use std::path::PathBuf;

use crate::agent::NODE_PATH;

/// The programs that every cluster needs and that are not there, each with its Debian package.
pub fn missing_daemons(is_there: impl Fn(&str) -> bool) -> Vec<(&'static str, &'static str)> {
    let needed = [
        ("munged", "munge"),
        ("slurmctld", "slurmctld"),
        ("slurmd", "slurmd"),
        ("srun", "slurm-client"),
        ("sshd", "openssh-server"),
    ];
    needed.into_iter().filter(|(program, _)| !is_there(program)).collect()
}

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
