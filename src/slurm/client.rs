//! Running Slurm's commands on a node, and reading what they print. No shell is involved.

use std::time::Duration;

use super::hostlist::fold;
use super::paths::environment;
use super::states::{Overview, SINFO};
use crate::agent::Agent;
use crate::cluster::validate::HEALTH_PARTITION;
use crate::error::{Kind, Result};
use crate::pb::agent::{ApplyRequest, Command, File, Outcome};
use crate::words::last_lines;

pub(super) const COMMAND_LIMIT: Duration = Duration::from_secs(60);

/// How commands say that slurmctld or slurmdbd is away.
const UNREACHABLE: [&str; 5] = [
    "Unable to contact slurm controller",
    "Connection refused",
    "Connection reset",
    "Socket timed out",
    "Zero Bytes",
];

pub struct Slurm(pub Agent);

impl Slurm {
    pub async fn overview(&self) -> Result<Overview> {
        Ok(Overview::parse(&self.output(SINFO).await?))
    }

    /// Has Slurm's own parser read a `slurm.conf` that is not in use.
    pub async fn check_syntax(&self, conf: &str) -> Result<()> {
        let path = "/run/muster-candidate.conf";
        self.0
            .apply(ApplyRequest {
                files: vec![File::text(path, 0o644, conf)],
                ..ApplyRequest::default()
            })
            .await?;
        let command = Command {
            env: [("SLURM_CONF".into(), path.into())].into(),
            ..Command::new(["scontrol", "show", "hostnames", "n"])
        };
        let outcome = self.0.run(command, COMMAND_LIMIT).await?;
        match outcome.succeeded() {
            true => Ok(()),
            false => Err(Kind::Precondition.because(format!(
                "Slurm refuses the new settings{}",
                last_lines("it said", &outcome.stderr_text())
            ))),
        }
    }

    /// Runs one task on each node, in the partition that users cannot reach.
    pub async fn run_on_each(
        &self,
        nodes: &[String],
        task: Vec<String>,
        limit: Duration,
    ) -> Result<Outcome> {
        let options = [
            "srun".to_owned(),
            format!("--job-name={HEALTH_PARTITION}"),
            format!("--partition={HEALTH_PARTITION}"),
            format!("--nodelist={}", fold(nodes)),
            format!("--nodes={}", nodes.len()),
            "--ntasks-per-node=1".into(),
            "--mem=0".into(),
            "--mpi=none".into(),
        ];
        self.run(options.into_iter().chain(task), limit).await
    }

    /// Has the scheduler consider a job without running it.
    pub async fn test_submission(&self) -> Result<()> {
        let words = ["sbatch", "--test-only", "--partition", HEALTH_PARTITION, "--wrap", "true"];
        match self.output(words).await {
            // That is the scheduler's own answer when no node is up.
            Err(error) if error.message.contains("node configuration is not available") => Ok(()),
            other => other.map(drop),
        }
    }

    pub(super) async fn run(
        &self,
        words: impl IntoIterator<Item = impl Into<String>>,
        limit: Duration,
    ) -> Result<Outcome> {
        self.0.run(Command { env: environment(), ..Command::new(words) }, limit).await
    }

    pub(super) async fn output(
        &self,
        words: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<String> {
        self.output_with(words, &[]).await
    }

    pub(super) async fn output_with(
        &self,
        words: impl IntoIterator<Item = impl Into<String>>,
        variables: &[(&str, &str)],
    ) -> Result<String> {
        let mut env = environment();
        env.extend(variables.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        self.checked(Command { env, ..Command::new(words) }).await
    }

    pub(super) async fn checked(&self, command: Command) -> Result<String> {
        let shown = crate::words::clip(&command.command.join(" "), 120);
        let outcome = self.0.run(command, COMMAND_LIMIT).await?;
        if outcome.succeeded() {
            let lossy = |error: std::string::FromUtf8Error| {
                String::from_utf8_lossy(error.as_bytes()).into()
            };
            return Ok(String::from_utf8(outcome.stdout).unwrap_or_else(lossy));
        }
        let kind = if is_transient(&outcome) { Kind::Unavailable } else { Kind::Precondition };
        let said = last_lines("it said", &(outcome.stderr_text() + outcome.stdout_text()));
        Err(kind.because(format!("`{shown}` exited with code {}{said}", outcome.exit_code)))
    }
}

/// Whether a command failed only because slurmctld or slurmdbd was away.
pub fn is_transient(outcome: &Outcome) -> bool {
    let said = outcome.stderr_text() + outcome.stdout_text();
    outcome.timed_out || UNREACHABLE.iter().any(|words| said.contains(words))
}
