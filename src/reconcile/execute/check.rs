//! The probe that every node passes on its way into service, and the trial of new prologs and epilogs.

use std::time::Duration;

use futures::future::try_join_all;

use super::context::Context;
use crate::cluster::validate::HEALTH_PARTITION;
use crate::error::{Kind, Result};
use crate::pb::agent::{ApplyRequest, Command, File};
use crate::provider::Enforcement;
use crate::reconcile::state::HookTrial;
use crate::slurm::{self, SlurmChange};
use crate::store::nodes::{Model as Node, NodeRole};
use crate::words::last_lines;

/// This is long enough for prologs and epilogs that do real work.
const JOB_LIMIT: Duration = Duration::from_secs(300);

/// Takes the number of real GPUs to expect, and mount points. Prints `HOSTNAME ok`, or what is wrong.
const PROBE: &str = r#"read -r name </proc/sys/kernel/hostname
if [ "$1" -gt 0 ]; then
    real=0
    for gpu in /dev/muster/gpu*; do [ "$gpu" -ef /dev/null ] || real=$((real + 1)); done
    if command -v nvidia-smi >/dev/null; then real=$(nvidia-smi -L | grep -c ^GPU); fi
    [ "$real" -ge "$1" ] || { echo "$name GPUs: its machine type declares $1, and it has $real"; exit; }
fi
shift
for path; do mountpoint -q -- "$path" || { printf '%s nothing is mounted at `%s`\n' "$name" "$path"; exit; }; done
echo "$name ok""#;

const TRIAL: &str = "/var/lib/muster/trial";
/// Runs the script `$1` with the variables that Slurm gives a `$2`. Outside a job, the job id is 0.
const RUN_HOOK: &str = r#"export SLURM_SCRIPT_CONTEXT=$2_slurmd SLURM_JOB_ID=${SLURM_JOB_ID:-0} SLURMD_NODENAME=$(hostname)
export SLURM_JOBID=$SLURM_JOB_ID SLURM_JOB_UID=$(id -u) SLURM_UID=$(id -u) SLURM_JOB_GID=$(id -g) SLURM_JOB_USER=$(id -un)
exec "$1" 2>&1"#;

pub async fn check(
    cx: &Context,
    by_job: &[Node],
    directly: &[Node],
    cancels_old_job: bool,
) -> Result<()> {
    let check_directly = async |node: &Node| {
        probe_directly(cx, node).await.map_err(node.in_errors())?;
        if node.role == NodeRole::Login {
            cx.ports
                .slurm_on(&cx.records, node)?
                .test_submission()
                .await
                .map_err(node.in_errors())?;
        }
        Ok(())
    };
    let direct_checks = try_join_all(Vec::from_iter(directly.iter().map(check_directly)));
    tokio::try_join!(run_job(cx, by_job, cancels_old_job), direct_checks).map(drop)
}

pub async fn probe_directly(cx: &Context, node: &Node) -> Result<()> {
    let outcome = cx.agent(node)?.run(Command::new(probe(cx, node)?), JOB_LIMIT).await?;
    match complaint(&outcome.stdout_text(), node) {
        Some(why) => {
            Err(Kind::Precondition.because(why + &last_lines("it said", &outcome.stderr_text())))
        }
        None => Ok(()),
    }
}

/// The GPUs that a node should really have.
fn real_gpus(cx: &Context, node: &Node) -> Result<u32> {
    let is_on_paper = cx.ports.provider.capabilities.enforcement == Enforcement::OnPaper;
    Ok(if is_on_paper { 0 } else { cx.template(node)?.machine.gpu_count() })
}

fn probe(cx: &Context, node: &Node) -> Result<Vec<String>> {
    let start =
        ["/bin/sh", "-c", PROBE, "probe", &real_gpus(cx, node)?.to_string()].map(String::from);
    Ok(start.into_iter().chain(cx.template(node)?.mount_points()).collect())
}

