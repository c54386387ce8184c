//! Network devices, addresses and routes, through netlink.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{
    InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use rustix::net::{self, SocketFlags, SocketType};

/// The bridge's index. The ports after it count up from there, which matters: a veth whose two
/// ends have the same index takes a second to come up.
const BRIDGE: u32 = 100;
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

    pub fn add_bridge(&self) -> io::Result<()> {
        let mut bridge = up("br0");
        bridge.header.index = BRIDGE;
        bridge.attributes.push(LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Bridge)]));
        self.request(RouteNetlinkMessage::NewLink(bridge), CREATE)
    }

    pub fn plug_into_bridge(&self, name: &str) -> io::Result<()> {
        let mut port = up(name);
        port.attributes.push(LinkAttribute::Controller(BRIDGE));
        self.request(RouteNetlinkMessage::SetLink(port), 0)
    }

    /// Creates a veth pair from this namespace's bridge to `eth0` in a node's namespace.
    pub fn add_veth(&self, node: BorrowedFd, address: Ipv4Addr) -> io::Result<()> {
        let mut far_end = LinkMessage::default();
        far_end.header.index = NODE_END;
        far_end.attributes = vec![
            LinkAttribute::IfName("eth0".into()),
            LinkAttribute::NetNsFd(node.as_raw_fd()),
            // The MAC address is derived from the IP address, so neighbours' ARP caches stay right
            // when a node is replaced.
            LinkAttribute::Address([&[0x02, 0x4d][..], &address.octets()].concat()),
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

    pub fn configure_node(
        &self,
        address: Ipv4Addr,
        prefix: u8,
        gateway: Option<Ipv4Addr>,
    ) -> io::Result<()> {
        self.request(RouteNetlinkMessage::SetLink(up("lo")), 0)?;
        self.request(RouteNetlinkMessage::SetLink(up("eth0")), 0)?;

        let mut assignment = AddressMessage::default();
        assignment.header.family = AddressFamily::Inet;
        assignment.header.prefix_len = prefix;
        assignment.header.index = self.index_of("eth0")?;
        assignment.attributes = vec![AddressAttribute::Local(address.into())];
        self.request(RouteNetlinkMessage::NewAddress(assignment), CREATE)?;

        let Some(gateway) = gateway else { return Ok(()) };
        let mut route = RouteMessage::default();
        route.header.address_family = AddressFamily::Inet;
        route.header.table = RouteHeader::RT_TABLE_MAIN;
        route.header.protocol = RouteProtocol::Static;
        route.header.kind = RouteType::Unicast;
        route.attributes = vec![RouteAttribute::Gateway(RouteAddress::Inet(gateway))];
        self.request(RouteNetlinkMessage::NewRoute(route), CREATE)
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

fn up(name: &str) -> LinkMessage {
    let mut link = LinkMessage::default();
    link.header.flags = LinkFlags::Up;
    link.header.change_mask = LinkFlags::Up;
    link.attributes.push(LinkAttribute::IfName(name.into()));
    link
}
