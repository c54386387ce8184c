//! The table of a cluster's names, which a few agents keep and all others ask.
//!
//! A question is one UDP datagram with a name or an address. The answer is the other of the two,
//! and is empty if the table has no such entry.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use futures::future::select_ok;
use tokio::net::UdpSocket;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::pb::agent::AddressTable;

/// Only root may bind a port below 1024, so no user can take it first.
pub const PORT: u16 = 869;
const MAX_DATAGRAM_BYTES: usize = 256;
/// How long a directory may be silent before it is asked again, and the next is asked too.
const RESEND_AFTER: Duration = Duration::from_millis(250);
/// This is less than the five seconds for which the C library waits for a name server.
const ANSWER_WITHIN: Duration = Duration::from_secs(4);

/// Each question that waits for an answer holds sockets, so further ones wait for a slot.
static OPEN_QUESTIONS: Semaphore = Semaphore::const_new(64);

pub fn bind() -> io::Result<std::net::UdpSocket> {
    std::net::UdpSocket::bind((Ipv6Addr::UNSPECIFIED, PORT))
        .or_else(|_| std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, PORT)))
}

#[derive(Clone, Default)]
pub struct Directory(Arc<RwLock<AddressTable>>);

impl Directory {
    /// Starts answering other agents.
    pub fn serve(socket: std::net::UdpSocket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let (socket, directory) = (UdpSocket::from_std(socket)?, Self::default());
        let served = directory.clone();
        tokio::spawn(async move {
            let mut question = [0; MAX_DATAGRAM_BYTES];
            loop {
                if let Ok((length, asker)) = socket.recv_from(&mut question).await {
                    let answer = directory.look_up(&String::from_utf8_lossy(&question[..length]));
                    let _ = socket.send_to(answer.as_bytes(), asker).await;
                }
            }
        });
        Ok(served)
    }

    pub fn apply(&self, table: AddressTable) {
        self.0.write().unwrap().apply(table);
    }

    pub fn look_up(&self, question: &str) -> String {
        let table = &self.0.read().unwrap().addresses;
        let answer = match question.parse::<IpAddr>() {
            Ok(_) => table.iter().find(|(_, address)| *address == question).map(|(name, _)| name),
            Err(_) => table.get(question),
        };
        answer.cloned().unwrap_or_default()
    }
}

/// The first answer of any of the `directories`, or `None` if none answers.
pub async fn ask(directories: &[SocketAddr], question: &str) -> Option<String> {
    let ask_after_others = async |(position, directory): (u32, &SocketAddr)| {
        if position > 0 {
            sleep(RESEND_AFTER * position).await;
        }
        ask_one(*directory, question).await
    };
    if directories.is_empty() {
        return None;
    }
    let attempts = Vec::from_iter((0..).zip(directories).map(|it| Box::pin(ask_after_others(it))));
    let first_answer = async {
        let _slot = OPEN_QUESTIONS.acquire().await;
        select_ok(attempts).await
    };
    Some(timeout(ANSWER_WITHIN, first_answer).await.ok()?.ok()?.0)
}

async fn ask_one(directory: SocketAddr, question: &str) -> io::Result<String> {
    let any: IpAddr = if directory.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let (socket, mut answer) = (UdpSocket::bind((any, 0)).await?, [0; MAX_DATAGRAM_BYTES]);
    socket.connect(directory).await?;
    loop {
        socket.send(question.as_bytes()).await?;
        if let Ok(received) = timeout(RESEND_AFTER, socket.recv(&mut answer)).await {
            return Ok(String::from_utf8_lossy(&answer[..received?]).into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(entries: &[(&str, &str)]) -> AddressTable {
        let addresses =
            entries.iter().map(|(name, address)| (name.to_string(), address.to_string()));
        AddressTable { addresses: addresses.collect(), is_update: false }
    }

    #[tokio::test]
    async fn the_next_directory_answers_for_one_that_is_silent() {
        let silent = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let both = [silent.local_addr().unwrap(), socket.local_addr().unwrap()];
        Directory::serve(socket).unwrap().apply(table(&[("c-n-0", "10.0.0.1")]));
        assert_eq!(ask(&both, "c-n-0").await.unwrap(), "10.0.0.1");
        assert_eq!(ask(&both[1..], "10.0.0.1").await.unwrap(), "c-n-0");
        assert_eq!(ask(&both[1..], "c-n-1").await.unwrap(), "");
        assert_eq!(ask(&[], "c-n-0").await, None);
    }

    #[test]
    fn an_update_holds_only_what_changed() {
        let mut old = table(&[("kept", "10.0.0.1"), ("moved", "10.0.0.2"), ("gone", "10.0.0.3")]);
        let new = table(&[("kept", "10.0.0.1"), ("moved", "10.0.0.3"), ("added", "10.0.0.4")]);
        let update = new.changes_since(&old);
        assert_eq!(Vec::from_iter(update.addresses.keys()), ["added", "gone", "moved"]);
        old.apply(update);
        assert_eq!(old, new);
    }
}
