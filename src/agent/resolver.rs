//! The first name server in a node's `/etc/resolv.conf`, in a cluster too large for `/etc/hosts`.
//!
//! It answers for the cluster's own names and addresses, and keeps no cache. It refuses every other
//! query, upon which resolvers go on to the next name server at once.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;
use tokio::sync::Semaphore;

use super::directory::{self, Directory};
use super::protocol::RESOLVER_ADDRESS;
use crate::error::{IoContext, Result};
use crate::pb::agent::NameService;

const MAX_QUERY_BYTES: usize = 512;
/// Each query that waits for a directory holds sockets. Further ones wait in the kernel's buffer.
const MAX_OPEN_QUERIES: usize = 64;

/// Does nothing until it is first configured.
#[derive(Clone, Default)]
pub struct Resolver(Arc<Mutex<Option<Arc<Zone>>>>);

#[derive(Default)]
struct Zone {
    prefix: String,
    /// The domains that the C library appends to a short name.
    search_domains: Vec<String>,
    directories: Vec<SocketAddr>,
    own_directory: Option<Directory>,
}

impl Resolver {
    pub fn configure(&self, service: NameService) -> Result<()> {
        let mut zone = self.0.lock().unwrap();
        if zone.is_none() {
            let socket = bind().doing(format!("answer DNS queries at {RESOLVER_ADDRESS}"))?;
            tokio::spawn(self.clone().serve(socket.into()));
        }
        let zone = zone.get_or_insert_default();
        let mut own_directory = zone.own_directory.clone();
        if let Some(table) = service.table {
            let serve = || Directory::serve(directory::PORT).map(|(directory, _)| directory);
            let directory =
                own_directory.map_or_else(serve, Ok).doing("serve the cluster's names")?;
            directory.take_in(table);
            own_directory = Some(directory);
        }
        let directories = service.directories.iter().filter_map(|it| it.parse::<IpAddr>().ok());
        *zone = Arc::new(Zone {
            prefix: service.prefix,
            search_domains: search_domains(
                &std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default(),
            ),
            directories: directories.map(|address| (address, directory::PORT).into()).collect(),
            own_directory,
        });
        Ok(())
    }

    async fn serve(self, socket: Arc<UdpSocket>) {
        let slots = Arc::new(Semaphore::new(MAX_OPEN_QUERIES));
        loop {
            let (slot, mut query) = (slots.clone().acquire_owned().await, [0; MAX_QUERY_BYTES]);
            let Ok((length, asker)) = socket.recv_from(&mut query).await else { continue };
            let (zone, socket) =
                (self.0.lock().unwrap().clone().unwrap_or_default(), socket.clone());
            tokio::spawn(async move {
                if let Some(reply) = zone.reply(&query[..length]).await {
                    let _ = socket.send_to(&reply, asker).await;
                }
                drop(slot);
            });
        }
    }
}

/// Sharing the port lets the node run a name server of its own on all addresses.
fn bind() -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&SocketAddr::from((RESOLVER_ADDRESS, 53)).into())?;
    UdpSocket::from_std(socket.into())
}

fn search_domains(resolv_conf: &str) -> Vec<String> {
    let lists = resolv_conf
        .lines()
        .filter_map(|line| line.strip_prefix("search").or(line.strip_prefix("domain")));
    lists
        .flat_map(str::split_whitespace)
        .map(|it| it.trim_end_matches('.').to_lowercase())
        .collect()
}

impl Zone {
    async fn reply(&self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok()?;
        let (question, mut reply) = (query.questions.first()?, Packet::new_reply(query.id()));
        reply.questions.push(question.clone());
        // Without these, the C library takes an answer with no record for a broken server's.
        reply.set_flags(PacketFlag::AUTHORITATIVE_ANSWER | PacketFlag::RECURSION_AVAILABLE);
        let answer = self.look_up(&question.qname.to_string().to_lowercase()).await;
        let data = match (answer.as_deref(), question.qtype) {
            (None, _) => {
                *reply.rcode_mut() = RCODE::ServerFailure;
                None
            }
            (Some(""), _) => {
                *reply.rcode_mut() = RCODE::Refused;
                None
            }
            (Some(answer), kind) => match (answer.parse(), kind) {
                (Ok(IpAddr::V4(address)), QTYPE::TYPE(TYPE::A)) => Some(RData::A(address.into())),
                (Ok(IpAddr::V6(address)), QTYPE::TYPE(TYPE::AAAA)) => {
                    Some(RData::AAAA(address.into()))
                }
                (Err(_), QTYPE::TYPE(TYPE::PTR)) => {
                    Some(RData::PTR(Name::new_unchecked(answer).into()))
                }
                _ => None,
            },
        };
        reply
            .answers
            .extend(data.map(|it| ResourceRecord::new(question.qname.clone(), CLASS::IN, 0, it)));
        reply.build_bytes_vec().ok()
    }

