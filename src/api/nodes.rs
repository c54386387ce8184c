//! The `muster.v1.Nodes` service: listing nodes, their logs, `exec`, SSH and ports.

use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};

use super::across;
use super::handler::{Api, Replies, Reply, field};
use super::listing::{Item, ListRequest, Listing};
use crate::cluster::{ClusterName, user};
use crate::control::{ExecStart, NodeReport};
use crate::error::{Error, Kind, Result, Violations};
use crate::pb::agent::{self, exec_input};
use crate::pb::muster::{self as pb, exec_request, nodes_server::Nodes, tunnel_ssh_request};
use crate::pb::timestamp;
use crate::store::nodes::{NodeRole, Phase};

const DEFAULT_LOG_LINES: u32 = 100;

#[tonic::async_trait]
impl Nodes for Api {
    async fn list_nodes(
        &self,
        request: Request<pb::ListNodesRequest>,
    ) -> Reply<pb::ListNodesResponse> {
        let (caller, pb::ListNodesRequest { parent, page_size, page_token, filter }) =
            self.open(request)?;
        // Each fetch asks Slurm and may wait for unresponsive nodes, so a filtered list fetches
        // large batches.
        let fewest = if filter.is_empty() { 0 } else { 1000 };
        let listing = Listing::new(ListRequest {
            parent: parent.clone(),
            page_size,
            page_token,
            filter,
            ..Default::default()
        })?;
        let fetch = |cluster: ClusterName, after: String, limit: usize| async move {
            let item = |report: NodeReport| Item {
                create_time: 0,
                name: report.node.position(),
                message: Some(node(&cluster, report)),
            };
            Ok(self
                .control
                .list_nodes(&cluster, &after, fewest.max(limit))
                .await?
                .into_iter()
                .map(item)
                .collect())
        };
        let (nodes, next_page_token, unreachable) =
            across::list(self, &caller, &parent, listing, fetch).await?;
        Ok(Response::new(pb::ListNodesResponse { nodes, next_page_token, unreachable }))
    }

    async fn read_node_logs(
        &self,
        request: Request<pb::ReadNodeLogsRequest>,
    ) -> Reply<pb::ReadNodeLogsResponse> {
        let (_, request) = self.open(request)?;
        let (cluster, node) = ClusterName::parse_node(&request.name).map_err(field("name"))?;
        let lines = match request.lines {
            0 => DEFAULT_LOG_LINES,
            lines => lines.try_into().map_err(|_| Error::invalid("lines", "cannot be negative"))?,
        };
        let logs = self.control.read_logs(&cluster, node, &request.log, lines).await?;
        Ok(Response::new(pb::ReadNodeLogsResponse { logs }))
    }

    type ExecStream = Replies<pb::ExecResponse>;

    async fn exec(&self, request: Request<Streaming<pb::ExecRequest>>) -> Reply<Self::ExecStream> {
        use exec_request::Input;
        let (caller, first, frames) = self.open_stream(request).await?;
        let Some(Input::Start(start)) = first.input else {
            return Err(Error::invalid("start", "must be in the first message").into());
        };
        let input = tokio_stream::StreamExt::map_while(frames, |frame| match frame.ok()?.input? {
            Input::Stdin(bytes) => Some(exec_input::Input::Stdin(bytes)),
            Input::CloseStdin(_) => Some(exec_input::Input::CloseStdin(true)),
            Input::Signal(number) => Some(exec_input::Input::Signal(number)),
            Input::Resize(size) => Some(exec_input::Input::Resize(size)),
            Input::Start(_) => None,
        });
        let input = input.flat_map(in_pieces);
        let output = self.control.exec(&caller, exec_start(start)?, input.boxed()).await?;
        Ok(Response::new(output.map_err(node_was_lost).boxed()))
    }

    async fn authorize_ssh(
        &self,
        request: Request<pb::AuthorizeSshRequest>,
    ) -> Reply<pb::AuthorizeSshResponse> {
        let (caller, request) = self.open(request)?;
        let cluster = ClusterName::parse(&request.name).map_err(field("name"))?;
        let key = user::bare_ssh_key(&request.public_key).map_err(field("public_key"))?;
        let caller = self.control.require_account(&caller).await?;
        let (node, host_key) =
            self.control.authorize_ssh(&caller, &cluster, &request.node, &key).await?;
        Ok(Response::new(pb::AuthorizeSshResponse {
            node: format!("{cluster}/nodes/{node}"),
            user: caller.user,
            host_key,
        }))
    }

    type TunnelSshStream = Replies<pb::TunnelSshResponse>;

