//! Dynamic nodes. Slurm decides which of them a job gets, and when an idle one is to go; Muster
//! reads that from their states. It drains the ones that it has no room for, so their jobs wait.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Desired, Event, Group, Site, Target, ids};
use crate::cluster::NodeTemplate;
use crate::error::{Kind, Result};
use crate::slurm::{NodeState, OWN_REASON};
use crate::store::nodes::{Model as Node, Phase};
use crate::words::{count, some_of};

/// The dynamic nodes that a nodeset's jobs may have.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub slots: BTreeSet<u32>,
    pub template: NodeTemplate,
}

/// The nodes of one nodeset that one job is waiting for.
pub struct Gang {
    names: Vec<String>,
    nodeset: String,
    slots: Vec<u32>,
    pub job: String,
}

#[derive(Default)]
pub struct Demand {
    pub gangs: Vec<Gang>,
    pub look_again_in: Option<Duration>,
}

impl Desired {
    /// By name, each with its nodeset and number.
    fn dynamic_slots<'a>(&'a self, site: &Site) -> BTreeMap<String, (&'a String, u32)> {
        let slots = self
            .slurm
            .nodesets
            .iter()
            .flat_map(|(id, slots)| slots.dynamic().map(move |slot| (id, slot)));
        slots.map(|(id, slot)| (site.name.compute_node(id, slot), (id, slot))).collect()
    }
}

impl Site {
    /// Lets jobs have the target's dynamic nodes, and no others of its nodeset.
    pub(super) async fn offer(&self, target: &Target<'_>) -> Result<()> {
        let (Group::Nodeset(id), desired) = (target.group, self.desired().await?) else {
            return Ok(());
        };
        let pool = desired
            .slurm
            .nodesets
            .get(id)
            .into_iter()
            .flat_map(|slots| slots.for_dynamic(&target.template.machine));
        let offer = match (desired.offers.get(id), target.dynamic_count) {
            (None, 0) => return Ok(()),
            // A job may already have been given one of its nodes.
            (Some(last), 0) => Offer { slots: BTreeSet::new(), ..last.clone() },
            (_, count) => {
                Offer { slots: pool.take(count).collect(), template: target.template.clone() }
            }
        };
        if desired.offers.get(id) != Some(&offer) {
            self.desire(|desired| {
                desired.offers.insert(id.into(), offer);
                desired.troubles.remove(&target.group.to_string());
            })
            .await?;
            self.gate_dynamic_slots().await?;
            self.sync().await?;
            self.wake();
        }
        Ok(())
    }

    /// For each nodeset that has dynamic nodes to start, how many there is room for.
    pub async fn dynamic_room(&self) -> Result<Vec<(String, usize)>> {
        let (desired, nodes, mut room) = (self.desired().await?, self.nodes().await?, Vec::new());
        for (id, offer) in &desired.offers {
            let is_absent = |slot: &&u32| {
                !nodes.iter().any(|node| node.nodeset == *id && node.slot == **slot as i32)
            };
            if let absent @ 1.. = offer.slots.iter().filter(is_absent).count() {
                room.push((
                    id.clone(),
                    self.room_for(&Target::dynamic(id, offer.template.clone()), absent).await?,
                ));
            }
        }
        Ok(room)
    }

