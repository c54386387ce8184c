//! Starting a network's holder and uplink processes, and connecting a node to the network.
//!
//! Linux's neighbour table holds 1,024 learnt entries for all namespaces together, which 33 nodes
//! would fill by talking to each other. So nodes send through a router in the holder's namespace,
//! and each hop has a permanent entry, which does not count.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::path::Path;

use ipnet::Ipv4Net;
use rustix::thread::{ThreadNameSpaceType, UnshareFlags, move_into_thread_name_spaces};

use super::enter::{self, unshare};
use super::links::{BRIDGE, Links, mac_address};
use crate::error::{Error, IoContext, Kind, Result};
use crate::provider::local::addresses::{gateway, resolver, router};
use crate::provider::local::detached_process::DetachedProcess;
use crate::provider::local::identity::Identity;
use crate::provider::local::network::{HOLDER, TUN, UPLINK, UPLINK_PROGRAM};
use crate::provider::local::programs::find_program;

const TAP: &str = "tap0";
/// A file in the network's folder. A holder that Muster's first release started is only a bridge.
const HAS_ROUTER: &str = "has-router";

/// Makes the namespaces and the bridge, then detaches and sleeps for ever to keep them alive.
pub fn hold(folder: &Path, identity: Identity, subnet: Ipv4Net, with_tap: bool) -> Result<()> {
    enter::new_user_namespace(identity)?;
    let links = new_namespace()?;
    add_router(&links, subnet)?;
    fs::write(folder.join(HAS_ROUTER), "").doing("write in the network's folder")?;
    if with_tap {
        add_tap().and_then(|()| links.plug_into_bridge(TAP)).doing("create the uplink's device")?;
        // slirp4netns forwards whatever it sees, so what is meant for a node that has gone would leave
        // this machine, and a stranger at that address could answer.
        let macs = [gateway(subnet), resolver(subnet)].map(uplink_mac_address);
        links.restrict_port(TAP, &macs).doing("restrict the uplink's device")?;
    }
    enter::detach(&DetachedProcess::new(folder, HOLDER))?.announce();
    loop {
        std::thread::park();
    }
}

/// Detaches and executes slirp4netns, the user-space router for nodes' outbound connections.
pub fn uplink(folder: &Path, subnet: Ipv4Net) -> Result<()> {
    let (holder, _) = DetachedProcess::new(folder, HOLDER).find()?.ok_or_else(network_is_down)?;
    let mut router = std::process::Command::new(find_program(UPLINK_PROGRAM).unwrap_or_default());
    router.args([
        "--disable-host-loopback",
        "--cidr",
        &subnet.to_string(),
        &holder.to_string(),
        TAP,
    ]);
    let ready = enter::detach(&DetachedProcess::new(folder, UPLINK))?.hand_over()?;
    router.arg(format!("--ready-fd={ready}"));
    Err(router.exec()).doing(format!("run {UPLINK_PROGRAM}"))
}

/// Enters the network's user namespace, and a new network namespace that is wired to its bridge.
pub fn join(folder: &Path, identity: Identity, subnet: Ipv4Net, address: Ipv4Addr) -> Result<()> {
    let holder = holder(folder)?;
    let has_uplink = DetachedProcess::new(folder, UPLINK).find()?.is_some();
    let has_router = folder.join(HAS_ROUTER).exists();
    let mut kinds = ThreadNameSpaceType::NETWORK;
    kinds.set(ThreadNameSpaceType::USER, identity != Identity::Root);
    move_into_thread_name_spaces(holder.as_fd(), kinds).doing("enter the network")?;

    let outside = Links::open().doing("open netlink")?;
    let inside = new_namespace()?;
    let namespace = File::open("/proc/self/ns/net").doing("open the network namespace")?;
    outside.add_veth(namespace.as_fd(), address).doing("connect the node to the bridge")?;
    let configure = || {
        let device = inside.start_node()?;
        inside.add_address(device, address, subnet, !has_router)?;
        inside.acknowledge_at_once(device, address)?;
        if has_router {
            outside.add_neighbour(BRIDGE, address, mac_address(address))?;
            inside.add_neighbour(device, router(subnet), mac_address(router(subnet)))?;
            inside.add_route(device, subnet, router(subnet))?;
        }
        if !has_uplink {
            return Ok(());
        }
        let gateway = gateway(subnet);
        inside.add_neighbour(device, gateway, uplink_mac_address(gateway))?;
        inside.add_route(device, Ipv4Net::default(), gateway)
    };
    configure().doing("give the node its address")
}

/// The MAC address with which libslirp answers for one of its own IP addresses.
fn uplink_mac_address(address: Ipv4Addr) -> Vec<u8> {
    [&[0x52, 0x55][..], &address.octets()].concat()
}

fn add_router(links: &Links, subnet: Ipv4Net) -> Result<()> {
    let settings = [
        ("ip_forward", "1"),
        ("conf/all/send_redirects", "0"),
        ("conf/default/send_redirects", "0"),
    ];
    for (name, value) in settings {
        fs::write(Path::new("/proc/sys/net/ipv4").join(name), value)
            .doing(format!("set {name}"))?;
    }
    links.add_bridge(router(subnet)).doing("create a bridge")?;
    links.add_address(BRIDGE, router(subnet), subnet, true).doing("give the bridge its address")
}

pub fn holder(folder: &Path) -> Result<std::os::fd::OwnedFd> {
    Ok(DetachedProcess::new(folder, HOLDER).find()?.ok_or_else(network_is_down)?.1)
}

pub fn probe() -> Result<()> {
    let outside = new_namespace()?;
    add_router(&outside, Ipv4Net::new_assert(Ipv4Addr::new(192, 0, 2, 0), 24))?;
    new_namespace()?;
    let namespace = File::open("/proc/self/ns/net").doing("open the network namespace")?;
    outside.add_veth(namespace.as_fd(), Ipv4Addr::UNSPECIFIED).doing("create a veth pair")
}

fn new_namespace() -> Result<Links> {
    unshare(UnshareFlags::NEWNET).doing("make a network namespace")?;
    // Each new IPv6 device sends multicast to all the others, and nothing here uses IPv6.
    let _ = fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
    Links::open().doing("open netlink")
}

/// Creates the uplink's TAP device. It is persistent, so that it can join the bridge now and
/// outlasts a restart of the uplink.
fn add_tap() -> std::io::Result<()> {
    let tun = File::options().read(true).write(true).open(TUN)?;
    // SAFETY: all zeros is a valid `ifreq`, and it outlives the calls, which take these arguments.
    let failed = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name.iter_mut().zip(TAP.bytes()).for_each(|(slot, byte)| *slot = byte as _);
        request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI) as _;
        libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, &request) < 0
            || libc::ioctl(tun.as_raw_fd(), libc::TUNSETPERSIST, 1 as libc::c_ulong) < 0
    };
    if failed { Err(std::io::Error::last_os_error()) } else { Ok(()) }
}

fn network_is_down() -> Error {
    Kind::Unavailable.because("the network's process has died")
}