    async fn tunnel_ssh(
        &self,
        request: Request<Streaming<pb::TunnelSshRequest>>,
    ) -> Reply<Self::TunnelSshStream> {
        use tunnel_ssh_request::Input;
        let (caller, first, frames) = self.open_stream(request).await?;
        let Some(Input::Node(name)) = first.input else {
            return Err(Error::invalid("node", "must be in the first message").into());
        };
        let (cluster, node) = ClusterName::parse_node(&name).map_err(field("node"))?;
        let input = tokio_stream::StreamExt::map_while(frames, |frame| match frame.ok()?.input? {
            Input::Data(data) => Some(agent::Chunk::of(data)),
            Input::Node(_) => None,
        });
        let output = self.control.dial_ssh(&caller, &cluster, node, input.boxed()).await?;
        Ok(Response::new(
            output
                .map_ok(|chunk| pb::TunnelSshResponse { data: chunk.data })
                .map_err(node_was_lost)
                .boxed(),
        ))
    }

    type ForwardPortStream = Replies<pb::ForwardPortResponse>;

    async fn forward_port(
        &self,
        request: Request<Streaming<pb::ForwardPortRequest>>,
    ) -> Reply<Self::ForwardPortStream> {
        use pb::forward_port_request::Input;
        let (caller, first, frames) = self.open_stream(request).await?;
        let Some(Input::Start(start)) = first.input else {
            return Err(Error::invalid("start", "must be in the first message").into());
        };
        let cluster = ClusterName::parse(&start.cluster).map_err(field("start.cluster"))?;
        let port = u16::try_from(start.port).ok().filter(|port| *port > 0);
        let port = port.ok_or_else(|| Error::invalid("start.port", "must be from 1 to 65535"))?;
        let input = tokio_stream::StreamExt::map_while(frames, |frame| match frame.ok()?.input? {
            Input::Data(data) => Some(agent::Chunk::of(data)),
            Input::Start(_) => None,
        });
        let port = (!start.validate_only).then_some(port);
        let output =
            self.control.dial_port(&caller, &cluster, &start.node, port, input.boxed()).await?;
        let output = futures::stream::iter(output).flatten().map_err(node_was_lost);
        Ok(Response::new(
            output.map_ok(|chunk| pb::ForwardPortResponse { data: chunk.data }).boxed(),
        ))
    }
}

/// The agent queues a few messages for a command that is not reading, so each must be small.
fn in_pieces(input: exec_input::Input) -> impl futures::Stream<Item = exec_input::Input> {
    futures::stream::iter(match input {
        exec_input::Input::Stdin(bytes) => {
            bytes.chunks(16 << 10).map(|piece| exec_input::Input::Stdin(piece.into())).collect()
        }
        other => vec![other],
    })
}

fn node_was_lost(_: Status) -> Status {
    Kind::Unavailable.because("the connection to the node was lost").into()
}

fn exec_start(start: exec_request::Start) -> Result<ExecStart> {
    let exec_request::Start { cluster, command, workdir, env, user, node, terminal } = start;
    let mut violations = Violations::default();
    let cluster =
        violations.check("start.cluster", ClusterName::parse(&cluster)).unwrap_or_default();
    if command.is_empty() {
        violations.add("start.command", "is required");
    }
    if !workdir.is_empty() && !workdir.starts_with('/') {
        violations.add("start.workdir", "must be an absolute path");
    }
    for name in env.keys().filter(|name| name.is_empty() || name.contains('=')) {
        violations.add(format!("start.env[{name:?}]"), "is not the name of a variable");
    }
    violations.finish()?;
    let command = agent::Command { command, env, user, workdir, terminal, ..Default::default() };
    Ok(ExecStart { cluster, node, command })
}

pub fn role(role: NodeRole) -> pb::node::Role {
    match role {
        NodeRole::Controller => pb::node::Role::Controller,
        NodeRole::Login => pb::node::Role::Login,
        NodeRole::Compute => pb::node::Role::Compute,
    }
}

fn node(cluster: &ClusterName, report: NodeReport) -> pb::Node {
    let NodeReport { node, template, address, reachable, slurm_state, release } = report;
    let role = role(node.role);
    let state = match node.phase {
        Phase::Placed | Phase::Down | Phase::Restarting => pb::node::State::Starting,
        Phase::Joined => pb::node::State::Joined,
        Phase::Serving => pb::node::State::Ready,
        Phase::Draining => pb::node::State::Draining,
        Phase::Stopping | Phase::Evicted => pb::node::State::Stopping,
    };
    pb::Node {
        name: format!("{cluster}/nodes/{}", node.name),
        role: role.into(),
        nodeset: node.nodeset,
        dynamic: node.dynamic,
        state: state.into(),
        reachable,
        slurm_state,
        host: node.host,
        image: template.image.unwrap_or_default(),
        slurm_release: if release.is_known() { release.to_string() } else { String::new() },
        zone: template.zone,
        machine_type: template.machine.name,
        address,
        ssh_endpoint: node.ssh_endpoint.unwrap_or_default(),
        create_time: Some(timestamp(crate::store::time(node.create_time))),
    }
}
