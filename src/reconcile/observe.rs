//! Gathering facts. A pass itself waits only for placement and for the provider's addresses.
//! Agents and Slurm are asked by watches and actions, whose answers a later pass takes in.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;

use super::action::{Needs, Query, SlurmView};
use super::hosts::hostnames;
use super::load::Load;
use super::observed::{AgentFact, FleetFacts, HostClosure, Observed, Room};
use super::ports::Ports;
use super::records::Records;
use super::render::Rendering;
use super::target::{Group, Target};
use crate::clock;
use crate::error::{Kind, Result};
use crate::placement::{Closure, Request, Scheduler};
use crate::slurm;
use crate::store::events::AUTOMATIC;
use crate::store::nodes::{Model as Node, Phase};

/// How long a caller waits for a node or for Slurm before it reports them as not answering.
pub const SURVEY_TIMEOUT: Duration = Duration::from_secs(2);
/// Each step of an upgrade tries again, until there is an address.
const STABLE_ADDRESS_TIMEOUT: Duration = Duration::from_secs(10);

/// Keeps the facts that follow from the records up to date, and saves work when nothing has changed.
#[derive(Default)]
pub struct Observer {
    records: Option<Arc<Records>>,
    hostnames: Vec<String>,
    /// Where the other nodes find the controller during an upgrade.
    stable_address: Option<IpAddr>,
    questions: Questions,
    ledger_version: Option<u64>,
}

impl Observer {
    pub async fn observe(
        &mut self,
        ports: &Ports,
        records: &Arc<Records>,
        observed: &mut Observed,
    ) -> Result<()> {
        let is_new = !self.records.as_ref().is_some_and(|known| Arc::ptr_eq(known, records));
        if is_new {
            observed.follow(records, clock::now());
            let questions = Questions::of(records);
            if questions != self.questions {
                (self.questions, self.ledger_version) = (questions, None);
            }
        }
        observed.forget_old_failures(records, clock::now());

        let version = ports.placement.version();
        if self.ledger_version != Some(version) {
            let fleet = ports.placement.read(|scheduler| self.questions.answer(scheduler)).await?;
            observed.see_fleet(fleet, clock::now());
            self.ledger_version = Some(version);
        }
        self.render(ports, records, is_new, observed).await?;
        self.records = Some(records.clone());
        Ok(())
    }

    async fn render(
        &mut self,
        ports: &Ports,
        records: &Records,
        is_new: bool,
        observed: &mut Observed,
    ) -> Result<()> {
        // Without this, a pass during a delete would reserve addresses that had just been released.
        let has_nodes = records.nodes.iter().any(|node| !node.phase.is_leaving());
        let (Ok(secrets), true) = (&records.secrets, has_nodes) else { return Ok(()) };
        let is_remote = observed.provider.is_remote;
        if !is_new && !is_remote {
            return Ok(());
        }
        let names = hostnames(records);
        let addresses = match is_remote || names != self.hostnames {
            true => {
                ports.provider.networks.reserve_addresses(&records.row.uid, names.clone()).await?
            }
            false => observed.rendering.addresses.clone(),
        };
        self.hostnames = names;
        if records.state.upgrade.is_none() {
            self.stable_address = None;
        } else if is_new && is_remote && self.stable_address.is_none() {
            self.stable_address = stable_address(ports, records).await;
        }
        if is_new || addresses != observed.rendering.addresses {
            let rendering =
                Rendering::new(records, secrets, addresses, self.stable_address, observed.provider);
            observed.rendering = Arc::new(rendering);
        }
        Ok(())
    }

    pub fn has_seen(&self, ledger_version: u64) -> bool {
        self.ledger_version == Some(ledger_version)
    }

    /// Whether a change in the ledger could change the next decision.
    pub fn depends_on_ledger(&self, observed: &Observed) -> bool {
        let Questions { room, dynamic_room, .. } = &self.questions;
        !room.is_empty() || !dynamic_room.is_empty() || !observed.fleet.evicting_hosts.is_empty()
    }
}

/// A Slurm command looks the controller up only once. To outwait an upgrade, it needs an address
/// that passes to the new controller. Without one the upgrade still works, and such commands fail.
async fn stable_address(ports: &Ports, records: &Records) -> Option<IpAddr> {
    let (cluster, controller) = (&records.row.uid, records.name.controller());
    let daemons = [slurm::CONTROLLER_PORT, slurm::accounting::PORT];
    let asked = ports.provider.networks.stable_address(cluster, &controller, &daemons);
    let late = |_| Err(Kind::Deadline.because("the provider does not answer"));
    let answer = timeout(STABLE_ADDRESS_TIMEOUT, asked).await.unwrap_or_else(late);
    answer
        .inspect_err(|error| tracing::warn!(%error, "the controller has no stable address"))
        .ok()?
}

