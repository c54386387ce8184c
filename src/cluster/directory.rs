//! The directory of all users, which keeps their names, uids and gids unique.

use std::collections::{BTreeMap, BTreeSet};

use super::user::{self, ADMIN, ADMIN_UID, FIRST_PERSONAL_ID, Group, NOBODY, USERS_GID, User};
use crate::error::Violations;
use crate::words::quoted;

const MAX_IDENTITY_BYTES: usize = 1024;
const MAX_GROUPS: usize = 1024;
const MAX_KEYS: usize = 64;

pub struct Directory {
    live: BTreeMap<String, User>,
    /// Every uid that was ever given, and to whom.
    owners: BTreeMap<u32, String>,
    /// Every group that was ever named, since its files outlast its members.
    gids: BTreeMap<String, u32>,
    used_gids: BTreeSet<u32>,
    highest_id: u32,
}

impl Directory {
    pub fn new(
        live: Vec<User>,
        owners: BTreeMap<u32, String>,
        gids: BTreeMap<String, u32>,
        highest_id: u32,
    ) -> Self {
        let used_gids = gids.values().copied().collect();
        let mut directory = Self { live: BTreeMap::new(), owners, gids, used_gids, highest_id };
        live.into_iter().for_each(|user| directory.record(user));
        directory
    }

    pub fn get(&self, name: &str) -> Option<&User> {
        self.live.get(name)
    }

    /// Fills in the user's zero or empty fields, checks the rest, and adds the user, replacing any
    /// of the same name. `path` says where the user's fields are in the request.
    pub fn admit(&mut self, mut user: User, path: &str, violations: &mut Violations) -> User {
        let at = |field: &str| format!("{path}{field}");
        user.uid = violations.check(at("uid"), self.uid_for(&user)).unwrap_or_default();
        self.owners.entry(user.uid).or_insert(user.name.clone());
        if user.gid == 0 || user.gid == user.uid {
            user.gid = user.uid;
        } else if user.name == ADMIN {
            violations.add(at("gid"), "cannot change for `admin`");
        } else {
            violations.check(at("gid"), self.check_gid(user.gid));
        }
        for (field, value, default) in [
            ("home", &mut user.home, format!("/home/{}", user.name)),
            ("shell", &mut user.shell, "/bin/bash".into()),
        ] {
            if value.is_empty() {
                *value = default;
            }
            violations.check(at(field), user::check_path(value));
        }
        violations.check(at("identity"), self.check_identity(&user));
        for (field, items, limit) in
            [("groups", user.groups.len(), MAX_GROUPS), ("ssh_keys", user.ssh_keys.len(), MAX_KEYS)]
        {
            if items > limit {
                violations.add(at(field), format!("has {items} entries; the limit is {limit}"));
                return user;
            }
        }
        self.used_gids.insert(user.gid);
        for (index, group) in user.groups.iter_mut().enumerate() {
            group.gid = violations
                .check(at(&format!("groups[{index}]")), self.gid_for(group))
                .unwrap_or_default();
            self.record_group(group);
        }
        user.groups.sort_by_key(|group| group.gid);
        user.groups.dedup();
        let mut seen = BTreeSet::new();
        let keys = user.ssh_keys.iter().enumerate();
        let keys = keys.filter_map(|(index, key)| {
            violations.check(at(&format!("ssh_keys[{index}]")), user::bare_ssh_key(key))
        });
        user.ssh_keys = keys.filter(|key| seen.insert(key.clone())).collect();
        for project in &user.projects {
            violations.check(at("projects"), super::names::check_project(project));
        }
        self.record(user.clone());
        user
    }

    fn record(&mut self, user: User) {
        self.used_gids.insert(user.gid);
        user.groups.iter().for_each(|group| self.record_group(group));
        self.live.insert(user.name.clone(), user);
    }

    fn record_group(&mut self, group: &Group) {
        if group.gid != 0 {
            self.used_gids.insert(group.gid);
            self.gids.insert(group.name.clone(), group.gid);
        }
    }

    fn check_identity(&self, User { name, identity, .. }: &User) -> Result<(), String> {
        if identity.is_empty() {
            return Ok(());
        }
        if identity.len() > MAX_IDENTITY_BYTES
            || !identity.contains('#')
            || identity.contains(char::is_control)
        {
            return Err(format!("must be ISSUER#SUBJECT, in up to {MAX_IDENTITY_BYTES} bytes"));
        }
        match self.live.values().find(|it| it.identity == *identity && it.name != *name) {
            _ if name == ADMIN => Err("cannot be given to `admin`".into()),
            Some(other) => Err(format!("belongs to `{}` already", other.name)),
            None => Ok(()),
        }
    }