    /// Opens as many sleeping slots as there is room for, and drains the rest with the reason.
    pub async fn gate_dynamic_slots(&self) -> Result<Vec<(String, usize)>> {
        let _one_at_a_time = self.memory.gate.lock().await;
        let (desired, nodes, room) =
            (self.desired().await?, self.nodes().await?, self.dynamic_room().await?);
        let (slurm, slots) = (self.slurm(&nodes)?, desired.dynamic_slots(self));
        let mut left: BTreeMap<&String, usize> =
            room.iter().map(|(id, fitting)| (id, *fitting)).collect();
        let mut states: Vec<_> = slurm
            .nodes()
            .await?
            .into_iter()
            .filter_map(|(name, state)| Some((*slots.get(&name)?, name, state)))
            .collect();
        states.retain(|(_, name, state)| {
            !state.is_drained_by_operator() && !nodes.iter().any(|node| node.name == *name)
        });
        states.sort_by_key(|(slot, _, state)| (!state.is_wanted(), *slot));

        let mut orders: BTreeMap<Option<String>, Vec<String>> = BTreeMap::new();
        for ((id, slot), name, state) in states {
            let left = left.entry(id).or_default();
            let troubles = [&Group::Nodeset(id).to_string(), &name]
                .map(|subject| desired.troubles.get(subject));
            let closed_for = match troubles.into_iter().flatten().find(|trouble| trouble.is_final) {
                Some(trouble) => Some(format!(
                    "{OWN_REASON} gave up: {}",
                    trouble.reason.lines().next().unwrap_or_default()
                )),
                None if !desired
                    .offers
                    .get(id)
                    .is_some_and(|offer| offer.slots.contains(&slot)) =>
                {
                    Some(format!("{OWN_REASON} no longer has this node"))
                }
                None if *left == 0 => Some(format!("{OWN_REASON} has no room for this node")),
                None => None,
            };
            *left -= usize::from(closed_for.is_none());
            // Draining one that a job has been given would end an `srun`, so that job waits instead.
            let is_right = closed_for.as_ref().map_or(!state.is_refused(), |reason| {
                state.is_drained() && reason.starts_with(&state.reason)
            });
            if !is_right && !state.is_wanted() {
                orders.entry(closed_for).or_default().push(name);
            }
        }
        for (reason, names) in orders {
            match reason {
                Some(reason) => slurm.drain(&names, &reason).await?,
                None => slurm.reopen(&names).await?,
            }
        }
        Ok(room)
    }

    /// Stops the nodes that Slurm has put to sleep, and gives those that it is waiting for.
    pub async fn read_demand(&self, nodes: &[Node], claimed: &BTreeSet<String>) -> Result<Demand> {
        let (desired, slurm) = (self.desired().await?, self.slurm(nodes)?);
        let (mut slots, states) = (desired.dynamic_slots(self), slurm.nodes().await?);
        slots.retain(|name, _| !claimed.contains(name));
        let is = |name: &String, test: fn(&NodeState) -> bool| states.get(name).is_some_and(test);

        // The server died while starting it, and a job may have begun on it since.
        let mut adopted = Vec::new();
        for node in nodes
            .iter()
            .filter(|node| node.phase == Phase::Placed && slots.contains_key(&node.name))
        {
            if is(&node.name, NodeState::is_registered)
                && self.fleet.provider.compute.is_running(&node.id).await?
            {
                let template = desired.templates.get(&node.template).cloned().unwrap_or_default();
                self.commit(std::slice::from_ref(node), &template, Phase::Serving).await?;
                self.wake();
                adopted.push(&node.id);
            }
        }
        // One that Slurm is waking again was put to sleep while no server was looking.
        let has_ended = |node: &&Node| {
            (node.phase == Phase::Placed && !adopted.contains(&&node.id))
                || (node.phase.has_served() && !is(&node.name, NodeState::is_awake))
        };
        let ended: Vec<Node> = nodes
            .iter()
            .filter(|node| slots.contains_key(&node.name))
            .filter(has_ended)
            .cloned()
            .collect();
        if !ended.is_empty() {
            self.destroy(&ids(&ended)).await?;
            self.sync().await?;
            let names = some_of(ended.iter().map(|node| &node.name));
            self.note(Event::keepers("scale_down", &names, "no job needs them")).await;
        }
        slots.retain(|name, _| {
            ended.iter().any(|node| node.name == *name)
                || !nodes.iter().any(|node| node.name == *name)
        });
        let ghosts = slots.keys().filter(|name| is(name, NodeState::is_awake));
        slurm.put_to_sleep(&ghosts.cloned().collect::<Vec<_>>()).await?;

        slots.retain(|name, _| is(name, NodeState::is_wanted));
        let (jobs, mut demand) =
            (if slots.is_empty() { Vec::new() } else { slurm.jobs().await? }, Demand::default());
        let mut gangs: BTreeMap<(String, &String), Gang> = BTreeMap::new();
        for (name, (nodeset, slot)) in slots {
            let as_a_group = desired.wait_before_trying(&Group::Nodeset(nodeset).to_string());
            match as_a_group.max(desired.wait_before_trying(&name)) {
                Duration::ZERO => {
                    let job = jobs
                        .iter()
                        .find(|job| job.nodes.contains(&name))
                        .map(|job| job.id.clone())
                        .unwrap_or_default();
                    let gang = Gang {
                        names: Vec::new(),
                        nodeset: nodeset.clone(),
                        slots: Vec::new(),
                        job: job.clone(),
                    };
                    let gang = gangs.entry((job, nodeset)).or_insert(gang);
                    gang.names.push(name);
                    gang.slots.push(slot);
                }
                Duration::MAX => {
                    let waiting = slurm.batch_jobs_on(std::slice::from_ref(&name)).await?;
                    slurm.put_to_sleep(&[name]).await?;
                    self.gate_dynamic_slots().await?;
                    slurm.hasten_when_safe(waiting);
                }
                wait => demand.look_again_in = Some(wait),
            }
        }
        demand.gangs.extend(gangs.into_values());
        Ok(demand)
    }