/// What placement is asked about a cluster.
#[derive(Default, PartialEq)]
struct Questions {
    cluster: String,
    hosts: BTreeSet<String>,
    /// The hosts of the nodes whose health checks fail.
    failing_hosts: BTreeSet<String>,
    /// The controller's host, and the request by which it would leave if that were closed.
    controller: Option<(String, Request)>,
    /// The nodes that each group lacks, and the ids of those that they would replace.
    room: BTreeMap<Group, (Request, Vec<String>)>,
    dynamic_room: BTreeMap<String, Request>,
}

impl Questions {
    fn of(records: &Records) -> Self {
        let (name, nodes) = (&records.name, &records.nodes);
        let lacking = records.targets.values().filter_map(|target| {
            let members = target.group.members(nodes);
            let missing = Some(target.missing(&members)).filter(|missing| *missing > 0)?;
            let outdated = target.outdated(&members).into_iter().map(|node| node.id.clone());
            Some((target.group.clone(), (target.request(name, missing), outdated.collect())))
        });
        let sleeping = records.state.offers.iter().filter_map(|(id, offer)| {
            let is_asleep =
                |slot: &&u32| records.node_named(&name.compute_node(id, **slot)).is_none();
            let asleep = Some(offer.slots.iter().filter(is_asleep).count()).filter(|it| *it > 0)?;
            let target = Target::empty(Group::Nodeset(id.clone()), offer.template.clone());
            Some((id.clone(), target.request(name, asleep)))
        });
        let controller = records.controller().zip(records.targets.get(&Group::Controller));
        Self {
            cluster: name.to_string(),
            hosts: nodes.iter().map(|node| node.host.clone()).collect(),
            failing_hosts: (nodes
                .iter()
                .filter(|node| records.state.failed_checks.contains_key(&node.id)))
            .map(|node| node.host.clone())
            .collect(),
            controller: controller
                .map(|(node, target)| (node.host.clone(), target.request(name, 1))),
            room: lacking.collect(),
            dynamic_room: sleeping.collect(),
        }
    }

    fn restrictions(&self, scheduler: &Scheduler) -> FleetFacts {
        let (board, restrictions) = (&scheduler.board, &scheduler.restrictions);
        let hosts = restrictions.fences.iter().filter_map(|fence| board.map.find(&fence.host));
        let holds =
            hosts.flat_map(|host| board.holds_on(host)).filter(|hold| hold.cluster == self.cluster);
        let fenced = holds.filter_map(|hold| {
            let fence = restrictions.fence_of(hold)?;
            // A check's reason quotes a node that may belong to another project.
            let is_foreign = fence.actor == AUTOMATIC && !fence.reason.ends_with(&self.cluster);
            let reason = if is_foreign { "a health check failed" } else { &fence.reason };
            Some((hold.id.clone(), format!("{} is fenced: {reason}", fence.subject())))
        });
        let windows = restrictions.windows.iter().filter(|it| !it.hosts.is_disjoint(&self.hosts));
        let fenceable = |is_whole| {
            let hosts = self
                .failing_hosts
                .iter()
                .filter(|it| scheduler.may_fence_automatically(it, is_whole));
            hosts.cloned().collect()
        };
        FleetFacts {
            fenced: fenced.collect(),
            windows: windows.cloned().collect(),
            failure_limit: scheduler.settings().failure_limit,
            fenceable_hosts: fenceable(true),
            hosts_with_fenceable_devices: fenceable(false),
            ..FleetFacts::default()
        }
    }

    fn answer(&self, scheduler: &mut Scheduler) -> FleetFacts {
        let mut facts = self.restrictions(scheduler);
        let board = &scheduler.board;
        for host in &self.hosts {
            let closure = match board.map.find(host) {
                _ if board.map.closure(host) == Some(Closure::Cordoned) => HostClosure::Cordoned,
                Some(at) if !board.room(at).disabled => continue,
                Some(_) => HostClosure::Unusable,
                None => HostClosure::Gone,
            };
            facts.closed_hosts.insert(host.clone(), closure);
        }
        for hold in board.evicted.iter().map(|id| &board.holds[id]) {
            facts.evicting_hosts.extend(self.hosts.get(&hold.host).cloned());
            if hold.cluster == self.cluster {
                facts.evicted.insert(hold.id.clone(), hold.reason.clone());
            }
        }
        if let Some((host, request)) = &self.controller
            && facts.closed_hosts.contains_key(host)
        {
            facts.room.insert(Group::Controller, room_for(scheduler, request));
        }
        for (group, (request, outdated)) in &self.room {
            let mut room = room_for(scheduler, request);
            if room.fitting < request.count {
                let outdated = Vec::from_iter(outdated.iter().map(String::as_str));
                room.fits_without_outdated = !outdated.is_empty()
                    && scheduler.clone().try_without(request.clone(), &outdated).is_ok();
                room.fits_alone = request.terms == crate::placement::Terms::Patient
                    && scheduler.clone().try_alone(request.clone()).is_ok();
            }
            facts.room.insert(group.clone(), room);
        }
        for (id, request) in &self.dynamic_room {
            facts.dynamic_room.insert(id.clone(), room_for(scheduler, request));
        }
        facts
    }
}

