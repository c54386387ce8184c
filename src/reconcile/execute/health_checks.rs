//! Running health checks on a node, through its agent.

use super::context::Context;
use crate::cluster::health_check::{ADD_JOBS_PATHS, HealthCheck, Occasion};
use crate::error::Result;
use crate::pb::agent::{ApplyRequest, Command, File};
use crate::placement::Hold;
use crate::reconcile::action::{CheckFailure, Outcome};
use crate::store::nodes::Model as Node;
use crate::store::{from_json, holds};
use crate::words::{clip, period};

const FOLDER: &str = "/var/lib/muster/health-checks";
const MAX_WORDS: usize = 300;

/// An error means that the node could not be asked, which says nothing of its health.
pub async fn run(
    cx: &Context,
    node: &Node,
    checks: &[HealthCheck],
    occasion: Occasion,
) -> Result<Outcome> {
    let (agent, mut verdicts) = (cx.agent(node)?, Vec::new());
    let path = |check: &HealthCheck| format!("{FOLDER}/{}", check.name);
    let files = checks.iter().map(|it| File::text(path(it), 0o700, it.script.text())).collect();
    agent.apply(ApplyRequest { files, ..ApplyRequest::default() }).await?;
    let wrapper = format!("{ADD_JOBS_PATHS}\nexec env \"$@\" 2>&1");
    for check in checks {
        let shell = ["/bin/sh", "-c", &wrapper, "check"].map(String::from);
        let gpus = format!("MUSTER_GPUS={}", cx.template(node)?.machine.gpu_count());
        let words = shell.into_iter().chain([
            gpus,
            format!("MUSTER_CHECK={}", occasion.as_str()),
            path(check),
        ]);
        let outcome = agent.run(Command::new(words), check.timeout).await?;
        let output = outcome.stdout_text();
        let message = match on_one_line(&output) {
            _ if outcome.succeeded() => {
                verdicts.push(None);
                continue;
            }
            _ if outcome.timed_out => format!("it did not end within {}", period(check.timeout)),
            said if said.is_empty() => format!("it exited with code {}", outcome.exit_code),
            said => said,
        };
        let devices = devices_of(cx, node).await?;
        let is_named = |id: &&String| {
            output.split(|c: char| !c.is_alphanumeric() && c != '-').any(|it| it == *id)
        };
        let named_devices = devices.iter().filter(is_named).cloned().collect();
        verdicts.push(Some(CheckFailure { message, devices, named_devices }));
    }
    Ok(Outcome::Verdicts(verdicts))
}

/// The last lines, as Slurm can hold them in a drain's reason.
fn on_one_line(output: &str) -> String {
    let lines = Vec::from_iter(output.lines().map(str::trim).filter(|line| !line.is_empty()));
    let last = lines[lines.len().saturating_sub(3)..].join("; ");
    clip(&last.replace(char::is_control, " ").replace('"', "'"), MAX_WORDS).to_string()
}

/// Kubernetes chooses a pod's devices itself, so there only a whole host can be avoided.
async fn devices_of(cx: &Context, node: &Node) -> Result<Vec<String>> {
    let row = holds::get(cx.ports.store.read(), &node.id).await?;
    let Some(row) = row.filter(|_| !cx.ports.provider.capabilities.is_remote) else {
        return Ok(Vec::new());
    };
    let Hold { claim, .. } = from_json(&row.hold, "hold")?;
    Ok(claim.devices.into_iter().map(|device| device.id).collect())
}
