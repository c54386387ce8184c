//! Work that needs a process of its own: one with a single thread, which may enter namespaces.

mod base;
mod bucket;
mod enter;
mod links;
mod network;
mod node;
mod rootfs;
mod spec;

use std::process::ExitCode;

pub use spec::{Bind, BindKind, Devices, Orders};

pub use super::helper::COMMAND;
use super::helper::{Task, exit_code};
use crate::error::{IoContext, Result};

fn perform(task: Task) -> Result<()> {
    enter::forget_parent();
    match task {
        Task::Network { folder, identity, with_tap } => network::hold(&folder, identity, with_tap),
        Task::Uplink { folder, subnet } => network::uplink(&folder, subnet),
        Task::Node { folder } => node::launch(&folder),
        Task::Bucket { folder, network, identity, endpoint, region, name } => {
            bucket::serve(&folder, &network, identity, [&endpoint, &region, &name])
        }
        Task::Base { image, base, identity } => {
            enter::as_nodes_root(identity).and_then(|()| base::build(&image, &base, identity))
        }
        Task::Remove { path, identity } => {
            enter::as_nodes_root(identity)?;
            std::fs::remove_dir_all(&path).doing(format!("remove {}", path.display()))
        }
        Task::Rename { from, to, identity } => {
            enter::as_nodes_root(identity)?;
            std::fs::rename(&from, to).doing(format!("move {}", from.display()))
        }
        Task::Probe { folder, identity } => {
            enter::as_nodes_root(identity)?;
            network::probe().and_then(|()| rootfs::probe(&folder, identity))
        }
    }
}

pub fn main(task: &str) -> ExitCode {
    match serde_json::from_str::<Task>(task) {
        Ok(task) => exit_code(perform(task)).into(),
        Err(_) => {
            eprintln!("`muster {COMMAND}` is for the server to start");
            ExitCode::FAILURE
        }
    }
}
