//! Looking at nodes, and ways into them.

use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::time::timeout;
use tonic::Streaming;

use super::{Caller, Control, Role};
use crate::cluster::{ClusterName, NodeTemplate};
use crate::error::{Kind, Result};
use crate::nodes::{Door, GLANCE, Site, is_open_to_users, on};
use crate::pb::agent::{Chunk, Command, ExecInput, exec_input::Input};
use crate::pb::muster::{ExecResponse, NodeLog};
use crate::store::nodes::{Model as Node, NodeRole};
use crate::store::{clusters, users};
use crate::words::{quoted, suggest};

pub struct NodeReport {
    pub node: Node,
    pub template: NodeTemplate,
    pub address: String,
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
    pub(super) async fn site(&self, name: &ClusterName) -> Result<Site> {
        let cluster = clusters::named(self.store.read(), name).await?;
        Ok(self.fleet.site(&cluster, cluster.epoch()))
    }

    /// Reports on up to `limit` nodes after the one at this position.
    pub async fn list_nodes(
        &self,
        cluster: &ClusterName,
        after: &str,
        limit: usize,
    ) -> Result<Vec<NodeReport>> {
        let site = self.site(cluster).await?;
        let (all, desired) = (site.nodes().await?, site.desired().await.unwrap_or_default());
        let addresses =
            self.fleet.provider.networks.reserve_addresses(site.uid(), Vec::new()).await?;
        let page: Vec<&Node> =
            all.iter().skip_while(|node| *node.position() <= *after).take(limit).collect();

        let states = async { timeout(GLANCE, site.slurm(&all).ok()?.nodes()).await.ok()?.ok() };
        let answers = futures::future::join_all(page.iter().map(|node| site.is_reachable(node)));
        let (states, answers) = tokio::join!(states, answers);
        let states = states.unwrap_or_default();
        let report = |(node, reachable): (&Node, bool)| NodeReport {
            node: node.clone(),
            template: desired.templates.get(&node.template).cloned().unwrap_or_default(),
            address: addresses.get(&node.name).map(ToString::to_string).unwrap_or_default(),
            reachable,
            slurm_state: states
                .get(&node.name)
                .map(|state| state.state.clone())
                .unwrap_or_default(),
        };
        Ok(page.into_iter().zip(answers).map(report).collect())
    }

    pub async fn read_logs(
        &self,
        cluster: &ClusterName,
        node: &str,
        log: &str,
        lines: u32,
    ) -> Result<Vec<NodeLog>> {
        let site = self.site(cluster).await?;
        let node = named(&site, node).await?;
        site.agent(&node)?.read_logs(log, lines).await.map_err(on(&node))
    }

    pub async fn exec(
        &self,
        caller: &Caller,
        start: ExecStart,
        input: BoxStream<'static, Input>,
    ) -> Result<Streaming<ExecResponse>> {
        let ExecStart { cluster, node, mut command } = start;
        let site = self.site(&cluster).await?;
        let (node, _door) = entrance(&site, caller, &node).await?;
        if command.user.is_empty() {
            command.user.clone_from(&caller.user);
        } else if command.user != caller.user {
            // Through startup scripts, an editor can be anyone on the node anyway.
            caller.require(Role::Editor, &cluster.project)?;
        }
        if command.user == "root" && !self.fleet.provider.capabilities.is_single_user {
            command.user.clear();
        } else if users::get(self.store.read(), &command.user).await?.is_none() {
            return Err(super::no_user(&command.user));
        }
        let frames = futures::stream::iter([Input::Start(command)]).chain(input);
        let frames = frames.map(|input| ExecInput { input: Some(input) }).boxed();
        site.agent(&node)?.exec(frames).await.map_err(on(&node))
    }

    /// Gives the hostname of the login node that now accepts `key`, and its host key.
    pub async fn authorize_ssh(
        &self,
        caller: &Caller,
        cluster: &ClusterName,
        node: &str,
        key: &str,
    ) -> Result<(String, String)> {
        let site = self.site(cluster).await?;
        let (node, _door) = entrance(&site, caller, node).await?;
        if node.role != NodeRole::Login {
            return Err(
                Kind::Precondition.because("only login nodes run sshd; use `muster exec --node`")
            );
        }
        let host_key = site.authorize_ssh(&node, &caller.user, key).await.map_err(on(&node))?;
        Ok((node.name, host_key))
    }

    pub async fn dial_ssh(
        &self,
        caller: &Caller,
        cluster: &ClusterName,
        node: &str,
        input: BoxStream<'static, Chunk>,
    ) -> Result<Streaming<Chunk>> {
        let site = self.site(cluster).await?;
        let (node, _door) = entrance(&site, caller, node).await?;
        site.agent(&node)?.dial_ssh(input).await.map_err(on(&node))
    }
}

pub(super) async fn named(site: &Site, name: &str) -> Result<Node> {
    let nodes = site.nodes().await?;
    nodes.iter().find(|node| node.name == name).cloned().ok_or_else(|| {
        let nearest = suggest(name, nodes.iter().map(|node| &node.name));
        Kind::NotFound.because(format!("the cluster has no node {}{nearest}", quoted(name)))
    })
}

/// The named node, or else a login node. Only editors may go around Slurm and the health check.
async fn entrance(site: &Site, caller: &Caller, name: &str) -> Result<(Node, Door)> {
    site.greet(&caller.user, caller.has(Role::Editor, &site.name.project)).await;
    if name.is_empty() {
        return site.enter().await;
    }
    let (door, node) = (site.hold_door().await, named(site, name).await?);
    if !is_open_to_users(&node) {
        caller.require(Role::Editor, &site.name.project)?;
    }
    Ok((node, door))
}
