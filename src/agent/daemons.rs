//! Starts a node's daemons, and restarts those that die.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::process::{self, Child, Children};
use super::shared_socket::SharedSocket;
use super::{draining, logs};
use crate::error::{Kind, Result};
use crate::pb::agent::{Daemon, DaemonStatus, daemon::Ready};
use crate::wait::Poll;
use crate::words::last_lines;

pub const READY_WITHIN: Duration = Duration::from_secs(60);
/// The delays before restarting a daemon that keeps dying. After the last, the agent gives up.
const RESTART_BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_max_times(4);
/// A daemon that has run for this long counts as stable, which resets its back-off.
const STABLE_AFTER: Duration = Duration::from_secs(30);

struct Supervised {
    child: Child,
    /// The socket of a running daemon that is drained before it is stopped.
    listener: Option<SharedSocket>,
    last_exit_code: Option<i32>,
    deaths: u32,
    given_up: bool,
    first_started: Instant,
    supervisor: tokio::task::AbortHandle,
}

#[derive(Clone)]
pub struct Daemons {
    children: Children,
    by_name: Arc<Mutex<BTreeMap<String, Supervised>>>,
    events: tokio::sync::watch::Sender<u64>,
}

impl Daemons {
    pub fn new(children: Children, events: tokio::sync::watch::Sender<u64>) -> Self {
        Self { children, by_name: Arc::default(), events }
    }

    pub async fn start(&self, daemon: Daemon) -> Result<()> {
        let child = self.adopt_or_spawn(&daemon)?;
        let poll = Poll::up_to(READY_WITHIN);
        while !is_ready(&daemon).await {
            let failure = match child.exit_code() {
                Some(code) => Kind::Precondition.because(format!("exited with code {code}")),
                None if poll.again().await => continue,
                None => Kind::Deadline.because(format!("was not ready after {READY_WITHIN:?}")),
            };
            let log = last_lines("its log ends", &logs::tail(&daemon.name, 40).unwrap_or_default());
            return Err(failure.kind.because(format!("{} {failure}{log}", daemon.name)));
        }
        Ok(())
    }

    /// Stops the daemon. Its entry stays until it has exited, so that a repeated call waits too.
    pub async fn stop(&self, name: &str) {
        let child = self.by_name.lock().unwrap().get(name).map(|daemon| {
            daemon.supervisor.abort();
            (daemon.child.clone(), daemon.listener.clone())
        });
        let Some((child, listener)) = child else { return };
        if let Some(listener) = listener
            && let Err(error) = draining::drain(&listener).await
        {
            let warning = format!("muster: cannot refuse new connections before stopping: {error}");
            let _ = logs::open(name).and_then(|mut log| writeln!(log, "{warning}"));
        }
        child.signal(rustix::process::Signal::TERM);
        child.finish_within(READY_WITHIN).await;
        self.by_name.lock().unwrap().remove(name);
    }

    /// Stops the daemons in reverse start order, since a later daemon may need the earlier ones
    /// until it exits.
    pub async fn stop_all(&self) {
        let started = |(name, daemon): (&String, &Supervised)| (daemon.first_started, name.clone());
        let names: BTreeSet<_> = self.by_name.lock().unwrap().iter().map(started).collect();
        for (_, name) in names.iter().rev() {
            self.stop(name).await;
        }
    }

    pub fn status(&self) -> Vec<DaemonStatus> {
        let status = |(name, daemon): (&String, &Supervised)| DaemonStatus {
            name: name.clone(),
            running: daemon.child.exit_code().is_none(),
            last_exit_code: daemon.child.exit_code().or(daemon.last_exit_code),
            deaths: daemon.deaths,
            given_up: daemon.given_up,
        };
        self.by_name.lock().unwrap().iter().map(status).collect()
    }

    fn adopt_or_spawn(&self, daemon: &Daemon) -> Result<Child> {
        let mut by_name = self.by_name.lock().unwrap();
        if let Some(known) = by_name.get(&daemon.name) {
            return Ok(known.child.clone());
        }
        let command = [&daemon.command[..], &daemon.first_arguments].concat();
        let (child, listener) = self.spawn(&Daemon { command, ..daemon.clone() })?;
        let supervisor =
            tokio::spawn(self.clone().supervise(daemon.clone(), child.clone())).abort_handle();
        by_name.insert(
            daemon.name.clone(),
            Supervised {
                child: child.clone(),
                listener,
                last_exit_code: None,
                deaths: 0,
                given_up: false,
                first_started: Instant::now(),
                supervisor,
            },
        );
        Ok(child)
    }

    fn spawn(&self, daemon: &Daemon) -> Result<(Child, Option<SharedSocket>)> {
        let mut command = process::command(&daemon.command, &daemon.env)?;
        let spawned = logs::open(&daemon.name).and_then(|log| {
            command.stdout(log.try_clone()?).stderr(log);
            let spawn = || self.children.spawn(command);
            match daemon.ready {
                Some(Ready::PortListens(port)) if daemon.drains => {
                    let (listener, child) = SharedSocket::intercept(port as u16, spawn)?;
                    Ok((child, Some(listener)))
                }
                _ => Ok((spawn()?, None)),
            }
        });
        spawned.map_err(|error| {
            let hint = "`muster doctor` says what to install; an image must hold it too";
            Kind::Precondition
                .because(format!("cannot start {}: {error}\nhint: {hint}", daemon.name))
        })
    }

    async fn supervise(self, daemon: Daemon, mut child: Child) {
        let mut backoff = RESTART_BACKOFF.build();
        loop {
            let started = Instant::now();
            let last_exit_code = Some(child.exited().await);
            if started.elapsed() > STABLE_AFTER {
                backoff = RESTART_BACKOFF.build();
            }
            let delay = backoff.next();
            if let Some(known) = self.by_name.lock().unwrap().get_mut(&daemon.name) {
                (known.last_exit_code, known.deaths, known.given_up) =
                    (last_exit_code, known.deaths + 1, delay.is_none());
                // The port would otherwise take connections for a dead daemon.
                known.listener = None;
            }
            self.events.send_modify(|events| *events += 1);
            let Some(delay) = delay else { return };
            tokio::time::sleep(delay).await;
            if let Ok((next, listener)) = self.spawn(&daemon) {
                child = next;
                if let Some(known) = self.by_name.lock().unwrap().get_mut(&daemon.name) {
                    (known.child, known.listener) = (child.clone(), listener);
                }
            }
        }
    }
}

async fn is_ready(daemon: &Daemon) -> bool {
    match &daemon.ready {
        None => true,
        Some(Ready::PathExists(path)) => Path::new(path).exists(),
        Some(Ready::PortListens(port)) => {
            match TcpStream::connect((Ipv4Addr::LOCALHOST, *port as u16)).await {
                Ok(connection) if daemon.listens_early => is_accepted(connection).await,
                connected => connected.is_ok(),
            }
        }
    }
}

/// Sends nothing, and waits for the daemon to hang up. If it exits instead, the connection is reset.
async fn is_accepted(mut connection: TcpStream) -> bool {
    let answer = async {
        connection.shutdown().await?;
        connection.read(&mut [0]).await
    };
    matches!(timeout(READY_WITHIN, answer).await, Ok(Ok(_)))
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_daemon_that_exits_before_it_accepts_has_not_been_ready() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let first = TcpStream::connect(address).await.unwrap();
        drop(listener.accept().await.unwrap());
        assert!(is_accepted(first).await);

        let second = TcpStream::connect(address).await.unwrap();
        drop(listener);
        assert!(!is_accepted(second).await);
    }
}
