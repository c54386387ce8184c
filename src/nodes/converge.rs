//! Bringing a group to its target without ending a job: grow first, then drain, then remove.
//!
//! Every move looks at what is there and does what is missing. The same moves therefore do a step,
//! repeat it after a crash, undo it (with the old target), and finish it in the background.

use super::{Group, Load, Patience, ProgressReporter, Site, Target, ids};
use crate::cluster::Capacity;
use crate::error::{Error, Kind, Result};
use crate::store::nodes::{Model as Node, NodeRole, Phase};

pub(super) const DRAIN_REASON: &str = "Muster is removing this node";

/// How many times a group's nodes are placed again after a host has refused one.
const MOST_REFUSALS: usize = 8;

/// How far a group is from its target when nothing more can be done now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Settled,
    LacksRoom,
    AwaitsJobs,
}

impl Site {
    /// Gives the group its count of joined nodes of the target's template. On a full fleet it
    /// replaces outdated nodes one at a time, and leaves busy ones if only a script or mount differs.
    pub async fn grow(&self, target: &Target<'_>, patience: Patience<'_>) -> Result<()> {
        // Nodes that never served hold no job, and may hold the room that is needed.
        let mut unproven = target.surplus(&self.members(target.group).await?, |_| false);
        unproven.retain(|node| !node.phase.has_served() && !is_starting_for_a_job(node));
        self.remove(&unproven).await?;
        self.reprieve(target).await?;

        let (mut refusals, mut last_refusal) = (0, String::new());
        loop {
            let error = match self.add_and_join(target, patience).await {
                Err(error) if error.kind == Kind::Exhausted => error,
                grown => return grown,
            };
            if refusals == MOST_REFUSALS || !self.leave_closed_hosts(target).await? {
                return Err(Error { message: last_refusal + &error.message, ..error });
            }
            (patience.say)(format!("choosing another host: {error}"));
            (refusals, last_refusal) = (refusals + 1, format!("{error}\nthen: "));
        }
    }

    async fn add_and_join(&self, target: &Target<'_>, patience: Patience<'_>) -> Result<()> {
        while let missing @ 1.. = target.missing(&self.members(target.group).await?)
            && self.add(target, missing, patience).await?
        {}
        self.join(target, patience.say).await
    }

    /// Places some of the `missing` nodes or makes room for them, and says whether it could.
    async fn add(
        &self,
        target: &Target<'_>,
        missing: usize,
        patience: Patience<'_>,
    ) -> Result<bool> {
        let mut outdated = self.members(target.group).await?;
        outdated.retain(|node| !target.is_current(node) && !node.dynamic);
        if outdated.is_empty() {
            let count = match target.template.capacity {
                // What was evicted comes back as far as there is room.
                Capacity::Spot if !patience.waits() => self.room_for(target, missing).await?,
                Capacity::FlexStart(_) if patience.waits() => {
                    self.await_room(target, missing, patience.say).await.map(|()| missing)?
                }
                _ => missing,
            };
            return match count {
                0 => Ok(false),
                _ => match self.place(target, count).await {
                    // Another request took the room first.
                    Err(error)
                        if error.kind == Kind::Exhausted
                            && target.is_flex_start()
                            && patience.waits()
                            && self.room_for(target, count).await? < count =>
                    {
                        Ok(true)
                    }
                    placed => placed.map(|()| true),
                },
            };
        }

        let (fitting, names) = (
            self.room_for(target, missing).await?,
            target.free_slots(&self.desired().await?.slurm, &self.nodes().await?),
        );
        // Nothing is removed unless removing would make enough room. If it would not, this fails and says why.
        if (fitting == missing && names.len() >= missing)
            || self
                .fleet
                .placement
                .sketch()
                .await?
                .try_without(target.request(&self.name, missing), &ids(&outdated))
                .is_err()
        {
            return self.place(target, missing).await.map(|()| true);
        }
        if fitting == 0 || names.is_empty() {
            return self.make_room(target, &outdated, patience).await;
        }
        match self.place(target, 1).await {
            Err(error) if error.kind == Kind::Exhausted => return Ok(true),
            placed => placed?,
        }
        self.join(target, patience.say).await?;
        self.prove(Some(target.group), patience.say).await.map(|_| true)
    }

