//! From a `Cluster` as sent to a [`ClusterSpec`], or to a list of all that is wrong with it.

mod compute;
mod labels;
mod resources;
mod slurm;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use labels::{DEFAULT_PROFILE, MOUNT_LABEL, READ_ONLY_MOUNT_LABEL};
pub use resources::check_resource_name;
pub use slurm::HEALTH_PARTITION;

use super::{ClusterName, ClusterSpec, Machine, NodeTemplate, Profile, machine, present};
use crate::error::{Result, Violations};
use crate::pb::{director as pb, muster::SpecExtras};
use crate::words::{quoted, suggest};

const MAX_DESCRIPTION_BYTES: usize = 4096;
/// Of compute resources, storage resources, nodesets, partitions, mounts and labels.
const MAX_ITEMS: usize = 256;

/// What the names in a spec can refer to.
#[derive(Debug, Clone, Default)]
pub struct Catalog {
    pub machine_types: BTreeMap<String, Machine>,
    /// The machine type of each, by resource name.
    pub reservations: BTreeMap<String, Machine>,
    pub profiles: BTreeMap<String, Profile>,
    /// For a cluster whose profile names none.
    pub image: Option<String>,
    /// Whether unknown machine types and reservations get stand-ins.
    pub rehearsal: bool,
}

impl Catalog {
    pub fn machine(&self, name: &str) -> Result<Machine, String> {
        if name.is_empty() {
            return Err("is required".into());
        }
        super::names::check_label(name)?;
        let known = self.machine_types.get(name).cloned().or_else(|| Machine::built_in(name));
        known.or_else(|| self.rehearsal.then(|| Machine::stand_in(name))).ok_or_else(|| {
            let nearest = suggest(name, self.machine_types.keys());
            format!("{} is neither built in nor in the configuration{nearest}", quoted(name))
        })
    }
}

/// Checks the whole spec. `violations` holds what is already known to be wrong with the request.
pub fn validate(
    name: &ClusterName,
    cluster: &pb::Cluster,
    extras: &SpecExtras,
    catalog: &Catalog,
    violations: Violations,
) -> Result<ClusterSpec> {
    let mut check = Check { name, catalog, extras, violations, zone: None };
    let spec = check.cluster(cluster);
    match spec {
        Some(spec) if check.violations.is_empty() => Ok(spec),
        _ => Err(check.violations.into_error()),
    }
}

/// One pass over a spec. Its methods note what is wrong and carry on with what they can use.
struct Check<'a> {
    name: &'a ClusterName,
    catalog: &'a Catalog,
    extras: &'a SpecExtras,
    violations: Violations,
    /// The first good zone seen, which all others must equal.
    zone: Option<String>,
}

impl Check<'_> {
    fn cluster(&mut self, cluster: &pb::Cluster) -> Option<ClusterSpec> {
        if cluster.description.len() > MAX_DESCRIPTION_BYTES {
            let why = format!("is longer than {MAX_DESCRIPTION_BYTES} bytes");
            self.violations.add("cluster.description", why);
        }
        let options = self.cluster_labels(&cluster.labels);
        let compute = self.compute_resources(&cluster.compute_resources);
        let network = self.network(&cluster.network_resources);
        let storage = self.storage_resources(&cluster.storage_resources);
        let slurm = self.required(slurm::PATH, present::slurm_of(cluster))?;

        let base = NodeTemplate {
            image: options.profile.image.clone().or(self.catalog.image.clone()),
            pod: options.profile.pod.clone(),
            host_folders: options.host_folders,
            ..NodeTemplate::default()
        };
        let login = self.login(slurm.login_nodes.as_ref(), &storage, &base);
        let nodesets = self.nodesets(&slurm.node_sets, &compute, &storage, &base);
        let partitions = self.partitions(slurm);
        let prologs = self.hooks("prolog_bash_scripts", &slurm.prolog_bash_scripts);
        let epilogs = self.hooks("epilog_bash_scripts", &slurm.epilog_bash_scripts);
        let controller = NodeTemplate {
            zone: self.zone.clone().unwrap_or_default(),
            machine: self.violations.check("cluster", self.catalog.machine(machine::SMALL))?,
            image: base.image,
            pod: base.pod,
            ..NodeTemplate::default()
        };
        let mut storage: Vec<_> = storage.into_values().flatten().collect();
        storage.sort_by(|a, b| a.name.cmp(&b.name));
        Some(ClusterSpec {
            network: network?,
            storage,
            controller,
            login: login?,
            nodesets,
            partitions,
            prologs,
            epilogs,
            profile: options.profile,
            drain_timeout: options.drain_timeout,
            idle_timeout: options.idle_timeout,
            accounting: options.accounting,
        })
    }

    fn required<T>(&mut self, field: &str, value: Option<T>) -> Option<T> {
        self.violations.check(field, value.ok_or_else(|| "is required".into()))
    }

    fn within<T: TryFrom<i64> + Default>(&mut self, field: &str, value: i64, range: [i64; 2]) -> T {
        let [low, high] = range;
        if !(low..=high).contains(&value) {
            self.violations.add(field, format!("must be from {low} to {high}, not {value}"));
            return T::default();
        }
        T::try_from(value).unwrap_or_default()
    }

    /// Gives the items if there are few enough, and else none, so that refusal is quick.
    fn at_most<I>(&mut self, field: &str, items: I) -> std::iter::Take<I::IntoIter>
    where
        I: IntoIterator<IntoIter: ExactSizeIterator>,
    {
        let items = items.into_iter();
        if items.len() > MAX_ITEMS {
            let why = format!("has {} entries; the limit is {MAX_ITEMS}", items.len());
            self.violations.add(field, why);
            return items.take(0);
        }
        items.take(MAX_ITEMS)
    }

    /// Looks up an id that another part of the spec defines.
    fn refer<'m, T>(
        &mut self,
        field: &str,
        id: &str,
        what: &str,
        defined: &'m BTreeMap<&str, T>,
    ) -> Option<&'m T> {
        let found = defined.get(id).ok_or_else(|| match id {
            "" => "is required".into(),
            _ => format!("there is no {what} {}{}", quoted(id), suggest(id, defined.keys())),
        });
        self.violations.check(field, found)
    }
}
