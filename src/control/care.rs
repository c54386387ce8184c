//! An operator's orders about nodes, hosts and the jobs that hold up an update. Each order is
//! stored, and the cluster's reconciler carries it out.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Caller;
use super::service::Control;
use super::sessions::no_node;
use crate::cluster::ClusterName;
use crate::error::{Kind, Result};
use crate::placement::{Hardware, Scheduler};
use crate::reconcile::{ClusterState, Group, NodeOrder, Records, store_wish};
use crate::slurm::{OWN_REASON, SlurmChange};
use crate::steps::awaited_jobs;
use crate::store::clusters;
use crate::store::events::NewEvent;
use crate::store::nodes::{self, Model as Node, NodeRole};
use crate::wait::Poll;

/// How long a caller waits for an order to take effect.
const ORDER_TIMEOUT: Duration = Duration::from_secs(20);

impl Control {
    /// The drain is Slurm's own, so it is the same as one made with `scontrol`.
    pub async fn drain_node(
        &self,
        caller: &Caller,
        cluster: &ClusterName,
        name: &str,
        reason: &str,
    ) -> Result<()> {
        let records = self.records(cluster).await?;
        if !matches!(group_of(&records, name)?, Group::Nodeset(_)) {
            return Err(Kind::Precondition.because("only compute nodes can be drained"));
        }
        // A reason that began like Muster's own would be taken for one.
        let reason = match reason.starts_with(OWN_REASON) {
            true => format!("{}: {reason}", caller.user),
            false => reason.into(),
        };
        let event = NewEvent::by(&caller.actor(), "drain_node", name, &reason);
        let order = |state: &mut ClusterState| {
            state.ordered_drains.insert(name.into(), reason.clone());
            state.node_orders.insert(name.into(), NodeOrder::Drain { reason });
        };
        self.order(&records.row, &[], vec![event], order).await?;
        self.await_order(&records.row.uid, name).await
    }

    /// Ends a drain, and also the back-off of a node that keeps failing.
    pub async fn resume_node(
        &self,
        caller: &Caller,
        cluster: &ClusterName,
        name: &str,
    ) -> Result<()> {
        let records = self.records(cluster).await?;
        let (group, node) = (group_of(&records, name)?, records.node_named(name));
        let event = NewEvent::by(&caller.actor(), "resume_node", name, "");
        if node.is_some_and(|node| node.retired) {
            if !records.state.avoided_hardware.contains_key(&group) {
                return Err(Kind::Precondition
                    .because("the node is being replaced, which cannot be taken back"));
            }
            let allow = |state: &mut ClusterState| drop(state.avoided_hardware.remove(&group));
            return self.order(&records.row, &[], vec![event], allow).await.map(drop);
        }
        let order = |state: &mut ClusterState| {
            state.failures.retain(|subject, _| subject != name && *subject != group.to_string());
            state.avoided_hardware.remove(&group);
            let failing = node.filter(|node| state.failed_checks.contains_key(&node.id));
            state.suspects.extend(failing.map(|node| (node.id.clone(), crate::clock::now())));
            if matches!(group, Group::Nodeset(_)) {
                state.ordered_drains.remove(name);
                state.node_orders.insert(name.into(), NodeOrder::Resume);
            }
        };
        self.order(&records.row, &[], vec![event], order).await?;
        self.await_order(&records.row.uid, name).await
    }

    /// The node gets a successor, and goes when it is idle. With `now`, it is declared dead
    /// instead, and is stopped with whatever runs on it.
    pub async fn replace_node(
        &self,
        caller: &Caller,
        cluster: &ClusterName,
        name: &str,
        now: bool,
    ) -> Result<()> {
        let records = self.records(cluster).await?;
        let node = records.node_named(name).ok_or_else(|| no_node(name, &records))?;
        if !records.row.kept || !node.phase.has_served() {
            return Err(
                Kind::Precondition.because("an operation is still making or removing the node")
            );
        }
        if let Some(reason) =
            records.row.degraded.as_ref().filter(|_| node.role != NodeRole::Controller)
        {
            let why = format!("the cluster is degraded, and needs an update first: {reason}");
            return Err(Kind::Precondition.because(why));
        }
        let why = if now { "at once" } else { "when it is idle" };
        let hardware = self.hardware_of(node).await?;
        self.retire(caller, &records.row, std::slice::from_ref(node), why, now, hardware).await?;
        let poll = Poll::up_to(ORDER_TIMEOUT);
        while now && nodes::exists(self.store.read(), &node.id).await? && poll.again().await {}
        Ok(())
    }

