//! Reading and following a job's output file, with its owner's rights.

use std::sync::Arc;
use std::time::Duration;

use futures::Stream;

use super::selector::Part;
use super::{Answer, Job, Jobs, Refusal, Selector};
use crate::error::{Kind, Result};
use crate::pb::agent::Command;
use crate::wait::Poll;
use crate::words::{last_lines, quoted};

/// A reader who has paused makes the server hold a few of these.
const CHUNK_BYTES: usize = 128 << 10;
const READ_LIMIT: Duration = Duration::from_secs(30);

/// Prints when the file `$0` was last written and its size, and then a part of it.
const READ: &str = r#"stat -Lc '%Y %s' -- "$0" && exec dd if="$0" iflag=skip_bytes,nonblock status=none count=1 "$@""#;

pub struct Reading {
    pub selector: Selector,
    pub stderr: bool,
    pub follow: bool,
    pub offset: u64,
}

impl Reading {
    /// A job is running a while before Slurm empties the file that an earlier run left.
    fn accept(&mut self, job: &Job, mut printed: Vec<u8>) -> Vec<u8> {
        let end = printed.iter().position(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        let heading = String::from_utf8_lossy(&printed[..end]).into_owned();
        let mut numbers =
            heading.split_whitespace().filter_map(|number| number.parse::<u64>().ok());
        match (numbers.next(), numbers.next()) {
            (Some(written), _)
                if !job.has_ended() && self.offset == 0 && (written as i64) < job.start_time =>
            {
                Vec::new()
            }
            (_, Some(size)) if !job.has_ended() && size < self.offset => {
                self.offset = 0;
                Vec::new()
            }
            _ => printed.split_off(end),
        }
    }
}

impl Jobs {
    /// Gives chunks, each with the offset that follows it. The first is empty, and comes at once.
    pub async fn output(
        self,
        reading: Reading,
    ) -> Answer<impl Stream<Item = Answer<(Vec<u8>, u64)>>> {
        let job = self.writer(reading.selector).await?;
        let first = futures::stream::iter([Ok((Vec::new(), reading.offset))]);
        let rest = futures::stream::try_unfold(
            (self, reading, job),
            |(jobs, mut reading, mut job)| async move {
                let chunk = jobs.next_chunk(&mut reading, &mut job).await?;
                Ok(chunk.map(|chunk| ((chunk, reading.offset), (jobs, reading, job))))
            },
        );
        Ok(futures::StreamExt::chain(first, rest))
    }

    /// The one part that has a script.
    async fn writer(&self, selector: Selector) -> Answer<Arc<Job>> {
        let mut parts = self.find(selector).await?;
        if parts[0].het_offset > 0 {
            parts = self.find(Selector { id: parts[0].het_id, part: Part::Component(0) }).await?;
        }
        let job = &parts[0];
        self.require_owner(job)?;
        let why = if job.array_id != 0 && (parts.len() > 1 || job.array_task.is_none()) {
            format!(
                "each task of an array has its own output; name one, such as {}_TASK",
                job.array_id
            )
        } else if job.stdout.is_empty() {
            format!("job {selector} is no batch job, so its output went to whoever started it")
        } else {
            return Ok(job.clone());
        };
        Err(Kind::Precondition.because(why).into())
    }

    /// `job` is always older than the read, so nothing written before its end is missed.
    async fn next_chunk(
        &self,
        reading: &mut Reading,
        job: &mut Arc<Job>,
    ) -> Answer<Option<Vec<u8>>> {
        let poll = Poll::up_to(Duration::MAX);
        loop {
            let is_last = job.has_ended() || !reading.follow;
            match self.read(job, reading).await.map(|printed| reading.accept(job, printed)) {
                Ok(chunk) if !chunk.is_empty() => {
                    reading.offset += chunk.len() as u64;
                    return Ok(Some(chunk));
                }
                Ok(_) if is_last => return Ok(None),
                Err(error) if is_last => return Err(error.into()),
                _ => super::pause(&poll).await,
            }
            match self.writer(reading.selector).await {
                Ok(newer) if newer.restarts != job.restarts => (*job, reading.offset) = (newer, 0),
                Ok(newer) => *job = newer,
                Err(Refusal { error, .. }) if error.is_transient() => {}
                Err(refusal) => return Err(refusal),
            }
        }
    }

    /// From the node that ran the script, where the file may be on its own disk, or else a login node.
    async fn read(&self, job: &Job, reading: &Reading) -> Result<Vec<u8>> {
        if job.is_pending() || job.state == "CONFIGURING" || job.batch_host.is_empty() {
            return Ok(Vec::new());
        }
        let path = job.expand(if reading.stderr { &job.stderr } else { &job.stdout });
        let part = [format!("skip={}", reading.offset), format!("bs={CHUNK_BYTES}")];
        let words = ["sh", "-c", READ, &path, &part[0], &part[1]];
        let command = Command { user: job.user.clone(), ..Command::new(words) };
        let nodes = self.cluster.nodes().await?;
        if let Some(host) =
            nodes.iter().find(|node| node.name == job.batch_host && node.phase.is_up())
            && let Ok(outcome) = self.cluster.agent(host)?.run(command.clone(), READ_LIMIT).await
            && outcome.succeeded()
        {
            return Ok(outcome.stdout);
        }
        let (login, _guard) = self.cluster.pick_login_node().await?;
        let outcome = self.cluster.agent(&login)?.run(command, READ_LIMIT).await?;
        if outcome.succeeded()
            || (!job.has_ended() && outcome.stderr_text().contains("No such file"))
        {
            return Ok(outcome.stdout);
        }
        let said = match outcome.stderr_text() {
            said if said.contains("No such file") => {
                ": it is not there\nhint: a job fails at once if its folder is not on the nodes, or is not its user's to write in".into()
            }
            said => last_lines("it said", &said),
        };
        Err(Kind::Precondition.because(format!(
            "cannot read {}, the output of job {}{said}",
            quoted(&path),
            job.id
        )))
    }
}
