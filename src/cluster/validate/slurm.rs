//! The orchestrator: nodesets, login nodes, partitions and scripts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use super::check::{Check, MAX_ITEMS};
use super::compute::{Compute, Computes};
use super::resources::Storages;
use crate::cluster::{
    Capacity, Login, NodeTemplate, Nodeset, Partition, ResourceName, Script, Startup, label, names,
};
use crate::pb::director as pb;
use crate::words::quoted;

const MAX_IMAGE_BYTES: usize = 1024;

pub const PATH: &str = "cluster.orchestrator.slurm";
/// The partition that holds every node, so that a health job can reach one before users' jobs do.
pub const HEALTH_PARTITION: &str = "muster-health";

/// The most nodes in one cluster, static and dynamic together.
const MAX_NODES: i64 = 20_000;
const MAX_LOGIN_NODES: i64 = 32;
const DEFAULT_STARTUP_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_STARTUP_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// Folders that a node needs for itself. No mount may be inside one or cover one.
#[rustfmt::skip]
const NODES_OWN: &[&str] = &[
    "/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys",
    "/usr/bin", "/usr/lib", "/usr/sbin", "/var/lib/munge", "/var/log/muster", "/var/run",
    "/var/spool/slurmctld", "/var/spool/slurmd",
];

/// The parts of a template that nodesets and login nodes describe alike.
struct Boot<'a> {
    /// The path of the request's message that has the script and the disk, for errors.
    path: &'a str,
    compute: Option<&'a Compute>,
    script: &'a str,
    timeout: Option<prost_types::Duration>,
    disk: Option<&'a pb::BootDisk>,
}

