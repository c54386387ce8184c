//! Keeping a profile's settings from doing harm: they are checked first, and read back afterwards.

use std::time::Duration;

use super::context::Context;
use crate::cluster::ClusterSpec;
use crate::cluster::profile::Settings;
use crate::error::{Kind, Result};
use crate::pb::agent::Command;
use crate::reconcile::{Records, SURVEY_TIMEOUT, check_settings};
use crate::slurm::require_taken;
use crate::store::nodes::{NodeRole, Phase};
use crate::wait::Poll;

const OUTAGE_TIMEOUT: Duration = Duration::from_secs(600);

/// The settings that name a program, by the kind of node that runs it.
const PROGRAMS: [(NodeRole, &[&str]); 3] = [
    (
        NodeRole::Compute,
        &["HealthCheckProgram", "TaskEpilog", "TaskProlog", "UnkillableStepProgram"],
    ),
    (NodeRole::Controller, &["EpilogSlurmctld", "MailProg", "ResvEpilog", "ResvProlog"]),
    (NodeRole::Login, &["SrunEpilog", "SrunProlog"]),
];

/// Checks the `slurm.conf` that the cluster will have when it is as `spec` says.
pub async fn check(cx: &Context<'_>, spec: &ClusterSpec) -> Result<()> {
    if !spec.profile.has_settings() {
        return Ok(());
    }
    through_outages(cx, |records| async move { check_settings(cx.ports, &records, spec).await })
        .await
}

/// Fails if slurmctld has taken a setting as something else. A setting that the cluster has had all
/// along is left out, since an operator may have changed it with `scontrol`.
pub async fn read_back(cx: &Context<'_>, spec: &ClusterSpec) -> Result<()> {
    let old = cx.cluster.kept.then(|| cx.cluster.cluster_spec()).transpose()?;
    let new_among = |wanted: Settings, before: Option<Settings>| -> Settings {
        let is_new = |(key, value): &(String, String)| {
            before.as_ref().is_none_or(|before| before.get(key) != Some(value))
        };
        wanted.into_iter().filter(is_new).collect()
    };
    let cluster = new_among(
        spec.profile.cluster.clone(),
        old.as_ref().map(|old| old.profile.cluster.clone()),
    );
    let partitions = Vec::from_iter(spec.partitions.keys().map(|id| {
        let old = old.as_ref().filter(|old| old.partitions.contains_key(id));
        (id, new_among(spec.profile.for_partition(id), old.map(|it| it.profile.for_partition(id))))
    }));
    if cluster.is_empty() && partitions.iter().all(|(_, settings)| settings.is_empty()) {
        return Ok(());
    }
    let shown =
        through_outages(cx, |records| async move { cx.ports.slurm(&records)?.settings().await })
            .await?;
    require_taken(&cluster, &shown.cluster)?;
    for (id, wanted) in partitions {
        let Some(shown) = shown.partitions.get(id) else { continue };
        require_taken(&wanted, shown).map_err(|error| error.within(format!("partition `{id}`")))?;
    }
    Ok(())
}

/// Slurm only logs that a program is missing, so each newly named one is looked for on the newest node
/// of its kind. That node has the mounts and the startup script that may bring it.
pub async fn require_programs(cx: &Context<'_>, spec: &ClusterSpec) -> Result<()> {
    if spec.profile.cluster.is_empty() {
        return Ok(());
    }
    let records = cx.records().await?;
    for (role, keys) in PROGRAMS {
        let nodes = records.nodes.iter().filter(|it| it.role == role && it.phase == Phase::Serving);
        let Some(node) = nodes.max_by_key(|node| node.create_time) else { continue };
        for key in keys {
            let old = records.spec.as_ref().and_then(|old| old.profile.setting(key));
            let new = spec.profile.setting(key).filter(|path| Some(*path) != old);
            let Some(path) = new.filter(|path| path.starts_with('/') && !path.contains('*')) else {
                continue;
            };
            let agent = cx.ports.agent(&records, node)?;
            let test = agent.run(Command::new(["test", "-x", path]), SURVEY_TIMEOUT);
            // A node that does not answer is no fault of the setting's.
            if let Ok(Ok(outcome)) = tokio::time::timeout(SURVEY_TIMEOUT, test).await
                && outcome.exit_code == 1
            {
                let why = format!("`{key}={path}` is not an executable file on {}", node.name);
                return Err(Kind::Precondition.because(why));
            }
        }
    }
    Ok(())
}

async fn through_outages<T, F>(cx: &Context<'_>, ask: impl Fn(Records) -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let poll = Poll::up_to(OUTAGE_TIMEOUT);
    loop {
        match ask(cx.records().await?).await {
            Err(error) if error.is_transient() && poll.again().await => {}
            outcome => return outcome,
        }
    }
}
