//! Private addresses. No two names share one, even on different networks, so a packet for a
//! node of another network is never taken for a neighbour's, nor sent out through the uplink.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use ipnet::Ipv4Net;

use super::layout::{entries, write_json};
use crate::data_dir::remove_drafts;
use crate::error::{IoContext, Kind, Result};
use crate::provider::Addresses;

/// The uplink uses the first few addresses of the subnet.
const RESERVED: usize = 15;

pub fn gateway(subnet: Ipv4Net) -> Ipv4Addr {
    Ipv4Addr::from_bits(subnet.network().to_bits() + 2)
}

pub fn resolver(subnet: Ipv4Net) -> Ipv4Addr {
    Ipv4Addr::from_bits(subnet.network().to_bits() + 3)
}

/// Kept as one file for each cluster, and not in memory, since replicas share it.
pub struct Book {
    pub folder: PathBuf,
    pub locks: PathBuf,
    pub subnet: Ipv4Net,
}

fn read(file: PathBuf) -> Addresses {
    serde_json::from_slice(&std::fs::read(file).unwrap_or_default()).unwrap_or_default()
}

impl Book {
    /// Whoever has the lock is the only writer, so any half-written file is a dead one's.
    fn lock(&self) -> Result<std::fs::File> {
        super::locks::take(&self.locks, "addresses").inspect(|_| remove_drafts(&self.folder))
    }

    /// Gives all the cluster's addresses, which now include one for each of `names`.
    pub fn reserve(&self, cluster: &str, mut names: Vec<String>) -> Result<Addresses> {
        let mut addresses = read(self.folder.join(cluster));
        names.retain(|name| !addresses.contains_key(name));
        if names.is_empty() {
            return Ok(addresses);
        }
        let _lock = self.lock()?;
        let taken: HashSet<IpAddr> =
            entries(&self.folder).map(read).flat_map(Addresses::into_values).collect();
        let all = self.subnet.hosts().skip(RESERVED).map(IpAddr::V4);
        let mut free = all.filter(|address| !taken.contains(address));
        for name in names {
            let full = || format!("{} has no free address; widen `node_addresses`", self.subnet);
            addresses.insert(name, free.next().ok_or_else(|| Kind::Exhausted.because(full()))?);
        }
        write_json(&self.folder.join(cluster), &addresses)?;
        Ok(addresses)
    }

    pub fn release(&self, cluster: &str) -> Result<()> {
        let _lock = self.lock()?;
        let file = self.folder.join(cluster);
        if file.exists() {
            std::fs::remove_file(file).doing("release the addresses")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_distinct_and_survive_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let load = || Book {
            folder: folder.path().into(),
            locks: folder.path().join("locks"),
            subnet: "10.9.9.0/24".parse().unwrap(),
        };
        let names = |count: usize| (0..count).map(|n| format!("n{n}")).collect();
        let first = load().reserve("a", names(200)).unwrap();

        let book = load();
        assert_eq!(book.reserve("a", names(1)).unwrap(), first);
        assert!(!first.values().any(|a| *a == book.reserve("b", names(1)).unwrap()["n0"]));
        assert_eq!(book.reserve("b", names(200)).unwrap_err().kind, Kind::Exhausted);
        book.release("a").unwrap();
        assert_eq!(book.reserve("b", names(200)).unwrap().len(), 200);
    }
}
