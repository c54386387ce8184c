//! The labels that reach past a cluster to the server's machine: who may give them, and whether the
//! provider can honour them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Caller, Control};
use crate::cluster::{ClusterSpec, Containment, label, present};
use crate::error::{Result, Violations};
use crate::pb::director::{Cluster, slurm_node_set::Type};
use crate::provider::{Enforcement, Provider};
use crate::words::{quoted, some_of};

impl Control {
    /// Checks the labels that `sent` has and `before` lacks.
    pub(super) fn check_host_access(
        &self,
        caller: &Caller,
        before: &Cluster,
        sent: &Cluster,
        violations: &mut Violations,
    ) -> Result<()> {
        let provider = &self.ports().provider;
        let is_remote = provider.capabilities.is_remote;
        let only_here = |what: &str| match is_remote {
            true => Err(format!("the `kubernetes` provider {what}")),
            false => Ok(()),
        };
        let check_image = |image: &str| -> Result<_> {
            if is_remote || image.starts_with('/') {
                caller.require_admin("name an image that the server does not store")?;
            }
            Ok(provider.compute.check_image(image))
        };
        let known = Vec::from_iter(nodesets_images(before).map(|(_, image)| image));
        for (index, image) in nodesets_images(sent).filter(|(_, image)| !known.contains(image)) {
            let nodeset = format!("cluster.orchestrator.slurm.node_sets[{index}]");
            let field = format!("{nodeset}.compute_instance.labels[{:?}]", label::IMAGE);
            violations.check(field, check_image(image)?);
        }
        let mount_points = |cluster: &Cluster| {
            let mut labels = cluster.labels.clone();
            labels.retain(|key, _| {
                let mount = key.replacen(label::MOUNT_POINT, label::MOUNT, 1);
                key.starts_with(label::MOUNT_POINT) && sent.labels.contains_key(&mount)
            });
            labels
        };
        if mount_points(before) != mount_points(sent) {
            caller.require_admin("choose where nodes have a folder of the server's machine")?;
        }
        for (key, value) in
            sent.labels.iter().filter(|(key, value)| before.labels.get(*key) != Some(value))
        {
            let outcome = match key.as_str() {
                label::SLURM => only_here("takes Slurm from the nodes' image; use `muster-image`"),
                label::HOST_PORTS => {
                    caller.require_admin("open a port of the server's machine to nodes")?;
                    only_here("gives nodes no port of the server's; use a Service")
                }
                label::ENFORCE if value == "true" => {
                    if is_remote {
                        caller.require_admin(
                            "enforce limits on Kubernetes, which gives pods more privileges",
                        )?;
                    }
                    provider.compute.check_cgroups().map_err(|why| {
                        format!(
                            "jobs cannot be contained here: {why}; `muster doctor` gives the fix"
                        )
                    })
                }
                label::IMAGE => check_image(value)?,
                _ if is_mount(key) => {
                    caller.require_admin("mount a folder of the server's machine")?;
                    provider.compute.check_host_folder(value.as_ref()).map(drop)
                }
                _ => Ok(()),
            };
            violations.check(format!("cluster.labels[{key:?}]"), outcome);
        }
        Ok(())
    }

    /// A strict host contains the jobs of every new cluster, as far as it can.
    pub(super) fn default_containment(&self) -> Containment {
        let Provider { capabilities, compute, .. } = &self.ports().provider;
        let is_strict = !capabilities.is_remote && capabilities.enforcement != Enforcement::OnPaper;
        Containment { cgroups: is_strict && compute.check_cgroups().is_ok(), affinity: is_strict }
    }

    /// The inodes that the mounted folders have now. One that has changed makes an update replace
    /// the nodes. A folder that is missing, or that was mounted without its inode, stays as it was.
    pub(super) fn inodes(
        &self,
        sent: &Cluster,
        current: Option<&ClusterSpec>,
    ) -> BTreeMap<PathBuf, u64> {
        let known = current.map_or(&[][..], |spec| &spec.login.template.host_folders);
        let inode = |(_, path): (_, &String)| {
            let now = || self.ports().provider.compute.check_host_folder(path.as_ref()).ok();
            let inode = match known.iter().find(|folder| folder.path == Path::new(path)) {
                Some(folder) => folder.inode.map(|earlier| now().unwrap_or(earlier)),
                None => now(),
            };
            Some((path.into(), inode?))
        };
        sent.labels.iter().filter(|(key, _)| is_mount(key)).filter_map(inode).collect()
    }
}

/// The images that nodesets name for themselves, each with its nodeset's position.
fn nodesets_images(cluster: &Cluster) -> impl Iterator<Item = (usize, &String)> {
    let nodesets = present::slurm_of(cluster).into_iter().flat_map(|slurm| &slurm.node_sets);
    nodesets.enumerate().filter_map(|(index, nodeset)| {
        let Type::ComputeInstance(instance) = nodeset.r#type.as_ref()?;
        Some((index, instance.labels.get(label::IMAGE)?))
    })
}

fn is_mount(key: &str) -> bool {
    key.starts_with(label::MOUNT) || key.starts_with(label::READ_ONLY_MOUNT)
}

/// Refuses an editor who adds, changes or removes a setting that is an administrator's to give.
pub(super) fn check_settings_access(
    caller: &Caller,
    current: Option<&ClusterSpec>,
    wanted: &ClusterSpec,
) -> Result<()> {
    let before = current.map(ClusterSpec::administrators_settings).unwrap_or_default();
    let after = wanted.administrators_settings();
    if before == after {
        return Ok(());
    }
    caller.require_admin(&format!(
        "give or take away {}, since it overrides the profile, could run code, or loosens a limit",
        some_of(before.symmetric_difference(&after).map(|setting| quoted(setting)))
    ))
}
