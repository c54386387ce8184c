//! Work that needs a process of its own: one with a single thread, which may enter namespaces.

mod base;
mod bucket;
mod enter;
mod links;
mod network;
mod node;
mod rootfs;

use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus, Stdio};

use ipnet::Ipv4Net;
pub use node::Orders;
pub use rootfs::{Bind, BindKind, Devices};
use serde::{Deserialize, Serialize};

use super::identity::Identity;
use crate::error::{Error, IoContext, Kind, Result};

/// The first argument that selects this module instead of the command line.
pub const COMMAND: &str = "agent";
/// The exit code of a failure that may pass.
const TRY_AGAIN: u8 = 75;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Network {
        folder: PathBuf,
        identity: Identity,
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
    Base {
        image: PathBuf,
        base: PathBuf,
        identity: Identity,
    },
    Remove {
        path: PathBuf,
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

impl Task {
    pub fn command(&self) -> Result<Command> {
        use std::os::unix::process::CommandExt;
        // This very program, even if an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("muster")
            .arg(COMMAND)
            .arg(serde_json::to_string(self).doing("encode a path")?);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        // Out of the server's group from the first instant, so that Ctrl-C there cannot reach it.
        command.current_dir("/").process_group(0);
        Ok(command)
    }

    pub fn run(&self) -> Result<()> {
        self.run_holding(Stdio::null())
    }

    /// Runs it with a locked file as its standard input.
    pub fn run_holding(&self, lock: impl Into<Stdio>) -> Result<()> {
        let helper =
            self.command()?.stdin(lock).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
        let helper = helper.doing("start a helper")?;
        let output =
            super::resident::await_helper(&helper).and_then(|()| helper.wait_with_output());
        let output = output.doing(format!("finish {self:?}"))?;
        if output.status.success() {
            return Ok(());
        }
        Err(failure(output.status, &String::from_utf8_lossy(&output.stderr)))
    }

    fn perform(self) -> Result<()> {
        enter::forget_parent();
        match self {
            Self::Network { folder, identity, with_tap } => {
                network::hold(&folder, identity, with_tap)
            }
            Self::Uplink { folder, subnet } => network::uplink(&folder, subnet),
            Self::Node { folder } => node::launch(&folder),
            Self::Bucket { folder, network, identity, endpoint, region, name } => {
                bucket::serve(&folder, &network, identity, [&endpoint, &region, &name])
            }
            Self::Base { image, base, identity } => {
                enter::as_nodes_root(identity).and_then(|()| base::build(&image, &base, identity))
            }
            Self::Remove { path, identity } => {
                enter::as_nodes_root(identity)?;
                std::fs::remove_dir_all(&path).doing(format!("remove {}", path.display()))
            }
            Self::Rename { from, to, identity } => {
                enter::as_nodes_root(identity)?;
                std::fs::rename(&from, to).doing(format!("move {}", from.display()))
            }
            Self::Probe { folder, identity } => {
                enter::as_nodes_root(identity)?;
                network::probe().and_then(|()| rootfs::probe(&folder, identity))
            }
        }
    }
}

pub fn main(task: &str) -> ExitCode {
    match serde_json::from_str::<Task>(task) {
        Ok(task) => exit_code(task.perform()).into(),
        Err(_) => {
            eprintln!("`muster {COMMAND}` is for the server to start");
            ExitCode::FAILURE
        }
    }
}

fn exit_code(outcome: Result<()>) -> u8 {
    let Err(error) = outcome else { return 0 };
    eprintln!("{error}");
    if error.is_transient() { TRY_AGAIN } else { 1 }
}

/// The error of a task that ended badly, having printed `said`.
pub fn failure(status: ExitStatus, said: &str) -> Error {
    let said = if said.trim().is_empty() {
        format!("a helper ended with {status}")
    } else {
        said.trim().into()
    };
    match status.code() {
        Some(code) if code != i32::from(TRY_AGAIN) => {
            Kind::Precondition.because(format!("{said}\nhint: `muster doctor` checks this machine"))
        }
        _ => Kind::Unavailable.because(said),
    }
}
