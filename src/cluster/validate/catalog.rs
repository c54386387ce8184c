//! The machine types, reservations and profiles that the configuration offers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::cluster::{Containment, Machine, Profile, names};
use crate::words::{quoted, suggest};

/// What the names in a spec can refer to.
#[derive(Debug, Clone, Default)]
pub struct Catalog {
    pub machine_types: BTreeMap<String, Machine>,
    /// The machine type of each reservation, by the reservation's resource name.
    pub reservations: BTreeMap<String, Machine>,
    pub profiles: BTreeMap<String, Profile>,
    /// The image for a cluster whose profile names none.
    pub image: Option<String>,
    /// The release of Slurm for a cluster whose labels name none.
    pub slurm: Option<String>,
    /// How jobs are contained in a cluster whose labels do not ask for it.
    pub containment: Containment,
    /// The inodes of the folders that labels mount, by path.
    pub inodes: BTreeMap<PathBuf, u64>,
    /// Whether unknown machine types and reservations get stand-ins.
    pub rehearsal: bool,
}

impl Catalog {
    pub fn machine(&self, name: &str) -> Result<Machine, String> {
        if name.is_empty() {
            return Err("is required".into());
        }
        names::check_label(name)?;
        if let Some(known) =
            self.machine_types.get(name).cloned().map(Ok).or(Machine::parse_custom(name))
        {
            return known;
        }
        Machine::built_in(name)
            .or_else(|| self.rehearsal.then(|| Machine::stand_in(name)))
            .ok_or_else(|| {
                let nearest = suggest(name, self.machine_types.keys());
                format!("{} is neither built in nor in the configuration{nearest}", quoted(name))
            })
    }
}
