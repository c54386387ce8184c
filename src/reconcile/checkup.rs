//! Observing a cluster once, on any replica, for its health and its drift.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::action::Needs;
use super::drift;
use super::health::{OUT_OF_DATE, judge};
use super::inspect::{Findings, inspect};
use super::observe::{SURVEY_TIMEOUT, survey, survey_fleet};
use super::observed::Observed;
use super::phase::ClusterPhase;
use super::ports::Ports;
use super::records::Records;
use super::render::Rendering;
use crate::clock;
use crate::error::{Kind, Result};
use crate::pb::muster::ClusterHealth;
use crate::store::clusters;
use crate::store::nodes::NodeRole;

/// How long a reconciler is given to finish a change of its own, which would look like drift.
const CONFIRM_AFTER: Duration = Duration::from_millis(500);
/// The states by which compute nodes are counted.
pub const NODE_STATES: [&str; 7] =
    ["idle", "busy", "drained", "down", "asleep", "starting", "unknown"];

/// What one look at a cluster found.
pub struct Checkup {
    pub health: ClusterHealth,
    /// Why the health's drift may be incomplete, if it may.
    pub drift_error: Option<&'static str>,
    /// The number of compute nodes in each of [`NODE_STATES`].
    pub nodes: BTreeMap<String, i64>,
    records: Records,
    observed: Observed,
    findings: Findings,
}

impl Checkup {
    /// Drift, and files that are out of date, count only if a second look finds them too.
    pub async fn of(ports: &Ports, records: Records) -> Result<Self> {
        let first = Self::once(ports, records).await?;
        let is_behind = first.health.problems.iter().any(|it| it.description == OUT_OF_DATE);
        if first.health.drift.is_empty() && !is_behind {
            return Ok(first);
        }
        sleep(CONFIRM_AFTER).await;
        let db = ports.store.read();
        let records = Records::load(db, clusters::get(db, &first.records.row.uid).await?).await?;
        let mut second = Self::once(ports, records).await?;
        second.health.drift.retain(|drift| first.health.drift.contains(drift));
        Ok(second)
    }

    async fn once(ports: &Ports, records: Records) -> Result<Self> {
        let rendering = render(ports, &records).await?.into();
        let fleet = survey_fleet(ports, &records).await?;
        let is_short = fleet.dynamic_room.values().any(|room| !room.refusal.is_empty());
        let needs = if is_short { Needs::LOAD } else { Needs::STATES };
        let surveyed = survey(ports, &records, &Vec::from_iter(&records.nodes), needs).await;
        let observed = Observed { fleet, rendering, ..surveyed };
        let findings = match records.phase.is_in_service() {
            true => inspect(ports, &records, &observed).await,
            false => Findings::default(),
        };
        let mut health = judge(&records, &observed, &findings, clock::now());
        let drift_error = if records.phase != ClusterPhase::Ready || records.needs_restart() {
            Some("the cluster is in the middle of a change")
        } else {
            health.drift = drift::find(&records, &observed, &findings);
            findings.slurm.is_none().then_some("Slurm's controller does not answer")
        };
        let nodes = count_nodes(&records, &observed);
        Ok(Self { health, drift_error, nodes, records, observed, findings })
    }

    /// The records that the cluster was compared with.
    pub fn records(&self) -> &Records {
        &self.records
    }

    /// Stores the partition settings that operators have changed, so that a crash keeps them.
    /// Returns whether they differ from those that were stored.
    pub async fn keep_operators_settings(&self, ports: &Ports) -> Result<bool> {
        let Some(slurm) = self.findings.slurm.as_ref().filter(|_| self.drift_error.is_none())
        else {
            return Ok(false);
        };
        drift::keep_operators_settings(
            ports,
            &self.records,
            &self.observed.rendering,
            &slurm.settings,
        )
        .await
    }
}

/// Like [`Checkup::keep_operators_settings`], for a step that is about to restart slurmctld.
pub async fn keep_operators_settings(ports: &Ports, records: &Records) -> Result<()> {
    let shown = timeout(SURVEY_TIMEOUT, ports.slurm(records)?.settings()).await;
    let shown = shown.map_err(|_| Kind::Unavailable.because("Slurm does not answer"))??;
    drift::keep_operators_settings(ports, records, &render(ports, records).await?, &shown)
        .await
        .map(drop)
}

/// Of the nodes' addresses, Slurm's files depend only on whether they are IPv6, as pods' may be.
async fn render(ports: &Ports, records: &Records) -> Result<Rendering> {
    let provider = &ports.provider;
    let addresses = match provider.capabilities.is_remote {
        true => provider.networks.reserve_addresses(&records.row.uid, Vec::new()).await?,
        false => Default::default(),
    };
    Ok(Rendering::new(records, records.secrets()?, addresses, None, provider.capabilities))
}

fn count_nodes(records: &Records, observed: &Observed) -> BTreeMap<String, i64> {
    let computing = records.nodes.iter().filter(|node| node.role == NodeRole::Compute);
    let asleep = records.dynamic_slots.keys().filter(|name| records.node_named(name).is_none());
    let is_offered = |name: &&String| {
        let (nodeset, slot) = &records.dynamic_slots[*name];
        records.state.offers.get(nodeset).is_some_and(|offer| offer.slots.contains(slot))
    };
    let mut counts = BTreeMap::from(NODE_STATES.map(|state| (state.to_owned(), 0)));
    counts.insert("asleep".into(), asleep.filter(is_offered).count() as i64);
    for node in computing {
        let seen = observed.slurm.view.as_ref().map(|view| view.states.nodes.get(&node.name));
        let state = match seen {
            _ if !node.phase.has_served() => "starting",
            _ if !node.phase.is_open() => "down",
            None | Some(None) => "unknown",
            Some(Some(state)) if state.is_drained() => "drained",
            Some(Some(state)) if state.is_refused() || !state.is_registered() => "down",
            Some(Some(state)) if state.has_jobs() => "busy",
            Some(Some(_)) => "idle",
        };
        *counts.entry(state.into()).or_default() += 1;
    }
    counts
}