    /// The answer is empty if the name is not the cluster's, and `None` if no directory answers.
    async fn look_up(&self, name: &str) -> Option<String> {
        let (host, domain) = name.split_once('.').unwrap_or((name, ""));
        let is_short = domain.is_empty() || self.search_domains.iter().any(|it| it == domain);
        let question = match address_in(name) {
            Some(address) => address.to_string(),
            None if is_short && host.starts_with(&self.prefix) => host.into(),
            None => return Some(String::new()),
        };
        match &self.own_directory {
            Some(directory) => Some(directory.look_up(&question)),
            None => directory::ask(&self.directories, &question).await,
        }
    }
}

/// The address that a reverse lookup asks about.
fn address_in(name: &str) -> Option<IpAddr> {
    if let Some(reversed) = name.strip_suffix(".in-addr.arpa") {
        return Some(
            Ipv4Addr::from_bits(reversed.parse::<Ipv4Addr>().ok()?.to_bits().swap_bytes()).into(),
        );
    }
    let digits = String::from_iter(name.strip_suffix(".ip6.arpa")?.rsplit('.'));
    Some(Ipv6Addr::from_bits(u128::from_str_radix(&digits, 16).ok()?).into())
}

#[cfg(test)]
mod tests {
    use simple_dns::{QCLASS, Question};

    use super::*;
    use crate::pb::agent::AddressTable;

    async fn ask(zone: &Zone, name: &str, kind: TYPE) -> (RCODE, Vec<RData<'static>>) {
        let mut query = Packet::new_query(7);
        query.questions.push(Question::new(
            Name::new_unchecked(name),
            kind.into(),
            QCLASS::CLASS(CLASS::IN),
            false,
        ));
        let reply = zone.reply(&query.build_bytes_vec().unwrap()).await.unwrap();
        let reply = Packet::parse(&reply).unwrap();
        assert_eq!(reply.id(), 7);
        (reply.rcode(), reply.answers.into_iter().map(|it| it.rdata.into_owned()).collect())
    }

    #[tokio::test]
    async fn only_the_clusters_own_names_and_addresses_are_answered() {
        let directory = Directory::default();
        let addresses = [("c-n-0", "10.0.0.1"), ("c-n-1", "fd00::2")]
            .map(|(name, it)| (name.into(), it.into()));
        directory.take_in(AddressTable { addresses: addresses.into(), is_update: false });
        let zone = Zone {
            prefix: "c-".into(),
            search_domains: search_domains("search ns.svc.cluster.local svc.cluster.local.\n"),
            own_directory: Some(directory),
            ..Zone::default()
        };
        let found = |data| (RCODE::NoError, vec![data]);
        for name in ["c-n-0", "C-N-0", "c-n-0.svc.cluster.local"] {
            assert_eq!(
                ask(&zone, name, TYPE::A).await,
                found(RData::A(Ipv4Addr::new(10, 0, 0, 1).into()))
            );
        }
        assert_eq!(ask(&zone, "c-n-0", TYPE::AAAA).await, (RCODE::NoError, vec![]));
        let pointer = |name| found(RData::PTR(Name::new_unchecked(name).into()));
        assert_eq!(ask(&zone, "1.0.0.10.in-addr.arpa", TYPE::PTR).await, pointer("c-n-0"));
        let reversed = format!("2.{}d.f.ip6.arpa", "0.".repeat(29));
        assert_eq!(ask(&zone, &reversed, TYPE::PTR).await, pointer("c-n-1"));
        for name in ["c-n-2", "c-n-0.example.org", "other", "2.0.0.10.in-addr.arpa"] {
            assert_eq!(ask(&zone, name, TYPE::A).await, (RCODE::Refused, vec![]), "{name}");
        }
    }

    #[tokio::test]
    async fn a_name_is_not_denied_while_no_directory_answers() {
        let zone = Zone { prefix: "c-".into(), ..Zone::default() };
        assert_eq!(ask(&zone, "c-n-0", TYPE::A).await.0, RCODE::ServerFailure);
        assert_eq!(ask(&zone, "example.org", TYPE::A).await.0, RCODE::Refused);
    }
}
