//! Private addresses. No two names share one, even on different networks, so a packet for a
//! node of another network is never taken for a neighbour's, nor sent out through the uplink.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use ipnet::Ipv4Net;

use super::paths::write_json;
use crate::data_dir::remove_drafts;
use crate::error::{IoContext, Kind, Result};
use crate::provider::Addresses;

/// The uplink uses the first few addresses of the subnet.
const RESERVED: usize = 15;

pub fn router(subnet: Ipv4Net) -> Ipv4Addr {
    Ipv4Addr::from_bits(subnet.network().to_bits() + 1)
}

pub fn gateway(subnet: Ipv4Net) -> Ipv4Addr {
    Ipv4Addr::from_bits(subnet.network().to_bits() + 2)
}

pub fn resolver(subnet: Ipv4Net) -> Ipv4Addr {
    Ipv4Addr::from_bits(subnet.network().to_bits() + 3)
}

/// Allocates nodes' addresses. It keeps one file per cluster and nothing in memory, because
/// replicas share the pool.
pub struct AddressPool {
    pub folder: PathBuf,
    pub locks: PathBuf,
    pub subnet: Ipv4Net,
}

/// Reads a cluster's addresses. An unreadable file is an error, since it may hold the addresses of
/// running nodes. A file that a power cut has emptied counts as empty: those nodes are dead.
fn read(file: &Path) -> Result<Addresses> {
    match std::fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Addresses::default()),
        read => {
            Ok(serde_json::from_slice(&read.doing("read the nodes' addresses")?)
                .unwrap_or_default())
        }
    }
}

impl AddressPool {
    /// Locks the pool. The holder is the only writer, so any half-written file was left by a dead
    /// process and is removed.
    fn lock(&self) -> Result<std::fs::File> {
        super::locks::take(&self.locks, "addresses").inspect(|_| remove_drafts(&self.folder))
    }

    /// Reserves an address for each of `names`, and returns all the cluster's addresses.
    pub fn reserve(&self, cluster: &str, mut names: Vec<String>) -> Result<Addresses> {
        let mut addresses = read(&self.folder.join(cluster))?;
        names.retain(|name| !addresses.contains_key(name));
        if names.is_empty() {
            return Ok(addresses);
        }
        let _lock = self.lock()?;
        let (mut taken, what) = (HashSet::new(), "list the nodes' addresses");
        for entry in std::fs::read_dir(&self.folder).doing(what)? {
            taken.extend(read(&entry.doing(what)?.path())?.into_values());
        }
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
        let [folder, locks] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let load = || AddressPool {
            folder: folder.path().into(),
            locks: locks.path().join("locks"),
            subnet: "10.9.9.0/24".parse().unwrap(),
        };
        let names = |count: usize| (0..count).map(|n| format!("n{n}")).collect();
        let first = load().reserve("a", names(200)).unwrap();

        let pool = load();
        assert_eq!(pool.reserve("a", names(1)).unwrap(), first);
        assert!(!first.values().any(|a| *a == pool.reserve("b", names(1)).unwrap()["n0"]));
        assert_eq!(pool.reserve("b", names(200)).unwrap_err().kind, Kind::Exhausted);
        pool.release("a").unwrap();
        assert_eq!(pool.reserve("b", names(200)).unwrap().len(), 200);

        std::fs::create_dir(folder.path().join("unreadable")).unwrap();
        assert!(pool.reserve("c", names(1)).unwrap_err().message.contains("read the nodes'"));
    }
}
