//! Relaying ports of a node's loopback address to the same ports of the host's.
//!
//! A relay process stays in the host's network namespace, and accepts connections on sockets that
//! were made in the node's. So the node gains no route to the host.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use tokio::net::{TcpListener, TcpStream};

use crate::error::{IoContext, Result};
use crate::provider::local::helper::HelperCommand;

/// The node's end of its connection to the relay, which exits when this is closed.
pub struct Relay(UnixStream);

impl Relay {
    /// Call this before leaving the host's network namespace.
    pub fn start(ports: &[u16]) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair().doing("make a socket pair")?;
        let mut relay = HelperCommand::Relay { ports: ports.into() }.command()?;
        relay.stdin(OwnedFd::from(theirs)).spawn().doing("start the relay for the host's ports")?;
        Ok(Self(ours))
    }

    /// Call this in the node's network namespace.
    pub fn open(&self, port: u16) -> Result<()> {
        let send = || {
            let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
            let (sockets, mut space) =
                ([listener.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
            let mut rights = SendAncillaryBuffer::new(&mut space);
            rights.push(SendAncillaryMessage::ScmRights(&sockets));
            io::Result::Ok(rustix::net::sendmsg(
                &self.0,
                &[IoSlice::new(b"!")],
                &mut rights,
                SendFlags::empty(),
            )?)
        };
        send().map(drop).doing(format!("relay port {port}"))
    }
}

/// The relay process. It takes listening sockets from its standard input until that ends.
/// Root in the node could send more, so it relays only these `ports`.
pub fn serve(ports: &[u16]) -> Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.doing("start the relay")?;
    loop {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        rustix::net::recvmsg(
            io::stdin(),
            &mut [IoSliceMut::new(&mut [0])],
            &mut rights,
            RecvFlags::empty(),
        )
        .doing("receive a socket")?;
        let Some(RecvAncillaryMessage::ScmRights(sockets)) = rights.drain().next() else {
            return Ok(());
        };
        for listener in sockets.map(std::net::TcpListener::from) {
            if let Ok(address) = listener.local_addr()
                && ports.contains(&address.port())
            {
                runtime.spawn(relay(listener, address.port()));
            }
        }
    }
}

async fn relay(listener: std::net::TcpListener, port: u16) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let on_host = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)]
        .map(|it| SocketAddr::new(it, port));
    loop {
        let Ok((mut inside, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        tokio::spawn(async move {
            let mut outside = TcpStream::connect(&on_host[..]).await?;
            inside.set_nodelay(true).and(outside.set_nodelay(true))?;
            tokio::io::copy_bidirectional(&mut inside, &mut outside).await
        });
    }
}
