//! Submitting and signalling users' jobs.

use std::collections::BTreeMap;

use super::client::{COMMAND_LIMIT, QUEUE_IS_FULL, is_transient};
use super::paths::environment;
use super::{Code, Slurm};
use crate::error::{Kind, Result};
use crate::pb::agent::{Command, File};

/// Slurm shows the script's path as the job's command, by which a submission can be found again.
pub const SCRIPT_FOLDER: &str = "/run/muster/scripts";

/// The agent's exit code for a command that it could not start, as in a folder closed to the user.
const CANNOT_RUN: i32 = 126;

/// The release that an option of `sbatch` came with, if that is after 22.05. Earlier ones take
/// `--extra` for `--extra-node-info`, so it is not enough to let them refuse.
pub fn first_release_with(option: &str) -> Option<&'static str> {
    match option {
        "container-id" | "extra" => Some("23.02"),
        "segment" => Some("24.05"),
        "oom-kill-step" => Some("24.11"),
        _ => None,
    }
}

pub struct Batch<'a> {
    pub user: &'a str,
    /// Names the folder of the script. No other submission that is under way may have it.
    pub key: &'a str,
    pub script_name: &'a str,
    pub script: &'a [u8],
    pub arguments: &'a [String],
    /// Becomes that of `sbatch`, which passes it on.
    pub environment: &'a BTreeMap<String, String>,
    /// Where `sbatch` runs if the login node has it, since jobs are told that as `SLURM_SUBMIT_DIR`.
    pub workdir: Option<&'a str>,
    /// The options of each component.
    pub components: Vec<Vec<String>>,
}

pub fn script_path(key: &str, script_name: &str) -> String {
    format!("{SCRIPT_FOLDER}/{key}/{script_name}")
}

/// With what `sbatch` had to say.
pub enum Verdict {
    Accepted(u32, Vec<String>),
    Refused(Option<Code>, Vec<String>),
    /// It succeeded, and named no job.
    Silent,
}

impl Slurm {
    /// On a login node, since `sbatch` runs as the user and reads what the script tells it to.
    pub async fn submit(&self, batch: Batch<'_>) -> Result<Verdict> {
        let script = script_path(batch.key, batch.script_name);
        let mut words = vec!["sbatch".to_owned()];
        for options in batch.components {
            words.extend(["--parsable".into()].into_iter().chain(options).chain([":".into()]));
        }
        words.pop();
        words.extend([script.clone()].into_iter().chain(batch.arguments.iter().cloned()));
        let mut env = batch.environment.clone();
        env.extend(environment());
        let run_in = async |workdir: &str| {
            let command = Command {
                user: batch.user.into(),
                env: env.clone(),
                workdir: workdir.into(),
                command: words.clone(),
                abort_on_stderr: QUEUE_IS_FULL.into(),
                ..Command::default()
            };
            self.0
                .run_with(command, vec![File::bytes(&script, 0o400, batch.script)], COMMAND_LIMIT)
                .await
        };
        let outcome = match run_in(batch.workdir.unwrap_or_default()).await {
            Ok(outcome) if outcome.exit_code != CANNOT_RUN => outcome,
            Err(error) if error.kind != Kind::NotFound => return Err(error),
            _ => run_in("").await?,
        };

        let said = outcome.stderr_text();
        let bare = |line: &str| line.trim_start_matches("sbatch: ").replacen("error: ", "", 1);
        let notes =
            said.lines().map(bare).filter(|line| !line.starts_with("Try \"sbatch")).collect();
        if let Some(id) =
            outcome.stdout_text().split([';', '\n']).next().and_then(|id| id.parse().ok())
        {
            return Ok(Verdict::Accepted(id, notes));
        }
        if outcome.succeeded() {
            return Ok(Verdict::Silent);
        }
        if said.contains(QUEUE_IS_FULL) {
            let why = "the cluster's queue is full\nhint: it holds `MaxJobCount` jobs, with those that ended in the last minutes";
            return Err(Kind::Exhausted.because(why));
        }
        if is_transient(&outcome) {
            let why = crate::words::last_lines("sbatch said", &said);
            return Err(
                Kind::Unavailable.because(format!("Slurm did not take the job in time{why}"))
            );
        }
        Ok(Verdict::Refused(Code::in_output(&said), notes))
    }

    /// Without a signal it cancels. `user` is empty for Slurm's own, who may signal any job.
    pub async fn signal(&self, user: &str, job: &str, signal: Option<u8>) -> Result<()> {
        // It would try an array's waiting tasks for minutes before it came to the others.
        let options = signal.map(|number| {
            ["--full".to_owned(), "--state=RUNNING".into(), format!("--signal={number}")]
        });
        let words = ["scancel".into()].into_iter().chain(options.into_iter().flatten());
        let command = Command::new(words.chain([job.into()]));
        self.checked(Command { user: user.into(), env: environment(), ..command }).await.map(drop)
    }

    pub async fn ping(&self) -> Result<bool> {
        Ok(self.run(["scontrol", "ping"], COMMAND_LIMIT).await?.stdout_text().contains(" is UP"))
    }

    /// Such as `22.05.8`.
    pub async fn release(&self) -> Result<String> {
        let said = self.output(["scontrol", "--version"]).await?;
        Ok(said.split_whitespace().last().unwrap_or_default().into())
    }
}