/// What a node reported, if that was anything but health.
fn complaint(output: &str, node: &Node) -> Option<String> {
    let report = output.lines().find_map(|line| line.strip_prefix(&node.name)?.strip_prefix(' '));
    Some(report.unwrap_or("the health check did not run"))
        .filter(|it| *it != "ok")
        .map(String::from)
}

/// Runs the probe in one job, on nodes of one template.
async fn run_job(cx: &Context, nodes: &[Node], cancels_old_job: bool) -> Result<()> {
    let Some(first) = nodes.first() else { return Ok(()) };
    let (slurm, names) = (cx.slurm()?, Vec::from_iter(nodes.iter().map(|node| node.name.clone())));
    if cancels_old_job {
        // A job whose `srun` died with the controller would keep its nodes for ever.
        let (partition, nodes) = (HEALTH_PARTITION.into(), names.clone());
        slurm.change(&SlurmChange::CancelJobsIn { partition, nodes }).await?;
    }
    // A job sees only the GPUs that it asks for.
    let gpus = Some(real_gpus(cx, first)?)
        .filter(|gpus| *gpus > 0)
        .map(|gpus| format!("--gres=gpu:{gpus}"));
    let task = gpus.into_iter().chain(probe(cx, first)?).collect();
    let outcome = slurm.run_on_each(&names, task, JOB_LIMIT).await?;
    let output = outcome.stdout_text();
    let mut suspects =
        Vec::from_iter(nodes.iter().filter_map(|node| Some((node, complaint(&output, node)?))));
    if suspects.is_empty() && outcome.succeeded() {
        return Ok(());
    }
    // One bad node can stop the whole job, and Slurm will have drained that one.
    let states = slurm.overview().await?.nodes;
    suspects.sort_by_key(|(node, _)| !states.get(&node.name).is_some_and(|it| it.is_refused()));
    let (node, why) =
        suspects.into_iter().next().unwrap_or((first, "the health job failed".into()));
    let (kind, ending) = match outcome.timed_out {
        true => (Kind::Deadline, format!("srun timed out after {JOB_LIMIT:?}")),
        false if slurm::is_transient(&outcome) => (Kind::Unavailable, "srun lost slurmctld".into()),
        false => (Kind::Precondition, format!("srun exited with code {}", outcome.exit_code)),
    };
    let said = last_lines("it said", &outcome.stderr_text());
    Err(cx.blame(node, kind.because(format!("{why}; {ending}{said}"))).await)
}

/// Runs each script in a job if the node is idle, and otherwise directly.
pub async fn try_hooks(cx: &Context, node: &Node, trial: &HookTrial) -> Result<()> {
    let (agent, slurm) = (cx.agent(node)?, cx.slurm()?);
    for (hook, scripts) in [("prolog", &trial.prologs), ("epilog", &trial.epilogs)] {
        for (index, script) in scripts.iter().enumerate() {
            let files = vec![File::text(TRIAL, 0o700, script.text())];
            agent.apply(ApplyRequest { files, ..ApplyRequest::default() }).await?;
            let words =
                ["/bin/sh", "-c", RUN_HOOK, "trial", TRIAL, hook].map(String::from).to_vec();
            let at_once = [vec!["--immediate=1".into()], words.clone()].concat();
            let mut outcome =
                slurm.run_on_each(std::slice::from_ref(&node.name), at_once, JOB_LIMIT).await?;
            if outcome.stderr_text().contains("Unable to allocate resources") {
                outcome = agent.run(Command::new(words), JOB_LIMIT).await?;
            }
            if !outcome.succeeded() {
                let (code, said) =
                    (outcome.exit_code, last_lines("its output ends", &outcome.stdout_text()));
                let why = format!(
                    "{hook}_bash_scripts[{index}] exited with code {code} in a trial{said}"
                );
                // A node that has died meanwhile is no fault of the script's.
                return agent.status().await.and(Err(Kind::Precondition.because(why)));
            }
        }
    }
    Ok(())
}
