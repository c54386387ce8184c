//! What a maintenance window would touch.

use std::collections::BTreeMap;

use tokio::time::timeout;

use super::Control;
use crate::error::Result;
use crate::placement::Request;
use crate::reconcile::{Records, SURVEY_TIMEOUT};
use crate::store::clusters;
use crate::store::nodes::{self, Model as Node, NodeRole};
use crate::store::windows::Window;

#[derive(Default)]
pub struct WindowImpact {
    pub nodes: Vec<TouchedNode>,
    pub direct_holds: Vec<String>,
    pub unreachable: Vec<String>,
}

pub struct TouchedNode {
    pub cluster: String,
    pub node: Node,
    pub can_move: bool,
    pub overrunning_jobs: Vec<String>,
}

impl Control {
    pub async fn impact_of(&self, window: &Window) -> Result<WindowImpact> {
        let (db, mut sketch) = (self.store.read(), self.ports().placement.sketch().await?);
        let direct = sketch
            .board
            .holds
            .values()
            .filter(|it| it.is_direct() && window.hosts.contains(&it.host));
        let direct_holds =
            direct.map(|it| format!("projects/{}/holds/{}", it.project, it.id)).collect();
        let mut impact = WindowImpact { direct_holds, ..WindowImpact::default() };
        let mut touched = nodes::all(db).await?;
        touched.retain(|node| window.hosts.contains(&node.host) && !node.phase.is_leaving());
        touched.sort_by_key(|node| (node.role, node.cluster.clone(), node.position()));

        let mut known = BTreeMap::new();
        for node in touched {
            if !known.contains_key(&node.cluster) {
                let records = Records::load(db, clusters::get(db, &node.cluster).await?).await?;
                let jobs =
                    timeout(SURVEY_TIMEOUT, async { self.ports().slurm(&records)?.jobs().await })
                        .await;
                let jobs = jobs.ok().and_then(Result::ok);
                impact.unreachable.extend(jobs.is_none().then(|| records.name.to_string()));
                known.insert(node.cluster.clone(), (records, jobs.unwrap_or_default()));
            }
            let (records, jobs) = &known[&node.cluster];
            let successor =
                records.target_of(&node).filter(|it| !node.dynamic && !it.is_flex_start());
            let request = successor.map(|it| Request {
                avoid_hosts: window.hosts.clone(),
                ..it.request(&records.name, 1)
            });
            let is_late = |end: i64| end > window.start_time;
            let overrunning = jobs.iter().filter(|job| {
                node.role == NodeRole::Compute
                    && job.needs(&node.name)
                    && job.end_time.is_none_or(is_late)
            });
            impact.nodes.push(TouchedNode {
                cluster: records.name.to_string(),
                // Where the quota is used up, the node goes first and its successor takes its share.
                can_move: request.is_some_and(|it| {
                    sketch.schedule(it.clone(), crate::clock::now()).granted().is_ok()
                        || sketch.try_without(it, &[&node.id]).is_ok()
                }),
                overrunning_jobs: overrunning.map(|job| job.id.clone()).collect(),
                node,
            });
        }
        Ok(impact)
    }
}
