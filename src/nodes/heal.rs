//! Bringing dead nodes back.

use std::time::Duration;

use super::{Event, Group, Patience, Site, Target};
use crate::error::Result;
use crate::placement::Closure;
use crate::slurm::{NodeState, Slurm};
use crate::store::clusters;
use crate::store::nodes::{Model as Node, NodeRole, Phase};
use crate::wait::Poll;

const DEAD_REASON: &str = "Muster is restarting this node";

impl Site {
    /// What is wrong with a node that should be running. One that only does not answer may still
    /// be working, so it is left for an operator to replace.
    pub async fn ailment(&self, node: &Node) -> Result<Option<String>> {
        if !self.fleet.provider.compute.is_running(&node.id).await? {
            let last = self.memory.failed_revivals.lock().unwrap().get(&node.id).cloned();
            return Ok(Some(last.unwrap_or("it died".into())));
        }
        let Ok(Ok(status)) =
            tokio::time::timeout(Duration::from_secs(2), self.agent(node)?.status()).await
        else {
            return Ok(None);
        };
        if let Some(daemon) = status.daemons.iter().find(|daemon| daemon.given_up) {
            let log = self.log_tails(node, &[&daemon.name]).await;
            return Ok(Some(format!(
                "{} keeps exiting, with code {}{log}",
                daemon.name,
                daemon.last_exit_code.unwrap_or(-1)
            )));
        }
        // A server died while it was reviving it. The controller may only be restarting.
        let is_half_up = match node.role {
            NodeRole::Controller => {
                !status.daemons.iter().any(|daemon| daemon.name == "slurmctld")
                    && self.desired().await?.loaded.is_some()
            }
            _ => status.daemons.len() < 2,
        };
        Ok(is_half_up.then(|| "it did not finish booting".into()))
    }

    /// Starts it again with its disk, or if it cannot stay on its host, has it replaced.
    pub async fn heal(&self, node: &Node, ailment: String) -> Result<()> {
        let (slurm, names) = (self.slurm(&self.nodes().await?)?, [node.name.clone()]);
        let was_going = node.phase == Phase::Draining || node.retired;
        if node.dynamic && !was_going {
            self.count_failure(&node.name, &ailment).await?;
        }
        if node.dynamic || was_going || !self.may_stay(node).await? {
            return self
                .discard(node, if node.retired { "an operator asked" } else { &ailment })
                .await;
        }
        // Before counting, so that a Slurm that does not answer costs the node no try.
        let (mut lost, mut theirs) = (Vec::new(), None);
        if node.role == NodeRole::Compute {
            lost = slurm.batch_jobs_on(&names).await?;
            theirs =
                slurm.nodes().await?.remove(&node.name).filter(NodeState::is_drained_by_operator);
        }
        let tries_again = self.count_failure(&node.name, &ailment).await?;
        if node.role == NodeRole::Compute {
            let ours = if tries_again {
                DEAD_REASON.into()
            } else {
                format!("Muster gave up: {}", ailment.lines().next().unwrap_or_default())
            };
            slurm.fail(&names, &theirs.map_or(ours, |state| state.reason)).await?;
        }
        let revived = if tries_again {
            self.revive(node, &ailment).await
        } else {
            self.fleet.provider.compute.stop_node(&node.id).await
        };
        if revived.is_ok() && tries_again && node.role == NodeRole::Compute {
            await_return(&slurm, &node.name).await?;
        }
        slurm.hasten_when_safe(lost);
        revived
    }

    /// Ends a node now, as an eviction does. Its group gets another if it should have one.
    pub(super) async fn discard(&self, node: &Node, why: &str) -> Result<()> {
        self.note(Event::keepers("replace_node", &node.name, why)).await;
        let (id, why) = (node.id.clone(), why.lines().next().unwrap_or_default().to_owned());
        self.fleet
            .placement
            .apply(move |ledger| {
                ledger.evict(&id, &why);
                Ok(())
            })
            .await?;
        self.fleet.finish_evictions_of(&self.name.to_string()).await
    }

