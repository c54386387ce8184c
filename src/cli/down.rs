//! `muster down`.

use anyhow::{Result, bail};

use super::background::{START_STOP_TIMEOUT, connect_or_start};
use super::change;
use super::client::{Client, named_server};
use super::global::Global;
use super::output::{confirm, note};
use super::purge::purge;
use crate::cluster::label::{DELETION_PROTECTION, is_protected};
use crate::pb::director::{Cluster, ListClustersRequest};
use crate::pb::muster::{ListOrphansRequest, StopServerRequest};
use crate::wait::Poll;
use crate::words::count;

#[derive(clap::Args)]
pub struct Down {
    /// Only stop the server; nodes and jobs go on
    #[arg(long)]
    keep_clusters: bool,
    /// Also remove all that Muster stored: the database, volumes, trash, images and downloads
    #[arg(long, conflicts_with = "keep_clusters")]
    purge: bool,
}

impl Down {
    pub async fn run(self, global: &Global) -> Result<()> {
        if !self.purge {
            return stop(global, self.keep_clusters).await;
        }
        let data_dir = global.data_dir()?;
        if named_server().is_some_and(|url| data_dir.server_url() != Some(url)) {
            bail!("--purge is for the data folder's own server, and MUSTER_SERVER names another");
        }
        if !global.yes {
            let folder = data_dir.path().display();
            confirm(&format!(
                "Delete every cluster, and destroy all volumes, images and users in {folder}?"
            ))?;
        }
        stop(&Global { yes: true, ..global.clone() }, false).await?;
        purge(global).await
    }
}

async fn stop(global: &Global, keep_clusters: bool) -> Result<()> {
    let data_dir = global.data_dir().ok();
    let client = match Client::find(global).await? {
        Some(client) => client,
        // Clusters outlive a dead server, and only a server can delete them.
        None if !keep_clusters
            && data_dir.as_ref().is_some_and(|dir| dir.last_start().is_some()) =>
        {
            connect_or_start(global).await?
        }
        None if named_server().is_some() => Client::connect(global).await?,
        None => {
            note("No server is running.");
            return Ok(());
        }
    };
    // Refuse a remote server: a stray `MUSTER_SERVER` must not let a script's cleanup delete a
    // shared server's clusters.
    let host = reqwest::Url::parse(&client.url)
        .ok()
        .and_then(|url| url.host_str().map(String::from))
        .unwrap_or_default();
    let is_here = host == "localhost"
        || host
            .trim_matches(['[', ']'])
            .parse::<std::net::IpAddr>()
            .is_ok_and(|it| it.is_loopback());
    if !is_here && data_dir.as_ref().and_then(|dir| dir.server_url()).as_ref() != Some(&client.url)
    {
        bail!(
            "{} is another machine's server, so nothing was deleted\nhint: `muster cluster delete` removes one cluster",
            client.url
        );
    }
    if !client.server().await?.caller_is_admin {
        bail!("only an administrator may take the server down");
    }
    if !keep_clusters {
        delete_clusters(&client).await?;
    }
    let url = client.url.clone();
    client.admin().stop_server(StopServerRequest {}).await?;
    drop(client);
    let poll = Poll::up_to(START_STOP_TIMEOUT);
    while data_dir.as_ref().and_then(|dir| dir.server_url()).as_ref() == Some(&url) {
        anyhow::ensure!(poll.again().await, "the server did not stop");
    }
    note("The server is stopped.");
    Ok(())
}

async fn delete_clusters(client: &Client) -> Result<()> {
    let everywhere =
        ListClustersRequest { parent: "projects/-/locations/-".into(), ..Default::default() };
    let clusters = client.list_clusters(everywhere).await?;
    if let Some(Cluster { name, .. }) = clusters.iter().find(|it| is_protected(&it.labels)) {
        bail!(
            "`{name}` has the label {DELETION_PROTECTION}, so nothing was deleted\nhint: --keep-clusters only stops the server"
        );
    }
    let names = Vec::from_iter(clusters.into_iter().map(|cluster| cluster.name));
    if !names.is_empty() && !client.global.yes {
        note(names.join("\n"));
        confirm(&format!(
            "Delete {}, end their jobs and stop the server?",
            count(names.len(), "cluster")
        ))?;
    }
    for name in names {
        change::delete(client, name, Default::default(), false).await?;
    }
    let orphans = client.care().list_orphans(ListOrphansRequest::default()).await;
    if orphans.is_ok_and(|list| !list.get_ref().orphans.is_empty()) {
        note(
            "warning: things that the server has no record of stay, and may be running\nhint: with a server started again, `muster orphan remove` destroys them",
        );
    }
    Ok(())
}
