//! Private addresses. No two names share one, even on different networks, so a packet for a
//! node of another network is never taken for a neighbour's, nor sent out through the uplink.

use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use ipnet::Ipv4Net;

use super::layout::{entries, write_json};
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

/// Kept as one file for each cluster.
pub struct Book {
    folder: PathBuf,
    subnet: Ipv4Net,
    by_cluster: BTreeMap<String, Addresses>,
}

impl Book {
    pub fn load(folder: PathBuf, subnet: Ipv4Net) -> Result<Self> {
        let read = |file: PathBuf| {
            let addresses = serde_json::from_slice(&std::fs::read(&file).ok()?).ok()?;
            Some((file.file_name()?.to_str()?.to_owned(), addresses))
        };
        Ok(Self { by_cluster: entries(&folder).filter_map(read).collect(), folder, subnet })
    }

    /// Gives all the cluster's addresses, which now include one for each of `names`.
    pub fn reserve(&mut self, cluster: &str, mut names: Vec<String>) -> Result<Addresses> {
        let mut addresses = self.by_cluster.get(cluster).cloned().unwrap_or_default();
        names.retain(|name| !addresses.contains_key(name));
        if names.is_empty() {
            return Ok(addresses);
        }
        let taken: HashSet<&IpAddr> = self.by_cluster.values().flat_map(BTreeMap::values).collect();
        let all = self.subnet.hosts().skip(RESERVED).map(IpAddr::V4);
        let mut free = all.filter(|address| !taken.contains(address));
        for name in names {
            let full = || format!("{} has no free address; widen `node_addresses`", self.subnet);
            addresses.insert(name, free.next().ok_or_else(|| Kind::Exhausted.because(full()))?);
        }
        write_json(&self.folder.join(cluster), &addresses)?;
        self.by_cluster.insert(cluster.into(), addresses.clone());
        Ok(addresses)
    }

    pub fn release(&mut self, cluster: &str) -> Result<()> {
        let file = self.folder.join(cluster);
        if file.exists() {
            std::fs::remove_file(file).doing("release the addresses")?;
        }
        self.by_cluster.remove(cluster);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_distinct_and_survive_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let load = || Book::load(folder.path().into(), "10.9.9.0/24".parse().unwrap()).unwrap();
        let names = |count: usize| (0..count).map(|n| format!("n{n}")).collect();
        let first = load().reserve("a", names(200)).unwrap();

        let mut book = load();
        assert_eq!(book.reserve("a", names(1)).unwrap(), first);
        assert!(!first.values().any(|a| *a == book.reserve("b", names(1)).unwrap()["n0"]));
        assert_eq!(book.reserve("b", names(200)).unwrap_err().kind, Kind::Exhausted);
        book.release("a").unwrap();
        assert_eq!(book.reserve("b", names(200)).unwrap().len(), 200);
    }
}
