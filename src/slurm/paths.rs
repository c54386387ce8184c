//! Where Slurm's things are on a node.

use std::collections::BTreeMap;

pub const CONF_FOLDER: &str = "/etc/slurm";
pub const STATE_FOLDER: &str = "/var/spool/slurmctld";
pub const SPOOL_FOLDER: &str = "/var/spool/slurmd";
pub const LIMIT_PROCESSES: &str = "/var/lib/muster/limit-processes";
pub const NODE_ENVIRONMENT: &str = "/var/lib/muster/node-environment";
pub const CONTROLLER_PORT: u16 = 6817;

/// Points Slurm's programs at `slurm.conf`, since some builds look elsewhere by default.
pub fn environment() -> BTreeMap<String, String> {
    BTreeMap::from([("SLURM_CONF".into(), format!("{CONF_FOLDER}/slurm.conf"))])
}
