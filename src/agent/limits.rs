//! The resource limits that a node's daemons, and so its jobs, inherit.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// As in Slurm's own unit for slurmd. Container runtimes allow up to 2^30, and some of Slurm's
/// programs close every number in turn.
const MAX_OPEN_FILES: u64 = 131_072;

pub fn set_limits() {
    let at_most = |limit: Option<u64>| Some(limit.unwrap_or(u64::MAX).min(MAX_OPEN_FILES));
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit { current: at_most(current), maximum: at_most(maximum) },
    );

    // RDMA locks the memory that it transfers. Only a privileged process can lift the hard limit.
    let lock_up_to = |most| setrlimit(Resource::Memlock, Rlimit { current: most, maximum: most });
    let _ = lock_up_to(None).or_else(|_| lock_up_to(getrlimit(Resource::Memlock).maximum));
}
