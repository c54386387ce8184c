//! Starting and removing a node.

use std::fs;
use std::path::{Path, PathBuf};

use super::backend::Backend;
use super::detached_process::DetachedProcess;
use super::helper::HelperCommand;
use super::identity::Identity;
use super::paths::{
    AGENT, IMAGE_LINK, SLURM_LINK, SPEC_FILE, SSH_ENDPOINT, make_private, relink, write_json,
};
use super::sandbox::{Bind, BindKind, CgroupSpec, Devices, SandboxSpec};
use super::{cgroups, gpus};
use crate::agent::STOP_SIGNAL;
use crate::data_dir::write_atomically;
use crate::error::{IoContext, Kind, Result};
use crate::provider::{Launch, Location, Place, ResourceLimits, VolumeMount};
use crate::systemd;

/// A node's scope stops after the server, which would start it again, and before its shares go.
const SCOPE: [&str; 5] = [
    "After=network.target",
    "After=remote-fs.target",
    "Before=muster.service",
    "Delegate=yes",
    "TimeoutStopSec=20",
];

impl Backend {
    pub(super) fn start_node(&self, launch: Launch) -> Result<Option<String>> {
        let folder = self.paths.node(&launch.id);
        make_private(&folder)?;
        self.agent_of(&launch.id).ensure(|| {
            for VolumeMount { volume, at, .. } in &launch.volumes {
                let subject = format!("the volume for {}", at.display());
                self.check_volume(volume).map_err(|error| error.within(subject))?;
            }
            self.run_network(&launch.network)?;
            let image = &self.image_root(launch.image.as_deref());
            let slurm = launch.slurm.map(|release| self.image_root(Some(&release.layer_name())));
            self.adopt_base(&folder, image, slurm.as_deref())?;
            slurm.iter().try_for_each(|layer| relink(&folder.join(SLURM_LINK), layer))?;
            relink(&folder.join(IMAGE_LINK), image)?;
            let mut spec = self.sandbox_spec(&launch, image)?;
            cgroups::remove(&folder, self.identity)?;
            let needs_cgroups =
                launch.job_cgroups.is_some() || (self.is_strict && self.has_cgroups);
            // An ordinary user's scopes may end at logout, so they are only for nodes that need one.
            let is_in_scope = match self.identity {
                Identity::Root => {
                    *self.has_scopes.get_or_init(|| systemd::delegated_controllers().is_ok())
                }
                _ => needs_cgroups,
            };
            spec.cgroup = needs_cgroups.then(|| CgroupSpec {
                name: format!("muster-{}", launch.id),
                is_in_scope,
                memory_mib: None,
                denied_devices: Vec::new(),
                jobs: launch.job_cgroups,
            });
            if self.is_strict {
                enforce(&launch.limits, &mut spec);
            }
            if let Some(choice) = &launch.publish_ssh {
                let endpoint = self.choose_ssh_port(&launch.cluster, choice)?;
                write_atomically(
                    &folder.join(SSH_ENDPOINT),
                    endpoint.to_string().as_bytes(),
                    0o600,
                )?;
                spec.ssh_endpoint = Some(endpoint);
            }
            write_json(&folder.join(SPEC_FILE), &spec)?;
            let helper = HelperCommand::Node { folder: folder.clone() };
            if !is_in_scope {
                return helper.command();
            }
            let signal = format!("KillSignal={}", STOP_SIGNAL.0);
            helper.command_in(systemd::scope(&launch.hostname, &[&SCOPE[..], &[&signal]].concat()))
        })?;
        Ok(fs::read_to_string(folder.join(SSH_ENDPOINT)).ok())
    }

    pub(super) fn stop_node(&self, id: &str) -> Result<()> {
        let folder = self.paths.node(id);
        cgroups::thaw(&folder);
        self.agent_of(id).kill()?;
        cgroups::remove(&folder, self.identity)
    }

    pub(super) fn remove_node(&self, id: &str) -> Result<()> {
        self.stop_node(id)?;
        self.remove_tree(&self.paths.node(id))
    }

    pub(super) fn agent_of(&self, node: &str) -> DetachedProcess {
        DetachedProcess::new(&self.paths.node(node), AGENT)
    }

    fn sandbox_spec(&self, launch: &Launch, image: &Path) -> Result<SandboxSpec> {
        let std::net::IpAddr::V4(address) = launch.address else {
            return Err(Kind::Internal.because("local nodes have IPv4 addresses"));
        };
        let mut binds = Vec::new();
        let mut exposed = vec![(image.join("usr"), PathBuf::from("/usr"))];
        for VolumeMount { volume, is_share, at } in &launch.volumes {
            let (source, kind) = match &volume.place {
                Place::Bucket(bucket) => {
                    (self.mount_bucket(launch, &volume.id, bucket)?, BindKind::Bucket)
                }
                _ if *is_share => {
                    (self.paths.access(&launch.cluster).join(&volume.id), BindKind::Volume)
                }
                _ => (self.paths.volume(volume), BindKind::Volume),
            };
            if let Place::Folder(Location::Folder(path)) = &volume.place {
                exposed.push((
                    path.canonicalize().doing(format!("find {}", path.display()))?,
                    at.clone(),
                ));
            }
            binds.push(Bind { source, at: at.clone(), kind });
        }
        for folder in &launch.host_folders {
            let source =
                folder.path.canonicalize().doing(format!("find {}", folder.path.display()))?;
            let kind = if folder.writable { BindKind::Writable } else { BindKind::ReadOnly };
            exposed.push((source.clone(), folder.at().into()));
            binds.push(Bind { source, at: folder.at().into(), kind });
        }
        // Mount parent folders before their children.
        binds.sort_by(|a, b| a.at.cmp(&b.at));
        let data_dir = self.paths.data_dir();
        let showing_data =
            |(source, at): (PathBuf, PathBuf)| Some(at.join(data_dir.strip_prefix(source).ok()?));
        Ok(SandboxSpec {
            hostname: launch.hostname.clone(),
            identity: self.identity,
            network: self.paths.network(&launch.network),
            subnet: self.subnet,
            address,
            binds,
            devices: Devices {
                gpus: vec!["/dev/null".into(); launch.limits.declared_gpus as usize],
                passed: Vec::new(),
            },
            cpus: Vec::new(),
            cgroup: None,
            hidden: exposed.into_iter().filter_map(showing_data).collect(),
            shows_opt: image.starts_with(self.paths.images()),
            host_ports: launch.host_ports.clone(),
            ssh_endpoint: None,
            secret: launch.secret.clone(),
        })
    }
}

/// Adds the node's CPUs, GPUs and memory to its spec. A GPU that has vanished since placement keeps
/// its placeholder link, so that the health check finds it missing.
fn enforce(limits: &ResourceLimits, spec: &mut SandboxSpec) {
    let (own, others): (Vec<_>, Vec<_>) =
        gpus::detect().into_iter().partition(|gpu| limits.gpu_ids.contains(&gpu.id()));
    for (link, gpu) in spec.devices.gpus.iter_mut().zip(&own) {
        *link = gpu.file();
    }
    let controls = gpus::NVIDIA_CONTROLS
        .map(PathBuf::from)
        .into_iter()
        .filter(|file| !own.is_empty() && file.exists());
    spec.devices.passed = controls.chain(own.iter().map(gpus::Gpu::file)).collect();
    spec.cpus.clone_from(&limits.cpu_ids);
    if let Some(cgroup) = &mut spec.cgroup {
        cgroup.memory_mib = Some(limits.memory_mib);
        cgroup.denied_devices = others.iter().map(gpus::Gpu::file).collect();
    }
}
