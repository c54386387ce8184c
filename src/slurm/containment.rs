//! The files and daemons with which a compute node's Slurm contains its jobs.

use super::conf::Roster;
use super::paths::{CONF_FOLDER, LIMIT_PROCESSES};
use super::version::Version;
use crate::cluster::Containment;
use crate::pb::agent::{Daemon, File, daemon::Ready};

const RUN_SLURMD: &str = "/var/lib/muster/run-slurmd";
/// The FIFO of `limit-processes.sh`.
const REQUESTS: &str = "/run/muster/limit-processes";
/// A job may have this many processes and threads for each of its node's CPUs, counting at least four.
const PROCESSES_PER_CPU: u32 = 1024;

pub fn files(roster: &Roster) -> Vec<File> {
    let containment = roster.layout.containment;
    let mut files = Vec::new();
    if !containment.is_off() {
        files.push(File::text(RUN_SLURMD, 0o700, include_str!("run-slurmd.sh")));
    }
    if containment.cgroups {
        files.push(File::text(LIMIT_PROCESSES, 0o755, include_str!("limit-processes.sh")));
        return files;
    }
    // slurmd loads a cgroup plugin even if nothing uses it. Older releases cannot be told not to,
    // and only that of version 1 loads where no cgroups are mounted.
    let plugin = if roster.version < Version(25, 5) { "cgroup/v1" } else { "disabled" };
    files.push(File::text(
        format!("{CONF_FOLDER}/cgroup.conf"),
        0o644,
        &format!("CgroupPlugin={plugin}\n"),
    ));
    files
}

/// The daemons of a compute node with this many CPUs, in the order in which they start.
pub fn daemons_for_jobs(mut slurmd: Daemon, containment: Containment, cpus: u32) -> Vec<Daemon> {
    if !containment.is_off() {
        let Containment { cgroups, affinity } = containment;
        let start =
            [RUN_SLURMD.into(), cpus.to_string(), cgroups.to_string(), affinity.to_string()];
        slurmd.command.splice(..0, start);
    }
    let limit = (cpus.max(4) * PROCESSES_PER_CPU).to_string();
    let limiter =
        Daemon::new(LIMIT_PROCESSES, &["serve", &limit], Some(Ready::PathExists(REQUESTS.into())));
    containment.cgroups.then_some(limiter).into_iter().chain([slurmd]).collect()
}
