//! `muster node`.

use anyhow::Result;

use super::client::{Client, all_pages};
use super::output::{confirm, enum_label, id, note, note_unreachable, table, table_across};
use crate::pb::muster as pb;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a cluster's nodes: what is recorded, and what Slurm says now
    List {
        /// A cluster, or - for every cluster
        cluster: String,
        /// Such as 'nodeset = gpu' or 'reachable = false'
        #[arg(long, default_value = "", hide_default_value = true)]
        filter: String,
    },
    /// Close a compute node to new jobs, until it is resumed
    Drain {
        #[command(flatten)]
        node: NodeName,
        /// Slurm shows it to users
        #[arg(long, default_value = "drained by an operator")]
        reason: String,
    },
    /// End a drain, and have Muster try again if it had given up on the node
    Resume(NodeName),
    /// Start a successor, and remove the node when it is idle
    Replace {
        #[command(flatten)]
        node: NodeName,
        /// Stop it at once, after asking; its batch jobs are requeued, and its others end
        #[arg(long)]
        now: bool,
    },
    /// Print the end of a node's logs
    Logs {
        #[command(flatten)]
        node: NodeName,
        /// Just one: slurmctld, slurmd, slurmdbd, mariadbd, munged, sshd, startup, startup-errors, prolog or epilog
        #[arg(long)]
        log: Option<String>,
        /// How many lines of each
        #[arg(short = 'n', long, default_value_t = 100, value_parser = clap::value_parser!(i32).range(1..))]
        lines: i32,
    },
}

#[derive(clap::Args)]
pub struct NodeName {
    /// The cluster's id, or its full name
    cluster: String,
    /// The node's hostname
    node: String,
}

impl NodeName {
    async fn name(&self, client: &Client) -> Result<String> {
        Ok(format!("{}/nodes/{}", client.existing_cluster(&self.cluster).await?, self.node))
    }
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::List { cluster, filter } => {
                let (parent, mut unreachable) =
                    (client.cluster_or_all(&cluster).await?, Vec::new());
                let nodes = all_pages(async |page_token| {
                    let request = pb::ListNodesRequest {
                        parent: parent.clone(),
                        page_size: 1000,
                        page_token,
                        filter: filter.clone(),
                    };
                    let page = client.nodes().list_nodes(request).await?.into_inner();
                    unreachable.extend(page.unreachable);
                    Ok((page.nodes, page.next_page_token))
                });
                let nodes = nodes.await?;
                note_unreachable(&unreachable);
                let all = pb::ListNodesResponse { nodes, unreachable, ..Default::default() };
                let heading = [
                    "NODE", "ROLE", "STATE", "SLURM", "MACHINE", "HOST", "ADDRESS", "RELEASE",
                    "IMAGE", "SSH",
                ];
                client.global.output.print(&all, |all| {
                    Ok(match &*cluster {
                        "-" => table_across(
                            heading,
                            all.nodes.iter().map(|node| (&*node.name, row(node))),
                        ),
                        _ => table(heading, all.nodes.iter().map(row)),
                    })
                })
            }
            Self::Drain { node, reason } => {
                let request = pb::DrainNodeRequest { name: node.name(client).await?, reason };
                Ok(client.care().drain_node(request).await.map(drop)?)
            }
            Self::Resume(node) => Ok(client
                .care()
                .resume_node(pb::ResumeNodeRequest { name: node.name(client).await? })
                .await
                .map(drop)?),
            Self::Replace { node, now } => {
                let name = node.name(client).await?;
                if now && !client.global.yes {
                    confirm(&format!("Stop {} now, with whatever runs on it?", node.node))?;
                }
                let cluster = name.split("/nodes/").next().unwrap_or_default().to_owned();
                client.care().replace_node(pb::ReplaceNodeRequest { name, now }).await?;
                note(format!(
                    "It is being replaced; `muster cluster events {cluster}` shows what has been done."
                ));
                Ok(())
            }
            Self::Logs { node, log, lines } => {
                let name = node.name(client).await?;
                let request =
                    pb::ReadNodeLogsRequest { name, log: log.clone().unwrap_or_default(), lines };
                let logs = client.nodes().read_node_logs(request).await?;
                let titled = |one: &pb::NodeLog| match log {
                    Some(_) => one.text.clone(),
                    None => format!("==> {} <==\n{}\n", one.log, one.text),
                };
                client
                    .global
                    .output
                    .print(logs.get_ref(), |all| Ok(all.logs.iter().map(titled).collect()))
            }
        }
    }
}

fn row(node: &pb::Node) -> [String; 10] {
    let should_answer = matches!(node.state(), pb::node::State::Joined | pb::node::State::Ready);
    let silence = if should_answer && !node.reachable { ", unreachable" } else { "" };
    [
        id(&node.name).into(),
        enum_label(node.role().as_str_name()),
        enum_label(node.state().as_str_name()) + silence,
        node.slurm_state.clone(),
        node.machine_type.clone(),
        node.host.clone(),
        node.address.clone(),
        node.slurm_release.clone(),
        node.image.clone(),
        node.ssh_endpoint.clone(),
    ]
}
