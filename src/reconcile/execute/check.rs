//! The probe that every node passes on its way into service.

use futures::future::try_join_all;

use super::context::Context;
use super::own_job::{self, JOB_LIMIT, OwnJob};
use crate::cluster::validate::HEALTH_PARTITION;
use crate::error::{Kind, Result};
use crate::pb::agent::Command;
use crate::provider::Enforcement;
use crate::reconcile::action::Outcome;
use crate::reconcile::inspect::try_as_user;
use crate::slurm::{self, SlurmChange};
use crate::store::nodes::{Model as Node, NodeRole, Phase};
use crate::wait::ProgressReporter;
use crate::words::last_lines;

/// Takes the number of real GPUs to expect, whether NVIDIA's driver must be usable, and mount points.
/// Prints `HOSTNAME ok`, or what is wrong.
const PROBE: &str = r#"read -r name </proc/sys/kernel/hostname
if [ "$1" -gt 0 ]; then
    real=0
    for gpu in /dev/muster/gpu*; do [ "$gpu" -ef /dev/null ] || real=$((real + 1)); done
    [ ! -r /run/muster/environment ] || while IFS= read -r line; do
        case $line in PATH=*) PATH=$PATH:${line#*=} ;; LD_LIBRARY_PATH=*) export "$line" ;; esac
    done </run/muster/environment
    if command -v nvidia-smi >/dev/null; then
        real=$(nvidia-smi -L | grep -c ^GPU)
    elif $2 && [ -e /dev/nvidiactl ]; then
        echo "$name it has GPUs but no nvidia-smi, so jobs would not find their driver; add the driver's folders to the image's PATH and LD_LIBRARY_PATH"
        exit
    fi
    [ "$real" -ge "$1" ] || { echo "$name GPUs: its machine type declares $1, and it has $real"; exit; }
fi
shift 2
for path; do mountpoint -q -- "$path" || { printf '%s nothing is mounted at `%s`\n' "$name" "$path"; exit; }; done
echo "$name ok""#;

pub async fn check(
    cx: &Context,
    by_job: &[Node],
    directly: &[Node],
    cancels_old_job: bool,
    report: ProgressReporter<'_>,
) -> Result<Outcome> {
    let job = run_job(cx, by_job, cancels_old_job, report);
    let (why_no_job, ()) = tokio::try_join!(job, check_directly(cx, directly))?;
    if why_no_job.is_some() {
        check_directly(cx, by_job).await?;
    }
    Ok(Outcome::Checked { why_no_job })
}

async fn check_directly(cx: &Context, nodes: &[Node]) -> Result<()> {
    let check = async |node: &Node| {
        probe_directly(cx, node).await?;
        if node.role != NodeRole::Login {
            return Ok(());
        }
        cx.ports.slurm_on(&cx.records, node)?.test_submission().await?;
        // An old node's fault must not stop the update that would replace it.
        if node.phase == Phase::Joined {
            require_no_worse_for_users(cx, node).await
        } else {
            Ok(())
        }
    };
    let check = async |node: &Node| check(node).await.map_err(node.in_errors());
    try_join_all(Vec::from_iter(nodes.iter().map(check))).await.map(drop)
}

/// Fails if users could not work on a new login node, unless they cannot on the old ones either.
async fn require_no_worse_for_users(cx: &Context, node: &Node) -> Result<()> {
    let Err(error) = try_as_user(&*cx.agent(node)?).await else { return Ok(()) };
    let is_old = |it: &&Node| it.role == NodeRole::Login && it.phase.is_open();
    match cx.records.nodes.iter().find(is_old).filter(|_| error.kind == Kind::Precondition) {
        Some(old) if try_as_user(&*cx.agent(old)?).await.is_err_and(|it| it == error) => Ok(()),
        _ => Err(error),
    }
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
    let needs_driver = (!cx.records.state.slurm.profile.has_first_defaults()).to_string();
    let start = ["/bin/sh", "-c", PROBE, "probe", &real_gpus(cx, node)?.to_string(), &needs_driver]
        .map(String::from);
    Ok(start.into_iter().chain(cx.template(node)?.mount_points()).collect())
}

/// What a node reported, if that was anything but health.
fn complaint(output: &str, node: &Node) -> Option<String> {
    let report = output.lines().find_map(|line| line.strip_prefix(&node.name)?.strip_prefix(' '));
    Some(report.unwrap_or("the health check did not run"))
        .filter(|it| *it != "ok")
        .map(String::from)
}

/// Runs the probe in one job, on nodes of one template. If a policy holds the job back, says which.
async fn run_job(
    cx: &Context,
    nodes: &[Node],
    cancels_old_job: bool,
    report: ProgressReporter<'_>,
) -> Result<Option<String>> {
    let Some(first) = nodes.first() else { return Ok(None) };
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
    let outcome = match own_job::run(&*slurm, &names, task, report).await? {
        OwnJob::Ran(outcome) => outcome,
        OwnJob::HeldBack(why) => return require_in_service(cx, nodes).await.map(|()| Some(why)),
    };
    let output = outcome.stdout_text();
    let mut suspects =
        Vec::from_iter(nodes.iter().filter_map(|node| Some((node, complaint(&output, node)?))));
    if suspects.is_empty() && outcome.succeeded() {
        return Ok(None);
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

/// A job also waits for a node that is broken, which no direct check must then let in.
async fn require_in_service(cx: &Context, nodes: &[Node]) -> Result<()> {
    let states = cx.slurm()?.overview().await?.nodes;
    for node in nodes {
        let error = match states.get(&node.name) {
            Some(state) if state.is_closed_by_operator() => continue,
            Some(state) if state.is_refused() && !state.has_own_reason() => Kind::Precondition
                .because(format!("Slurm has it as {}: {}", state.state, state.reason)),
            Some(state) if state.is_registered() && !state.is_refused() => continue,
            _ => Kind::Unavailable.because("the health job waits for it"),
        };
        return Err(cx.blame(node, error).await);
    }
    Ok(())
}
