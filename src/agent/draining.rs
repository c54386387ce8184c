//! Lets a daemon finish the requests that it has before it is stopped.
//!
//! slurmctld keeps its port open while it saves its state, and the kernel resets the connections that
//! arrive meanwhile. Slurm's commands try again if they cannot connect, but fail on a reset, and a job
//! whose `srun` fails usually fails with it.

use std::fs;
use std::num::NonZeroU32;
use std::time::Duration;

use super::shared_socket::SharedSocket;
use crate::wait::Poll;

const LIMIT: Duration = Duration::from_secs(2);

/// Makes the kernel refuse new connections to `listener`, and waits until the others have been answered.
pub async fn drain(listener: &SharedSocket) -> std::io::Result<()> {
    // Bound to an interface that does not exist, the socket gets no new connections but keeps its queue.
    listener.with(|socket| socket.bind_device_by_index_v4(NonZeroU32::new(i32::MAX as u32)))?;
    let poll = Poll::up_to(LIMIT);
    while sockets_on(listener.port).iter().any(TcpSocket::awaits_answer) && poll.again().await {}
    Ok(())
}

// The states as `/proc/net/tcp` numbers them.
const ESTABLISHED: u8 = 1;
const SYN_RECEIVED: u8 = 3;
const CLOSE_WAIT: u8 = 8;
const LISTEN: u8 = 10;

#[derive(Debug, PartialEq)]
struct TcpSocket {
    port: u16,
    state: u8,
    is_from_this_node: bool,
    /// Whether it has unread bytes or, if it listens, connections that are not yet accepted.
    has_input: bool,
}

impl TcpSocket {
    fn parse(line: &str) -> Option<Self> {
        let columns = Vec::from_iter(line.split_whitespace());
        let [_, local, peer, state, queues, ..] = columns[..] else {
            return None;
        };
        let (address, port) = local.split_once(':')?;
        Some(Self {
            port: u16::from_str_radix(port, 16).ok()?,
            state: u8::from_str_radix(state, 16).ok()?,
            is_from_this_node: peer.split_once(':')?.0 == address,
            has_input: !queues.ends_with(":00000000"),
        })
    }

    /// slurmdbd, on the same node, keeps an idle connection open.
    fn awaits_answer(&self) -> bool {
        let is_open = matches!(self.state, ESTABLISHED | SYN_RECEIVED | CLOSE_WAIT);
        (is_open && !self.is_from_this_node)
            || ((is_open || self.state == LISTEN) && self.has_input)
    }
}

fn sockets_on(port: u16) -> Vec<TcpSocket> {
    let tables =
        ["/proc/net/tcp", "/proc/net/tcp6"].map(|it| fs::read_to_string(it).unwrap_or_default());
    let sockets = tables.iter().flat_map(|table| table.lines()).filter_map(TcpSocket::parse);
    sockets.filter(|it| it.port == port).collect()
}

#[cfg(test)]
mod tests {
    use std::io::{ErrorKind, Read, Write};
    use std::net::{TcpListener, TcpStream};

    use super::*;
    use crate::agent::shared_socket::tests::reserve_port;

    #[tokio::test]
    async fn a_drained_port_serves_the_connections_that_it_has_and_refuses_new_ones() {
        let (_reserved, address) = reserve_port();
        let (shared, listener) =
            SharedSocket::intercept(address.port(), || TcpListener::bind(address)).unwrap();
        let mut client = TcpStream::connect(address).unwrap();
        assert!(sockets_on(address.port()).iter().any(TcpSocket::awaits_answer));

        drain(&shared).await.unwrap();
        assert_eq!(TcpStream::connect(address).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        let (mut server, _) = listener.accept().unwrap();
        let mut request = [0];
        client.write_all(b"x").and_then(|()| server.read_exact(&mut request)).unwrap();
        assert_eq!(&request, b"x");
    }
}