    /// Records the nodes of one job's gangs, or none if there is no room for all.
    pub async fn place_job(&self, gangs: &[Gang]) -> Result<Vec<Vec<Node>>> {
        let mut placed = Vec::new();
        for gang in gangs {
            match self.place_gang(gang).await? {
                Some(nodes) => placed.push(nodes),
                None if placed.is_empty() => return Ok(placed),
                None => return self.release(&ids(&placed.concat())).await.map(|()| Vec::new()),
            }
        }
        let names = Vec::from_iter(gangs.iter().flat_map(|gang| &gang.names));
        let why = match gangs.first().filter(|gang| !gang.job.is_empty()) {
            Some(gang) => format!("job {} needs {}", gang.job, count(names.len(), "node")),
            None => "Slurm asked for them".into(),
        };
        self.note(Event::keepers("scale_up", &some_of(names), why)).await;
        Ok(placed)
    }

    async fn place_gang(&self, gang: &Gang) -> Result<Option<Vec<Node>>> {
        let desired = self.desired().await?;
        let mut template = desired
            .offers
            .get(&gang.nodeset)
            .map(|offer| offer.template.clone())
            .unwrap_or_default();
        // The slot may be from before the nodeset changed its machine type.
        if let Some(pool) = desired
            .slurm
            .nodesets
            .get(&gang.nodeset)
            .and_then(|slots| slots.in_order().remove(&gang.slots[0]))
        {
            template.machine.clone_from(&pool.machine);
        }
        let target = Target::dynamic(&gang.nodeset, template);
        if self.room_for(&target, gang.slots.len()).await? < gang.slots.len() {
            return Ok(None);
        }
        match self.place_in(&target, gang.slots.len(), Some(&gang.slots)).await {
            Err(error) if error.kind == Kind::Exhausted => return Ok(None),
            placed => placed?,
        }
        Ok(Some(
            self.nodes()
                .await?
                .into_iter()
                .filter(|node| gang.names.contains(&node.name))
                .collect(),
        ))
    }

    /// The job that waits for them is their health check.
    pub async fn start_gang(&self, nodes: Vec<Node>) -> Result<()> {
        let (Some(first), desired) = (nodes.first(), self.desired().await?) else { return Ok(()) };
        let (template, subject) = (
            desired.templates.get(&first.template).cloned().unwrap_or_default(),
            Group::Nodeset(&first.nodeset).to_string(),
        );
        if let Err(error) = self.bring_up(&nodes, &template, Phase::Serving, &drop).await {
            self.destroy(&ids(&nodes)).await?;
            self.note(Event::keepers(
                "fail_to_start",
                &some_of(nodes.iter().map(|node| &node.name)),
                &error.message,
            ))
            .await;
            return self.count_failure(&subject, &error.message).await.map(drop);
        }
        self.forget_trouble(&subject).await?;
        if !desired.offers.get(&first.nodeset).is_some_and(|offer| {
            offer.template.digest() == first.template && offer.slots.contains(&(first.slot as u32))
        }) {
            self.unsettle().await?;
        }
        self.sync().await
    }
}
