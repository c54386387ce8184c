//! Starting and removing a node.

use std::fs;
use std::path::{Path, PathBuf};

use super::backend::Backend;
use super::detached_process::DetachedProcess;
use super::helper::HelperCommand;
use super::paths::{
    AGENT, IMAGE_LINK, SLURM_LINK, SPEC_FILE, SSH_ENDPOINT, make_private, relink, write_json,
};
use super::sandbox::{Bind, BindKind, Devices, SandboxSpec};
use super::{cgroups, gpus};
use crate::agent::CGROUP_FOLDER;
use crate::data_dir::write_atomically;
use crate::error::{IoContext, Kind, Result};
use crate::provider::{Launch, Location, Place, ResourceLimits, VolumeMount};

/// The file that lists a node's cgroups. Their paths depend on the server's own cgroup, which may
/// differ after a restart.
const CGROUPS: &str = "cgroups.json";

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
            if self.is_strict {
                self.enforce(&launch, &mut spec)?;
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
            HelperCommand::Node { folder: folder.clone() }.command()
        })?;
        Ok(fs::read_to_string(folder.join(SSH_ENDPOINT)).ok())
    }

    pub(super) fn remove_node(&self, id: &str) -> Result<()> {
        let folder = self.paths.node(id);
        self.agent_of(id).kill()?;
        let recorded = fs::read(folder.join(CGROUPS))
            .ok()
            .and_then(|json| serde_json::from_slice::<Vec<PathBuf>>(&json).ok());
        cgroups::remove(
            &recorded.or(self.cgroups.as_ref().map(|it| it.groups(id))).unwrap_or_default(),
        )?;
        self.remove_tree(&folder)
    }

    pub(super) fn agent_of(&self, node: &str) -> DetachedProcess {
        DetachedProcess::new(&self.paths.node(node), AGENT)
    }

    /// Adds the node's CPUs, GPUs and cgroups to its spec. A GPU that has vanished since placement
    /// keeps its placeholder link, so that the health check finds it missing.
    fn enforce(&self, launch: &Launch, spec: &mut SandboxSpec) -> Result<()> {
        let ResourceLimits { cpu_ids, memory_mib, gpu_ids, .. } = &launch.limits;
        let (own, others): (Vec<_>, Vec<_>) =
            gpus::detect().into_iter().partition(|gpu| gpu_ids.contains(&gpu.id()));
        for (link, gpu) in spec.devices.gpus.iter_mut().zip(&own) {
            *link = gpu.file();
        }
        let controls = gpus::NVIDIA_CONTROLS
            .map(PathBuf::from)
            .into_iter()
            .filter(|file| !own.is_empty() && file.exists());
        spec.devices.passed = controls.chain(own.iter().map(gpus::Gpu::file)).collect();
        spec.cpus.clone_from(cpu_ids);

        let Some(cgroups) = &self.cgroups else { return Ok(()) };
        write_json(&self.paths.node(&launch.id).join(CGROUPS), &cgroups.groups(&launch.id))?;
        let limits =
            cgroups::CgroupLimits { cpus: cpu_ids, memory_mib: *memory_mib, others_gpus: &others };
        for (hierarchy, source) in cgroups.create(&launch.id, &limits)? {
            spec.cgroups.push(source.join("system"));
            spec.binds.push(Bind {
                source,
                at: Path::new(CGROUP_FOLDER).join(hierarchy),
                kind: BindKind::Volume,
            });
        }
        Ok(())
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
            cgroups: Vec::new(),
            hidden: exposed.into_iter().filter_map(showing_data).collect(),
            shows_opt: image.starts_with(self.paths.images()),
            host_ports: launch.host_ports.clone(),
            ssh_endpoint: None,
            secret: launch.secret.clone(),
        })
    }
}
