//! The startup script, which runs once however often the server asks.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

use super::logs;
use super::process::{self, Children};
use crate::error::{IoContext, Result};
use crate::pb::agent::{Outcome, RunStartupRequest};

const OUTPUT_LOG: &str = "startup";
const ERROR_LOG: &str = "startup-errors";

#[derive(Default)]
pub struct Startup(std::sync::OnceLock<Shared<BoxFuture<'static, Result<Outcome>>>>);

impl Startup {
    pub async fn run(&self, children: &Children, request: RunStartupRequest) -> Result<Outcome> {
        // The script runs in its own task, so that its timeout applies even if the server
        // disconnects.
        let begin = || {
            let task = tokio::spawn(run(children.clone(), request));
            async { task.await? }.boxed().shared()
        };
        self.0.get_or_init(begin).clone().await
    }
}

async fn run(children: Children, request: RunStartupRequest) -> Result<Outcome> {
    let env = BTreeMap::from([("HOME".into(), "/root".into())]);
    let mut command = process::command(std::slice::from_ref(&request.path), &env)?;
    // Output goes to files, not pipes: a child that the script leaves running may keep them open
    // for ever.
    command.stdout(logs::open(OUTPUT_LOG).doing("open a log")?);
    command.stderr(logs::open(ERROR_LOG).doing("open a log")?);
    let child = match children.spawn(command) {
        Ok(child) => child,
        Err(error) => {
            let script = std::fs::read_to_string(&request.path).unwrap_or_default();
            let interpreter = script.lines().next().unwrap_or_default();
            let stderr = format!("cannot run `{interpreter}`: {error}").into_bytes();
            return Ok(Outcome { exit_code: 127, stderr, ..Outcome::default() });
        }
    };
    let (exit_code, timed_out) =
        child.finish_within(Duration::from_millis(request.timeout_ms)).await;
    let tail = |log| logs::tail(log, 40).unwrap_or_default().into_bytes();
    let mut stderr = tail(ERROR_LOG);
    // On a full disk, the script's own error message cannot have reached the log.
    if rustix::fs::statvfs(logs::LOG_FOLDER)
        .is_ok_and(|disk| disk.f_bavail * disk.f_frsize < 16 << 20)
    {
        stderr.extend(b"\n(the node's disk is full)\n");
    }
    Ok(Outcome { exit_code, timed_out, stdout: tail(OUTPUT_LOG), stderr })
}