    fn uid_for(&self, user: &User) -> Result<u32, String> {
        match (self.live.get(&user.name), self.owners.get(&user.uid)) {
            (Some(known), _) if [0, known.uid].contains(&user.uid) => Ok(known.uid),
            (Some(known), _) => Err(format!(
                "`{}` has uid {}, which is immutable; delete the user first",
                known.name, known.uid
            )),
            _ if user.name == ADMIN => Ok(ADMIN_UID),
            // A user who is created again gets the old uid, and so the old files.
            _ if user.uid == 0 => {
                match self.owners.iter().find(|(_, owner)| **owner == user.name) {
                    Some((uid, _)) => Ok(*uid),
                    None => self.unused_id(),
                }
            }
            (_, Some(owner)) if *owner != user.name => {
                Err(format!("{} was given to `{owner}`, and is never reused", user.uid))
            }
            _ => self.check_id(user.uid).map(|()| user.uid),
        }
    }

    fn gid_for(&self, group: &Group) -> Result<u32, String> {
        user::check_name(&group.name)?;
        let private =
            self.live.get(&group.name).filter(|user| user.gid == user.uid).map(|user| user.gid);
        let users = (group.name == "users").then_some(USERS_GID);
        match (self.gids.get(&group.name).copied(), group.gid) {
            (Some(gid), given) if given == 0 || given == gid => Ok(gid),
            (Some(gid), _) => Err(format!("group {} already has gid {gid}", quoted(&group.name))),
            (None, 0) => private.or(users).map_or_else(|| self.unused_id(), Ok),
            (None, gid) => match self.gids.iter().find(|(_, known)| **known == gid) {
                Some((other, _)) => Err(format!("gid {gid} is already group `{other}`")),
                None => self.check_gid(gid).map(|()| gid),
            },
        }
    }

    /// An id that is free as both a uid and a gid, so that a user can have a group of the same
    /// number.
    fn unused_id(&self) -> Result<u32, String> {
        let is_free = |id: &u32| !self.owners.contains_key(id) && !self.used_gids.contains(id);
        (ADMIN_UID + 1..NOBODY)
            .find(is_free)
            .ok_or_else(|| "must be given, as none is left to allocate".into())
    }

    fn check_gid(&self, gid: u32) -> Result<(), String> {
        if gid == USERS_GID { Ok(()) } else { self.check_id(gid) }
    }

    fn check_id(&self, id: u32) -> Result<(), String> {
        match id {
            ADMIN_UID => Err(format!("{id} is `{ADMIN}`'s")),
            _ if user::is_system_id(id) => {
                Err(format!("{id} belongs to the system; people's begin at {FIRST_PERSONAL_ID}"))
            }
            _ if id > self.highest_id => Err(format!(
                "{id} is above {}, the highest that this server's nodes can have",
                self.highest_id
            )),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admit(
        directory: &mut Directory,
        name: &str,
        uid: u32,
        groups: &[(&str, u32)],
    ) -> Result<(u32, Vec<u32>), String> {
        let groups =
            groups.iter().map(|(name, gid)| Group { name: name.to_string(), gid: *gid }).collect();
        let mut violations = Violations::default();
        let user = directory.admit(User { uid, groups, ..User::named(name) }, "", &mut violations);
        violations.finish().map_err(|error| error.message)?;
        Ok((user.uid, user.groups.iter().map(|group| group.gid).collect()))
    }

    #[test]
    fn numbers_are_allocated_around_given_ones_and_never_pass_to_another_name() {
        let mut directory = Directory::new(
            Vec::new(),
            [(50_001, "gone".into())].into(),
            [("old".into(), 50_004)].into(),
            65_535,
        );
        let mut admit = |name, uid, groups: &[_]| admit(&mut directory, name, uid, groups);
        assert_eq!(
            admit("ann", 1234, &[("lab", 50_002), ("new", 0)]),
            Ok((1234, vec![50_002, 50_003]))
        );
        assert_eq!(admit("bob", 0, &[("lab", 0)]), Ok((50_005, vec![50_002])));
        assert_eq!(admit("gone", 0, &[]), Ok((50_001, vec![])));
        for (name, uid, group, complaint) in [
            ("eve", 50_001, ("lab", 0), "was given to `gone`"),
            ("ann", 1235, ("lab", 0), "immutable"),
            ("fay", 999, ("lab", 0), "belongs to the system"),
            ("gus", 70_000, ("lab", 0), "above 65535"),
            ("hal", 0, ("lab", 7000), "already has gid 50002"),
            ("ida", 0, ("other", 50_002), "already group `lab`"),
            ("jon", 0, ("docker", 998), "belongs to the system"),
        ] {
            assert!(admit(name, uid, &[group]).unwrap_err().contains(complaint), "{name}");
        }
    }
}
