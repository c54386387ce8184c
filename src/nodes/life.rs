//! The moves that take nodes from one phase to the next. Each records before it acts.

use std::time::Duration;

use super::{Site, ids, on};
use crate::cluster::NodeTemplate;
use crate::error::{Kind, Result};
use crate::placement::Request;
use crate::store::nodes::{self, Model as Node, Phase, Role};
use crate::store::{holds, now, resources};
use crate::wait::Poll;
use crate::words::some_of;

const JOIN_WITHIN: Duration = Duration::from_secs(120);

/// Nodes that one step looks after.
#[derive(Debug, Clone, Copy)]
pub enum Group<'a> {
    Controller,
    Login,
    Nodeset(&'a str),
}

impl Group<'_> {
    fn role_and_nodeset(&self) -> (Role, &str) {
        match self {
            Self::Controller => (Role::Controller, ""),
            Self::Login => (Role::Login, ""),
            Self::Nodeset(id) => (Role::Compute, id),
        }
    }
}

impl Site {
    pub async fn members(&self, group: Group<'_>) -> Result<Vec<Node>> {
        let mut nodes = self.nodes().await?;
        nodes.retain(|node| (node.role, node.nodeset.as_str()) == group.role_and_nodeset());
        Ok(nodes)
    }

    /// Brings a group to `count` joined nodes, taking up whatever an earlier attempt left.
    pub async fn bring_up(
        &self,
        group: Group<'_>,
        template: &NodeTemplate,
        count: u32,
        say: &(dyn Fn(String) + Sync),
    ) -> Result<Vec<Node>> {
        self.place(group, template, count).await?;
        let members = self.members(group).await?;
        let new: Vec<Node> =
            members.iter().filter(|node| node.phase == Phase::Placed).cloned().collect();
        if !new.is_empty() {
            self.boot(&new, template, say).await?;
            if let Group::Nodeset(_) = group {
                self.await_registration(&new, say).await?;
            }
            let tx = self.begin().await?;
            nodes::set_phase(&tx, &ids(&new), Phase::Joined).await?;
            holds::commit(&tx, &ids(&new)).await?;
            tx.commit().await?;
        }
        self.sync().await.map(|()| members)
    }

    /// Opens joined nodes to users.
    pub async fn admit(&self, nodes: &[Node]) -> Result<()> {
        let tx = self.begin().await?;
        nodes::set_phase(&tx, &ids(nodes), Phase::Serving).await?;
        tx.commit().await?;
        self.sync().await
    }

    /// Ends nodes with whatever runs on them, and frees their hosts. Slurm is not told.
    pub async fn destroy(&self, ids: &[String]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let ids: Vec<&str> = ids.iter().map(String::as_str).collect();
        let tx = self.begin().await?;
        nodes::set_phase(&tx, &ids, Phase::Stopping).await?;
        tx.commit().await?;

        let removals = ids.iter().map(|id| self.fleet.provider.remove_node(id));
        futures::future::join_all(removals).await.into_iter().collect::<Result<()>>()?;
        for id in &ids {
            self.memory.agents.lock().unwrap().remove(*id);
            self.memory.written.forget(id);
        }
        let tx = self.begin().await?;
        nodes::remove(&tx, &ids).await?;
        holds::release(&tx, &ids).await?;
        tx.commit().await
    }

    /// Chooses hosts for the missing nodes, and records the nodes together with their holds.
    async fn place(&self, group: Group<'_>, template: &NodeTemplate, count: u32) -> Result<()> {
        let members = self.members(group).await?;
        let slots: Vec<u32> =
            (0..count).filter(|slot| !members.iter().any(|n| n.slot == *slot as i32)).collect();
        if slots.is_empty() {
            return Ok(());
        }
        let hosts = self.fleet.provider.hosts().await?;
        let request =
            Request { zone: &template.zone, machine: &template.machine, count: slots.len() };
        let proposal = self.fleet.placement.propose(&hosts, request).await;
        let proposal = proposal.map_err(|error| error.within("cannot place the nodes"))?;

        let ((role, nodeset), digest) = (group.role_and_nodeset(), template.digest());
        let tx = self.begin().await?;
        for (slot, hold) in slots.into_iter().zip(proposal.hold(&tx).await?) {
            let node = Node {
                id: hold.id,
                cluster: self.uid().into(),
                name: match group {
                    Group::Controller => self.name.controller(),
                    Group::Login => self.name.login_node(slot + 1),
                    Group::Nodeset(id) => self.name.compute_node(id, slot),
                },
                role,
                nodeset: nodeset.into(),
                slot: slot as i32,
                template: digest.clone(),
                host: hold.host,
                phase: Phase::Placed,
                ssh_endpoint: None,
                create_time: now(),
            };
            nodes::insert(&tx, node).await?;
        }
        self.desire_in(&tx, |desired| drop(desired.templates.insert(digest, template.clone())))
            .await?;
        // From here on a node may write to them, so they must go to the trash and not be destroyed.
        let mut mounted = resources::of_cluster(&*tx, self.uid()).await?;
        mounted.retain(|resource| {
            template.mounts.values().any(|name| *name == resource.resource_name())
        });
        resources::mark_mounted(&tx, mounted.into_iter().map(|resource| resource.id).collect())
            .await?;
        tx.commit().await
    }

    async fn await_registration(
        &self,
        nodes: &[Node],
        say: &(dyn Fn(String) + Sync),
    ) -> Result<()> {
        let slurm = self.slurm(&self.nodes().await?)?;
        let poll = Poll::up_to(JOIN_WITHIN);
        loop {
            let states = slurm.nodes().await?;
            let mut absent = Vec::new();
            for node in nodes {
                match states.get(&node.name) {
                    Some(state) if state.is_refused() => {
                        let why = format!("Slurm refuses it ({}): {}", state.state, state.reason);
                        return Err(self.blame(node, Kind::Precondition, why).await);
                    }
                    Some(state) if state.is_registered() => {}
                    _ => absent.push(node),
                }
            }
            let Some(first) = absent.first() else { return Ok(()) };
            futures::future::try_join_all(absent.iter().map(|node| self.check_slurmd(node)))
                .await?;
            if poll.elapsed() > Duration::from_secs(1) {
                say(format!(
                    "waiting for Slurm to hear from {}",
                    some_of(absent.iter().map(|n| &n.name))
                ));
            }
            if !poll.again().await {
                let why = format!("slurmd did not register within {JOIN_WITHIN:?}");
                return Err(self.blame(first, Kind::Deadline, why).await);
            }
        }
    }

    async fn check_slurmd(&self, node: &Node) -> Result<()> {
        let daemons = self.agent(node)?.status().await.map_err(on(node))?.daemons;
        match daemons.iter().find(|daemon| daemon.name == "slurmd").and_then(|d| d.last_exit_code) {
            Some(code) => Err(self
                .blame(node, Kind::Precondition, format!("slurmd exited with code {code}"))
                .await),
            None => Ok(()),
        }
    }

    /// An error that carries the node's last words, since undoing will destroy its logs.
    pub async fn blame(&self, node: &Node, kind: Kind, why: String) -> crate::error::Error {
        on(node)(kind.because(why + &self.log_tails(node, &["prolog", "epilog", "slurmd"]).await))
    }
}
