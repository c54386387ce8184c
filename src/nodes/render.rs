//! From the stored state to what each kind of node must hold.

use std::collections::{BTreeMap, BTreeSet};

use super::{Desired, Site, ssh};
use crate::cluster::user::{ADMIN, USERS_GID, User};
use crate::error::Result;
use crate::pb::agent::{Account, Accounts, ApplyRequest, Daemon, File, Group};
use crate::provider::{Addresses, Enforcement};
use crate::slurm::{self, Members, PartitionConf, Roster};
use crate::store::nodes::{Model as Node, NodeRole, Phase};
use crate::store::users;

pub struct Rendering {
    pub partitions: BTreeMap<String, PartitionConf>,
    pub accounts: Accounts,
    pub slurm_conf: String,
    /// What must run before slurmctld does.
    pub accounting: Vec<Daemon>,
    everywhere: Vec<File>,
    on_controller: Vec<File>,
    on_logins: Vec<File>,
}

impl Site {
    /// Of every name that Slurm may look up, since one slow lookup stalls slurmctld.
    pub(super) async fn addresses(&self, desired: &Desired, nodes: &[Node]) -> Result<Addresses> {
        let mut names = vec![self.name.controller()];
        names.extend(desired.slurm.node_names(&self.name));
        names.extend(
            nodes.iter().filter(|node| node.role == NodeRole::Login).map(|node| node.name.clone()),
        );
        self.fleet.provider.networks.reserve_addresses(self.uid(), names).await
    }

    pub(super) async fn render(&self, nodes: &[Node], paused: bool) -> Result<Rendering> {
        let (desired, secrets) = (self.desired().await?, self.secrets()?);
        let users = users::all(self.db()).await?;
        let addresses = self.addresses(&desired, nodes).await?;

        let named = |wanted: fn(Phase) -> bool| {
            let computes =
                nodes.iter().filter(|node| node.role == NodeRole::Compute && wanted(node.phase));
            computes.map(|node| node.name.clone()).collect()
        };
        let mut serving: BTreeSet<String> = named(Phase::has_served);
        for (id, offer) in &desired.offers {
            serving.extend(offer.slots.iter().map(|slot| self.name.compute_node(id, *slot)));
        }
        let roster = Roster {
            paused,
            confines_jobs: self.fleet.provider.capabilities.enforcement == Enforcement::Cgroups,
            address_cache: desired.address_cache,
            cluster: &self.name,
            layout: &desired.slurm,
            members: &Members {
                joined: named(|phase| phase.is_up() || phase == Phase::Placed),
                serving,
            },
            daemon_user: if self.fleet.provider.capabilities.is_single_user {
                ADMIN
            } else {
                "root"
            },
        };
        let mut everywhere = vec![hosts_file(&addresses)];
        everywhere.extend(slurm::files(&roster, &secrets.munge));
        let is_trusted = |user: &User| desired.os_login && user.belongs_to(&self.name.project);
        let (on_controller, accounting) = slurm::accounting::files_and_daemons(&roster);
        Ok(Rendering {
            on_controller,
            accounting,
            on_logins: ssh::files(secrets, &users, is_trusted),
            partitions: roster.partitions(),
            slurm_conf: roster.slurm_conf(),
            accounts: accounts(&users),
            everywhere,
        })
    }
}

impl Rendering {
    fn files(&self, role: NodeRole) -> impl Iterator<Item = &File> {
        self.everywhere.iter().chain(match role {
            NodeRole::Controller => &self.on_controller[..],
            NodeRole::Login => &self.on_logins,
            NodeRole::Compute => &[],
        })
    }

    /// The part of that which concerns users, whole.
    pub fn users(&self, role: NodeRole) -> ApplyRequest {
        let files = if role == NodeRole::Login { self.on_logins.clone() } else { Vec::new() };
        ApplyRequest { files, accounts: Some(self.accounts.clone()), manifest: Vec::new() }
    }

    /// What a node that holds `earlier` lacks.
    pub fn changes(&self, role: NodeRole, earlier: Option<&Self>) -> ApplyRequest {
        let old: BTreeMap<&str, &File> = earlier
            .iter()
            .flat_map(|old| old.files(role))
            .map(|file| (file.path.as_str(), file))
            .collect();
        let changed = self.files(role).filter(|file| old.get(file.path.as_str()) != Some(file));
        let paths = |rendering: &Self| {
            let removable = rendering.files(role).filter(|file| !slurm::stays_for_good(file));
            removable.map(|file| file.path.clone()).collect::<Vec<_>>()
        };
        let same_accounts = earlier.is_some_and(|old| old.accounts == self.accounts);
        ApplyRequest {
            files: changed.cloned().collect(),
            accounts: (!same_accounts).then(|| self.accounts.clone()),
            manifest: Some(paths(self))
                .filter(|now| earlier.map(paths).as_ref() != Some(now))
                .unwrap_or_default(),
        }
    }
}

/// A new address moves no other line, so a file that is read as it is overwritten still has them.
pub fn hosts_file(addresses: &Addresses) -> File {
    let width = if addresses.values().any(|it| it.is_ipv6()) { 39 } else { 15 };
    let lines: String =
        addresses.iter().map(|(name, address)| format!("{address:width$} {name}\n")).collect();
    // Slurm 24.11's daemons look up the address they listen on, and would wait for a silent DNS.
    let fixed = "127.0.0.1 localhost\n::1 ip6-localhost\n0.0.0.0 any.invalid";
    File::block("/etc/hosts", format!("{fixed}\n{lines}"))
}

fn accounts(users: &[User]) -> Accounts {
    let mut groups: BTreeMap<u32, Group> = BTreeMap::new();
    let empty = |name: &str, gid| Group { name: name.into(), gid, members: Vec::new() };
    for (user, group) in
        users.iter().flat_map(|user| user.groups.iter().map(move |group| (user, group)))
    {
        groups
            .entry(group.gid)
            .or_insert(empty(&group.name, group.gid))
            .members
            .push(user.name.clone());
    }
    let names: BTreeSet<String> = groups.values().map(|group| group.name.clone()).collect();
    for user in users.iter().filter(|user| user.gid != USERS_GID) {
        // A group that nobody named is called after its owner, if it has one and that name is free.
        let is_own = user.gid == user.uid && !names.contains(&user.name);
        let name = if is_own { user.name.clone() } else { format!("group-{}", user.gid) };
        groups.entry(user.gid).or_insert(empty(&name, user.gid));
    }
    let account = |user: &User| {
        let User { name, uid, gid, home, shell, .. } = user.clone();
        Account { name, uid, gid, home, shell }
    };
    Accounts { users: users.iter().map(account).collect(), groups: groups.into_values().collect() }
}
