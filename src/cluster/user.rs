//! Unix users. Each has the same ids on every node of every cluster.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::words::quoted;

pub const ADMIN: &str = "admin";
/// `admin`'s uid: far above the usual personal uids, and inside the 65,536 ids of a subordinate
/// range.
pub const ADMIN_UID: u32 = 50_000;
/// Lower ids belong to the system.
pub const FIRST_PERSONAL_ID: u32 = 1000;
pub const NOBODY: u32 = 65_534;
/// The gid of `users`, a system group that people may belong to.
pub const USERS_GID: u32 = 100;

#[rustfmt::skip]
const SYSTEM_NAMES: &[&str] = &[
    "_apt", "adm", "backup", "bin", "daemon", "disk", "games", "irc", "kmem", "list", "lp", "mail",
    "man", "messagebus", "munge", "mysql", "news", "nobody", "nogroup", "proxy", "root", "shadow",
    "slurm", "sshd", "sudo", "sync", "sys", "tty", "uucp", "wheel", "www-data",
];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<Group>,
    pub home: String,
    pub shell: String,
    pub ssh_keys: Vec<String>,
    /// The projects whose clusters accept the keys.
    pub projects: BTreeSet<String>,
    /// `ISSUER#SUBJECT` of the single sign-on identity that works as this user, or empty.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub identity: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    pub gid: u32,
}

impl User {
    /// A user with only a name. `Directory::admit` fills in the rest.
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn belongs_to(&self, project: &str) -> bool {
        self.name == ADMIN || self.projects.contains(project)
    }
}

/// The rule for the names of users and groups.
pub fn check_name(name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    if name.is_empty() {
        Err("is required".into())
    } else if name.len() > 32 || !starts_well || !name.chars().all(allowed) {
        Err(format!(
            "{} must be at most 32 letters, digits, `.`, `_` or `-`, beginning with a letter",
            quoted(name)
        ))
    } else if SYSTEM_NAMES.contains(&name) || name.starts_with("systemd-") {
        Err(format!("`{name}` is a system account"))
    } else {
        Ok(())
    }
}

pub fn is_system_id(id: u32) -> bool {
    id < FIRST_PERSONAL_ID || id == NOBODY || id == u32::from(u16::MAX)
}

/// The rule for homes and shells, which go into `/etc/passwd`.
pub fn check_path(path: &str) -> Result<(), String> {
    let is_plain = !path.contains(|c: char| c == ':' || c.is_control())
        && !path.split('/').any(|part| part == "..");
    if path.starts_with('/') && path.len() <= 1024 && is_plain {
        return Ok(());
    }
    Err(format!(
        "{} must be an absolute path, without `:`, `..` or control characters",
        quoted(path)
    ))
}

/// Reduces a public key to its type and data, so that no option or second line comes with it.
pub fn bare_ssh_key(line: &str) -> Result<String, String> {
    let line = line.trim();
    if line.starts_with("---- BEGIN SSH2") || line.starts_with("PuTTY-User-Key-File") {
        return Err("is in PuTTY's or RFC 4716's form; convert it with `ssh-keygen -i`".into());
    }
    if line.contains(['\n', '\r']) {
        return Err("must be one line".into());
    }
    let words = Vec::from_iter(line.split_ascii_whitespace());
    let is_type = |word: &&str| ["ssh-", "ecdsa-", "sk-"].iter().any(|it| word.starts_with(it));
    match words.iter().position(is_type) {
        // Leaving an option such as `from=` out would let the key in from anywhere.
        Some(1..) => return Err("begins with options, which Muster does not keep".into()),
        Some(0) if words[0].contains("-cert-") => {
            return Err("is a certificate; give the public key that it was made for".into());
        }
        _ => {}
    }
    let complain = |error| format!("is not an OpenSSH public key ({error})");
    let bare = words[..words.len().min(2)].join(" ");
    ssh_key::PublicKey::from_openssh(&bare).and_then(|key| key.to_openssh()).map_err(complain)
}