impl Check<'_> {
    pub(super) fn login(
        &mut self,
        login: Option<&pb::SlurmLoginNodes>,
        storage: &Storages,
        base: &NodeTemplate,
    ) -> Option<Login> {
        let path = format!("{PATH}.login_nodes");
        let login = self.required(&path, login)?;
        let count = self.within(&format!("{path}.count"), login.count, [1, MAX_LOGIN_NODES]);
        self.plain_labels(&format!("{path}.labels"), &login.labels);
        let compute = self.sized(&path, &login.zone, &login.machine_type, Capacity::OnDemand);
        let boot = Boot {
            path: &path,
            compute: compute.as_ref(),
            script: &login.startup_script,
            timeout: self.extras.login_startup_script_timeout,
            disk: login.boot_disk.as_ref(),
        };
        let template = NodeTemplate {
            mounts: self.mounts(&path, &login.storage_configs, storage, base),
            publish_ssh: login.enable_public_ips,
            ..self.template(boot, base)
        };
        Some(Login { template, count, os_login: login.enable_os_login })
    }

    pub(super) fn nodesets(
        &mut self,
        given: &[pb::SlurmNodeSet],
        computes: &Computes,
        storage: &Storages,
        base: &NodeTemplate,
    ) -> BTreeMap<String, Nodeset> {
        let path = format!("{PATH}.node_sets");
        let mounted = |nodeset: &pb::SlurmNodeSet| -> BTreeSet<String> {
            nodeset.storage_configs.iter().map(|config| config.id.clone()).collect()
        };
        let first_mounts = given.first().map(mounted).unwrap_or_default();
        let mut nodesets = BTreeMap::new();
        for (index, nodeset) in self.at_most(&path, given).enumerate() {
            let path = format!("{path}[{index}]");
            self.new_id(&path, &nodeset.id, &nodesets);
            if mounted(nodeset) != first_mounts {
                let why = "every nodeset must mount the same storage as the first";
                self.violations.add(format!("{path}.storage_configs"), why);
            }
            let checked = self.nodeset(&path, nodeset, computes, storage, base);
            nodesets.insert(nodeset.id.clone(), checked);
        }
        let total: u32 = nodesets.values().map(|n| n.static_count + n.dynamic_count).sum();
        if i64::from(total) > MAX_NODES {
            self.violations.add(path, format!("hold {total} nodes; the limit is {MAX_NODES}"));
        }
        nodesets
    }

    fn nodeset(
        &mut self,
        path: &str,
        nodeset: &pb::SlurmNodeSet,
        computes: &Computes,
        storage: &Storages,
        base: &NodeTemplate,
    ) -> Nodeset {
        let at = |field: &str| format!("{path}.{field}");
        let compute =
            self.refer(&at("compute_id"), &nodeset.compute_id, "compute resource", computes);
        let no_settings = pb::ComputeInstanceSlurmNodeSet::default();
        let instance = match &nodeset.r#type {
            Some(pb::slurm_node_set::Type::ComputeInstance(instance)) => instance,
            None => &no_settings,
        };
        let (mut labels, mut base) = (instance.labels.clone(), base.clone());
        if let Some(own) = labels.remove(label::IMAGE) {
            let field = at(&format!("compute_instance.labels[{:?}]", label::IMAGE));
            base.image = self.violations.check(field, image(&own));
        }
        self.plain_labels(&at("compute_instance.labels"), &labels);
        let base = &base;
        let boot = Boot {
            path: &at("compute_instance"),
            compute: compute.and_then(Option::as_ref),
            script: &instance.startup_script,
            timeout: self.extras.nodeset_startup_script_timeouts.get(&nodeset.id).copied(),
            disk: instance.boot_disk.as_ref(),
        };
        let counts = [0, MAX_NODES];
        Nodeset {
            template: NodeTemplate {
                mounts: self.mounts(path, &nodeset.storage_configs, storage, base),
                ..self.template(boot, base)
            },
            static_count: self.within(&at("static_node_count"), nodeset.static_node_count, counts),
            dynamic_count: self.within(
                &at("max_dynamic_node_count"),
                nodeset.max_dynamic_node_count,
                counts,
            ),
        }
    }

    fn template(&mut self, boot: Boot, base: &NodeTemplate) -> NodeTemplate {
        let at = |field: &str| format!("{}.{field}", boot.path);
        let mut template = base.clone();
        if let Some(compute) = boot.compute {
            template.zone.clone_from(&compute.zone);
            template.machine = compute.machine.clone();
            template.capacity = compute.capacity.clone();
        }
        template.boot_disk =
            boot.disk.map(|disk| self.boot_disk(&at("boot_disk"), disk, &template.machine.name));

        let timeout = boot.timeout.map_or(Some(DEFAULT_STARTUP_TIMEOUT), |t| t.try_into().ok());
        let timeout =
            timeout.filter(|timeout| !timeout.is_zero() && *timeout <= MAX_STARTUP_TIMEOUT);
        let timeout = timeout.ok_or_else(|| "must be more than zero and at most a day".into());
        let timeout = self.violations.check(at("startup_script_timeout"), timeout);
        if !boot.script.trim().is_empty() {
            let script = self.violations.check(at("startup_script"), Script::new(boot.script));
            template.startup =
                script.zip(timeout).map(|(script, timeout)| Startup { script, timeout });
        }
        template
    }

    fn mounts(
        &mut self,
        path: &str,
        configs: &[pb::StorageConfig],
        storage: &Storages,
        base: &NodeTemplate,
    ) -> BTreeMap<String, ResourceName> {
        let path = format!("{path}.storage_configs");
        let mut taken: BTreeSet<String> = base.mount_points().into_iter().collect();
        let mut mounts = BTreeMap::new();
        for (index, config) in self.at_most(&path, configs).enumerate() {
            let field = format!("{path}[{index}].id");
            let resource = self.refer(&field, &config.id, "storage resource", storage);
            let point = check_mount_point(&config.local_mount).and_then(|point| {
                let fresh = taken.insert(point.clone());
                if fresh { Ok(point) } else { Err(format!("{} is used twice", quoted(&point))) }
            });
            let point = self.violations.check(format!("{path}[{index}].local_mount"), point);
            if let (Some(Some(resource)), Some(point)) = (resource, point) {
                mounts.insert(point, resource.name.clone());
            }
        }
        mounts
    }

    pub(super) fn partitions(
        &mut self,
        slurm: &pb::SlurmOrchestrator,
    ) -> BTreeMap<String, Partition> {
        let path = format!("{PATH}.partitions");
        let nodesets = slurm.node_sets.iter().take(MAX_ITEMS);
        let nodesets: BTreeMap<&str, ()> = nodesets.map(|n| (n.id.as_str(), ())).collect();
        let mut partitions = BTreeMap::new();
        for (index, partition) in self.at_most(&path, &slurm.partitions).enumerate() {
            let path = format!("{path}[{index}]");
            self.new_id(&path, &partition.id, &partitions);
            // To Slurm, `PartitionName=default` sets defaults and makes no partition.
            if ["default", HEALTH_PARTITION].contains(&partition.id.as_str()) {
                self.violations
                    .add(format!("{path}.id"), format!("`{}` is reserved", partition.id));
            }
            let path = format!("{path}.node_set_ids");
            self.required(&path, partition.node_set_ids.first());
            let mut members = BTreeSet::new();
            for (index, id) in self.at_most(&path, &partition.node_set_ids).enumerate() {
                self.refer(&format!("{path}[{index}]"), id, "nodeset", &nodesets);
                members.insert(id.clone());
            }
            let default = slurm.partitions.len() == 1 || slurm.default_partition == partition.id;
            partitions.insert(partition.id.clone(), Partition { nodesets: members, default });
        }
        let field = format!("{PATH}.default_partition");
        if !slurm.default_partition.is_empty() {
            let ids = partitions.keys().map(|id| (id.as_str(), ())).collect();
            self.refer(&field, &slurm.default_partition, "partition", &ids);
        } else if slurm.partitions.len() > 1 {
            self.violations.add(field, "is required when there are several partitions");
        }
        partitions
    }

    pub(super) fn hooks(&mut self, field: &str, scripts: &[String]) -> Vec<Script> {
        let path = format!("{PATH}.{field}");
        let scripts = self.at_most(&path, scripts).enumerate();
        scripts
            .filter_map(|(index, text)| {
                self.violations.check(format!("{path}[{index}]"), Script::new(text))
            })
            .collect()
    }

    fn new_id<T>(&mut self, path: &str, id: &str, earlier: &BTreeMap<String, T>) {
        let outcome = names::check_id(id).and_then(|()| match earlier.contains_key(id) {
            true => Err(format!("`{id}` is used twice")),
            false => Ok(()),
        });
        self.violations.check(format!("{path}.id"), outcome);
    }
}

