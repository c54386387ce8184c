//! Looking at nodes, and ways into them.

use futures::StreamExt;
use futures::stream::BoxStream;
use tonic::Streaming;

use super::{Caller, Control, Role};
use crate::cluster::{ClusterName, NodeTemplate, user};
use crate::error::{Error, Kind, Result};
use crate::pb::agent::{Chunk, Command, ExecInput, exec_input::Input};
use crate::pb::muster::{ExecResponse, NodeLog};
use crate::reconcile::{AgentFact, Needs, Records, SessionGuard, survey};
use crate::sessions::{ClusterAccess, is_open_to_users};
use crate::slurm::QueuedJob;
use crate::store::events::NewEvent;
use crate::store::nodes::{Model as Node, NodeRole};
use crate::store::{clusters, users};
use crate::words::{quoted, suggest};

pub struct NodeReport {
    pub node: Node,
    pub template: NodeTemplate,
    pub address: String,
    pub release: crate::slurm::Version,
    pub reachable: bool,
    pub slurm_state: String,
}

pub struct ExecStart {
    pub cluster: ClusterName,
    /// Empty for any login node.
    pub node: String,
    pub command: Command,
}

impl Control {
    async fn access(&self, name: &ClusterName) -> Result<ClusterAccess> {
        Ok(self.gateway.to(&clusters::named(self.store.read(), name).await?))
    }

    /// Reports on up to `limit` nodes after the one at this position.
    pub async fn list_nodes(
        &self,
        cluster: &ClusterName,
        after: &str,
        limit: usize,
    ) -> Result<Vec<NodeReport>> {
        let db = self.store.read();
        let mut records = Records::load(db, clusters::named(db, cluster).await?).await?;
        if records.secrets.is_err() {
            // The nodes of a damaged cluster are still listed, as not answering.
            let nodes = crate::store::nodes::of_cluster(db, &records.row.uid).await?;
            records = Records::new(records.row, None, records.state, nodes, records.secrets);
        }
        let addresses =
            self.ports().provider.networks.reserve_addresses(&records.row.uid, Vec::new()).await?;
        let page: Vec<&Node> = records
            .nodes
            .iter()
            .skip_while(|node| *node.position() <= *after)
            .take(limit)
            .collect();
        let observed = survey(self.ports(), &records, &page, Needs::STATES).await;
        let states = observed.slurm.view.as_ref().map(|view| &view.states.nodes);
        let report = |node: &Node| NodeReport {
            node: node.clone(),
            release: records.state.release_of(node),
            template: records.state.template_of(node).cloned().unwrap_or_default(),
            address: addresses.get(&node.name).map(ToString::to_string).unwrap_or_default(),
            reachable: matches!(observed.of(node).agent, AgentFact::Answers { .. }),
            slurm_state: states
                .and_then(|it| it.get(&node.name))
                .map(|it| it.state.clone())
                .unwrap_or_default(),
        };
        Ok(page.into_iter().map(report).collect())
    }

    pub async fn read_logs(
        &self,
        cluster: &ClusterName,
        node: &str,
        log: &str,
        lines: u32,
    ) -> Result<Vec<NodeLog>> {
        let access = self.access(cluster).await?;
        let node = named(&access, node).await?;
        access.agent(&node)?.read_logs(log, lines).await.map_err(node.in_errors())
    }

    pub async fn exec(
        &self,
        caller: &Caller,
        start: ExecStart,
        input: BoxStream<'static, Input>,
    ) -> Result<Streaming<ExecResponse>> {
        let ExecStart { cluster, node, mut command } = start;
        let access = self.access(&cluster).await?;
        let caller = &match command.user.is_empty() {
            true => self.require_account(caller).await?,
            false => self.with_account(caller).await?,
        };
        let (node, _guard) = pick_node(&access, caller, &node).await?;
        if command.user.is_empty() {
            command.user.clone_from(&caller.user);
        } else if command.user != caller.user {
            // Through startup scripts, an editor can be anyone on the node anyway.
            caller.require(Role::Editor, &cluster.project)?;
        }
        // The arguments are left out, since they may hold secrets.
        let impersonation = (command.user != caller.user).then(|| {
            let program = command.command.first().map_or("", String::as_str);
            NewEvent::by(
                &caller.actor(),
                "exec",
                &node.name,
                &format!("{} as {}", quoted(program), command.user),
            )
        });
        if command.user == "root" && !self.ports().provider.capabilities.is_single_user {
            command.user.clear();
        } else if users::get(self.store.read(), &command.user).await?.is_none() {
            return Err(super::no_user(&command.user));
        }
        if command.terminal.is_some() {
            require_terminals_and_ports(&access, &node).await?;
        }
        if let Some(event) = impersonation {
            self.recorder.record(event.about(&cluster.to_string())).await;
        }
        let frames = futures::stream::iter([Input::Start(command)]).chain(input);
        let frames = frames.map(|input| ExecInput { input: Some(input) }).boxed();
        access.agent(&node)?.exec(frames).await.map_err(node.in_errors())
    }

