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
use super::input::key_value;
use super::output;
use crate::pb::muster::exec_request::{Input, Start};
use crate::pb::muster::{ExecRequest, exec_response::Output};

/// How long the remote command has to end after SIGTERM.
const TERMINATE_WITHIN: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Exec {
    cluster: String,
    /// The folder to run in; a relative one is taken from here [default: the user's home]
    #[arg(long, value_name = "DIR")]
    workdir: Option<String>,
    /// Set a variable; repeatable
    #[arg(long, value_name = "K=V", value_parser = key_value)]
    env: Vec<(String, String)>,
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
        let start = Start {
            cluster: client.existing_cluster(&self.cluster).await?,
            command: self.command,
            workdir: match self.workdir {
                Some(folder) => std::path::absolute(folder)?.to_string_lossy().into(),
                None => String::new(),
            },
            env: self.env.into_iter().collect(),
            user: self.user.unwrap_or_default(),
            node: self.node.unwrap_or_default(),
        };
        let stdin =
            standard_input().map(Input::Stdin).chain(stream::iter([Input::CloseStdin(true)]));
        let (forward, signals) = mpsc::unbounded_channel();
        let signals = UnboundedReceiverStream::new(signals).map(Input::Signal);
        let input = stream::iter([Input::Start(start)]).chain(stream::select(signals, stdin));
        let requests = input.map(|input| ExecRequest { input: Some(input) });
        let mut responses = client.nodes().exec(requests).await?.into_inner();
        // Until here a signal ends this program, as by default.
        forward_signals(forward)?;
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
