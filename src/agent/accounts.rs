//! Adds Muster's users and groups to the node's existing `/etc/passwd` and `/etc/group`.

use std::collections::HashSet;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::data_dir::write_atomically;
use crate::error::{IoContext, Result};
use crate::pb::agent::{Account, Accounts};

/// Left alone, `useradd` takes the id after the highest, which is the next that Muster gives out.
/// Muster gives none below 1000, so the node's own accounts are kept there.
const OWN_ID_RANGES: [(&str, &str); 2] = [
    (
        "/etc/login.defs",
        "UID_MIN 500\nUID_MAX 999\nSYS_UID_MAX 999\nGID_MIN 500\nGID_MAX 999\nSYS_GID_MAX 999\n",
    ),
    ("/etc/adduser.conf", "FIRST_UID=500\nLAST_UID=999\nFIRST_GID=500\nLAST_GID=999\n"),
];

/// Has the node's own tools allocate ids that Muster never does. The last line for a key counts.
pub fn separate_id_ranges() -> Result<()> {
    for (path, lines) in OWN_ID_RANGES {
        let Ok(present) = fs::read(path) else { continue };
        let added = format!("\n# Muster gives out the ids from 1000 on.\n{lines}");
        if !String::from_utf8_lossy(&present).contains(&added) {
            write_atomically(Path::new(path), &[present, added.into()].concat(), 0o644)?;
        }
    }
    Ok(())
}

/// Replaces the accounts that Muster wrote `earlier` with `accounts`, and creates new users' homes.
pub fn apply(earlier: &Accounts, accounts: &Accounts) -> Result<()> {
    merge_into(Path::new("/etc/passwd"), &passwd_lines(earlier), &passwd_lines(accounts))?;
    merge_into(Path::new("/etc/group"), &group_lines(earlier), &group_lines(accounts))?;
    let known: HashSet<_> = earlier.users.iter().map(|user| (user.uid, &user.home)).collect();
    for user in accounts.users.iter().filter(|user| !known.contains(&(user.uid, &user.home))) {
        // Jobs can run with a read-only or missing home, so a failure here is only logged.
        if let Err(error) = make_home(user).or_else(|error| make_home_as_owner(user).ok_or(error)) {
            // `eprintln!` would panic if the log is on the same full disk.
            let _ = writeln!(io::stderr(), "cannot create {}: {error}", user.home);
        }
    }
    Ok(())
}

fn passwd_lines(accounts: &Accounts) -> Vec<String> {
    // sshd reads the password `!` as a locked account, and `*` as an account without a password.
    let line = |Account { name, uid, gid, home, shell }: &Account| {
        // sshd rejects a user whose shell is missing, with a message that blames their key.
        let shell = if Path::new(shell).exists() { shell } else { "/bin/bash" };
        format!("{name}:*:{uid}:{gid}::{home}:{shell}")
    };
    accounts.users.iter().map(line).collect()
}

fn group_lines(accounts: &Accounts) -> Vec<String> {
    let groups = accounts.groups.iter();
    groups
        .map(|group| format!("{}:*:{}:{}", group.name, group.gid, group.members.join(",")))
        .collect()
}

fn merge_into(path: &Path, earlier: &[String], ours: &[String]) -> Result<()> {
    let present = fs::read(path).doing(format!("read {}", path.display()))?;
    write_atomically(
        path,
        merge(&String::from_utf8_lossy(&present), earlier, ours).as_bytes(),
        0o644,
    )
}

/// Appends `ours` to the `present` lines, dropping each present line whose name or id appears in
/// `ours` or in `earlier`.
fn merge(present: &str, earlier: &[String], ours: &[String]) -> String {
    let keys = |line: &str| {
        let mut fields = line.split(':').map(str::to_owned);
        [fields.next(), fields.nth(1)]
    };
    let taken: HashSet<_> = ours.iter().chain(earlier).flat_map(|line| keys(line)).collect();
    let kept = present.lines().filter(|line| !keys(line).iter().any(|key| taken.contains(key)));
    kept.chain(ours.iter().map(String::as_str)).flat_map(|line| [line, "\n"]).collect()
}

/// Creates the user's home, and leaves an existing home alone unless a mount created it. Nodes race
/// to create the same home, so it is prepared under a temporary name and renamed with its owner
/// already set.
fn make_home(user: &Account) -> io::Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    let home = Path::new(&user.home);
    if was_made_for_a_mount(home) {
        return lchown(home, Some(user.uid), Some(user.gid));
    }
    let Some(parent) = home.parent().filter(|_| home.symlink_metadata().is_err()) else {
        return Ok(());
    };
    fs::create_dir_all(parent)?;
    let temporary = parent.join(format!(".muster-{}", uuid::Uuid::new_v4()));
    DirBuilder::new().mode(0o750).create(&temporary)?;
    let placed = lchown(&temporary, Some(user.uid), Some(user.gid)).and_then(|()| {
        match renameat_with(CWD, &temporary, CWD, home, RenameFlags::NOREPLACE) {
            // Network file systems do not support `RENAME_NOREPLACE`.
            Err(rustix::io::Errno::INVAL) => fs::rename(&temporary, home),
            other => Ok(other?),
        }
    });
    let _ = fs::remove_dir(&temporary);
    if home.exists() { Ok(()) } else { placed }
}

/// An NFS server with `root_squash` lets root make no folder for another user.
fn make_home_as_owner(user: &Account) -> Option<()> {
    let mut mkdir = Command::new("/bin/mkdir");
    mkdir.args(["-m", "750", "--", &user.home]).uid(user.uid).gid(user.gid);
    // The agent has one thread, so its reaper cannot take this child while it is being waited for.
    mkdir.output().ok()?.status.success().then_some(())
}

/// Whether `home` exists only as the parent of a mount point. Mounting a host folder such as
/// `/home/admin/project` creates its parents, owned by root and otherwise empty.
fn was_made_for_a_mount(home: &Path) -> bool {
    let is_roots = home.symlink_metadata().is_ok_and(|entry| entry.is_dir() && entry.uid() == 0);
    if !is_roots {
        return false;
    }
    let mounts = crate::mounts::mounted();
    let points = Vec::from_iter(mounts.iter().map(|mount| mount.point.as_path()));
    let held: Vec<_> =
        fs::read_dir(home).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    let leads_to_a_mount =
        |entry: &std::path::PathBuf| points.iter().any(|point| point.starts_with(entry));
    !held.is_empty() && !points.contains(&home) && held.iter().all(leads_to_a_mount)
}

#[cfg(test)]
mod tests {
    use super::merge;

    #[test]
    fn accounts_that_a_script_added_are_kept() {
        let present = "root:x:0:0\napp:x:999:999\nann:*:50001:1\nsquatter:x:50002:2\ngone:*:7:7\n";
        let ours = ["ann:*:50001:50001".into(), "bob:*:50002:50002".into()];
        assert_eq!(
            merge(present, &["gone:*:7:7".into()], &ours),
            "root:x:0:0\napp:x:999:999\nann:*:50001:50001\nbob:*:50002:50002\n"
        );
    }
}
