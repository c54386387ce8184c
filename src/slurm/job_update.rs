//! Changing a job that has been submitted.

use super::client::{COMMAND_LIMIT, is_transient};
use super::paths::environment;
use super::{Code, Slurm};
use crate::error::{Kind, Result};
use crate::pb::agent::Command;
use crate::words::last_lines;

/// The key of `scontrol update` for each option of `sbatch` whose value it takes unchanged.
#[rustfmt::skip]
const KEYS: [(&str, &str); 40] = [
    ("account", "Account"), ("admin-comment", "AdminComment"), ("bb", "BurstBuffer"),
    ("begin", "StartTime"), ("chdir", "WorkDir"), ("comment", "Comment"), ("constraint", "Features"),
    ("core-spec", "CoreSpec"), ("cpus-per-task", "CPUsPerTask"), ("deadline", "Deadline"),
    ("delay-boot", "DelayBoot"), ("dependency", "Dependency"), ("error", "StdErr"),
    ("exclude", "ExcNodeList"), ("extra", "Extra"), ("gres", "Gres"), ("input", "StdIn"),
    ("job-name", "JobName"), ("licenses", "Licenses"), ("mail-type", "MailType"),
    ("mail-user", "MailUser"), ("mem", "MinMemoryNode"), ("mem-per-cpu", "MinMemoryCPU"),
    ("mincpus", "MinCPUsNode"), ("nice", "Nice"), ("nodelist", "ReqNodeList"), ("nodes", "NumNodes"),
    ("ntasks", "NumTasks"), ("ntasks-per-node", "TasksPerNode"), ("output", "StdOut"),
    ("partition", "Partition"), ("prefer", "Prefer"), ("priority", "Priority"), ("qos", "QOS"),
    ("reservation", "ReservationName"), ("site-factor", "SiteFactor"), ("time", "TimeLimit"),
    ("time-min", "TimeMin"), ("tmp", "MinTmpDiskNode"), ("wckey", "WCKey"),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum JobChange {
    /// One `KEY=VALUE` of `scontrol update`.
    Set(String),
    Hold,
    Release,
}

impl JobChange {
    /// The change for an option of `sbatch` that has a value, if a job can be changed in that way.
    pub fn of_value(option: &str, value: &str) -> Option<Self> {
        if (option, value) == ("priority", "UNLIMITED") {
            return Some(Self::Release);
        }
        KEYS.iter().find(|it| it.0 == option).map(|(_, key)| Self::Set(format!("{key}={value}")))
    }

    /// The same for an option that is only on or off.
    pub fn of_switch(option: &str, is_on: bool) -> Option<Self> {
        let set = |key: &str| Self::Set(format!("{key}={}", if is_on { "yes" } else { "no" }));
        Some(match option {
            "hold" if is_on => Self::Hold,
            "hold" => Self::Release,
            "contiguous" => set("Contiguous"),
            "oversubscribe" => set("OverSubscribe"),
            "requeue" => Self::Set("Requeue=1".into()),
            "no-requeue" => Self::Set("Requeue=0".into()),
            _ => return None,
        })
    }
}

impl Slurm {
    /// Returns Slurm's words and code if it refuses. `user` is empty for Slurm's own, who may change any job.
    pub async fn update_job(
        &self,
        user: &str,
        job: &str,
        changes: &[JobChange],
    ) -> Result<Option<(Option<Code>, String)>> {
        let mut update = vec!["update".to_owned(), format!("JobId={job}")];
        update.extend(changes.iter().filter_map(|it| {
            if let JobChange::Set(pair) = it { Some(pair.clone()) } else { None }
        }));
        let order =
            |verb: &str, change| changes.contains(&change).then(|| vec![verb.into(), job.into()]);
        // In this order, the job cannot start half changed. With `uhold`, its owner may release it.
        let commands = [
            order("uhold", JobChange::Hold),
            Some(update).filter(|it| it.len() > 2),
            order("release", JobChange::Release),
        ];
        for words in commands.into_iter().flatten() {
            let command = Command::new(["scontrol".into()].into_iter().chain(words));
            let outcome = self
                .0
                .run(Command { user: user.into(), env: environment(), ..command }, COMMAND_LIMIT)
                .await?;
            let said = outcome.stderr_text() + outcome.stdout_text();
            // For the tasks of an array, some releases report refusals and exit with 0.
            let code = Code::in_output(said.rsplit_once(" for job ").map_or(&*said, |it| it.0));
            if outcome.succeeded() && code.is_none() {
                continue;
            }
            return match is_transient(&outcome) {
                true => Err(Kind::Unavailable.because(format!(
                    "Slurm did not answer in time{}",
                    last_lines("scontrol said", &said)
                ))),
                false => Ok(Some((code, said.trim().into()))),
            };
        }
        Ok(None)
    }
}
