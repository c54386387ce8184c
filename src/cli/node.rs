//! `muster node`.

use anyhow::Result;

use super::client::{Client, all_pages};
use super::output::{id, spoken, table};
use crate::pb::muster as pb;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a cluster's nodes: what is recorded, and what Slurm says now
    List { cluster: String },
    /// Print the end of a node's logs
    Logs {
        cluster: String,
        /// The node's hostname
        node: String,
        /// Just one: slurmctld, slurmd, munged, sshd, startup, startup-errors, prolog or epilog
        #[arg(long)]
        log: Option<String>,
        /// How many lines of each
        #[arg(short = 'n', long, default_value_t = 100, value_parser = clap::value_parser!(i32).range(1..))]
        lines: i32,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::List { cluster } => {
                let parent = client.existing_cluster(&cluster).await?;
                let nodes = all_pages(async |page_token| {
                    let request = pb::ListNodesRequest {
                        parent: parent.clone(),
                        page_size: 1000,
                        page_token,
                    };
                    let page = client.nodes().list_nodes(request).await?.into_inner();
                    Ok((page.nodes, page.next_page_token))
                });
                let all = pb::ListNodesResponse { nodes: nodes.await?, ..Default::default() };
                let heading =
                    ["NODE", "ROLE", "STATE", "SLURM", "MACHINE", "HOST", "ADDRESS", "SSH"];
                client
                    .global
                    .output
                    .print(&all, |all| Ok(table(heading, all.nodes.iter().map(row))))
            }
            Self::Logs { cluster, node, log, lines } => {
                let name = format!("{}/nodes/{node}", client.existing_cluster(&cluster).await?);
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

fn row(node: &pb::Node) -> [String; 8] {
    let should_answer = matches!(node.state(), pb::node::State::Joined | pb::node::State::Ready);
    let silence = if should_answer && !node.reachable { ", unreachable" } else { "" };
    [
        id(&node.name).into(),
        spoken(node.role().as_str_name()),
        spoken(node.state().as_str_name()) + silence,
        node.slurm_state.clone(),
        node.machine_type.clone(),
        node.host.clone(),
        node.address.clone(),
        node.ssh_endpoint.clone(),
    ]
}
