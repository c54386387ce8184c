//! How uids inside nodes map to uids on this machine.

use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use super::programs::find_program;
use crate::cluster::user::ADMIN_UID;

const SUBORDINATE_IDS: u32 = 65_536;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Identity {
    /// No user namespace: ids mean the same inside and outside.
    Root,
    /// `admin` is the server's user; all others, root too, are that user's subordinate ids.
    Subordinate { first_uid: u32, first_gid: u32 },
    /// `admin` is the server's user, and nodes have no other user.
    Single,
}

/// A uid or gid map. Each row has the first id inside, the first id outside, and a count.
pub type IdMap = Vec<[u32; 3]>;

impl Identity {
    pub fn detect() -> Self {
        if geteuid().is_root() {
            return Self::Root;
        }
        let can_map = find_program("newuidmap").is_some() && find_program("newgidmap").is_some();
        let owners = [geteuid().as_raw().to_string(), user_name()];
        let first = |file| first_subordinate(&std::fs::read_to_string(file).ok()?, &owners);
        match (first("/etc/subuid"), first("/etc/subgid")) {
            (Some(first_uid), Some(first_gid)) if can_map => {
                Self::Subordinate { first_uid, first_gid }
            }
            _ => Self::Single,
        }
    }

    pub fn highest_id(self) -> u32 {
        if self == Self::Root { u32::MAX - 1 } else { SUBORDINATE_IDS - 1 }
    }

    /// The uid and gid maps of nodes' user namespace, if they have one.
    pub fn maps(self) -> Option<[IdMap; 2]> {
        let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
        match self {
            Self::Root => None,
            Self::Single => Some([vec![[ADMIN_UID, uid, 1]], vec![[ADMIN_UID, gid, 1]]]),
            Self::Subordinate { first_uid, first_gid } => {
                Some([around_admin(uid, first_uid), around_admin(gid, first_gid)])
            }
        }
    }
}

fn around_admin(own: u32, first: u32) -> IdMap {
    let next = ADMIN_UID + 1;
    vec![[0, first, ADMIN_UID], [ADMIN_UID, own, 1], [next, first + next, SUBORDINATE_IDS - next]]
}

/// An id map that swaps root and `admin`, and leaves all other ids alone.
pub fn admin_as_root() -> IdMap {
    let next = ADMIN_UID + 1;
    vec![[0, ADMIN_UID, 1], [1, 1, ADMIN_UID - 1], [ADMIN_UID, 0, 1], [next, next, u32::MAX - next]]
}

fn first_subordinate(table: &str, owners: &[String]) -> Option<u32> {
    table.lines().find_map(|line| {
        let [owner, first, count] = line.trim().split(':').collect::<Vec<_>>().try_into().ok()?;
        let enough = count.parse::<u32>().ok()? >= SUBORDINATE_IDS;
        (enough && owners.iter().any(|ours| ours == owner)).then(|| first.parse().ok())?
    })
}

/// The name of the server's user. It comes from `id`, which knows about LDAP and the like.
pub fn user_name() -> String {
    let output = std::process::Command::new("id").arg("-un").output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).trim().into()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_full_range_of_our_own_counts() {
        let table = "annie:100000:65536\nann:200000:1000\n1001:300000:65536\n";
        assert_eq!(first_subordinate(table, &["1001".into(), "ann".into()]), Some(300_000));
        assert_eq!(first_subordinate(table, &["1002".into(), "ann".into()]), None);
    }
}