    async fn may_stay(&self, node: &Node) -> Result<bool> {
        self.fleet
            .placement
            .read(|it| {
                it.board.map.find(&node.host).is_some_and(|host| !it.board.room(host).disabled)
            })
            .await
    }

    async fn revive(&self, node: &Node, why: &str) -> Result<()> {
        self.note(Event::keepers("restart_node", &node.name, why)).await;
        let template =
            self.desired().await?.templates.get(&node.template).cloned().unwrap_or_default();
        self.fleet.provider.compute.stop_node(&node.id).await?;
        self.memory.failed_revivals.lock().unwrap().remove(&node.id);
        if let Err(error) = self.boot(std::slice::from_ref(node), &template, &drop).await {
            self.memory.failed_revivals.lock().unwrap().insert(node.id.clone(), error.message);
            self.fleet.provider.compute.stop_node(&node.id).await?;
        }
        Ok(())
    }

    /// Its queue is on a volume, so it can come back on any host. If it is not up afterwards, gives
    /// the time until the next try.
    pub async fn heal_controller(&self, cluster: &clusters::Model) -> Result<Option<Duration>> {
        let spec = cluster.cluster_spec()?;
        let (target, name) = (Target::of(&spec, Group::Controller), self.name.controller());
        let controller = self.members(Group::Controller).await?.pop();
        let ailment = match &controller {
            Some(node) if !node.phase.is_up() => "it was being moved".into(),
            Some(node) => match self.ailment(node).await? {
                Some(ailment) => ailment,
                None if (node.retired
                    || self.fleet.placement.map().await.closure(&node.host)
                        == Some(Closure::Cordoned))
                    && cluster.operation.is_none()
                    && self.room_for(&target, 1).await? == 1 =>
                {
                    if node.retired { "an operator asked" } else { "its host is cordoned" }.into()
                }
                None => return Ok(None),
            },
            None => "it has no host".into(),
        };
        let wait = self.desired().await?.wait_before_trying(&name);
        if !wait.is_zero() {
            return Ok(Some(wait));
        }
        match controller {
            Some(node) if node.phase.is_up() && !node.retired && self.may_stay(&node).await? => {
                match self.count_failure(&name, &ailment).await? {
                    true => self.revive(&node, &ailment).await?,
                    false => self.fleet.provider.compute.stop_node(&node.id).await?,
                }
            }
            // Lack of room is no failure of the node's, and costs nothing to look for again.
            None if self.room_for(&target, 1).await? == 0 => {
                return Ok(Some(Duration::from_secs(2)));
            }
            old => {
                self.note(Event::keepers("replace_node", &name, ailment)).await;
                self.move_controller(&target, old).await?;
            }
        }
        Ok(Some(Duration::ZERO))
    }

    async fn move_controller(&self, target: &Target<'_>, old: Option<Node>) -> Result<()> {
        // It would blame its own nodes for the controller's absence. The next round starts it again.
        self.settler().stop().await;
        if let Some(old) = old.filter(|node| node.phase != Phase::Placed) {
            // So that it saves its state. One that does not answer has been declared dead.
            let _ =
                tokio::time::timeout(Duration::from_secs(15), self.retire_slurmctld(&old)).await;
            self.destroy(&[&old.id]).await?;
        }
        if let Err(error) = self.grow(target, Patience::none(&drop)).await {
            self.count_failure(&self.name.controller(), &error.message).await?;
            return Err(error);
        }
        self.set_phase(&self.members(Group::Controller).await?, Phase::Serving).await
    }
}

/// Slurm takes a node back when its slurmd registers.
async fn await_return(slurm: &Slurm, name: &str) -> Result<()> {
    let poll = Poll::up_to(Duration::from_secs(2));
    while !slurm.nodes().await?.get(name).is_some_and(NodeState::is_registered)
        && poll.again().await
    {}
    Ok(())
}
