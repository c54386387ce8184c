//! `muster ssh-config`: lets plain ssh, rsync and editors reach a login node through the server.
//!
//! Each cluster gets a folder with a key and the way to the server. Its `ProxyCommand` has the key
//! accepted for a few minutes, notes the host key to expect, and then carries the connection.

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::client::{Client, Connection};
use super::global::Global;
use super::{output, ssh};
use crate::cluster::{ClusterName, names};
use crate::data_dir::write_atomically;
use crate::keys::SshKey;
use crate::pb::director::ListClustersRequest;
use crate::pb::muster::AuthorizeSshRequest;

const HOST_KEY_ALIAS: &str = "muster";
pub const CONNECTION: &str = "connection.json";

pub async fn print(client: &Client, cluster: Option<&str>) -> Result<()> {
    let clusters = match cluster {
        Some(given) => vec![super::change::get(client, given).await?],
        None => {
            client
                .list_clusters(ListClustersRequest {
                    parent: client.global.scope(),
                    ..Default::default()
                })
                .await?
        }
    };
    ensure!(!clusters.is_empty(), "there is no cluster\nhint: make one with `muster up`");
    let all = Vec::from_iter(clusters.iter().filter_map(|it| ClusterName::parse(&it.name).ok()));
    let user = client.server().await?.caller;
    // A server must not be able to add lines to the user's configuration.
    let is_word =
        |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@".contains(c));
    let mut words = all.iter().flat_map(|it| [&it.project, &it.location, &it.id]).chain([&user]);
    ensure!(
        words.all(|it| is_word(it)),
        "the server gave a name that ssh's configuration cannot hold"
    );
    for name in &all {
        let ClusterName { project, location, id } = name;
        let is_unique = all.iter().filter(|other| other.id == *id).count() == 1;
        let host = if is_unique {
            id.clone()
        } else {
            format!("{id}.{location}.{}", project.replace(':', "."))
        };
        output::write(entry(&client.global, name, &host, &user)?.as_bytes());
    }
    Ok(())
}

fn entry(global: &Global, cluster: &ClusterName, host: &str, user: &str) -> Result<String> {
    let (data_dir, cluster) = (global.data_dir()?, cluster.to_string());
    let server = super::client::named_server().unwrap_or_default();
    let folder = data_dir.ssh().join(names::digest(format!("{server} {cluster} {user}")));
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
        .with_context(|| format!("cannot create {}", folder.display()))?;
    if !folder.join("key.pub").exists() {
        let key = SshKey::generate()?;
        write_atomically(&folder.join("key"), key.private.as_bytes(), 0o600)?;
        write_atomically(&folder.join("key.pub"), key.public.as_bytes(), 0o600)?;
    }
    write_atomically(
        &folder.join(CONNECTION),
        &serde_json::to_vec(&Connection::from_environment())?,
        0o600,
    )?;

    let text = |path: &Path| {
        let text = path
            .to_str()
            .filter(|it| !it.contains(|c: char| c.is_control() || "\"\\$".contains(c)));
        text.map(String::from)
            .with_context(|| format!("ssh's configuration cannot name {}", path.display()))
    };
    let (program, data_dir, folder) =
        (text(&std::env::current_exe()?)?, text(data_dir.path())?, text(&folder)?);
    let proxy = shlex::try_join([
        &*program,
        "tunnel",
        &cluster,
        "--data-dir",
        &data_dir,
        "--saved-in",
        &folder,
    ])?;
    let entry = format!(
        "Host {host}\n  User {user}\n  ProxyCommand {proxy}\n  IdentityFile \"{folder}/key\"\n  IdentitiesOnly yes\n  \
         UserKnownHostsFile \"{folder}/known_hosts\"\n  HostKeyAlias {HOST_KEY_ALIAS}\n  StrictHostKeyChecking yes\n"
    );
    Ok(entry.replace('%', "%%"))
}

/// The `ProxyCommand`.
pub async fn tunnel(global: &Global, cluster: String, folder: &Path) -> Result<()> {
    let read = |name: &str| {
        std::fs::read_to_string(folder.join(name)).with_context(|| {
            format!("cannot read {}; run `muster ssh-config` again", folder.display())
        })
    };
    let client = Client::connect_by(global, &serde_json::from_str(&read(CONNECTION)?)?).await?;
    let request =
        AuthorizeSshRequest { name: cluster, public_key: read("key.pub")?, node: String::new() };
    let grant = client.nodes().authorize_ssh(request).await?.into_inner();
    let known_host = format!("{HOST_KEY_ALIAS} {}\n", grant.host_key);
    write_atomically(&folder.join("known_hosts"), known_host.as_bytes(), 0o600)?;
    ssh::tunnel(&client, grant.node).await
}
