//! sshd on login nodes.

use std::time::Duration;

use super::{Secrets, Site};
use crate::agent::SSH_PORT;
use crate::cluster::user::User;
use crate::error::{Kind, Result};
use crate::pb::agent::{Command, Daemon, File, daemon::Ready};
use crate::store::nodes::Model as Node;

const CONFIG: &str = "/etc/ssh/muster_sshd_config";
const HOST_KEY: &str = "/etc/ssh/muster_host_key";
const STORED_KEYS: &str = "/etc/ssh/muster_keys";
const PASSING_KEYS: &str = "/run/muster_keys";

/// Adds key `$1` to file `$2` for five minutes by the node's own clock, keeping the newest few.
const AUTHORIZE: &str = r#"set -e; exec 9>>"$2.lock"; flock 9; touch "$2"
{ tail -n 63 "$2"; echo "expiry-time=\"$(date -d '+5 minutes' +%Y%m%d%H%M%S)\" $1"; } >"$2.new"
mv "$2.new" "$2""#;

pub fn daemon() -> Daemon {
    // sshd insists on being started by its full path.
    Daemon::new(
        "/usr/sbin/sshd",
        &["-D", "-e", "-f", CONFIG],
        Some(Ready::PortListens(SSH_PORT.into())),
    )
}

/// Every user has a file of keys, even an empty one, so that no old key is ever left behind.
pub fn files(secrets: &Secrets, users: &[User], is_trusted: impl Fn(&User) -> bool) -> Vec<File> {
    let config = format!(
        "Port {SSH_PORT}\n\
         HostKey {HOST_KEY}\n\
         AuthorizedKeysFile {STORED_KEYS}/%u {PASSING_KEYS}/%u\n\
         AuthenticationMethods publickey\n\
         PermitRootLogin no\n\
         UsePAM no\n\
         PidFile none\n\
         PrintLastLog no\n\
         Subsystem sftp internal-sftp\n"
    );
    let mut files = vec![
        File::folder("/run/sshd", 0o755),
        File::folder(PASSING_KEYS, 0o755),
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

impl Site {
    /// Lets `user` in with `key` for a few minutes, and gives the host key that they will meet.
    pub async fn authorize_ssh(&self, node: &Node, user: &str, key: &str) -> Result<String> {
        let command =
            Command::new(["sh", "-c", AUTHORIZE, "sh", key, &format!("{PASSING_KEYS}/{user}")]);
        let outcome = self.agent(node)?.run(command, Duration::from_secs(10)).await?;
        if !outcome.succeeded() {
            return Err(
                Kind::Internal.because(format!("cannot store the key: {}", outcome.stderr_text()))
            );
        }
        Ok(self.secrets()?.ssh_host.public.clone())
    }
}
