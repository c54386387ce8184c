//! The moves that bring nodes into being, and end them. Each records before it acts.

use std::time::Duration;

use super::{Group, Say, Site, Target, ids, on};
use crate::error::{Kind, Result};
use crate::placement::Request;
use crate::store::nodes::{self, Model as Node, Phase};
use crate::store::{holds, now, resources};
use crate::wait::Poll;
use crate::words::some_of;

const JOIN_WITHIN: Duration = Duration::from_secs(120);
/// From 100 on, a login node's name could be a compute node's.
const LOGIN_SLOTS: u32 = 99;

impl Site {
    pub async fn members(&self, group: Group<'_>) -> Result<Vec<Node>> {
        let mut nodes = self.nodes().await?;
        nodes.retain(|node| group.holds(node));
        Ok(nodes)
    }

    pub(super) async fn set_phase(&self, nodes: &[Node], phase: Phase) -> Result<()> {
        if nodes.iter().all(|node| node.phase == phase) {
            return Ok(());
        }
        let tx = self.begin().await?;
        nodes::set_phase(&tx, &ids(nodes), phase).await?;
        tx.commit().await
    }

    /// Boots the target's placed nodes, and waits until Slurm knows them.
    pub(super) async fn join(&self, target: &Target<'_>, say: Say<'_>) -> Result<()> {
        let mut new = self.members(target.group).await?;
        new.retain(|node| node.phase == Phase::Placed && target.is_current(node));
        if !new.is_empty() {
            self.boot(&new, &target.template, say).await?;
            if let Group::Nodeset(_) = target.group {
                self.await_registration(&new, say).await?;
            }
            let tx = self.begin().await?;
            nodes::set_phase(&tx, &ids(&new), Phase::Joined).await?;
            holds::commit(&tx, &ids(&new)).await?;
            tx.commit().await?;
        }
        self.sync().await
    }

    /// Ends nodes with whatever runs on them, and frees their hosts. Slurm is not told.
    pub async fn destroy(&self, ids: &[String]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let ids: Vec<&str> = ids.iter().map(String::as_str).collect();
        self.stop(&ids).await?;
        self.release(&ids).await
    }

    pub(super) async fn stop(&self, ids: &[&str]) -> Result<()> {
        let tx = self.begin().await?;
        nodes::set_phase(&tx, ids, Phase::Stopping).await?;
        tx.commit().await?;
        let removals = ids.iter().map(|id| self.fleet.provider.remove_node(id));
        futures::future::join_all(removals).await.into_iter().collect()
    }

    pub(super) async fn release(&self, ids: &[&str]) -> Result<()> {
        for id in ids {
            self.memory.agents.lock().unwrap().remove(*id);
            self.memory.written.forget(id);
        }
        let tx = self.begin().await?;
        nodes::remove(&tx, ids).await?;
        holds::release(&tx, ids).await?;
        tx.commit().await
    }

    /// Chooses hosts for `count` new nodes, and records the nodes together with their holds.
    pub(super) async fn place(&self, target: &Target<'_>, count: usize) -> Result<()> {
        let Target { group, template, digest, .. } = target;
        let (members, layout) = (self.members(*group).await?, self.desired().await?.slurm);
        let declared: Vec<u32> = match group {
            Group::Controller => vec![0],
            Group::Login => (0..LOGIN_SLOTS).collect(),
            Group::Nodeset(id) => layout
                .nodesets
                .get(*id)
                .iter()
                .flat_map(|slots| slots.for_static(&template.machine))
                .collect(),
        };
        let is_free = |slot: &u32| !members.iter().any(|node| node.slot == *slot as i32);
        let slots: Vec<u32> = declared.into_iter().filter(is_free).take(count).collect();
        if slots.len() < count {
            return Err(Kind::Exhausted
                .because(format!("{group} has too few free names until old nodes go")));
        }
        let hosts = self.fleet.provider.hosts().await?;
        let proposal = self.fleet.placement.propose(&hosts, Request::new(template, count)).await;
        let proposal = proposal.map_err(|error| error.within("cannot place the nodes"))?;

        let (role, nodeset) = group.role_and_nodeset();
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
        let all = nodes::of_cluster(&*tx, self.uid()).await?;
        self.desire_in(&tx, |desired| {
            desired.templates.insert(digest.clone(), template.clone());
            desired.templates.retain(|digest, _| all.iter().any(|node| node.template == *digest));
        })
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

    async fn await_registration(&self, nodes: &[Node], say: Say<'_>) -> Result<()> {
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
