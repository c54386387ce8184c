//! Helpers: short-lived copies of this program, which do the work in `sandbox` for the server.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use ipnet::Ipv4Net;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open};
use serde::{Deserialize, Serialize};

use super::identity::Identity;
use crate::error::{Error, IoContext, Kind, Result};
use crate::images::debian::Package;

/// The first argument that makes this program a helper instead of the command-line client.
pub const COMMAND: &str = "agent";
/// A helper's exit code after a transient failure.
pub const TRY_AGAIN: u8 = 75;
/// A helper's exit code if its input is at fault, and not the machine.
const BAD_INPUT: u8 = 65;
pub const HELPER_TIMEOUT: Duration = Duration::from_secs(120);

/// What a helper process is to do. It is passed as JSON on the command line, where later servers
/// look for it to find running nodes, so the tags and fields must not change.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HelperCommand {
    Network {
        folder: PathBuf,
        identity: Identity,
        subnet: Ipv4Net,
        with_tap: bool,
    },
    Uplink {
        folder: PathBuf,
        subnet: Ipv4Net,
    },
    Node {
        folder: PathBuf,
    },
    Bucket {
        folder: PathBuf,
        network: PathBuf,
        identity: Identity,
        endpoint: String,
        region: String,
        name: String,
    },
    /// Relays a node's ports to the host's.
    Relay {
        ports: Vec<u16>,
    },
    /// Unpacks a layer from standard input into the draft of an image.
    Unpack {
        folder: PathBuf,
        identity: Identity,
    },
    SlurmLayer {
        folder: PathBuf,
        identity: Identity,
        packages: Vec<Package>,
    },
    Base {
        image: PathBuf,
        slurm: Option<PathBuf>,
        base: PathBuf,
        identity: Identity,
    },
    Remove {
        path: PathBuf,
        identity: Identity,
    },
    RemoveCgroup {
        group: PathBuf,
        identity: Identity,
    },
    Rename {
        from: PathBuf,
        to: PathBuf,
        identity: Identity,
    },
    /// Tries the kinds of namespace and mount that a node needs, in a scratch folder.
    Probe {
        folder: PathBuf,
        identity: Identity,
    },
}

/// This is the running version, even if an upgrade has replaced its file.
#[cfg(not(test))]
fn helper_program() -> PathBuf {
    "/proc/self/exe".into()
}

/// A unit test is no `muster`, so it uses the one that Cargo has built beside its folder.
#[cfg(test)]
pub fn helper_program() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("muster")
}

impl HelperCommand {
    pub fn command(&self) -> Result<Command> {
        let mut command = Command::new(helper_program());
        command
            .arg0("muster")
            .arg(COMMAND)
            .arg(serde_json::to_string(self).doing("encode a path")?);
        Ok(isolated(command))
    }

    /// The same as the program of `scope`, which is a command of systemd's.
    pub fn command_in(&self, mut scope: Command) -> Result<Command> {
        let program = helper_program()
            .to_string_lossy()
            .replace("/self/", &format!("/{}/", std::process::id()));
        // systemd-run may expand variables.
        let task = serde_json::to_string(self).doing("encode a path")?.replace('$', "\\u0024");
        scope.args([&program, COMMAND, &task]);
        Ok(isolated(scope))
    }

    pub fn run(&self) -> Result<()> {
        self.run_holding(Stdio::null())
    }

    /// Runs the helper with a locked file as its standard input, so that it holds the lock too.
    pub fn run_holding(&self, lock: impl Into<Stdio>) -> Result<()> {
        self.run_for(HELPER_TIMEOUT, lock)
    }

    pub fn run_for(&self, limit: Duration, stdin: impl Into<Stdio>) -> Result<()> {
        let helper =
            self.command()?.stdin(stdin).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
        let helper = helper.doing("start a helper")?;
        let output = await_helper(&helper, limit).and_then(|()| helper.wait_with_output());
        let output = output.doing(format!("finish {self:?}"))?;
        if output.status.success() {
            return Ok(());
        }
        Err(failure(output.status, &String::from_utf8_lossy(&output.stderr)))
    }
}

/// Keeps the server's variables, folder and signals from a helper.
fn isolated(mut command: Command) -> Command {
    let own = command.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into())));
    let kept: Vec<(OsString, OsString)> =
        own.chain(std::env::var_os("PATH").map(|path| ("PATH".into(), path))).collect();
    command.env_clear().envs(kept).current_dir("/").process_group(0);
    command
}

/// Prints the error, if there is one, and returns the exit code that [`failure`] reads.
pub fn exit_code(outcome: Result<()>) -> u8 {
    let Err(error) = outcome else { return 0 };
    eprintln!("{error}");
    match error.kind {
        Kind::Unavailable => TRY_AGAIN,
        Kind::Invalid => BAD_INPUT,
        _ => 1,
    }
}

/// The error for a helper that failed after printing `output`.
pub fn failure(status: ExitStatus, output: &str) -> Error {
    let output = if output.trim().is_empty() {
        format!("a helper ended with {status}")
    } else {
        output.trim().into()
    };
    match status.code() {
        Some(code) if code == i32::from(BAD_INPUT) => Kind::Invalid.because(output),
        Some(code) if code != i32::from(TRY_AGAIN) => Kind::Precondition
            .because(format!("{output}\nhint: `muster doctor` checks this machine")),
        _ => Kind::Unavailable.because(output),
    }
}

/// Waits for a helper to exit. Kills it if it hangs, as it does on a dead network file system.
pub fn await_helper(helper: &std::process::Child, limit: Duration) -> std::io::Result<()> {
    let pid = Pid::from_child(helper);
    if has_exited(&pidfd_open(pid, PidfdFlags::empty())?, limit) {
        return Ok(());
    }
    let _ = rustix::process::kill_process_group(pid, Signal::KILL);
    Err(std::io::Error::other(format!("it took over {limit:?}; is a file system hanging?")))
}

pub fn has_exited(handle: &OwnedFd, within: Duration) -> bool {
    let within = Timespec::try_from(within).unwrap_or_default();
    let mut watched = [PollFd::new(handle, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut watched, Some(&within))) == Ok(1)
}