/// Checks a path, and returns it without repeated or trailing slashes.
pub fn check_absolute_path(given: &str) -> Result<String, String> {
    let shown = quoted(given);
    if !given.starts_with('/') {
        return Err(format!("{shown} must be an absolute path"));
    }
    if given.len() > 1024 || given.contains(char::is_control) {
        return Err(format!("{shown} must be at most 1024 bytes, with no control characters"));
    }
    let parts: Vec<&str> = given.split('/').filter(|part| !part.is_empty()).collect();
    if parts.iter().any(|part| [".", ".."].contains(part) || part.len() > 255) {
        return Err(format!("{shown} cannot have `.`, `..` or a part of over 255 bytes"));
    }
    Ok(format!("/{}", parts.join("/")))
}

/// The same for a path at which something is to be mounted in a node.
pub fn check_mount_point(given: &str) -> Result<String, String> {
    let (point, shown) = (check_absolute_path(given)?, quoted(given));
    let overlaps =
        |own: &&&str| Path::new(&point).starts_with(own) || Path::new(own).starts_with(&point);
    match NODES_OWN.iter().find(overlaps) {
        Some(own) => Err(format!("{shown} overlaps `{own}`, which the node itself needs")),
        None => Ok(point),
    }
}

/// What the text may name depends on the provider, which checks it later.
pub(super) fn image(value: &str) -> Result<String, String> {
    if value.is_empty() || value.len() > MAX_IMAGE_BYTES || value.contains(char::is_control) {
        return Err(format!("must name an image in 1 to {MAX_IMAGE_BYTES} bytes"));
    }
    Ok(value.into())
}
