//! Network devices, addresses and routes, through netlink.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use ipnet::Ipv4Net;
use netlink_packet_core::{
    NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE, NLM_F_REQUEST, NetlinkMessage,
    NetlinkPayload,
};
use netlink_packet_route::address::{AddressAttribute, AddressFlags, AddressMessage};
use netlink_packet_route::link::{
    InfoBridgePort, InfoData, InfoKind, InfoPortData, InfoPortKind, InfoVeth, LinkAttribute,
    LinkFlags, LinkInfo, LinkMessage,
};
use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteMetric,
    RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use rustix::net::{self, SocketFlags, SocketType};

/// The bridge's index. The ports after it count up from there, which matters: a veth whose two
/// ends have the same index takes a second to come up.
pub const BRIDGE: u32 = 100;
const NODE_END: u32 = 50;
const CREATE: u16 = NLM_F_CREATE | NLM_F_EXCL;

/// A netlink socket. It acts on the network namespace that this process was in when it was opened.
pub struct Links(OwnedFd);

impl Links {
    pub fn open() -> io::Result<Self> {
        Ok(Self(net::socket_with(
            net::AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            None,
        )?))
    }

    pub fn add_bridge(&self, address: Ipv4Addr) -> io::Result<()> {
        let mut bridge = up("br0");
        bridge.attributes.push(LinkAttribute::Address(mac_address(address)));
        bridge.header.index = BRIDGE;
        bridge.attributes.push(LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Bridge)]));
        self.request(RouteNetlinkMessage::NewLink(bridge), CREATE)
    }

    pub fn plug_into_bridge(&self, name: &str) -> io::Result<()> {
        let mut port = up(name);
        port.attributes.push(LinkAttribute::Controller(BRIDGE));
        self.request(RouteNetlinkMessage::SetLink(port), 0)
    }

    /// Has the bridge send this port broadcasts and the frames for `macs`, and no others.
    pub fn restrict_port(&self, name: &str, macs: &[Vec<u8>]) -> io::Result<()> {
        let mut port = LinkMessage::default();
        port.header.index = self.index_of(name)?;
        for mac in macs {
            let mut entry = NeighbourMessage::default();
            entry.header.family = AddressFamily::Bridge;
            entry.header.ifindex = port.header.index;
            entry.header.state = NeighbourState::Noarp;
            entry.header.flags = NeighbourFlags::Controller;
            entry.attributes = vec![NeighbourAttribute::LinkLocalAddress(mac.clone())];
            self.request(RouteNetlinkMessage::NewNeighbour(entry), NLM_F_CREATE | NLM_F_REPLACE)?;
        }
        port.attributes.push(LinkAttribute::LinkInfo(vec![
            LinkInfo::PortKind(InfoPortKind::Bridge),
            LinkInfo::PortData(InfoPortData::BridgePort(vec![InfoBridgePort::UnicastFlood(false)])),
        ]));
        self.request(RouteNetlinkMessage::NewLink(port), 0)
    }

    /// Creates a veth pair from this namespace's bridge to `eth0` in a node's namespace.
    pub fn add_veth(&self, node: BorrowedFd, address: Ipv4Addr) -> io::Result<()> {
        let mut far_end = LinkMessage::default();
        far_end.header.index = NODE_END;
        far_end.attributes = vec![
            LinkAttribute::IfName("eth0".into()),
            LinkAttribute::NetNsFd(node.as_raw_fd()),
            LinkAttribute::Address(mac_address(address)),
        ];
        // The kernel picks the name, since a dead node's veth may linger for a moment.
        let mut near_end = up("veth%d");

        near_end.attributes.push(LinkAttribute::Controller(BRIDGE));
        near_end.attributes.push(LinkAttribute::LinkInfo(vec![
            LinkInfo::Kind(InfoKind::Veth),
            LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(far_end))),
        ]));
        self.request(RouteNetlinkMessage::NewLink(near_end), CREATE)
    }

    /// Brings up a node's devices, and returns the index of `eth0`.
    pub fn start_node(&self) -> io::Result<u32> {
        self.request(RouteNetlinkMessage::SetLink(up("lo")), 0)?;
        self.request(RouteNetlinkMessage::SetLink(up("eth0")), 0)?;
        self.index_of("eth0")
    }

    /// Unless `is_on_link`, the address brings no route to its subnet.
    pub fn add_address(
        &self,
        device: u32,
        address: Ipv4Addr,
        subnet: Ipv4Net,
        is_on_link: bool,
    ) -> io::Result<()> {
        let mut assignment = AddressMessage::default();
        assignment.header.family = AddressFamily::Inet;
        assignment.header.prefix_len = subnet.prefix_len();
        assignment.header.index = device;
        assignment.attributes = vec![AddressAttribute::Local(address.into())];
        assignment
            .attributes
            .extend((!is_on_link).then_some(AddressAttribute::Flags(AddressFlags::Noprefixroute)));
        self.request(RouteNetlinkMessage::NewAddress(assignment), CREATE)
    }

    pub fn add_route(&self, device: u32, to: Ipv4Net, via: Ipv4Addr) -> io::Result<()> {
        let mut route = RouteMessage::default();
        route.header.address_family = AddressFamily::Inet;
        route.header.destination_prefix_length = to.prefix_len();
        route.header.table = RouteHeader::RT_TABLE_MAIN;
        route.header.protocol = RouteProtocol::Static;
        route.header.kind = RouteType::Unicast;
        route.header.flags = RouteFlags::Onlink;
        route.attributes = vec![
            RouteAttribute::Destination(RouteAddress::Inet(to.network())),
            RouteAttribute::Gateway(RouteAddress::Inet(via)),
            RouteAttribute::Oif(device),
        ];
        self.request(RouteNetlinkMessage::NewRoute(route), CREATE)
    }

    /// Has TCP acknowledge at once what the node sends to its own address. Slurm writes each message
    /// to slurmdbd in two parts, and the second would otherwise wait 40 ms for the first's ACK.
    pub fn acknowledge_at_once(&self, device: u32, address: Ipv4Addr) -> io::Result<()> {
        let mut route = RouteMessage::default();
        route.header.address_family = AddressFamily::Inet;
        route.header.destination_prefix_length = 32;
        route.header.table = libc::RT_TABLE_LOCAL;
        route.header.protocol = RouteProtocol::Kernel;
        route.header.scope = RouteScope::Host;
        route.header.kind = RouteType::Local;
        route.attributes = vec![
            RouteAttribute::Destination(RouteAddress::Inet(address)),
            RouteAttribute::PrefSource(RouteAddress::Inet(address)),
            RouteAttribute::Oif(device),
            RouteAttribute::Metrics(vec![RouteMetric::QuickAck(1)]),
        ];
        self.request(RouteNetlinkMessage::NewRoute(route), NLM_F_CREATE | NLM_F_REPLACE)
    }

    /// Adds a permanent entry to the neighbour table.
    pub fn add_neighbour(&self, device: u32, address: Ipv4Addr, mac: Vec<u8>) -> io::Result<()> {
        let mut entry = NeighbourMessage::default();
        entry.header.family = AddressFamily::Inet;
        entry.header.ifindex = device;
        entry.header.state = NeighbourState::Permanent;
        entry.attributes = vec![
            NeighbourAttribute::Destination(NeighbourAddress::Inet(address)),
            NeighbourAttribute::LinkLocalAddress(mac),
        ];
        self.request(RouteNetlinkMessage::NewNeighbour(entry), NLM_F_CREATE | NLM_F_REPLACE)
    }

    fn index_of(&self, name: &str) -> io::Result<u32> {
        Ok(net::netdevice::name_to_index(&self.0, name)?)
    }

    fn request(&self, payload: RouteNetlinkMessage, flags: u16) -> io::Result<()> {
        let mut message = NetlinkMessage::from(payload);
        message.header.flags = NLM_F_REQUEST | NLM_F_ACK | flags;
        message.finalize();
        let mut buffer = vec![0; message.buffer_len()];
        message.serialize(&mut buffer);
        rustix::io::write(&self.0, &buffer)?;

        let mut reply = [0; 4096];
        let length = rustix::io::read(&self.0, &mut reply)?;
        let reply = NetlinkMessage::<RouteNetlinkMessage>::deserialize(&reply[..length]);
        match reply.map_err(|error| io::Error::other(error.to_string()))?.payload {
            NetlinkPayload::Error(error) if error.code.is_some() => Err(error.to_io()),
            _ => Ok(()),
        }
    }
}

/// It is derived from the IP address, so that neighbour tables stay right when a node is replaced.
pub fn mac_address(address: Ipv4Addr) -> Vec<u8> {
    [&[0x02, 0x4d][..], &address.octets()].concat()
}

fn up(name: &str) -> LinkMessage {
    let mut link = LinkMessage::default();
    link.header.flags = LinkFlags::Up;
    link.header.change_mask = LinkFlags::Up;
    link.attributes.push(LinkAttribute::IfName(name.into()));
    link
}
