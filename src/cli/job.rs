//! `muster job`.

use std::cell::Cell;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tonic::Status;

use super::client::Client;
use super::input::{key_value, read_file};
use super::outage::Outage;
use super::output::{
    self, Format, enum_label, id, local_time, note, note_unreachable, table, table_across, yaml,
};
use crate::pb::muster::{self as pb, job::State};

/// How long the server may be unreachable, as during an upgrade, before following a job fails.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Submit a batch script, and print the job's id
    Submit(Box<Submit>),
    /// List a cluster's jobs, with those that ended in the last 7 days
    List {
        /// A cluster, or - for every cluster, one after another
        cluster: String,
        /// Over the fields that `job get` shows, such as 'display_name = train.sh AND state = RUNNING'
        #[arg(long, default_value = "", hide_default_value = true)]
        filter: String,
        /// How many of the newest to show
        #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Show a job
    Get(JobName),
    /// Cancel a job, or send it a signal
    Cancel {
        #[command(flatten)]
        job: JobName,
        /// Such as TERM or USR1 [default: KILL, which cancels]
        #[arg(long)]
        signal: Option<String>,
    },
    /// Print a job's output
    Logs {
        #[command(flatten)]
        job: JobName,
        /// Go on until the job has ended
        #[arg(short, long)]
        follow: bool,
        /// Print its errors, if they have a file of their own
        #[arg(long)]
        stderr: bool,
    },
}

#[derive(clap::Args)]
pub struct JobName {
    /// The cluster's id, or its full name
    cluster: String,
    /// Such as 12, 12_3 for a task of an array, or 12+1 for a component
    job: String,
}

#[derive(clap::Args)]
pub struct Submit {
    /// The cluster's id, or its full name
    cluster: String,
    /// A file on this machine, or - for standard input
    #[arg(required_unless_present = "wrap")]
    script: Option<PathBuf>,
    /// For the script; put -- before any that begins with a dash
    arguments: Vec<String>,
    /// A shell command to run in place of a script
    #[arg(long, value_name = "COMMAND", conflicts_with = "script")]
    wrap: Option<String>,
    /// Follow the output, and exit with the job's code
    #[arg(long)]
    wait: bool,
    /// The job's name [default: the script's]
    #[arg(long)]
    name: Option<String>,
    /// The partition to run in
    #[arg(long)]
    partition: Option<String>,
    /// A count, or a range such as 2-4
    #[arg(long)]
    nodes: Option<String>,
    /// The time limit: MINUTES, or [DAYS-]HOURS:MINUTES:SECONDS
    #[arg(long)]
    time: Option<String>,
    /// The folder to run in, which the nodes must have; a relative one is taken from here [default: the user's home]
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Set a variable; repeatable
    #[arg(long, value_name = "K=V", value_parser = key_value)]
    env: Vec<(String, String)>,
    /// A long option of sbatch, such as --gres=gpu:1 or --array=1-9; repeatable
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    sbatch: Vec<String>,
    /// Makes it safe to repeat: the same id gives the same job
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
}

