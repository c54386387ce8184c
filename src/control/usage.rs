//! The hours for which clusters have held CPUs and GPUs, and for which jobs have used them.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::timeout;

use super::{Caller, Control, Role};
use crate::clock::Time;
use crate::cluster::ClusterName;
use crate::error::Result;
use crate::pb::muster::get_usage_request::Grouping;
use crate::pb::muster::{Usage, usage::Row};
use crate::pb::timestamp;
use crate::reconcile::Records;
use crate::store::{self, clusters, usage};

const MICROSECONDS_IN_HOUR: f64 = 3.6e9;
const READ_WITHIN: Duration = Duration::from_secs(5);
const READ_AT_ONCE: usize = 16;

impl Control {
    /// `project` is `None` for every project that the caller may see.
    pub async fn usage(
        &self,
        caller: &Caller,
        project: Option<&str>,
        [start, end]: [Time; 2],
        grouping: Grouping,
    ) -> Result<Usage> {
        let is_wanted = |name: &ClusterName| {
            project.is_none_or(|project| project == name.project)
                && caller.has(Role::Viewer, &name.project)
        };
        let mut live = clusters::all_names(self.store.read()).await?;
        live.retain(|(_, name)| is_wanted(name));
        let unreachable = self.archive_jobs_of(live.clone()).await;

        // No node may move from the records to the stored spans between the two reads.
        let tx = self.store.read().begin_snapshot().await?;
        let mut totals = usage::totals_between(&tx, start, end).await?;
        for (_, name) in &live {
            if let Some(row) = clusters::find(&tx, name).await? {
                let records = Records::load(&tx, row).await?;
                totals.extend(
                    records
                        .nodes
                        .iter()
                        .map(|node| records.held_span(node).total_between(start, end)),
                );
            }
        }
        drop(tx);

        let viewer = self.with_account(caller).await?.user;
        let mut rows: BTreeMap<[String; 3], Row> = BTreeMap::new();
        for total in totals.into_iter().filter(|total| total.cpu_microseconds > 0.0) {
            let Some(name) = ClusterName::parse(&total.cluster).ok().filter(is_wanted) else {
                continue;
            };
            let is_held = total.owner.is_empty();
            let is_hidden = total.is_private
                && total.owner != viewer
                && !caller.has(Role::Editor, &name.project);
            let key = match grouping {
                Grouping::User if is_held => continue,
                Grouping::User if !is_hidden => [name.project, String::new(), total.owner],
                Grouping::Cluster => [name.project, total.cluster, String::new()],
                _ => [name.project, String::new(), String::new()],
            };
            let row = rows.entry(key).or_default();
            let (cpus, gpus) = match is_held {
                true => (&mut row.held_cpu_hours, &mut row.held_gpu_hours),
                false => (&mut row.used_cpu_hours, &mut row.used_gpu_hours),
            };
            *cpus += total.cpu_microseconds / MICROSECONDS_IN_HOUR;
            *gpus += total.gpu_microseconds / MICROSECONDS_IN_HOUR;
        }
        let [start_time, end_time] = [start, end].map(|time| Some(timestamp(store::time(time))));
        let rows = rows.into_iter().map(|([project, cluster, user], row)| Row {
            project,
            cluster,
            user,
            ..row
        });
        Ok(Usage { start_time, end_time, rows: rows.collect(), unreachable })
    }

    /// Brings the stored usage of these clusters' jobs up to date, and names those that did not answer.
    async fn archive_jobs_of(&self, live: Vec<(String, ClusterName)>) -> Vec<String> {
        let archive = |(uid, name): (String, ClusterName)| async move {
            let row = clusters::get(self.store.read(), &uid).await.ok().filter(|row| row.kept)?;
            let stored =
                timeout(READ_WITHIN, self.queues.archive_now(&self.gateway.to(&row))).await;
            (stored != Ok(Ok(()))).then(|| name.to_string())
        };
        let failures: Vec<_> =
            stream::iter(live).map(archive).buffered(READ_AT_ONCE).collect().await;
        failures.into_iter().flatten().collect()
    }
}
