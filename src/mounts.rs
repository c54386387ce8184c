//! What is mounted on this machine or node, and what should be.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub point: PathBuf,
    /// Such as `nfs4`.
    pub file_system: String,
}

/// The mounts that this process sees, the oldest first.
pub fn mounted() -> Vec<Mount> {
    parse(&std::fs::read("/proc/self/mounts").unwrap_or_default())
}

pub fn in_fstab() -> Vec<Mount> {
    parse(&std::fs::read("/etc/fstab").unwrap_or_default())
}

/// The innermost of the mounts that holds `path`, which must have no links in it.
pub fn holding(mounts: Vec<Mount>, path: &Path) -> Option<Mount> {
    let holders = mounts.into_iter().filter(|mount| path.starts_with(&mount.point));
    holders.max_by_key(|mount| mount.point.components().count())
}

/// Both tables have the format of fstab(5).
fn parse(table: &[u8]) -> Vec<Mount> {
    let mount = |line: &[u8]| {
        let mut fields = line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty());
        fields.next().filter(|source| !source.starts_with(b"#"))?;
        let point = OsString::from_vec(unescape(fields.next()?)).into();
        Some(Mount { point, file_system: String::from_utf8_lossy(fields.next()?).into() })
    };
    table.split(|byte| *byte == b'\n').filter_map(mount).collect()
}

/// A blank or a backslash in a path is written in octal, as in `\040`.
fn unescape(mut field: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let [first, rest @ ..] = field {
        let digits = rest.get(..3).filter(|_| *first == b'\\');
        let escaped = digits.and_then(|it| u8::from_str_radix(str::from_utf8(it).ok()?, 8).ok());
        bytes.push(escaped.unwrap_or(*first));
        field = if escaped.is_some() { &rest[3..] } else { rest };
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_on_the_innermost_and_newest_mount_above_it() {
        let table =
            b"# a /srv nfs\nsda / ext4 rw\nauto /srv/a\\040b autofs\nhost:/x\t/srv/a\\040b/ nfs4";
        let kind = |path: &str| holding(parse(table), path.as_ref()).unwrap().file_system;
        assert_eq!([kind("/srv/a b/c"), kind("/srv/a bc"), kind("/srv")], ["nfs4", "ext4", "ext4"]);
    }
}
