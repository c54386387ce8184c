//! Carries a stream of messages to and from a TCP port of the node.

use std::net::{Ipv4Addr, Ipv6Addr};

use futures::{Stream, StreamExt};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_util::io::ReaderStream;
use tonic::{Status, Streaming};

use super::protocol::STREAM_CHUNK_BYTES;
use crate::error::{Kind, Result};
use crate::pb::agent::Chunk;

/// Tries the loopback addresses, and then the node's own, which is all that some programs listen on.
pub async fn dial(port: u16) -> Result<TcpStream> {
    let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let hosts = std::fs::read_to_string("/etc/hosts").unwrap_or_default();
    let own = hosts.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        let address = words.next()?.parse().ok()?;
        words.any(|name| name == hostname).then_some(address)
    });
    let addresses = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].into_iter().chain(own);
    let addresses =
        Vec::from_iter(addresses.map(|address| std::net::SocketAddr::new(address, port)));
    let stream =
        TcpStream::connect(&*addresses).await.and_then(|it| it.set_nodelay(true).map(|()| it));
    stream.map_err(|_| Kind::Precondition.because(format!("nothing listens on port {port}")))
}

pub fn carry(
    mut inbound: Streaming<Chunk>,
    socket: TcpStream,
) -> impl Stream<Item = Result<Chunk, Status>> {
    let (reader, mut writer) = socket.into_split();
    tokio::spawn(async move {
        while let Ok(Some(chunk)) = inbound.message().await {
            writer.write_all(&chunk.data).await?;
        }
        writer.shutdown().await
    });
    ReaderStream::with_capacity(reader, STREAM_CHUNK_BYTES)
        .map(|bytes| Ok(Chunk::of(bytes?.into())))
}
