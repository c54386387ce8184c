//! Finding room for nodes, and recording them together with their holds.

use std::time::Duration;

use super::{Group, ProgressReporter, Site, Target};
use crate::cluster::ClusterName;
use crate::error::{Error, Kind, Result};
use crate::placement::{Request, Scheduler};
use crate::slurm::{Layout, Switch};
use crate::store::nodes::{self, Model as Node, Phase};
use crate::store::{now, resources};

/// From 100 on, a login node's name could be a compute node's.
const LOGIN_SLOTS: u32 = 99;
const FLEX_START_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);

impl Target<'_> {
    pub fn request(&self, cluster: &ClusterName, count: usize) -> Request {
        Request {
            project: cluster.project.clone(),
            cluster: cluster.to_string(),
            group: format!("{}/{}/{}", cluster.location, cluster.id, self.group),
            ..Request::of_nodes(&self.template, count)
        }
    }

    /// The numbers that new nodes can have, given all the cluster's `nodes`.
    pub fn free_slots(&self, layout: &Layout, nodes: &[Node]) -> Vec<u32> {
        let mut slots: Vec<u32> = match self.group {
            Group::Controller => vec![0],
            Group::Login => (0..LOGIN_SLOTS).collect(),
            Group::Nodeset(id) => layout
                .nodesets
                .get(id)
                .iter()
                .flat_map(|slots| slots.for_static(&self.template.machine))
                .collect(),
        };
        let taken: std::collections::HashSet<_> = nodes
            .iter()
            .filter(|node| self.group.holds(node))
            .map(|node| node.slot as u32)
            .collect();
        slots.retain(|slot| !taken.contains(slot));
        slots
    }

    /// Gives a slot to the node on each of `hosts`, and notes in the layout where it is.
    pub fn seat(
        &self,
        layout: &mut Layout,
        nodes: &[Node],
        scheduler: &Scheduler,
        hosts: &[&str],
    ) -> Vec<u32> {
        let free = self.free_slots(layout, nodes);
        let Group::Nodeset(id) = self.group else { return free };
        let map = &scheduler.board.map;
        let switch = |name: &&str| {
            map.find(name).map(|at| Switch {
                block: map.hosts[at].block.clone(),
                rack: map.hosts[at].rack.clone(),
            })
        };
        layout.seat(
            id,
            free,
            &hosts.iter().map(|name| switch(name).unwrap_or_default()).collect::<Vec<_>>(),
        )
    }

    fn refuse(&self, error: Error) -> Error {
        error.within(match self.group {
            Group::Controller => "cannot place the controller".into(),
            Group::Login => "cannot place the login nodes".into(),
            Group::Nodeset(id) => format!("cannot place nodeset `{id}`"),
        })
    }
}

impl Site {
    /// Chooses hosts for `count` new nodes, all or none.
    pub(super) async fn place(&self, target: &Target<'_>, count: usize) -> Result<()> {
        self.place_in(target, count, None).await
    }

    /// The same, for the `dynamic` slots that Slurm has chosen, if they are given.
    pub(super) async fn place_in(
        &self,
        target: &Target<'_>,
        count: usize,
        dynamic: Option<&[u32]>,
    ) -> Result<()> {
        let Target { group, template, digest, .. } = target;
        let tx = self.begin().await?;
        let (known, mut desired) =
            (nodes::of_cluster(&*tx, self.uid()).await?, self.desired_in(&*tx).await?);
        if dynamic.is_none() && target.free_slots(&desired.slurm, &known).len() < count {
            return Err(Kind::Exhausted
                .because(format!("{group} has too few free names until old nodes go")));
        }
        let mut ledger = self.fleet.placement.open(&tx).await?;
        let decision = ledger.decide(target.request(&self.name, count))?;
        let hosts: Vec<&str> = decision.holds.iter().map(|hold| hold.host.as_str()).collect();
        let slots = dynamic
            .map_or_else(|| target.seat(&mut desired.slurm, &known, &ledger, &hosts), Vec::from);
        ledger.save(&tx).await?;
        if let Err(refusal) = decision.granted() {
            return tx.commit().await.and(Err(target.refuse(refusal)));
        }

        let (role, nodeset) = group.role_and_nodeset();
        for (slot, hold) in slots.into_iter().zip(&decision.holds) {
            let node = Node {
                id: hold.id.clone(),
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
                host: hold.host.clone(),
                phase: Phase::Placed,
                dynamic: dynamic.is_some(),
                retired: false,
                ssh_endpoint: None,
                create_time: now(),
            };
            nodes::insert(&tx, node).await?;
        }
        desired.templates.retain(|digest, _| known.iter().any(|node| node.template == *digest));
        desired.templates.insert(digest.clone(), template.clone());
        self.desire_in(&tx, |stored| *stored = desired).await?;

        // From here on a node may write to them, so they must go to the trash and not be destroyed.
        let mut mounted = resources::of_cluster(&*tx, self.uid()).await?;
        mounted.retain(|resource| {
            template.mounts.values().any(|name| *name == resource.resource_name())
        });
        resources::mark_mounted(&tx, mounted.into_iter().map(|resource| resource.id).collect())
            .await?;
        tx.commit().await
    }

    /// How many of `count` new nodes would fit now.
    pub(super) async fn room_for(&self, target: &Target<'_>, count: usize) -> Result<usize> {
        let request = target.request(&self.name, count);
        self.fleet
            .placement
            .read(|scheduler| scheduler.forecast(&request, 0, false).hosts.len())
            .await
    }

    /// Waits until all `count` would fit, unless they would not even if all others left.
    pub(super) async fn await_room(
        &self,
        target: &Target<'_>,
        count: usize,
        say: ProgressReporter<'_>,
    ) -> Result<()> {
        let (request, mut freed) =
            (target.request(&self.name, count), self.fleet.placement.changes());
        self.fleet
            .placement
            .sketch()
            .await?
            .try_alone(request)
            .map_err(|error| target.refuse(error))?;
        let wait = async {
            while let fitting = self.room_for(target, count).await?
                && fitting < count
            {
                say(format!(
                    "waiting for room for {}; {fitting} would fit",
                    crate::words::count(count, "node")
                ));
                let _ = freed.changed().await;
            }
            Ok(())
        };
        let late = || {
            Kind::Deadline
                .because(format!("no room came within {}", crate::words::period(FLEX_START_WAIT)))
        };
        tokio::time::timeout(FLEX_START_WAIT, wait).await.unwrap_or_else(|_| Err(late()))
    }
}