    /// Gives the hostname of the login node that now accepts `key`, and its host key.
    pub async fn authorize_ssh(
        &self,
        caller: &Caller,
        cluster: &ClusterName,
        node: &str,
        key: &str,
    ) -> Result<(String, String)> {
        let access = self.access(cluster).await?;
        let (node, _guard) = pick_node(&access, caller, node).await?;
        if node.role != NodeRole::Login {
            return Err(
                Kind::Precondition.because("only login nodes run sshd; use `muster exec --node`")
            );
        }
        let host_key =
            access.authorize_ssh(&node, &caller.user, key).await.map_err(node.in_errors())?;
        Ok((node.name, host_key))
    }

    pub async fn dial_ssh(
        &self,
        caller: &Caller,
        cluster: &ClusterName,
        node: &str,
        input: BoxStream<'static, Chunk>,
    ) -> Result<Streaming<Chunk>> {
        let (access, caller) = (self.access(cluster).await?, &self.with_account(caller).await?);
        let (node, _guard) = pick_node(&access, caller, node).await?;
        access.agent(&node)?.dial_ssh(input).await.map_err(node.in_errors())
    }

    /// Connects to a port of the node. Without one, this only checks that the caller could.
    pub async fn dial_port(
        &self,
        caller: &Caller,
        cluster: &ClusterName,
        node: &str,
        port: Option<u16>,
        input: BoxStream<'static, Chunk>,
    ) -> Result<Option<Streaming<Chunk>>> {
        let (access, caller) = (self.access(cluster).await?, &self.with_account(caller).await?);
        let (node, _guard) = match pick_node(&access, caller, node).await {
            Err(denial) if denial.kind == Kind::Denied => {
                let is_theirs = |job: &QueuedJob| {
                    job.user == caller.user
                        && job.is_running()
                        && job.nodes.iter().any(|it| it == node)
                };
                if !access.slurm().await?.jobs().await?.iter().any(is_theirs) {
                    return Err(Kind::Denied
                        .because(format!("{denial}, or a job running on {}", quoted(node))));
                }
                let node = named(&access, node).await?;
                let guard = access.guard(Some(&node.id));
                (node, guard)
            }
            picked => picked?,
        };
        require_terminals_and_ports(&access, &node).await?;
        let Some(port) = port else { return Ok(None) };
        access.agent(&node)?.dial_port(port, input).await.map(Some).map_err(node.in_errors())
    }
}

async fn require_terminals_and_ports(access: &ClusterAccess, node: &Node) -> Result<()> {
    if access.agent(node)?.status().await.map_err(node.in_errors())?.has_terminals_and_ports() {
        return Ok(());
    }
    Err(Kind::Precondition.because(format!(
        "node {0} was started by an earlier Muster, which cannot do this\nhint: use `muster ssh`, or `muster node replace {1} {0}`",
        node.name, access.name.id
    )))
}

pub(super) fn no_node(name: &str, records: &Records) -> Error {
    if records.dynamic_slots.contains_key(name) {
        return Kind::NotFound.because(format!(
            "the dynamic node {} is asleep, and starts when a job needs it",
            quoted(name)
        ));
    }
    let nearest = suggest(name, records.nodes.iter().map(|node| &node.name));
    Kind::NotFound.because(format!("the cluster has no node {}{nearest}", quoted(name)))
}

async fn named(access: &ClusterAccess, name: &str) -> Result<Node> {
    let nodes = access.nodes().await?;
    if let Some(node) = nodes.iter().find(|node| node.name == name) {
        return Ok(node.clone());
    }
    let db = access.store().read();
    Err(no_node(name, &Records::load(db, clusters::get(db, &access.uid).await?).await?))
}

/// The named node, or else a login node. Only editors may go around Slurm and the health check.
async fn pick_node(
    access: &ClusterAccess,
    caller: &Caller,
    name: &str,
) -> Result<(Node, SessionGuard)> {
    // An identity without an account is no user of Slurm's.
    if user::check_name(&caller.user).is_ok() {
        access.enrol(&caller.user, caller.has(Role::Editor, &access.name.project)).await;
    }
    if name.is_empty() {
        return access.pick_login_node().await;
    }
    let (_choosing, node) = (access.guard(None), named(access, name).await?);
    if !is_open_to_users(&node) {
        caller.require(Role::Editor, &access.name.project)?;
    }
    let guard = access.guard(Some(&node.id));
    Ok((node, guard))
}
