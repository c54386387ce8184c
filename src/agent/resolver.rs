//! The first name server in a node's `/etc/resolv.conf`, in a cluster too large for `/etc/hosts`.
//!
//! The server answers for the cluster's own names and addresses, and keeps no cache. It refuses every other
//! query, upon which resolvers go on to the next name server at once.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;

use super::directory::{self, Directory};
use super::protocol::RESOLVER_ADDRESS;
use crate::error::{IoContext, Result};
use crate::pb::agent::NameService;

const MAX_QUERY_BYTES: usize = 512;

/// Does nothing until it is first configured.
#[derive(Clone, Default)]
pub struct Resolver(Arc<Mutex<Option<Arc<ClusterNames>>>>);

#[derive(Default)]
struct ClusterNames {
    prefix: String,
    /// The domains that the C library appends to a short name.
    search_domains: Vec<String>,
    directories: Vec<SocketAddr>,
    own_directory: Option<Directory>,
}

enum Lookup {
    Address(IpAddr),
    Name(String),
    /// The name or the address is not the cluster's.
    Foreign,
    /// No directory has answered.
    Unanswered,
}

impl Resolver {
    pub fn configure(&self, service: NameService) -> Result<()> {
        let mut names = self.0.lock().unwrap();
        if names.is_none() {
            let socket = bind().doing(format!("answer DNS queries at {RESOLVER_ADDRESS}"))?;
            tokio::spawn(self.clone().serve(socket.into()));
        }
        let names = names.get_or_insert_default();
        let mut own_directory = names.own_directory.clone();
        if let Some(table) = service.table {
            let serve = || directory::bind().and_then(Directory::serve);
            let directory = own_directory
                .map_or_else(serve, Ok)
                .doing(format!("serve the cluster's names on UDP port {}", directory::PORT))?;
            directory.apply(table);
            own_directory = Some(directory);
        }
        let directories = service.directories.iter().filter_map(|it| it.parse::<IpAddr>().ok());
        *names = Arc::new(ClusterNames {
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
        loop {
            let mut query = [0; MAX_QUERY_BYTES];
            let Ok((length, asker)) = socket.recv_from(&mut query).await else { continue };
            let (names, socket) =
                (self.0.lock().unwrap().clone().unwrap_or_default(), socket.clone());
            tokio::spawn(async move {
                if let Some(reply) = names.reply(&query[..length]).await {
                    let _ = socket.send_to(&reply, asker).await;
                }
            });
        }
    }
}

/// The port is shared with any name server of the node's own that sets `SO_REUSEADDR` too.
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

impl ClusterNames {
    async fn reply(&self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok()?;
        let (question, mut reply) = (query.questions.first()?, Packet::new_reply(query.id()));
        reply.questions.push(question.clone());
        // Without these, the C library takes an answer with no record for a broken server's.
        reply.set_flags(PacketFlag::AUTHORITATIVE_ANSWER | PacketFlag::RECURSION_AVAILABLE);
        let lookup = self.look_up(&question.qname.to_string().to_lowercase()).await;
        *reply.rcode_mut() = match lookup {
            Lookup::Address(_) | Lookup::Name(_) => RCODE::NoError,
            Lookup::Foreign => RCODE::Refused,
            Lookup::Unanswered => RCODE::ServerFailure,
        };
        let data = match (&lookup, question.qtype) {
            (Lookup::Address(IpAddr::V4(it)), QTYPE::TYPE(TYPE::A)) => Some(RData::A((*it).into())),
            (Lookup::Address(IpAddr::V6(it)), QTYPE::TYPE(TYPE::AAAA)) => {
                Some(RData::AAAA((*it).into()))
            }
            (Lookup::Name(it), QTYPE::TYPE(TYPE::PTR)) => {
                Some(RData::PTR(Name::new_unchecked(it).into()))
            }
            _ => None,
        };
        reply
            .answers
            .extend(data.map(|it| ResourceRecord::new(question.qname.clone(), CLASS::IN, 0, it)));
        reply.build_bytes_vec().ok()
    }

    async fn look_up(&self, name: &str) -> Lookup {
        let (host, domain) = name.split_once('.').unwrap_or((name, ""));
        let is_short = domain.is_empty() || self.search_domains.iter().any(|it| it == domain);
        let question = match address_in(name) {
            Some(address) => address.to_string(),
            None if is_short && host.starts_with(&self.prefix) => host.into(),
            None => return Lookup::Foreign,
        };
        let answer = match &self.own_directory {
            Some(directory) => Some(directory.look_up(&question)),
            None => directory::ask(&self.directories, &question).await,
        };
        match answer {
            None => Lookup::Unanswered,
            Some(answer) if answer.is_empty() => Lookup::Foreign,
            Some(answer) => answer.parse().map_or(Lookup::Name(answer), Lookup::Address),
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

    async fn ask(names: &ClusterNames, name: &str, kind: TYPE) -> (RCODE, Vec<RData<'static>>) {
        let mut query = Packet::new_query(7);
        query.questions.push(Question::new(
            Name::new_unchecked(name),
            kind.into(),
            QCLASS::CLASS(CLASS::IN),
            false,
        ));
        let reply = names.reply(&query.build_bytes_vec().unwrap()).await.unwrap();
        let reply = Packet::parse(&reply).unwrap();
        assert_eq!(reply.id(), 7);
        (reply.rcode(), reply.answers.into_iter().map(|it| it.rdata.into_owned()).collect())
    }

    #[tokio::test]
    async fn only_the_clusters_own_names_and_addresses_are_answered() {
        let directory = Directory::default();
        let addresses = [("c-n-0", "10.0.0.1"), ("c-n-1", "fd00::2")]
            .map(|(name, it)| (name.into(), it.into()));
        directory.apply(AddressTable { addresses: addresses.into(), is_update: false });
        let names = ClusterNames {
            prefix: "c-".into(),
            search_domains: search_domains("search ns.svc.cluster.local svc.cluster.local.\n"),
            own_directory: Some(directory),
            ..ClusterNames::default()
        };
        let found = |data| (RCODE::NoError, vec![data]);
        for name in ["c-n-0", "C-N-0", "c-n-0.svc.cluster.local"] {
            assert_eq!(
                ask(&names, name, TYPE::A).await,
                found(RData::A(Ipv4Addr::new(10, 0, 0, 1).into()))
            );
        }
        assert_eq!(ask(&names, "c-n-0", TYPE::AAAA).await, (RCODE::NoError, vec![]));
        let pointer = |name| found(RData::PTR(Name::new_unchecked(name).into()));
        assert_eq!(ask(&names, "1.0.0.10.in-addr.arpa", TYPE::PTR).await, pointer("c-n-0"));
        let reversed = format!("2.{}d.f.ip6.arpa", "0.".repeat(29));
        assert_eq!(ask(&names, &reversed, TYPE::PTR).await, pointer("c-n-1"));
        for name in ["c-n-2", "c-n-0.example.org", "other", "2.0.0.10.in-addr.arpa"] {
            assert_eq!(ask(&names, name, TYPE::A).await, (RCODE::Refused, vec![]), "{name}");
        }
    }

    #[tokio::test]
    async fn a_name_is_not_denied_while_no_directory_answers() {
        let names = ClusterNames { prefix: "c-".into(), ..ClusterNames::default() };
        assert_eq!(ask(&names, "c-n-0", TYPE::A).await.0, RCODE::ServerFailure);
        assert_eq!(ask(&names, "example.org", TYPE::A).await.0, RCODE::Refused);
    }
}
