//! From a process on the host to the first process of a node.

use std::net::{IpAddr, TcpListener};
use std::os::unix::net::UnixListener;
use std::path::Path;

use rustix::thread::{CapabilitySet, UnshareFlags};

use super::spec::{Bind, BindKind, Orders};
use super::{enter, network, rootfs};
use crate::agent::{self, Inheritance, Listener};
use crate::data_dir::write_atomically;
use crate::error::{IoContext, Result};
use crate::provider::local::addresses::resolver;
use crate::provider::local::identity::{Identity, admin_as_root};
use crate::provider::local::layout::{AGENT_SOCKET, ORDERS, SSH_ENDPOINT};
use crate::provider::local::node::AGENT;
use crate::provider::local::resident::Resident;

pub fn launch(folder: &Path) -> Result<()> {
    std::env::set_current_dir(folder).doing("enter the node's folder")?;
    let orders = std::fs::read(ORDERS).doing("read the node's orders")?;
    let orders: Orders = serde_json::from_slice(&orders).doing("read the node's orders")?;
    let identity = orders.identity;
    confine(&orders).doing("confine the node")?;

    let _ = std::fs::remove_file(AGENT_SOCKET);
    let inheritance = Inheritance {
        listener: Listener::Socket(
            UnixListener::bind(AGENT_SOCKET).doing("create the agent's socket")?,
        ),
        published_ssh: orders.publish_ssh_on.map(|address| publish(folder, address)).transpose()?,
        secret: orders.secret,
    };
    let admin_writes = orders.binds.iter().any(|bind| bind.kind == BindKind::Writable);
    let admin_map = (identity == Identity::Root && admin_writes)
        .then(|| enter::user_namespace([admin_as_root(), admin_as_root()], identity))
        .transpose()?;

    let mounter = |bind: &Bind| {
        (bind.kind == BindKind::Bucket).then(|| super::bucket::find(&bind.source)).transpose()
    };
    let mounters = orders.binds.iter().map(mounter).collect::<Result<Vec<_>>>()?;
    network::join(&orders.network, identity, orders.subnet, orders.address)?;
    enter::unshare(UnshareFlags::NEWPID).doing("make a PID namespace")?;
    let readiness = enter::detach(&Resident::new(folder, AGENT))?;

    enter::unshare(UnshareFlags::NEWNS | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC)
        .doing("make the node's namespaces")?;
    rustix::system::sethostname(orders.hostname.as_bytes()).doing("set the hostname")?;
    rootfs::enter(identity, &orders.devices, &orders.binds, mounters, &orders.hidden, admin_map)?;
    std::fs::write("/etc/hostname", format!("{}\n", orders.hostname))
        .and_then(|()| {
            std::fs::write("/etc/resolv.conf", format!("nameserver {}\n", resolver(orders.subnet)))
        })
        .doing("write the node's names")?;
    shed_privileges(identity)?;
    readiness.announce();
    agent::run(inheritance)
}

fn confine(orders: &Orders) -> std::io::Result<()> {
    orders.cgroups.iter().try_for_each(|group| std::fs::write(group.join("cgroup.procs"), "0"))?;
    if !orders.cpus.is_empty() && orders.cgroups.is_empty() {
        let mut cpus = rustix::thread::CpuSet::new();
        orders.cpus.iter().for_each(|cpu| cpus.set(*cpu as usize));
        rustix::thread::sched_setaffinity(None, &cpus)?;
    }
    Ok(())
}

/// Keeps the port that the node had before, if it is free.
fn publish(folder: &Path, address: IpAddr) -> Result<TcpListener> {
    let file = folder.join(SSH_ENDPOINT);
    let earlier = std::fs::read_to_string(&file).ok().and_then(|text| text.parse().ok());
    let port = earlier.map_or(0, |endpoint: std::net::SocketAddr| endpoint.port());
    let listener = TcpListener::bind((address, port)).or_else(|_| TcpListener::bind((address, 0)));
    let listener = listener.doing(format!("publish sshd on {address}"))?;
    let endpoint = listener.local_addr().doing("publish sshd")?.to_string();
    write_atomically(&file, endpoint.as_bytes(), 0o600).map(|()| listener)
}

/// Keeps a careless startup script from the host's clock, kernel and disks. A hostile one, run by
/// a server that is root, is not kept in.
fn shed_privileges(identity: Identity) -> Result<()> {
    if identity == Identity::Single {
        return Ok(());
    }
    rustix::thread::set_thread_groups(&[]).doing("drop the server's groups")?;
    let over_the_host = [
        CapabilitySet::DAC_READ_SEARCH,
        CapabilitySet::MKNOD,
        CapabilitySet::SYS_BOOT,
        CapabilitySet::SYS_MODULE,
        CapabilitySet::SYS_RAWIO,
        CapabilitySet::SYS_TIME,
    ];
    let shed = rustix::thread::remove_capability_from_bounding_set;
    over_the_host.into_iter().try_for_each(shed).doing("drop capabilities")
}
