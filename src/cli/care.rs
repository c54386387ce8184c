//! `muster cluster health` and `muster orphan`.

use anyhow::{Result, ensure};

use super::client::{Client, all_pages};
use super::output::{confirm, enum_label, id, note, table};
use crate::pb::muster::{self as pb, cluster_health::State};
use crate::wait::Poll;
use crate::words::count;

const RECOVERY_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

/// Prints the cluster's health. Fails unless the cluster is healthy, so that scripts can test it.
pub async fn health(client: &Client, cluster: &str) -> Result<()> {
    let health = fetch_health(client, &client.existing_cluster(cluster).await?).await?;
    client.global.output.print(&health, |health| Ok(describe(health)))?;
    ensure!(
        health.state() == State::Healthy,
        "the cluster has {}",
        count(health.problems.len(), "problem")
    );
    Ok(())
}

/// Says how the cluster is, after a command that has not checked it. Fails if it is unavailable.
pub async fn note_health(client: &Client, cluster: &str) -> Result<()> {
    let health = fetch_health(client, cluster).await?;
    let said = format!("`{}` is {}", id(cluster), describe(&health));
    ensure!(health.state() != State::Unavailable, "cluster {said}");
    note(format!("Cluster {said}{}", if !said.contains('\n') { "." } else { "" }));
    Ok(())
}

/// Gives a server that has just started the time to bring the cluster's nodes back, as after a reboot.
pub async fn await_recovery(client: &Client, cluster: &str) -> Result<()> {
    note(format!("Waiting for `{}` to be healthy again.", id(cluster)));
    let poll = Poll::up_to(RECOVERY_TIMEOUT);
    while fetch_health(client, cluster).await?.state() != State::Healthy && poll.again().await {}
    Ok(())
}

pub async fn fetch_health(client: &Client, cluster: &str) -> Result<pb::ClusterHealth> {
    let request = pb::GetClusterHealthRequest { name: format!("{cluster}/health") };
    Ok(client.care().get_cluster_health(request).await?.into_inner())
}

fn describe(health: &pb::ClusterHealth) -> String {
    let line = |problem: &pb::cluster_health::Problem| {
        format!("\n  {}: {}", problem.subject, problem.description.replace('\n', "\n  "))
    };
    let drift = health.drift.iter().map(|drift| format!("\n  drift: {drift}"));
    enum_label(health.state().as_str_name())
        + &String::from_iter(health.problems.iter().map(line).chain(drift))
}

#[derive(clap::Subcommand)]
pub enum OrphanCommand {
    /// List the nodes, networks and volumes that are this server's and that it has no record of
    List,
    /// Destroy orphans with their jobs and data, after asking
    Remove {
        /// Which to remove [default: all]
        ids: Vec<String>,
    },
}

impl OrphanCommand {
    pub async fn run(self, client: &Client) -> Result<()> {
        let orphans = all_pages(async |page_token| {
            let request =
                pb::ListOrphansRequest { page_size: 1000, page_token, ..Default::default() };
            let page = client.care().list_orphans(request).await?.into_inner();
            Ok((page.orphans, page.next_page_token))
        });
        let mut list = pb::ListOrphansResponse { orphans: orphans.await?, ..Default::default() };
        let row = |it: &pb::Orphan| {
            [it.id.clone(), enum_label(it.kind().as_str_name()), it.description.clone()]
        };
        let show = |list: &pb::ListOrphansResponse| {
            table(["ID", "KIND", "DESCRIPTION"], list.orphans.iter().map(row))
        };
        let Self::Remove { mut ids } = self else {
            return client.global.output.print(&list, |list| Ok(show(list)));
        };
        if ids.is_empty() {
            ids.extend(list.orphans.iter().map(|orphan| orphan.id.clone()));
        }
        list.orphans.retain(|orphan| ids.contains(&orphan.id));
        if !list.orphans.is_empty() && !client.global.yes {
            note(show(&list));
            confirm("Destroy these, with their jobs and data?")?;
        }
        client.care().remove_orphans(pb::RemoveOrphansRequest { ids }).await?;
        note(format!("Removed {}.", count(list.orphans.len(), "orphan")));
        Ok(())
    }
}
