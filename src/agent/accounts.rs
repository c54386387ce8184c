//! Muster's users, added to the accounts that the node already has.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::Path;

use crate::data_dir::write_atomically;
use crate::error::{IoContext, Result};
use crate::pb::agent::{Account, Accounts};

pub fn apply(accounts: &Accounts) -> Result<()> {
    // sshd takes a password of `!` for a locked account, and `*` for one without a password.
    let users = accounts.users.iter().map(|user| {
        let Account { name, uid, gid, home, shell } = user;
        format!("{name}:*:{uid}:{gid}::{home}:{shell}")
    });
    let groups = accounts.groups.iter();
    let groups =
        groups.map(|group| format!("{}:*:{}:{}", group.name, group.gid, group.members.join(",")));
    merge_into(Path::new("/etc/passwd"), users.collect())?;
    merge_into(Path::new("/etc/group"), groups.collect())?;
    for user in &accounts.users {
        // A read-only or missing home stops no job, so it stops nothing here either.
        if let Err(error) = make_home(user) {
            eprintln!("cannot create {}: {error}", user.home);
        }
    }
    Ok(())
}

fn merge_into(path: &Path, ours: Vec<String>) -> Result<()> {
    let present = fs::read(path).doing(format!("read {}", path.display()))?;
    write_atomically(path, merge(&String::from_utf8_lossy(&present), &ours).as_bytes(), 0o644)
}

/// Keeps each present line unless one of ours has its name or its number.
fn merge(present: &str, ours: &[String]) -> String {
    let keys = |line: &str| {
        let mut fields = line.split(':').map(str::to_owned);
        [fields.next(), fields.nth(1)]
    };
    let taken: std::collections::HashSet<_> = ours.iter().flat_map(|line| keys(line)).collect();
    let kept = present.lines().filter(|line| !keys(line).iter().any(|key| taken.contains(key)));
    kept.chain(ours.iter().map(String::as_str)).flat_map(|line| [line, "\n"]).collect()
}

/// A home that exists is never touched. Nodes race to make one, so it appears with its owner set.
fn make_home(user: &Account) -> std::io::Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    let home = Path::new(&user.home);
    if was_made_for_a_mount(home) {
        return lchown(home, Some(user.uid), Some(user.gid));
    }
    let Some(parent) = home.parent().filter(|_| home.symlink_metadata().is_err()) else {
        return Ok(());
    };
    fs::create_dir_all(parent)?;
    let draft = parent.join(format!(".muster-{}", uuid::Uuid::new_v4()));
    DirBuilder::new().mode(0o750).create(&draft)?;
    let placed = lchown(&draft, Some(user.uid), Some(user.gid)).and_then(|()| {
        match renameat_with(CWD, &draft, CWD, home, RenameFlags::NOREPLACE) {
            // Network file systems lack the flag.
            Err(rustix::io::Errno::INVAL) => fs::rename(&draft, home),
            other => Ok(other?),
        }
    });
    let _ = fs::remove_dir(&draft);
    if home.exists() { Ok(()) } else { placed }
}

/// Mounting a host folder such as `/home/admin/project` makes its parents, as root.
fn was_made_for_a_mount(home: &Path) -> bool {
    let is_roots = home.symlink_metadata().is_ok_and(|entry| entry.is_dir() && entry.uid() == 0);
    let inside = format!(" {}/", home.display());
    is_roots && fs::read_to_string("/proc/mounts").is_ok_and(|mounts| mounts.contains(&inside))
}

#[cfg(test)]
mod tests {
    use super::merge;

    #[test]
    fn accounts_that_a_script_added_are_kept() {
        let present = "root:x:0:0\napp:x:999:999\nann:*:50001:1\nsquatter:x:50002:2\n";
        let ours = ["ann:*:50001:50001".into(), "bob:*:50002:50002".into()];
        assert_eq!(
            merge(present, &ours),
            "root:x:0:0\napp:x:999:999\nann:*:50001:50001\nbob:*:50002:50002\n"
        );
    }
}