impl JobName {
    async fn name(&self, client: &Client) -> Result<String> {
        Ok(format!("{}/jobs/{}", client.existing_cluster(&self.cluster).await?, self.job))
    }
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<ExitCode> {
        match self {
            Self::Submit(submit) => return submit.run(client).await,
            Self::List { cluster, filter, limit } => {
                list(client, &cluster, filter, limit as usize).await?
            }
            Self::Get(job) => {
                let request = pb::GetJobRequest { name: job.name(client).await? };
                let found = client.jobs().get_job(request).await?.into_inner();
                client.global.output.print(&found, yaml)?;
                if id(&found.name) != job.job
                    && (found.array_job_id != 0 || found.heterogeneous_job_id != 0)
                {
                    note(format!(
                        "That is one part of job {}; `muster job list` shows them all.",
                        job.job
                    ));
                }
            }
            Self::Cancel { job, signal } => {
                let request = pb::CancelJobRequest {
                    name: job.name(client).await?,
                    signal: signal.unwrap_or_default(),
                };
                let before =
                    client.jobs().get_job(pb::GetJobRequest { name: request.name.clone() }).await?;
                client.jobs().cancel_job(request).await?;
                if before.get_ref().end_time.is_some() {
                    note(format!("Job {} had already ended.", job.job));
                }
            }
            Self::Logs { job, follow, stderr } => {
                let request = pb::StreamJobOutputRequest {
                    name: job.name(client).await?,
                    stderr,
                    follow,
                    offset: 0,
                };
                copy_output(client, request, output::write).await?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Submit {
    async fn run(self, client: &Client) -> Result<ExitCode> {
        let (script, script_name) = match (self.wrap, &self.script) {
            (None, Some(file)) => {
                let bytes =
                    read_file(file).with_context(|| format!("cannot read {}", file.display()))?;
                let most = crate::document::MAX_BYTES;
                ensure!(bytes.len() <= most, "the script is larger than {} MiB", most >> 20);
                let name = file.file_name().filter(|name| *name != "-").unwrap_or_default();
                ensure!(
                    !bytes.starts_with(b"\xff\xfe") && !bytes.starts_with(b"\xfe\xff"),
                    "the script is UTF-16; save it as UTF-8"
                );
                let script = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
                (script.to_vec(), name.to_string_lossy().into())
            }
            (command, _) => {
                (format!("#!/bin/sh\n{}\n", command.unwrap_or_default()).into(), "wrap".into())
            }
        };
        let workdir = self
            .workdir
            .map(std::path::absolute)
            .transpose()?
            .map(|it| it.to_string_lossy().into());
        let named = [
            ("job-name", self.name),
            ("partition", self.partition),
            ("nodes", self.nodes),
            ("time", self.time),
            ("chdir", workdir),
        ];
        let named =
            named.into_iter().filter_map(|(option, value)| Some(format!("--{option}={}", value?)));
        // Servers of the first release know only `script`.
        let (script, script_bytes) = match String::from_utf8(script) {
            Ok(text) => (text, Vec::new()),
            Err(error) => (String::new(), error.into_bytes()),
        };
        let request = pb::SubmitJobRequest {
            script_bytes,
            parent: client.existing_cluster(&self.cluster).await?,
            script,
            script_name,
            arguments: self.arguments,
            env: self.env.into_iter().collect(),
            options: self.sbatch.into_iter().chain(named).collect(),
            request_id: self.request_id.unwrap_or_default(),
        };
        let submitted = client.jobs().submit_job(request).await?.into_inner();
        submitted.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
        if !self.wait {
            client.global.output.print(&submitted, |it| Ok(it.job_id.to_string()))?;
            return Ok(ExitCode::SUCCESS);
        }
        note(format!("Submitted job {}. It goes on if this is interrupted.", submitted.job_id));
        tokio::select! {
            ended = follow(client, submitted.name.clone()) => ended,
            never = report_pending_reason(client, submitted.name) => match never {},
        }
    }
}

async fn report_pending_reason(client: &Client, name: String) -> std::convert::Infallible {
    let mut said = String::new();
    loop {
        tokio::time::sleep(Duration::from_secs(3)).await;
        let Ok(job) = client.jobs().get_job(pb::GetJobRequest { name: name.clone() }).await else {
            continue;
        };
        match job.into_inner() {
            job if job.state() != State::Pending => return std::future::pending().await,
            job if job.reason != said => {
                let hint = match job.reason.as_str() {
                    "PartitionConfig" | "PartitionNodeLimit" => {
                        "\nhint: its partition has too few nodes that suit it; `sinfo` shows them"
                    }
                    _ => "",
                };
                note(format!("It is waiting: {}.{hint}", job.reason));
                said = job.reason;
            }
            _ => {}
        }
    }
}

/// Follows the job's output until the job ends, and returns its exit code. With `-o json`, standard
/// output gets only the ended job, and the job's own output goes to standard error.
async fn follow(client: &Client, name: String) -> Result<ExitCode> {
    let job = retry_during_outage(async || {
        client.jobs().get_job(pb::GetJobRequest { name: name.clone() }).await
    })
    .await?
    .into_inner();
    let request =
        |stderr| pb::StreamJobOutputRequest { name: name.clone(), stderr, follow: true, offset: 0 };
    let to_stderr: fn(&[u8]) = |bytes| drop(std::io::stderr().write_all(bytes));
    let to_stdout = if client.global.output == Format::Json { to_stderr } else { output::write };
    let mut copies = vec![copy_output(client, request(false), to_stdout)];
    copies.extend(
        (job.stderr_path != job.stdout_path).then(|| copy_output(client, request(true), to_stderr)),
    );
    if job.array_job_id != 0 {
        note(format!(
            "Each task has its own output; `muster job logs CLUSTER {}_TASK` prints it.",
            job.array_job_id
        ));
        copies.clear();
    }
    // A failed copy is only a warning, because how the job ended matters more than its output.
    if let Err(error) = futures::future::try_join_all(copies).await {
        note(format!("warning: {}", output::explain(&error)));
    }

    let request = pb::WaitJobRequest { name, timeout: None };
    let job = retry_during_outage(async || client.jobs().wait_job(request.clone()).await)
        .await?
        .into_inner();
    client.global.output.print(&job, |_| Ok(String::new()))?;
    if job.state() == State::Completed {
        return Ok(ExitCode::SUCCESS);
    }
    let code = job.signal.map_or(job.exit_code().max(1), |signal| 128 + signal);
    let (name, state) = (id(&job.name), enum_label(job.state().as_str_name()));
    note(match job.signal {
        _ if job.state() == State::OutOfMemory => format!(
            "Job {name} ended: {state}.\nhint: it was given {}; ask for more with `#SBATCH --mem` or `--sbatch=--mem=SIZE`",
            job.resources
        ),
        Some(signal) => format!("Job {name} ended: {state} (signal {signal}), with code {code}."),
        None if job.reason.is_empty() => format!("Job {name} ended: {state}, with code {code}."),
        None => format!("Job {name} ended: {state} ({}), with code {code}.", job.reason),
    });
    Ok(ExitCode::from(code as u8))
}

async fn copy_output(
    client: &Client,
    request: pb::StreamJobOutputRequest,
    write: fn(&[u8]),
) -> Result<()> {
    let offset = Cell::new(request.offset);
    let copy = async || {
        let request = pb::StreamJobOutputRequest { offset: offset.get(), ..request.clone() };
        let mut chunks = client.jobs().stream_job_output(request).await?.into_inner();
        while let Some(chunk) = chunks.message().await? {
            write(&chunk.data);
            offset.set(chunk.next_offset);
        }
        Ok(())
    };
    let copied = if request.follow { retry_during_outage(copy).await } else { copy().await };
    Ok(copied?)
}

/// Repeats `call` while the server is unreachable, for up to [`OUTAGE_TIMEOUT`] at a stretch.
async fn retry_during_outage<T>(call: impl AsyncFn() -> Result<T, Status>) -> Result<T, Status> {
    let outage = Outage::with_timeout(OUTAGE_TIMEOUT);
    outage.begin();
    let attempt = || async {
        let started = Instant::now();
        let result = call().await;
        // A call that lasted this long had reached the server, so its failure is a new outage.
        if started.elapsed() > Duration::from_secs(30) {
            outage.end();
        }
        result
    };
    outage.retry(attempt).await
}

async fn list(client: &Client, cluster: &str, filter: String, limit: usize) -> Result<()> {
    let mut request = pb::ListJobsRequest {
        parent: client.cluster_or_all(cluster).await?,
        filter,
        ..Default::default()
    };
    let mut all = pb::ListJobsResponse::default();
    loop {
        request.page_size = (limit - all.jobs.len()).min(1000) as i32;
        let page = client.jobs().list_jobs(request.clone()).await?.into_inner();
        all.jobs.extend(page.jobs);
        all.unreachable.extend(page.unreachable);
        (all.next_page_token, request.page_token) =
            (page.next_page_token.clone(), page.next_page_token);
        if all.next_page_token.is_empty() || all.jobs.len() >= limit {
            break;
        }
    }
    let row = |job: &pb::Job| {
        let is_shared =
            job.array_job_id != 0 && !job.name.contains(&format!("{}_", job.array_job_id));
        [
            if is_shared {
                format!("{}_[{}]", job.array_job_id, job.array_tasks)
            } else {
                id(&job.name).into()
            },
            // Replace control characters, so that another user's job name cannot drive the
            // terminal.
            crate::words::clip(&job.display_name, 40).replace(char::is_control, "?"),
            job.user.clone(),
            enum_label(job.state().as_str_name()),
            job.partition.clone(),
            job.nodes.clone(),
            local_time(job.create_time),
            job.reason.clone(),
        ]
    };
    let heading = ["JOB", "NAME", "USER", "STATE", "PARTITION", "NODES", "SUBMITTED", "REASON"];
    let text = match cluster {
        "-" => table_across(heading, all.jobs.iter().rev().map(|job| (&*job.name, row(job)))),
        _ => table(heading, all.jobs.iter().rev().map(row)),
    };
    client.global.output.print(&all, |_| Ok(text))?;
    note_unreachable(&all.unreachable);
    if !all.next_page_token.is_empty() {
        note("There are more jobs; raise --limit to see them.");
    }
    Ok(())
}
