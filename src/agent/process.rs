//! Starts child processes, and reaps them and every orphan, as PID 1 must.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, wait};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::error::{IoContext, Kind, Result};

/// Where a node looks for programs.
pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone, Default)]
pub struct Children(Arc<Mutex<HashMap<Pid, watch::Sender<Option<i32>>>>>);

/// A child process, which leads its own process group.
#[derive(Clone)]
pub struct Child {
    pid: Pid,
    exit_code: watch::Receiver<Option<i32>>,
}

/// A command with a clean environment, in a process group of its own.
pub fn command(words: &[String], env: &BTreeMap<String, String>) -> Result<Command> {
    let mut command = ungrouped_command(words, env)?;
    command.process_group(0);
    Ok(command)
}

/// The same for a command that is to start a session, which a group's leader cannot do.
pub fn ungrouped_command(words: &[String], env: &BTreeMap<String, String>) -> Result<Command> {
    let (program, arguments) =
        words.split_first().ok_or_else(|| Kind::Invalid.because("the command is empty"))?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().env("PATH", PATH).envs(env);
    command.stdin(std::process::Stdio::null());
    Ok(command)
}

/// Finds `program` on the system's default `PATH`, so that a caller's `PATH` cannot substitute
/// another.
pub fn installed(program: &str) -> Option<String> {
    let mut paths = PATH.split(':').map(|folder| std::path::Path::new(folder).join(program));
    paths.find(|path| path.is_file())?.into_os_string().into_string().ok()
}

impl Children {
    pub fn start_reaping() -> Result<Self> {
        let mut deaths = signal(SignalKind::child()).doing("watch for children")?;
        let children = Self::default();
        let waiters = children.0.clone();
        tokio::spawn(async move {
            while deaths.recv().await.is_some() {
                while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                    let code =
                        status.exit_status().or(status.terminating_signal().map(|n| 128 + n));
                    if let Some(waiter) = waiters.lock().unwrap().remove(&pid) {
                        waiter.send_replace(code);
                    }
                }
            }
        });
        Ok(children)
    }

    /// Spawns the command. Consuming it closes this process's copies of its pipes.
    pub fn spawn(&self, mut command: Command) -> std::io::Result<Child> {
        let pid = Pid::from_child(&command.spawn()?);
        let (sender, exit_code) = watch::channel(None);
        self.0.lock().unwrap().insert(pid, sender);
        Ok(Child { pid, exit_code })
    }
}

impl Child {
    /// The exit code as a shell reports it (128 + N for signal N), or `None` while the child runs.
    pub fn exit_code(&self) -> Option<i32> {
        *self.exit_code.borrow()
    }

    pub async fn exited(&self) -> i32 {
        let mut exit_code = self.exit_code.clone();
        exit_code.wait_for(Option::is_some).await.ok().and_then(|code| *code).unwrap_or(-1)
    }

    /// Signals the child's process group. Does nothing after the child has exited, since its pid
    /// may have been reused.
    pub fn signal(&self, signal: Signal) {
        if self.exit_code().is_none() {
            let _ = kill_process_group(self.pid, signal);
        }
    }

    /// Waits for the child, and kills it after `limit`. Returns its exit code and whether it timed
    /// out.
    pub async fn finish_within(&self, limit: std::time::Duration) -> (i32, bool) {
        let timed_out = tokio::time::timeout(limit, self.exited()).await.is_err();
        self.signal(Signal::KILL);
        (self.exited().await, timed_out)
    }
}