    /// Removes one outdated node, or says that all are busy and need not be waited for.
    async fn make_room(
        &self,
        target: &Target<'_>,
        outdated: &[Node],
        patience: Patience<'_>,
    ) -> Result<bool> {
        let (load, spared) = (self.load().await?, self.drained_by_operator().await?);
        let is_free = |load: &Load, node: &Node| {
            !load.is_on(node) && (node.retired || !spared.contains(&node.name))
        };
        let idle = outdated.iter().find(|node| is_free(&load, node));
        let closed = idle.map_or(outdated, std::slice::from_ref);
        self.drain(closed).await?;
        if idle.is_none() {
            if !patience.waits() || self.may_linger(target, outdated).await? == outdated.len() {
                return Ok(false);
            }
            self.await_idle(outdated, outdated.len() - 1, patience).await?;
        }
        // Again, since a job may have come before the drain.
        let load = self.load().await?;
        let going = closed.iter().find(|node| is_free(&load, node)).cloned();
        self.remove(going.as_slice()).await?;
        Ok(going.is_some() || idle.is_some())
    }

    /// Takes back draining nodes that the target wants after all.
    pub async fn reprieve(&self, target: &Target<'_>) -> Result<()> {
        self.offer(target).await?;
        let mut members = self.members(target.group).await?;
        let going = target.surplus(&members, |_| false);
        members.retain(|node| !going.contains(node));
        self.undrain(members).await
    }

    /// Gives up on the target: removes its nodes that never served, and opens the old ones again.
    pub async fn abandon(&self, target: &Target<'_>) -> Result<()> {
        let members = self
            .members(target.group)
            .await?
            .into_iter()
            .filter(|node| !is_starting_for_a_job(node));
        let (served, unproven): (Vec<_>, Vec<_>) =
            members.partition(|node| node.phase.has_served());
        self.remove(&unproven).await?;
        self.undrain(served).await
    }

    async fn undrain(&self, mut nodes: Vec<Node>) -> Result<()> {
        nodes.retain(|node| node.phase == Phase::Draining);
        if !nodes.is_empty() {
            let slurm = self.slurm(&self.nodes().await?)?;
            let states = slurm.nodes().await?;
            let ours = nodes
                .iter()
                .filter(|node| states.get(&node.name).is_some_and(|it| it.reason == DRAIN_REASON));
            slurm.resume(&ours.map(|node| node.name.clone()).collect::<Vec<_>>()).await?;
        }
        self.set_phase(&nodes, Phase::Serving).await
    }

    /// Closes the surplus nodes to new work, and gives them.
    pub async fn drain_surplus(&self, target: &Target<'_>) -> Result<Vec<Node>> {
        self.offer(target).await?;
        let members = self.members(target.group).await?;
        if target.surplus(&members, |_| false).is_empty() {
            return Ok(Vec::new());
        }
        let load = self.load().await?;
        let surplus = target.surplus(&members, |node| load.is_on(node));
        self.drain(&surplus).await.map(|()| surplus)
    }

    async fn drain(&self, nodes: &[Node]) -> Result<()> {
        let served: Vec<Node> =
            nodes.iter().filter(|node| node.phase.has_served()).cloned().collect();
        self.set_phase(&served, Phase::Draining).await?;
        let slurm = self.slurm(&self.nodes().await?)?;
        let states = slurm.nodes().await?;
        let open = served
            .iter()
            .filter(|node| states.get(&node.name).is_some_and(|state| !state.is_drained()));
        slurm.drain(&open.map(|node| node.name.clone()).collect::<Vec<_>>(), DRAIN_REASON).await
    }

    /// How many of `going` may stay busy after the operation: those that are only being replaced
    /// by nodes of the same size. Login nodes always may.
    pub async fn may_linger(&self, target: &Target<'_>, going: &[Node]) -> Result<usize> {
        if target.group == Group::Login {
            return Ok(going.len());
        }
        let templates = self.desired().await?.templates;
        let is_alike = |node: &&Node| {
            templates.get(&node.template).is_some_and(|old| old.is_sized_like(&target.template))
        };
        Ok(going
            .iter()
            .filter(|node| !target.is_current(node))
            .filter(is_alike)
            .count()
            .min(target.count + target.dynamic_count))
    }

