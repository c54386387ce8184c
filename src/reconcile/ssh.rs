//! sshd on login nodes, and the way from there into a job on a compute node.

use super::secrets::Secrets;
use crate::agent::SSH_PORT;
use crate::cluster::ClusterName;
use crate::cluster::user::User;
use crate::keys::SshKey;
use crate::pb::agent::{Daemon, File, FolderContents, daemon::Ready};
use crate::provider::SshPortChoice;
use crate::slurm::Layout;
use crate::store::nodes::{Model as Node, NodeRole, Phase};

const CONFIG: &str = "/etc/ssh/muster_sshd_config";
const HOST_KEY: &str = "/etc/ssh/muster_host_key";
const STORED_KEYS: &str = "/etc/ssh/muster_keys";
const ENTER_JOB: &str = "/etc/ssh/muster_enter_job";
const JOB_KEY: &str = "/etc/ssh/muster_job_key";
/// Holds the keys that `muster ssh` adds for a few minutes.
pub const TEMPORARY_KEYS: &str = "/run/muster_keys";

/// From 9.8, sshd shuts out an address after a few failed logins, and all users come from the address
/// of one relay. Older releases refuse the option that turns this off. sshd insists on its full path.
const RUN_SSHD: &str = r#"set -- /usr/sbin/sshd -D -e -f "$0"
if "$@" -t -o PerSourcePenalties=no 2>/dev/null; then exec "$@" -o PerSourcePenalties=no; fi
exec "$@""#;

pub fn daemon() -> Daemon {
    let ready = Some(Ready::PortListens(SSH_PORT.into()));
    Daemon { name: "sshd".into(), ..Daemon::new("/bin/sh", &["-c", RUN_SSHD, CONFIG], ready) }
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

/// A login node may take the port of any that is to be replaced.
pub fn port_choice(node: &Node, all: &[Node]) -> SshPortChoice {
    let port = |node: &Node| node.ssh_endpoint.as_ref()?.rsplit(':').next()?.parse().ok();
    let stays = |other: &&Node| {
        let is_going = other.retired || other.phase == Phase::Draining || other.phase.is_leaving();
        other.role == NodeRole::Login && other.template == node.template && !is_going
    };
    let others = || all.iter().filter(|other| other.id != node.id).filter(stays);
    SshPortChoice {
        own: port(node),
        taken: others().filter_map(port).collect(),
        earlier: others().filter(|other| port(other).is_none() && other.name < node.name).count(),
    }
}

/// The files with which `ssh NODE` joins the user's job on a compute node.
///
/// Slurm has authenticated the user before that sshd starts, and it has no port. Its key only
/// satisfies the protocol, so everyone may read it.
pub fn job_files(cluster: &ClusterName, layout: &Layout, is_single_user: bool) -> Vec<File> {
    static KEY: std::sync::LazyLock<SshKey> =
        std::sync::LazyLock::new(|| SshKey::from_seed(&[0; 32]).expect("any seed makes a key"));
    let patterns = layout.nodesets.keys().map(|id| {
        let first = cluster.compute_node(id, 0);
        format!(" {}*", first.strip_suffix('0').unwrap_or(&first))
    });
    let patterns = String::from_iter(patterns);
    let client = format!(
        "Host{patterns} !{}-login-??? !*.*\n\
         ProxyCommand {ENTER_JOB} %h\n\
         IdentityFile {JOB_KEY}\n\
         IdentitiesOnly yes\n\
         StrictHostKeyChecking no\n\
         UserKnownHostsFile /dev/null\n\
         LogLevel ERROR\n",
        cluster.id
    );
    let server = format!(
        "HostKey {JOB_KEY}\n\
         AuthorizedKeysFile {JOB_KEY}.pub\n\
         AuthenticationMethods publickey\n\
         UsePAM no\n\
         PrintLastLog no\n\
         Subsystem sftp internal-sftp\n"
    );
    vec![
        File::text("/etc/ssh/ssh_config.d/muster.conf", 0o644, &client),
        File::text("/etc/ssh/muster_job_sshd_config", 0o644, &server),
        File::text(ENTER_JOB, 0o755, include_str!("enter-job.sh")),
        // OpenSSH refuses a readable key only if it is the user's own.
        File::text(JOB_KEY, if is_single_user { 0o600 } else { 0o644 }, &KEY.private),
        File::text(format!("{JOB_KEY}.pub"), 0o644, &KEY.public),
    ]
}