fn room_for(scheduler: &mut Scheduler, request: &Request) -> Room {
    let forecast = scheduler.forecast(request, 0, false);
    let (fitting, refusal) = (forecast.hosts.len(), forecast.refusal);
    let fits = fitting == request.count;
    Room { fitting, refusal, fits_without_outdated: fits, fits_alone: fits }
}

/// Reads states, then sessions, then jobs. Whatever ends during the read and leads to other work,
/// such as a session that has submitted a job, is thus seen in one form or the other.
pub async fn read_slurm(ports: &Ports, records: &Records, query: &Query) -> Result<SlurmView> {
    let (slurm, needs, begin_time) = (ports.slurm(records)?, query.needs, clock::now());
    let mut view =
        SlurmView { begin_time, needs, states: slurm.overview().await?, ..Default::default() };
    if needs.load {
        let is_idle = async |node: &Node| {
            let was_in_use = ports.sessions.is_in_use(node);
            let status = timeout(SURVEY_TIMEOUT, ports.agent(records, node).ok()?.status()).await;
            (!was_in_use && status.ok()?.ok()?.sessions == 0).then(|| node.name.clone())
        };
        let idle = join_all(Vec::from_iter(query.logins.iter().map(is_idle))).await;
        view.load = Load::new(slurm.jobs().await?, idle.into_iter().flatten().collect());
        let closed = query.logins.iter().filter(|node| node.phase == Phase::Draining);
        view.closed_logins = closed.map(|node| node.id.clone()).collect();
    }
    let waking = records.nodes.iter().filter(|node| node.dynamic && node.phase == Phase::Placed);
    let waking = Vec::from_iter(waking.map(|node| node.name.clone()));
    if needs.slurmd_starts && !waking.is_empty() {
        view.slurmd_starts = slurm.slurmd_starts_of_sleepers(&waking).await?;
    }
    if needs.reservations {
        view.reservations = slurm.reservations().await?;
    }
    Ok(view)
}

/// Reads Slurm once, for a caller on any replica.
pub async fn read_slurm_now(ports: &Ports, records: &Records, needs: Needs) -> Result<SlurmView> {
    let logins = records.nodes.iter().filter(|node| Group::Login.holds(node) && node.phase.is_up());
    read_slurm(ports, records, &Query { needs, logins: logins.cloned().collect() }).await
}

/// Observes a cluster once, for a caller on any replica. Only `nodes` are asked whether they answer,
/// and whatever has not answered in time stays unknown.
pub async fn survey(ports: &Ports, records: &Records, nodes: &[&Node], needs: Needs) -> Observed {
    let mut observed = Observed::new(ports.provider.capabilities, clock::back_off_unit());
    observed.follow(records, clock::now());
    let ask = async |node: &&Node| {
        let status = timeout(SURVEY_TIMEOUT, ports.agent(records, node).ok()?.status()).await;
        Some(AgentFact::Answers { status: status.ok()?.ok()?, log: String::new() })
    };
    let read = async {
        // Counting sessions may itself take the whole timeout.
        let limit = SURVEY_TIMEOUT * if needs.load { 3 } else { 1 };
        timeout(limit, read_slurm_now(ports, records, needs)).await.ok()?.ok()
    };
    let (view, answers) = tokio::join!(read, join_all(Vec::from_iter(nodes.iter().map(ask))));
    for (node, answer) in nodes.iter().zip(answers) {
        observed.edit(node, |facts| facts.agent = answer.unwrap_or(AgentFact::Silent));
    }
    observed.slurm.view = view;
    observed
}

/// Asks placement about the cluster once, for a caller on any replica.
pub async fn survey_fleet(ports: &Ports, records: &Records) -> Result<FleetFacts> {
    let questions = Questions::of(records);
    ports.placement.read(|scheduler| questions.answer(scheduler)).await
}
