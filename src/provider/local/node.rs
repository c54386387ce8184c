//! Starting and removing a node.

use std::fs;
use std::path::{Path, PathBuf};

use super::Machine;
use super::layout::{IMAGE_LINK, ORDERS, SSH_ENDPOINT, make_private, relink, write_json};
use super::resident::Resident;
use super::sandbox::{Bind, BindKind, Orders, Task};
use crate::error::{IoContext, Kind, Result};
use crate::provider::{Launch, Place, VolumeMount};

pub const AGENT: &str = "agent";

impl Machine {
    pub(super) fn start_node(&self, launch: Launch) -> Result<Option<String>> {
        let folder = self.layout.node(&launch.id);
        make_private(&folder)?;
        Resident::new(&folder, AGENT).ensure(|| {
            self.run_network(&launch.network)?;
            let image = Path::new(launch.image.as_deref().unwrap_or("/"));
            self.adopt_base(&folder, image)?;
            relink(&folder.join(IMAGE_LINK), image)?;
            write_json(&folder.join(ORDERS), &self.orders(&launch, image)?)?;
            Task::Node { folder: folder.clone() }.command()
        })?;
        Ok(fs::read_to_string(folder.join(SSH_ENDPOINT)).ok())
    }

    pub(super) fn remove_node(&self, id: &str) -> Result<()> {
        let folder = self.layout.node(id);
        Resident::new(&folder, AGENT).kill()?;
        self.remove_tree(&folder)
    }

    fn orders(&self, launch: &Launch, image: &Path) -> Result<Orders> {
        let std::net::IpAddr::V4(address) = launch.address else {
            return Err(Kind::Internal.because("local nodes have IPv4 addresses"));
        };
        let mut binds = Vec::new();
        let mut windows = vec![(image.join("usr"), PathBuf::from("/usr"))];
        for VolumeMount { volume, is_share, at } in &launch.volumes {
            let (source, kind) = match &volume.place {
                Place::Bucket(bucket) => {
                    (self.mount_bucket(launch, &volume.id, bucket)?, BindKind::Bucket)
                }
                _ if *is_share => {
                    (self.layout.access(&launch.cluster).join(&volume.id), BindKind::Volume)
                }
                _ => (self.layout.volume(volume), BindKind::Volume),
            };
            if let Place::Folder(path) = &volume.place {
                windows.push((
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
            windows.push((source.clone(), folder.path.clone()));
            binds.push(Bind { source, at: folder.path.clone(), kind });
        }
        // Parents first.
        binds.sort_by(|a, b| a.at.cmp(&b.at));
        let data_dir = self.layout.data_dir();
        let showing_data =
            |(source, at): (PathBuf, PathBuf)| Some(at.join(data_dir.strip_prefix(source).ok()?));
        Ok(Orders {
            hostname: launch.hostname.clone(),
            identity: self.identity,
            network: self.layout.network(&launch.network),
            subnet: self.subnet,
            address,
            binds,
            hidden: windows.into_iter().filter_map(showing_data).collect(),
            publish_ssh_on: launch.publish_ssh.then_some(self.publish_address),
            secret: launch.secret.clone(),
        })
    }
}
