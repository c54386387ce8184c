//! The labels that reach past a cluster to the server's machine: who may give them, and whether the
//! provider can honour them.

use super::{Caller, Control};
use crate::cluster::{ClusterSpec, label};
use crate::error::{Result, Violations};
use crate::pb::director::Cluster;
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
                label::IMAGE => {
                    if is_remote || value.starts_with('/') {
                        caller.require_admin("name an image that the server does not store")?;
                    }
                    provider.compute.check_image(value)
                }
                _ if key.starts_with(label::MOUNT) || key.starts_with(label::READ_ONLY_MOUNT) => {
                    caller.require_admin("mount a folder of the server's machine")?;
                    provider.compute.check_host_folder(value.as_ref())
                }
                _ => Ok(()),
            };
            violations.check(format!("cluster.labels[{key:?}]"), outcome);
        }
        Ok(())
    }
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