    /// Drains the surplus nodes, and removes those that are idle. Gives how many went, and the rest.
    pub async fn shrink(&self, target: &Target<'_>) -> Result<(usize, Vec<Node>)> {
        let going = self.drain_surplus(target).await?;
        if going.is_empty() {
            return Ok((0, going));
        }
        // Until one new node has worked, `grow` alone removes old ones, so that a bad script costs one.
        let members = self.members(target.group).await?;
        let is_untried = target.missing(&members) > 0
            && !members.iter().any(|node| target.is_current(node) && node.phase.has_served());
        let (load, spared) = (self.load().await?, self.drained_by_operator().await?);
        // A successor would not have the drain, so an operator's drained node waits to be resumed.
        let is_spared = |node: &Node| {
            spared.contains(&node.name)
                && !node.retired
                && !target.is_current(node)
                && target.count > 0
        };
        let stays = |node: &Node| {
            is_starting_for_a_job(node)
                || (node.phase.has_served() && (is_untried || is_spared(node) || load.is_on(node)))
        };
        let (staying, idle): (Vec<_>, Vec<_>) = going.into_iter().partition(stays);
        self.remove(&idle).await.map(|()| (idle.len(), staying))
    }

    async fn drained_by_operator(&self) -> Result<Vec<String>> {
        let states = self.slurm(&self.nodes().await?)?.nodes().await?.into_iter();
        Ok(states
            .filter(|(_, state)| state.is_drained_by_operator())
            .map(|(name, _)| name)
            .collect())
    }

    /// Tells Slurm that stopped nodes are gone.
    pub(super) async fn vacate(&self, nodes: &[Node]) -> Result<()> {
        let names = |dynamic: bool| {
            let computes = nodes
                .iter()
                .filter(|node| node.role == NodeRole::Compute && node.dynamic == dynamic);
            computes.map(|node| node.name.clone()).collect::<Vec<_>>()
        };
        let slurm = self.slurm(&self.nodes().await?)?;
        slurm.vacate(&names(false)).await?;
        slurm.put_to_sleep(&names(true)).await?;
        self.sync().await
    }

    pub async fn remove(&self, nodes: &[Node]) -> Result<()> {
        if nodes.is_empty() {
            return Ok(());
        }
        // Killed first, or slurmd could register again and bring its slot back to life.
        self.stop(&ids(nodes)).await?;
        self.vacate(nodes).await?;
        self.release(&ids(nodes)).await?;
        if self
            .desired()
            .await?
            .troubles
            .keys()
            .any(|name| nodes.iter().any(|node| node.name == *name))
        {
            self.desire(|desired| {
                desired.troubles.retain(|name, _| !nodes.iter().any(|node| node.name == *name))
            })
            .await?;
        }
        // Their slots are open again at once, for the next job.
        if nodes.iter().any(|node| node.dynamic) {
            self.gate_dynamic_slots().await?;
        }
        Ok(())
    }

    /// All the moves at once, waiting for neither jobs nor room.
    pub async fn settle(
        &self,
        mut target: Target<'_>,
        say: ProgressReporter<'_>,
    ) -> Result<Standing> {
        if target.is_flex_start() {
            // Those whose time was up do not come back.
            let lives = |node: &&Node| !node.dynamic && node.phase != Phase::Stopping;
            target.count =
                target.count.min(self.members(target.group).await?.iter().filter(lives).count());
        }
        self.grow(&target, Patience::none(say)).await?;
        self.prove(Some(target.group), say).await?;
        let (_, staying) = self.shrink(&target).await?;
        Ok(match (staying.len(), target.missing(&self.members(target.group).await?)) {
            (0, 0) => Standing::Settled,
            (0, _) => Standing::LacksRoom,
            _ => Standing::AwaitsJobs,
        })
    }
}

/// The keeper has it in hand.
fn is_starting_for_a_job(node: &Node) -> bool {
    node.dynamic && node.phase == Phase::Placed
}
