//! A detached process: one that outlives the server, which finds it again through files.
//!
//! The process holds a file lock for as long as it lives. The lock is taken before it starts and is
//! passed as its standard input, so it never runs unrecorded, and a reused pid is never signalled.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::helper::{HELPER_TIMEOUT, HelperCommand, await_helper, failure, has_exited};
use crate::data_dir::{is_locked, write_atomically};
use crate::error::{IoContext, Kind, Result};

const PROCESS_TIMEOUT: Duration = Duration::from_secs(30);

pub struct DetachedProcess(PathBuf);

impl DetachedProcess {
    pub fn new(folder: &Path, name: &str) -> Self {
        Self(folder.join(name))
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.0.with_extension(extension)
    }

    /// Writes the pid file. The helper that forked the process calls this.
    pub fn record(&self, pid: Pid) -> Result<()> {
        write_atomically(&self.file("pid"), pid.as_raw_nonzero().to_string().as_bytes(), 0o644)
    }

    /// Returns the pid and a pidfd if the process is alive. Waits for one that is still starting.
    pub fn find(&self) -> Result<Option<(Pid, OwnedFd)>> {
        let started = Instant::now();
        while is_locked(&self.file("lock")) {
            let text = fs::read_to_string(self.file("pid")).unwrap_or_default();
            if let Some(pid) = text.parse().ok().and_then(Pid::from_raw)
                && let Ok(handle) = pidfd_open(pid, PidfdFlags::empty())
                && !has_exited(&handle, Duration::ZERO)
                && is_locked(&self.file("lock"))
            {
                return Ok(Some((pid, handle)));
            }
            if started.elapsed() > PROCESS_TIMEOUT {
                let lock = self.file("lock");
                return Err(Kind::Unavailable.because(format!("{} is stuck", lock.display())));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(None)
    }

    /// Runs the command from `launcher` unless the process is alive. That command must fork, call
    /// [`record`](Self::record) and exit.
    pub fn ensure(&self, launcher: impl FnOnce() -> Result<Command>) -> Result<()> {
        if self.find()?.is_some() {
            return Ok(());
        }
        let mut launcher = launcher()?;
        let status = (|| {
            let _ = fs::remove_file(self.file("pid"));
            let lock = File::create(self.file("lock"))?;
            lock.lock()?;
            let log = File::create(self.file("log"))?;
            let mut child = launcher.stdin(lock).stdout(log.try_clone()?).stderr(log).spawn()?;
            await_helper(&child, HELPER_TIMEOUT).and_then(|()| child.wait())
        })();
        drop(launcher);
        let status = status.doing(format!("start {}", self.0.display()))?;
        if status.success() {
            return Ok(());
        }
        Err(failure(status, &self.log()))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.file("log")).unwrap_or_default()
    }

    /// Finds a process whose folder was removed by hand, by the deleted lock file that it has open.
    /// An agent with another uid hides its open files, so it is recognised by its command line,
    /// which names the folder and so a UUID.
    fn find_unrecorded(&self) -> Option<(Pid, OwnedFd)> {
        let lock = PathBuf::from(format!("{} (deleted)", self.file("lock").display()));
        let as_agent = HelperCommand::Node { folder: self.0.parent()?.into() }.command().ok()?;
        let task = as_agent.get_args().last()?.as_encoded_bytes();
        super::paths::entries(Path::new("/proc")).find_map(|process| {
            let pid = Pid::from_raw(process.file_name()?.to_str()?.parse().ok()?)?;
            let handle = pidfd_open(pid, PidfdFlags::empty()).ok()?;
            let is_it = fs::read_link(process.join("fd/0")).is_ok_and(|stdin| stdin == lock)
                || fs::read(process.join("cmdline")).ok()?.split(|byte| *byte == 0).nth(2)
                    == Some(task);
            is_it.then_some((pid, handle))
        })
    }

    /// Kills the process and waits until it is dead. If it is the first process of a PID namespace,
    /// everything in that namespace is then dead too.
    pub fn kill(&self) -> Result<()> {
        let found = if self.file("lock").exists() { self.find()? } else { self.find_unrecorded() };
        let Some((pid, handle)) = found else {
            return Ok(());
        };
        match pidfd_send_signal(&handle, Signal::KILL) {
            Err(rustix::io::Errno::SRCH) => {}
            other => other.doing(format!("kill process {pid}"))?,
        }
        if !has_exited(&handle, PROCESS_TIMEOUT) {
            let message = format!("process {pid} will not die; is a file system hanging?");
            return Err(Kind::Unavailable.because(message));
        }
        Ok(())
    }
}
