//! `muster forward`: a port of this machine that leads to a port of a node.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use futures::stream::FuturesUnordered;
use futures::{Stream, StreamExt, stream};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::io::ReaderStream;

use super::client::Client;
use super::global::Global;
use super::output::{self, explain, note};
use crate::agent::STREAM_CHUNK_BYTES;
use crate::pb::muster::forward_port_request::{Input, Start};
use crate::pb::muster::{ForwardPortRequest, ForwardPortResponse};

#[derive(clap::Args)]
pub struct Forward {
    /// The cluster's id, or its full name
    cluster: String,
    /// A compute node on which you have a job, or any for an editor [default: a login node]
    #[arg(long)]
    node: Option<String>,
    /// The node's port, after this machine's if that differs; 0 takes any free one
    #[arg(value_name = "[LOCAL:]PORT", value_parser = ports)]
    ports: (u16, u16),
}

fn ports(text: &str) -> Result<(u16, u16), &'static str> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    let ports = local.parse().ok().zip(remote.parse().ok()).filter(|(_, remote)| *remote > 0);
    ports.ok_or("expected PORT or LOCAL:PORT, each up to 65535")
}

impl Forward {
    pub async fn run(self, client: &Client) -> Result<()> {
        let (local, port) = self.ports;
        let cluster = client.existing_cluster(&self.cluster).await?;
        let start = Start {
            cluster,
            node: self.node.unwrap_or_default(),
            port: port.into(),
            validate_only: false,
        };
        dial(client, Start { validate_only: true, ..start.clone() }, stream::empty()).await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await;
        let listener = listener.with_context(|| {
            format!("cannot listen on port {local}; give another, as in 0:{port}")
        })?;
        let node = if start.node.is_empty() { "a login node" } else { &start.node };
        note(format!("Until you press Ctrl-C, this address leads to port {port} of {node}:"));
        output::write(format!("{}\n", listener.local_addr()?).as_bytes());

        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => connections.push(carry(&client.global, start.clone(), accepted?.0)),
                Some(ended) = connections.next() => match ended {
                    // A local program that has hung up is nothing to report.
                    Err(error) if !error.is::<std::io::Error>() => note(format!("warning: {}", explain(&error))),
                    _ => {}
                },
            }
        }
    }
}

/// Each connection has its own to the server, so one that stalls delays no other.
async fn carry(global: &Global, start: Start, socket: TcpStream) -> Result<()> {
    socket.set_nodelay(true)?;
    let (reader, mut writer) = socket.into_split();
    let chunks = ReaderStream::with_capacity(reader, STREAM_CHUNK_BYTES);
    let chunks = tokio_stream::StreamExt::map_while(chunks, |chunk| chunk.ok().map(Vec::from));
    let mut responses = dial(&Client::connect(global).await?, start, chunks).await?;
    while let Some(response) = responses.message().await? {
        writer.write_all(&response.data).await?;
    }
    Ok(writer.shutdown().await?)
}

async fn dial(
    client: &Client,
    start: Start,
    data: impl Stream<Item = Vec<u8>> + Send + 'static,
) -> Result<tonic::Streaming<ForwardPortResponse>> {
    let input = stream::iter([Input::Start(start)]).chain(data.map(Input::Data));
    let requests = input.map(|input| ForwardPortRequest { input: Some(input) });
    Ok(client.nodes().forward_port(requests.boxed()).await?.into_inner())
}
