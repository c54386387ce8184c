//! `muster exec`.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::{Stream, StreamExt, stream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::io::ReaderStream;

use super::client::Client;
use super::input::{active_environment, variable};
use super::up::is_shown;
use super::{change, output, terminal};
use crate::agent::NODE_PATH;
use crate::pb::muster::exec_request::{Input, Start};
use crate::pb::muster::{ExecRequest, ExecResponse, exec_response::Output};

/// How long the remote command has to end after SIGTERM.
const TERMINATE_WITHIN: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Exec {
    /// The cluster's id, or its full name
    cluster: String,
    /// The folder to run in; a relative one is taken from here [default: the user's home]
    #[arg(long, value_name = "DIR")]
    workdir: Option<String>,
    /// Run in the current folder, with the active virtualenv; the cluster must mount both
    #[arg(long)]
    here: bool,
    /// Set a variable, or pass on your own; repeatable
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, Option<String>)>,
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    /// Run as another user, or as root (editors only)
    #[arg(long)]
    user: Option<String>,
    /// Run on this node (editors only, unless it is a login node)
    #[arg(long)]
    node: Option<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

impl Exec {
    pub async fn run(self, client: &Client) -> Result<ExitCode> {
        let mut start = Start {
            cluster: client.existing_cluster(&self.cluster).await?,
            command: self.command,
            user: self.user.unwrap_or_default(),
            node: self.node.unwrap_or_default(),
            terminal: self.tty.then(terminal::size),
            ..Start::default()
        };
        if self.here {
            keep_surroundings(client, &mut start).await?;
        }
        if let Some(folder) = self.workdir {
            start.workdir = std::path::absolute(folder)?.to_string_lossy().into();
        }
        let term = self.tty.then(|| ("TERM".into(), std::env::var("TERM").ok()));
        start.env.extend(
            term.into_iter().chain(self.env).filter_map(|(name, value)| Some((name, value?))),
        );

        let (forward, signals) = mpsc::unbounded_channel();
        let signals = UnboundedReceiverStream::new(signals).map(Input::Signal);
        let resizes = stream::iter(self.tty.then(terminal::resizes).transpose()?)
            .flatten()
            .map(Input::Resize);
        let mut responses =
            begin(client, start, standard_input(), stream::select(signals, resizes)).await?;
        // Until here a signal ends this program, as by default.
        forward_signals(forward)?;
        let _raw_mode = self.tty.then(terminal::RawMode::enter).transpose()?;
        while let Some(response) = responses.message().await? {
            match response.output {
                Some(Output::Stdout(bytes)) => output::write(&bytes),
                Some(Output::Stderr(bytes)) => drop(std::io::stderr().write_all(&bytes)),
                Some(Output::ExitCode(code)) => return Ok(ExitCode::from(code as u8)),
                None => {}
            }
        }
        bail!("the command ended without an exit code")
    }
}

/// Starts a command, and gives it `stdin` and then the end of its input.
pub async fn begin(
    client: &Client,
    start: Start,
    stdin: impl Stream<Item = Vec<u8>> + Send + 'static,
    others: impl Stream<Item = Input> + Send + 'static,
) -> Result<tonic::Streaming<ExecResponse>> {
    let stdin = stdin.map(Input::Stdin).chain(stream::iter([Input::CloseStdin(true)]));
    let input = stream::iter([Input::Start(start)]).chain(stream::select(others, stdin));
    let requests = input.map(|input| ExecRequest { input: Some(input) });
    Ok(client.nodes().exec(requests.boxed()).await?.into_inner())
}

/// Gives the command this process's folder and virtualenv.
async fn keep_surroundings(client: &Client, start: &mut Start) -> Result<()> {
    let labels = change::get(client, &start.cluster).await?.labels;
    let (here, cluster) = (std::env::current_dir()?, output::id(&start.cluster));
    let environment = active_environment();
    for folder in [&here].into_iter().chain(environment.as_ref().map(|(_, path)| path)) {
        if !is_shown(&labels, folder) {
            bail!(
                "`{cluster}` does not mount {0}\nhint: muster up {cluster} --mount {1}",
                folder.display(),
                shlex::try_quote(&folder.to_string_lossy())?
            );
        }
    }
    start.workdir = here.to_string_lossy().into();
    if let Some((variable, path)) = environment {
        start.env.insert("PATH".into(), format!("{}/bin:{NODE_PATH}", path.display()));
        start.env.insert(variable.into(), path.to_string_lossy().into());
    }
    Ok(())
}

pub fn standard_input() -> impl Stream<Item = Vec<u8>> {
    let chunks = ReaderStream::with_capacity(tokio::io::stdin(), crate::agent::STREAM_CHUNK_BYTES);
    tokio_stream::StreamExt::map_while(chunks, |chunk| chunk.ok().map(Vec::from))
}

/// Forwards Ctrl-C and `kill` to the remote command. If SIGTERM does not end that in time, or comes
/// again, this program exits. That has a thread of its own, since this one may be stuck in a write.
fn forward_signals(forward: mpsc::UnboundedSender<i32>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let entered = runtime.enter();
    let (mut interrupts, mut terminations) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let watch = async move {
        loop {
            tokio::select! {
                _ = interrupts.recv() => drop(forward.send(libc::SIGINT)),
                _ = terminations.recv() => break,
            }
        }
        let _ = forward.send(libc::SIGTERM);
        let _ = tokio::time::timeout(TERMINATE_WITHIN, terminations.recv()).await;
        std::process::exit(128 + libc::SIGTERM)
    };
    drop(entered);
    std::thread::spawn(move || runtime.block_on(watch));
    Ok(())
}
