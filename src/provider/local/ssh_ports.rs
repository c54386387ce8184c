//! The ports of this machine on which each cluster's login nodes publish sshd.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use super::backend::Backend;
use super::locks;
use super::paths::write_json;
use crate::error::{IoContext, Result};
use crate::provider::SshPortChoice;

/// Binds a socket that does not listen yet. A node shares its port with the one that it replaces.
pub(super) fn bind_shared(address: SocketAddr) -> std::io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    sockopt::set_socket_reuseport(&socket, true)?;
    rustix::net::bind(&socket, &address)?;
    Ok(socket)
}

impl Backend {
    pub(super) fn choose_ssh_port(
        &self,
        cluster: &str,
        choice: &SshPortChoice,
    ) -> Result<SocketAddr> {
        let _lock = locks::take(&self.paths.locks(), "ssh-ports")?;
        let file = self.paths.ssh_ports(cluster);
        let stored = fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let mut ports: Vec<u16> = stored.unwrap_or_default();
        // A node that an earlier release of Muster started has a port that is not recorded here.
        ports.extend(choice.own.filter(|own| !ports.contains(own)));
        let (known, ports) = (ports.len(), Mutex::new(ports));
        let nth = async |number: usize| {
            let mut ports = ports.lock().unwrap();
            if number == ports.len() {
                ports.push(self.free_port()?);
            }
            Ok(ports[number])
        };
        let (number, port) =
            tokio::runtime::Handle::current().block_on(choice.choose(known, nth))?;
        let mut ports = ports.into_inner().unwrap();
        // Another program may have taken the port while no node held it.
        if bind_shared((self.publish_address, port).into()).is_err() {
            ports[number] = self.free_port()?;
        }
        write_json(&file, &ports).map(|()| (self.publish_address, ports[number]).into())
    }

    /// Frees the addresses and ports of a cluster that has no more nodes.
    pub(super) fn release_cluster(&self, cluster: &str) -> Result<()> {
        let _ = fs::remove_file(self.paths.ssh_ports(cluster));
        self.addresses.release(cluster)
    }

    fn free_port(&self) -> Result<u16> {
        let bound = TcpListener::bind((self.publish_address, 0)).and_then(|it| it.local_addr());
        bound.map(|it| it.port()).doing(format!("publish sshd on {}", self.publish_address))
    }
}
