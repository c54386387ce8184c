//! The work that helpers do. It needs a process of its own, because only a process with a single
//! thread may enter namespaces.

mod base;
mod bucket;
mod cgroups;
mod enter;
mod host_ports;
mod links;
mod mount_trees;
mod network;
mod node;
mod overlays;
mod rootfs;
mod slurm_layer;
mod spec;
mod unpack;

use std::process::ExitCode;

pub use base::PROGRAM_FOLDERS;
pub use slurm_layer::SLURM_PACKAGES;
pub use spec::{Bind, BindKind, CgroupSpec, Devices, SandboxSpec};

pub use super::helper::COMMAND;
use super::helper::{HelperCommand, exit_code};
use crate::error::{IoContext, Result};

fn perform(task: HelperCommand) -> Result<()> {
    enter::reset_inherited_state();
    match task {
        HelperCommand::Network { folder, identity, subnet, with_tap } => {
            network::hold(&folder, identity, subnet, with_tap)
        }
        HelperCommand::Uplink { folder, subnet } => network::uplink(&folder, subnet),
        HelperCommand::Node { folder } => node::launch(&folder),
        HelperCommand::Bucket { folder, network, identity, endpoint, region, name } => {
            bucket::serve(&folder, &network, identity, [&endpoint, &region, &name])
        }
        HelperCommand::Relay { ports } => host_ports::serve(&ports),
        HelperCommand::Base { image, slurm, base, identity } => {
            enter::as_nodes_root(identity)?;
            base::build(&image, slurm.as_deref(), &base, identity)
        }
        HelperCommand::Unpack { folder, identity } => unpack::run(&folder, identity),
        HelperCommand::SlurmLayer { folder, identity, packages } => {
            slurm_layer::build(&folder, &packages, identity)
        }
        HelperCommand::Remove { path, identity } => {
            enter::as_nodes_root(identity)?;
            std::fs::remove_dir_all(&path).doing(format!("remove {}", path.display()))
        }
        HelperCommand::RemoveCgroup { group, identity } => {
            enter::as_nodes_root(identity)?;
            super::cgroups::remove_tree(&group)
        }
        HelperCommand::Rename { from, to, identity } => {
            enter::as_nodes_root(identity)?;
            std::fs::rename(&from, to).doing(format!("move {}", from.display()))
        }
        HelperCommand::Probe { folder, identity } => {
            enter::as_nodes_root(identity)?;
            network::probe().and_then(|()| rootfs::probe(&folder, identity))
        }
    }
}

pub fn main(task: &str) -> ExitCode {
    match serde_json::from_str::<HelperCommand>(task) {
        Ok(task) => exit_code(perform(task)).into(),
        Err(_) => {
            eprintln!("`muster {COMMAND}` is for the server to start");
            ExitCode::FAILURE
        }
    }
}
