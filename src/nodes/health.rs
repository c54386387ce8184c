//! Proof that new nodes work, before users can reach them.

use std::time::Duration;

use super::{Desired, Group, ProgressReporter, Site, on};
use crate::error::{Kind, Result};
use crate::pb::agent::Command;
use crate::provider::Enforcement;
use crate::slurm::{NodeState, Slurm};
use crate::store::nodes::{Model as Node, NodeRole, Phase};
use crate::wait::Poll;
use crate::words::{count, last_lines, some_of};

/// Long enough for prologs and epilogs that do real work.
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

impl Site {
    /// Checks the joined nodes of one group, or of all, and then opens them to users. With no group
    /// it checks the serving login nodes too. Gives the number of nodes that ran the job.
    pub async fn prove(
        &self,
        group: Option<Group<'_>>,
        say: ProgressReporter<'_>,
    ) -> Result<usize> {
        let all = self.nodes().await?;
        let is_new = |node: &&Node| {
            node.phase == Phase::Joined && group.is_none_or(|group| group.holds(node))
        };
        let new: Vec<Node> = all.iter().filter(is_new).cloned().collect();
        if new.is_empty() && group.is_some() {
            return Ok(0);
        }
        let (desired, slurm) = (self.desired().await?, self.slurm(&all)?);
        if group.is_none() {
            self.enrol_users().await?;
        }
        let computes: Vec<Node> =
            new.iter().filter(|node| node.role == NodeRole::Compute).cloned().collect();
        if !computes.is_empty() {
            say(format!("running a job on {}", count(computes.len(), "node")));
        }
        let alike = computes.chunk_by(|a, b| a.template == b.template);
        let jobs = alike.map(|alike| run_job(self, &slurm, &desired, alike));
        let is_due =
            |node: &&Node| is_new(node) || (group.is_none() && node.phase == Phase::Serving);
        let logins = all.iter().filter(|node| node.role == NodeRole::Login).filter(is_due);
        let logins = logins.map(|node| check_login(self, &desired, node, is_new(&node)));
        tokio::try_join!(
            futures::future::try_join_all(jobs),
            futures::future::try_join_all(logins)
        )?;
        await_idle(self, &slurm, &computes, say).await?;
        self.set_phase(&new, Phase::Serving).await?;
        self.sync().await.map(|()| computes.len())
    }
}

/// The GPUs that a node should really have.
fn real_gpus(site: &Site, desired: &Desired, node: &Node) -> u32 {
    let template = desired
        .templates
        .get(&node.template)
        .filter(|_| site.fleet.provider.capabilities.enforcement != Enforcement::OnPaper);
    template.map_or(0, |template| template.machine.gpu_count())
}

fn probe(site: &Site, desired: &Desired, node: &Node) -> Vec<String> {
    let mounts = desired.templates.get(&node.template).map(|template| template.mount_points());
    let start = ["/bin/sh", "-c", PROBE, "probe", &real_gpus(site, desired, node).to_string()]
        .map(String::from);
    start.into_iter().chain(mounts.unwrap_or_default()).collect()
}

/// What a node reported, if that was anything but health.
fn complaint(output: &str, node: &Node) -> Option<String> {
    let report = output.lines().find_map(|line| line.strip_prefix(&node.name)?.strip_prefix(' '));
    Some(report.unwrap_or("the health check did not run"))
        .filter(|report| *report != "ok")
        .map(String::from)
}

async fn check_login(site: &Site, desired: &Desired, node: &Node, is_new: bool) -> Result<()> {
    let agent = site.agent(node)?;
    // An old login node that has died must not stop the update that would replace it.
    if !is_new && agent.status().await.is_err() {
        return Ok(());
    }
    let outcome =
        agent.run(Command::new(probe(site, desired, node)), JOB_LIMIT).await.map_err(on(node))?;
    if let Some(why) = complaint(&outcome.stdout_text(), node) {
        return Err(on(node)(
            Kind::Precondition.because(why + &last_lines("it said", &outcome.stderr_text())),
        ));
    }
    Slurm(agent).test_submission().await.map_err(on(node))
}

async fn run_job(site: &Site, slurm: &Slurm, desired: &Desired, nodes: &[Node]) -> Result<()> {
    let names: Vec<String> = nodes.iter().map(|node| node.name.clone()).collect();
    // A job sees only the GPUs that it asks for.
    let gpus = Some(real_gpus(site, desired, &nodes[0]))
        .filter(|gpus| *gpus > 0)
        .map(|gpus| format!("--gres=gpu:{gpus}"));
    let task = gpus.into_iter().chain(probe(site, desired, &nodes[0])).collect();
    let outcome = slurm.run_on_each(&names, task, JOB_LIMIT).await?;
    let output = outcome.stdout_text();
    let mut suspects: Vec<_> =
        nodes.iter().filter_map(|node| Some((node, complaint(&output, node)?))).collect();
    if suspects.is_empty() && outcome.succeeded() {
        return Ok(());
    }
    // One bad node can stop the whole job, and Slurm will have drained that one.
    let states = slurm.nodes().await.unwrap_or_default();
    suspects.sort_by_key(|(node, _)| !states.get(&node.name).is_some_and(NodeState::is_refused));
    let (node, why) =
        suspects.into_iter().next().unwrap_or((&nodes[0], "the health job failed".into()));
    let (kind, ending) = match outcome.timed_out {
        true => (Kind::Deadline, format!("srun timed out after {JOB_LIMIT:?}")),
        false => (Kind::Precondition, format!("srun exited with code {}", outcome.exit_code)),
    };
    Err(site
        .blame(
            node,
            kind,
            format!("{why}; {ending}{}", last_lines("it said", &outcome.stderr_text())),
        )
        .await)
}

/// A failing epilog drains a node only after the job has returned.
async fn await_idle(
    site: &Site,
    slurm: &Slurm,
    nodes: &[Node],
    say: ProgressReporter<'_>,
) -> Result<()> {
    let poll = Poll::up_to(JOB_LIMIT);
    let mut waiting: Vec<&Node> = nodes.iter().collect();
    while !waiting.is_empty() {
        let states = slurm.nodes().await?;
        waiting.retain(|node| !states.get(&node.name).is_some_and(NodeState::is_idle));
        for node in &waiting {
            if let Some(state) = states.get(&node.name).filter(|state| state.is_refused()) {
                let why =
                    format!("Slurm took it out of service after the health job: {}", state.reason);
                return Err(site.blame(node, Kind::Precondition, why).await);
            }
        }
        if poll.elapsed() > Duration::from_secs(1) {
            say(format!(
                "waiting for the job to end on {}",
                some_of(waiting.iter().map(|node| &node.name))
            ));
        }
        if let Some(node) = waiting.first()
            && !poll.again().await
        {
            let why = format!("it is not idle {JOB_LIMIT:?} after the health job");
            return Err(site.blame(node, Kind::Deadline, why).await);
        }
    }
    Ok(())
}
