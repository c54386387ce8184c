//! Turns a `Cluster` as sent into a [`ClusterSpec`], or into a list of all that is wrong with it.

mod catalog;
mod check;
mod compute;
mod labels;
mod resources;
mod slurm;
#[cfg(test)]
mod tests;

pub use catalog::Catalog;
pub use labels::DEFAULT_PROFILE;
pub use resources::check_resource_name;
pub use slurm::HEALTH_PARTITION;

use self::check::Check;
use super::profile::EVERY;
use super::{ClusterName, ClusterSpec, Containment, NodeTemplate, machine, present};
use crate::error::{Result, Violations};
use crate::pb::{director as pb, muster::SpecExtras};

const MAX_DESCRIPTION_BYTES: usize = 4096;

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

        let profile = options.profile_with_settings();
        let base = NodeTemplate {
            image: options.image.or(profile.image.clone()).or(self.catalog.image.clone()),
            slurm: options.slurm.or(self.catalog.slurm.clone()),
            host_ports: options.host_ports,
            pod: options.profile.pod.clone(),
            host_folders: options.host_folders,
            ..NodeTemplate::default()
        };
        let login = self.login(slurm.login_nodes.as_ref(), &storage, &base);
        let nodesets = self.nodesets(&slurm.node_sets, &compute, &storage, &base);
        let partitions = self.partitions(slurm);
        for (id, (key, _)) in options.partition_settings.iter().filter(|(id, _)| *id != EVERY) {
            let known = partitions.keys().map(|id| (id.as_str(), ())).collect();
            self.refer(&format!("cluster.labels[{key:?}]"), id, "partition", &known);
        }
        let prologs = self.hooks("prolog_bash_scripts", &slurm.prolog_bash_scripts);
        let epilogs = self.hooks("epilog_bash_scripts", &slurm.epilog_bash_scripts);
        let controller = NodeTemplate {
            zone: self.zone.clone().unwrap_or_default(),
            machine: self.violations.check("cluster", self.catalog.machine(machine::SMALL))?,
            image: base.image,
            slurm: base.slurm,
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
            base_profile: Some(options.profile).filter(|base| *base != profile),
            profile,
            drain_timeout: options.drain_timeout,
            idle_timeout: options.idle_timeout,
            accounting: options.accounting,
            accounts: options.accounts,
            containment: Containment {
                cgroups: options.enforce || self.catalog.containment.cgroups,
                ..self.catalog.containment
            },
        })
    }
}