    /// Disables the host, and has each of its nodes replaced. The caller checks who is asking.
    pub async fn drain_host(&self, caller: &Caller, host: &str) -> Result<()> {
        self.ports().placement.set_enabled(host, false).await?;
        let mut by_cluster: BTreeMap<String, Vec<Node>> = BTreeMap::new();
        let all = nodes::all(self.store.read()).await?;
        for node in all.into_iter().filter(|node| node.host == host && !node.retired) {
            by_cluster.entry(node.cluster.clone()).or_default().push(node);
        }
        for (uid, nodes) in by_cluster {
            let cluster = clusters::get(self.store.read(), &uid).await?;
            self.retire(
                caller,
                &cluster,
                &nodes,
                &format!("host {host} is being drained"),
                false,
                None,
            )
            .await?;
        }
        Ok(())
    }

    /// Kubernetes chooses a pod's devices itself, so there any of the host's may be the node's.
    async fn hardware_of(&self, node: &Node) -> Result<Option<Hardware>> {
        let is_remote = self.ports().provider.capabilities.is_remote;
        let look = |scheduler: &mut Scheduler| {
            let (board, host) = (&scheduler.board, node.host.clone());
            let claimed = &board.holds.get(&node.id).filter(|_| !node.dynamic)?.claim.devices;
            let devices = match is_remote && !claimed.is_empty() {
                true => board.map.hosts[board.map.find(&host)?].device_ids.to_vec(),
                false => claimed.iter().map(|device| device.id.clone()).collect(),
            };
            Some(Hardware { host, devices })
        };
        self.ports().placement.read(look).await
    }

    async fn retire(
        &self,
        caller: &Caller,
        cluster: &clusters::Model,
        nodes: &[Node],
        why: &str,
        now: bool,
        avoided_hardware: Option<Hardware>,
    ) -> Result<()> {
        let event = |node: &Node| NewEvent::by(&caller.actor(), "retire_node", &node.name, why);
        let order = |state: &mut ClusterState| {
            state.failures.retain(|subject, _| !nodes.iter().any(|node| node.name == *subject));
            if let Some((node, hardware)) = nodes.first().zip(avoided_hardware) {
                state.avoided_hardware.entry(Group::of(node)).or_default().insert(hardware);
            }
            state.declared_dead.extend(nodes.iter().filter(|_| now).map(|node| node.id.clone()));
        };
        self.order(cluster, nodes, nodes.iter().map(event).collect(), order).await
    }

    /// Stores an order with its events, and marks the `retiring` nodes for replacement.
    pub(super) async fn order(
        &self,
        cluster: &clusters::Model,
        retiring: &[Node],
        events: Vec<NewEvent>,
        order: impl FnOnce(&mut ClusterState),
    ) -> Result<()> {
        let (uid, tx) = (&cluster.uid, self.store.begin_for(&cluster.uid).await?);
        store_wish(&tx, uid, order).await?;
        if !retiring.is_empty() {
            nodes::retire(&tx, &Vec::from_iter(retiring.iter().map(|node| node.id.as_str())))
                .await?;
            clusters::set_unsettled(&tx, uid, true).await?;
        }
        NewEvent::store_all(&events, &tx, &cluster.cluster_name()).await;
        tx.commit().await?;
        self.reconcilers.wake(uid).await;
        Ok(())
    }

    async fn await_order(&self, uid: &str, node: &str) -> Result<()> {
        let poll = Poll::up_to(ORDER_TIMEOUT);
        while ClusterState::decode(&clusters::desired(self.store.read(), uid).await?)?
            .node_orders
            .contains_key(node)
        {
            if !poll.again().await {
                let why = "the order is stored, and takes effect as soon as Slurm has the node\n\
                           hint: `muster cluster health` says what is in the way";
                return Err(Kind::Unavailable.because(why));
            }
        }
        Ok(())
    }

    /// Cancels the jobs that an operation is waiting for, and returns their ids.
    pub(super) async fn end_awaited_jobs(&self, operation: &str) -> Result<Vec<String>> {
        let not_waiting = || Kind::Precondition.because("the operation is not waiting for any job");
        let operation = self.engine.get(operation).await?;
        if operation.is_done() {
            return Err(not_waiting());
        }
        let status =
            self.reconcilers.handle(&operation.record.cluster).status().ok_or_else(not_waiting)?;
        let ids = awaited_jobs(&operation, &status);
        if ids.is_empty() {
            return Err(not_waiting());
        }
        self.ports()
            .slurm(&status.records)?
            .change(&SlurmChange::CancelJobs(ids.clone()))
            .await
            .map(|()| ids)
    }
}

/// A dynamic node that is asleep, and a lost node that awaits its successor, have no record.
fn group_of(records: &Records, name: &str) -> Result<Group> {
    let asleep = || Some(Group::Nodeset(records.dynamic_slots.get(name)?.0.clone()));
    let lost = || Some(records.state.vacancies.get(name)?.group.clone());
    let group = records.node_named(name).map(Group::of).or_else(asleep).or_else(lost);
    group.ok_or_else(|| no_node(name, records))
}
