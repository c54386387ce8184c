//! sshd on login nodes.

use super::secrets::Secrets;
use crate::agent::SSH_PORT;
use crate::cluster::user::User;
use crate::pb::agent::{Daemon, File, FolderContents, daemon::Ready};

const CONFIG: &str = "/etc/ssh/muster_sshd_config";
const HOST_KEY: &str = "/etc/ssh/muster_host_key";
const STORED_KEYS: &str = "/etc/ssh/muster_keys";
/// Holds the keys that `muster ssh` adds for a few minutes.
pub const TEMPORARY_KEYS: &str = "/run/muster_keys";

pub fn daemon() -> Daemon {
    // sshd insists on being started by its full path.
    Daemon::new(
        "/usr/sbin/sshd",
        &["-D", "-e", "-f", CONFIG],
        Some(Ready::PortListens(SSH_PORT.into())),
    )
}

/// A deleted user's keys must go, also from a node that was down at the time.
pub fn key_folder(users: &[User]) -> FolderContents {
    let names = users.iter().map(|user| user.name.clone()).collect();
    FolderContents { path: STORED_KEYS.into(), names }
}

/// Every user has a file of keys, even an empty one, so that no old key is ever left behind.
pub fn files(secrets: &Secrets, users: &[User], is_trusted: impl Fn(&User) -> bool) -> Vec<File> {
    let config = format!(
        "Port {SSH_PORT}\n\
         HostKey {HOST_KEY}\n\
         AuthorizedKeysFile {STORED_KEYS}/%u {TEMPORARY_KEYS}/%u\n\
         AuthenticationMethods publickey\n\
         PermitRootLogin no\n\
         UsePAM no\n\
         PidFile none\n\
         PrintLastLog no\n\
         Subsystem sftp internal-sftp\n"
    );
    let mut files = vec![
        File::folder("/run/sshd", 0o755),
        File::folder(TEMPORARY_KEYS, 0o755),
        File::text(CONFIG, 0o644, &config),
        File::text(HOST_KEY, 0o600, &secrets.ssh_host.private),
    ];
    let keys_of = |user: &User| {
        let keys = if is_trusted(user) { user.ssh_keys.join("\n") } else { String::new() };
        File::text(format!("{STORED_KEYS}/{}", user.name), 0o644, &keys)
    };
    files.extend(users.iter().map(keys_of));
    files
}
