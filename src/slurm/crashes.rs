//! The records on the controller by which `run-slurmctld.sh` limits what a crash can undo.

use std::ops::Range;
use std::time::Duration;

use super::client::{COMMAND_LIMIT, Slurm};
use super::paths::STATE_FOLDER;
use crate::error::Result;

/// Appends lines to the file `$1` of ended jobs. Fails if there has been a crash in the last `$2` seconds.
/// A controller that an earlier release started has no such folder.
const NOTE_ENDED: &str = r#"cd "$0/muster/ended" 2>/dev/null || exit 0
[ -e "$1" ] || find . -type f -mmin +10 -delete
file=$1 age=$2; shift 2
printf '%s\n' "$@" >>"$file"
[ ! -e ../crashes ] || [ -z "$(find ../crashes -newermt "-$age seconds")" ]"#;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Crash {
    /// When slurmctld was started again, in seconds since 1970.
    pub time: i64,
    /// No job with one of these ids was saved, and none of them is given out again.
    pub lost_ids: Range<u32>,
}

/// One run of a job, as `squeue --array` names it.
pub struct EndedRun {
    pub job: String,
    pub restarts: i64,
    pub end_time: i64,
    pub state: String,
}

impl Slurm {
    /// The last crashes, the oldest first.
    pub async fn crashes(&self) -> Result<Vec<Crash>> {
        let file = format!("{STATE_FOLDER}/muster/crashes");
        let listed = self.run(["tail", "--lines=100", &file], COMMAND_LIMIT).await?;
        let parse = |line: &str| {
            let mut numbers = line.split(' ');
            let time = numbers.next()?.parse().ok()?;
            Some(Crash {
                time,
                lost_ids: numbers.next()?.parse().ok()?..numbers.next()?.parse().ok()?,
            })
        };
        Ok(listed.stdout_text().lines().filter_map(parse).collect())
    }

    /// Keeps the runs from being repeated after a crash. Returns false if that came too late,
    /// because slurmctld has crashed since they were read, which was `age` ago.
    pub async fn note_ended(&self, runs: &[EndedRun], age: Duration) -> Result<bool> {
        let minute = (chrono::Utc::now().timestamp() / 60).to_string();
        let age = format!("{:.3}", age.as_secs_f64());
        let lines = runs
            .iter()
            .map(|run| format!("{} {} {} {}", run.job, run.restarts, run.end_time, run.state));
        let start = ["sh", "-c", NOTE_ENDED, STATE_FOLDER, &minute, &age].map(String::from);
        Ok(self.run(start.into_iter().chain(lines), COMMAND_LIMIT).await?.exit_code != 1)
    }
}
