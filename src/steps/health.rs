//! Proof that new nodes work, before users can reach them.

use std::time::Duration;

use super::Say;
use crate::error::{Kind, Result};
use crate::nodes::{Desired, Site, on};
use crate::pb::agent::Command;
use crate::slurm::{NodeState, Slurm};
use crate::store::nodes::{Model as Node, Phase, Role};
use crate::wait::Poll;
use crate::words::{count, last_lines, some_of};

/// Long enough for prologs and epilogs that do real work.
const JOB_LIMIT: Duration = Duration::from_secs(300);

/// Prints `HOSTNAME ok`, or `HOSTNAME lacks PATH` for the first argument that is not a mount.
const PROBE: &str = r#"read -r name </proc/sys/kernel/hostname
for path; do mountpoint -q -- "$path" || { printf '%s lacks %s\n' "$name" "$path"; exit; }; done
echo "$name ok""#;

pub async fn check(site: &Site, say: Say<'_>) -> Result<String> {
    let (desired, all) = (site.desired().await?, site.nodes().await?);
    let slurm = site.slurm(&all)?;
    // Every node is new, and after a crash some may already have been admitted.
    let of_role = |role| all.iter().filter(|node| node.role == role).cloned().collect::<Vec<_>>();
    let (logins, mut computes) = (of_role(Role::Login), of_role(Role::Compute));
    let checked = computes.len();
    computes.retain(|node| node.phase == Phase::Joined);
    if !computes.is_empty() {
        say(format!("running a job on {}", count(computes.len(), "node")));
    }

    let jobs = computes
        .chunk_by(|a, b| a.template == b.template)
        .map(|alike| run_job(site, &slurm, &desired, alike));
    let logins = logins.iter().map(|node| check_login(site, &desired, node));
    tokio::try_join!(futures::future::try_join_all(jobs), futures::future::try_join_all(logins))?;
    await_idle(site, &slurm, &computes, say).await?;
    site.admit(&all).await?;
    Ok(match checked {
        0 => "no job ran, as there are no static nodes; the controller and the logins work".into(),
        nodes => format!("a job ran on {}", count(nodes, "node")),
    })
}

fn probe(desired: &Desired, node: &Node) -> Vec<String> {
    let mounts = desired.templates.get(&node.template).map(|template| template.mount_points());
    ["/bin/sh", "-c", PROBE, "probe"]
        .map(String::from)
        .into_iter()
        .chain(mounts.unwrap_or_default())
        .collect()
}

/// What a node reported, if that was anything but health.
fn complaint(output: &str, node: &Node) -> Option<String> {
    let report = output.lines().find_map(|line| line.strip_prefix(&node.name)?.strip_prefix(' '));
    match report.map(|report| report.strip_prefix("lacks ")) {
        Some(None) => None,
        Some(Some(path)) => Some(format!("nothing is mounted at `{path}`")),
        None => Some("the health check did not run".into()),
    }
}

async fn check_login(site: &Site, desired: &Desired, node: &Node) -> Result<()> {
    let agent = site.agent(node)?;
    let outcome =
        agent.run(Command::new(probe(desired, node)), JOB_LIMIT).await.map_err(on(node))?;
    if let Some(why) = complaint(&outcome.stdout_text(), node) {
        return Err(on(node)(
            Kind::Precondition.because(why + &last_lines("it said", &outcome.stderr_text())),
        ));
    }
    Slurm(agent).test_submission().await.map_err(on(node))
}

async fn run_job(site: &Site, slurm: &Slurm, desired: &Desired, nodes: &[Node]) -> Result<()> {
    let names: Vec<String> = nodes.iter().map(|node| node.name.clone()).collect();
    let outcome = slurm.run_on_each(&names, probe(desired, &nodes[0]), JOB_LIMIT).await?;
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
async fn await_idle(site: &Site, slurm: &Slurm, nodes: &[Node], say: Say<'_>) -> Result<()> {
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
