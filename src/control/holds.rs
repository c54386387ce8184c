//! Direct callers' holds, and squaring the ledger with what the provider has.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Caller, Control, LeaderCommand};
use crate::error::{Kind, Result};
use crate::placement::{Decision, Hold, HoldState, Request, Scheduler};
use crate::provider::ProviderResourceKind;
use crate::store::nodes::{self, NodeRole};

pub struct Finding {
    /// Absent for a node that only the provider knows.
    pub hold: Option<Hold>,
    pub id: String,
    pub problem: &'static str,
    pub released: bool,
}

/// The hold, unless it is gone. It must be a direct caller's.
fn direct<'a>(scheduler: &'a Scheduler, project: &str, id: &str) -> Result<Option<&'a Hold>> {
    match scheduler.board.holds.get(id).filter(|hold| hold.project == project) {
        Some(hold) if !hold.is_direct() => {
            let holder = if hold.cluster.is_empty() {
                "a reservation".into()
            } else {
                format!("a node of `{}`", hold.cluster)
            };
            Err(Kind::Precondition
                .because(format!("hold `{id}` belongs to {holder}, and goes only with that")))
        }
        found => Ok(found),
    }
}

/// The callers of these methods check who is asking.
impl Control {
    /// Returns once any spot nodes that made way have stopped.
    pub async fn schedule(&self, caller: &Caller, request: Request) -> Result<Arc<Decision>> {
        self.store.require_room()?;
        let decision = self.ports().placement.schedule(request, caller.actor()).await?;
        let holds = decision.granted()?;
        if decision.follows_evictions
            && let Err(error) = self
                .ask_leader(LeaderCommand::FinishEvictions {
                    hosts: Some(holds.iter().map(|hold| hold.host.clone()).collect()),
                })
                .await
        {
            // Without a request id, the caller could never learn of them.
            if decision.request.request_id.is_empty() {
                self.ports()
                    .placement
                    .release(holds.iter().map(|hold| hold.id.clone()).collect())
                    .await?;
            }
            return Err(error);
        }
        Ok(decision)
    }

    pub async fn commit_holds(&self, project: String, ids: Vec<String>) -> Result<Vec<Hold>> {
        self.ports().placement.apply(move |ledger| {
            for id in &ids {
                let gone = || Kind::NotFound.because(format!("project `{project}` has no hold `{id}`; it may have expired, or been released or evicted"));
                direct(ledger, &project, id)?.ok_or_else(gone)?;
            }
            ids.iter().for_each(|id| ledger.commit(id, None));
            Ok(ids.iter().map(|id| ledger.board.holds[id].clone()).collect())
        }).await
    }

    pub async fn release_holds(&self, project: String, ids: Vec<String>) -> Result<()> {
        self.ports()
            .placement
            .apply(move |ledger| {
                let mut present = Vec::new();
                for id in &ids {
                    present.extend(direct(ledger, &project, id)?.map(|_| id));
                }
                present.into_iter().for_each(|id| ledger.release(id));
                Ok(())
            })
            .await
    }

    /// A dead compute node is treated as an evicted one: its jobs are requeued, and it is replaced.
    pub async fn clean_up_holds(&self, validate_only: bool) -> Result<Vec<Finding>> {
        // No record changes while the transaction is open, and a node is recorded before it starts.
        let tx = self.store.begin().await?;
        let mut running = HashMap::new();
        for thing in self
            .ports()
            .provider
            .inventory
            .list_resources(Vec::new())
            .await?
            .into_iter()
            .filter(|it| it.kind == ProviderResourceKind::Node)
        {
            running.insert(
                thing.id.clone(),
                self.ports().provider.compute.is_running(&thing.id).await?,
            );
        }
        let nodes: HashMap<_, _> =
            nodes::all(&*tx).await?.into_iter().map(|node| (node.id.clone(), node)).collect();
        let mut ledger = self.ports().placement.open(&tx).await?;

        let mut findings = Vec::new();
        for hold in ledger
            .board
            .holds
            .values()
            .filter(|hold| matches!(hold.state, HoldState::Held | HoldState::Committed))
        {
            let runs = running.get(&hold.id) == Some(&true);
            let (problem, released) = match nodes.get(&hold.id) {
                None if hold.is_direct() && ledger.board.map.find(&hold.host).is_some() => continue,
                None if hold.is_direct() => ("its host is gone", true),
                None => ("its node has no record", !runs),
                Some(node) if runs || !node.phase.is_up() => continue,
                Some(node) => ("its node is dead", node.role == NodeRole::Compute),
            };
            findings.push(Finding {
                hold: Some(hold.clone()),
                id: hold.id.clone(),
                problem,
                released,
            });
        }
        running.retain(|id, _| !nodes.contains_key(id) && !ledger.board.holds.contains_key(id));
        findings.extend(running.into_keys().map(|id| Finding {
            hold: None,
            id,
            problem: "the provider has this node, and nothing is recorded of it",
            released: false,
        }));

        findings
            .iter()
            .filter(|it| it.released && !validate_only)
            .for_each(|it| ledger.evict(&it.id, "it was dead"));
        ledger.save_and_commit(tx).await?;
        self.ask_leader(LeaderCommand::FinishEvictions { hosts: None }).await.map(|_| findings)
    }
}
