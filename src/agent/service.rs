//! The agent's gRPC service.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use subtle::ConstantTimeEq;
use tokio::sync::watch;
use tonic::{Request, Response, Status, Streaming};

use super::daemons::Daemons;
use super::inspect::Inspector;
use super::process::{self, Children};
use super::resolver::Resolver;
use super::startup::Startup;
use super::temporary_files::TemporaryFiles;
use super::{EPOCH_KEY, PROTOCOL, SECRET_KEY, accounts, exec, files, logs, ports, ssh};
use crate::error::{IoContext, Kind, Result};
use crate::pb::agent::{self as pb, agent_server::Agent, exec_input::Input};
use crate::pb::muster::{ExecResponse, ReadNodeLogsResponse, exec_response::Output};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub struct Service {
    gate: Gate,
    children: Children,
    daemons: Daemons,
    startup: Startup,
    inspector: Inspector,
    resolver: Resolver,
    events: watch::Sender<u64>,
    accounts: Mutex<pb::Accounts>,
    manifest: Mutex<Vec<String>>,
    digests: Mutex<BTreeMap<String, String>>,
    /// Each running `exec` and forwarded connection holds a clone.
    sessions: Arc<()>,
    /// The published socket, until sshd has started.
    published_ssh: Mutex<Option<OwnedFd>>,
}

impl Service {
    pub fn new(
        children: Children,
        secret: String,
        events: watch::Sender<u64>,
        published_ssh: Option<OwnedFd>,
    ) -> Self {
        Self {
            published_ssh: Mutex::new(published_ssh),
            gate: Gate { secret, highest_epoch: AtomicI64::new(0) },
            daemons: Daemons::new(children.clone(), events.clone()),
            events,
            children,
            startup: Startup::default(),
            inspector: Inspector::default(),
            resolver: Resolver::default(),
            accounts: Mutex::default(),
            manifest: Mutex::default(),
            digests: Mutex::default(),
            sessions: Arc::default(),
        }
    }

    pub async fn stop_daemons(&self) {
        self.daemons.stop_all().await;
    }

    fn describe(&self) -> pb::StatusResponse {
        let sessions = Arc::strong_count(&self.sessions) as u32 - 1 + super::ssh_sessions();
        pb::StatusResponse {
            protocol: PROTOCOL,
            daemons: self.daemons.status(),
            sessions,
            digests: self.digests.lock().unwrap().clone(),
            events: *self.events.borrow(),
        }
    }

    fn uid_of(&self, name: &str) -> Option<u32> {
        self.accounts
            .lock()
            .unwrap()
            .users
            .iter()
            .find(|user| user.name == name)
            .map(|user| user.uid)
    }

    fn start(&self, command: pb::Command) -> Result<Result<exec::Running, pb::Outcome>> {
        exec::start(&self.children, &self.accounts.lock().unwrap(), command)
    }
}

/// Admits only this node's server, and for changes only one at the cluster's newest epoch.
struct Gate {
    secret: String,
    highest_epoch: AtomicI64,
}

impl Gate {
    fn admit<T>(&self, request: Request<T>) -> Result<T> {
        let given = request.metadata().get(SECRET_KEY).map(|value| value.as_bytes());
        if !bool::from(given.unwrap_or_default().ct_eq(self.secret.as_bytes())) {
            return Err(Kind::Unauthenticated.because("the node belongs to another cluster"));
        }
        Ok(request.into_inner())
    }

    fn admit_change<T>(&self, request: Request<T>) -> Result<T> {
        let epoch = request.metadata().get(EPOCH_KEY);
        let epoch = epoch.and_then(|value| value.to_str().ok()?.parse().ok()).unwrap_or(0);
        let message = self.admit(request)?;
        if self.highest_epoch.fetch_max(epoch, Ordering::Relaxed) > epoch {
            return Err(Kind::Aborted.because("the node has heard from a server at a newer epoch"));
        }
        Ok(message)
    }
}

#[tonic::async_trait]
impl Agent for Service {
    async fn status(&self, request: Request<pb::StatusRequest>) -> Reply<pb::StatusResponse> {
        self.gate.admit(request)?;
        Ok(Response::new(self.describe()))
    }

    async fn await_sign(
        &self,
        request: Request<pb::AwaitSignRequest>,
    ) -> Reply<pb::StatusResponse> {
        let seen = self.gate.admit(request)?.seen;
        let _ = self.events.subscribe().wait_for(|events| *events != seen).await;
        Ok(Response::new(self.describe()))
    }

    async fn apply(&self, request: Request<pb::ApplyRequest>) -> Reply<pb::Done> {
        let request = self.gate.admit_change(request)?;
        let mut digests = self.digests.lock().unwrap();
        if request.base_digests.iter().any(|(part, base)| digests.get(part) != Some(base)) {
            return Err(Kind::Unavailable
                .because("the node has other files than the server thinks")
                .into());
        }
        // A part that is only half written has no digest.
        digests.retain(|part, _| !request.digests.contains_key(part));
        request.name_service.into_iter().try_for_each(|it| self.resolver.configure(it))?;
        request.files.iter().try_for_each(files::apply)?;
        request.exclusive_folders.iter().try_for_each(files::remove_others)?;
        if !request.manifest.is_empty() {
            let mut earlier = self.manifest.lock().unwrap();
            files::remove_unlisted(&earlier, &request.manifest)?;
            *earlier = request.manifest;
        }
        if let Some(wanted) = request.accounts {
            let mut present = self.accounts.lock().unwrap();
            if present.users.is_empty() {
                accounts::separate_id_ranges()?;
            }
            accounts::apply(&present, &wanted)?;
            *present = wanted;
        }
        digests.extend(request.digests);
        Ok(Response::new(pb::Done {}))
    }

    async fn start_daemon(&self, request: Request<pb::Daemon>) -> Reply<pb::Done> {
        let daemon = self.gate.admit_change(request)?;
        let is_sshd = daemon.ready == Some(pb::daemon::Ready::PortListens(ssh::SSH_PORT.into()));
        self.daemons.start(daemon).await?;
        let socket = self.published_ssh.lock().unwrap().take_if(|_| is_sshd);
        socket.map(ssh::publish).transpose().doing("listen for SSH")?;
        Ok(Response::new(pb::Done {}))
    }

    async fn stop_daemon(&self, request: Request<pb::StopDaemonRequest>) -> Reply<pb::Done> {
        self.daemons.stop(&self.gate.admit_change(request)?.name).await;
        Ok(Response::new(pb::Done {}))
    }

    async fn run_startup(&self, request: Request<pb::RunStartupRequest>) -> Reply<pb::Outcome> {
        Ok(Response::new(self.startup.run(&self.children, self.gate.admit_change(request)?).await?))
    }

    async fn run(&self, request: Request<pb::RunRequest>) -> Reply<pb::Outcome> {
        // What users do needs no epoch, and an operation that begins must not make it fail.
        let request = match request.get_ref().is_for_a_user {
            true => self.gate.admit(request)?,
            false => self.gate.admit_change(request)?,
        };
        let mut command = request.command.unwrap_or_default();
        if let Some(program) =
            command.command.first_mut().filter(|_| command.env.contains_key("PATH"))
        {
            *program = process::installed(program).unwrap_or(program.clone());
        }
        let _files = TemporaryFiles::new(&request.temporary_files, self.uid_of(&command.user))?;
        Ok(Response::new(match self.start(command)? {
            Ok(running) => running.collect(Duration::from_millis(request.timeout_ms)).await,
            Err(refusal) => refusal,
        }))
    }

    type ExecStream = Replies<ExecResponse>;

    async fn exec(&self, request: Request<Streaming<pb::ExecInput>>) -> Reply<Self::ExecStream> {
        let frames = self.gate.admit(request)?;
        let mut input = tokio_stream::StreamExt::map_while(frames, |frame| frame.ok()?.input);
        let Some(Input::Start(command)) = input.next().await else {
            return Err(Status::invalid_argument("the first message must start a command"));
        };
        let output = match self.start(command)? {
            Ok(running) => running.stream(input).boxed(),
            Err(refusal) => {
                let told = [Output::Stderr(refusal.stderr), Output::ExitCode(refusal.exit_code)];
                futures::stream::iter(told).boxed()
            }
        };
        let session = self.sessions.clone();
        let respond = move |output| {
            let _open = &session;
            Ok(ExecResponse { output: Some(output) })
        };
        Ok(Response::new(output.map(respond).boxed()))
    }

    async fn read_logs(
        &self,
        request: Request<pb::ReadLogsRequest>,
    ) -> Reply<ReadNodeLogsResponse> {
        let request = self.gate.admit(request)?;
        Ok(Response::new(ReadNodeLogsResponse {
            logs: logs::read(&request.log, request.lines as usize)?,
        }))
    }

    async fn inspect(&self, request: Request<pb::InspectRequest>) -> Reply<pb::Inspection> {
        Ok(Response::new(self.inspector.inspect(self.gate.admit(request)?).await))
    }

    type DialSshStream = Replies<pb::Chunk>;

    async fn dial_ssh(&self, request: Request<Streaming<pb::Chunk>>) -> Reply<Self::DialSshStream> {
        let inbound = self.gate.admit(request)?;
        Ok(Response::new(ports::carry(inbound, ssh::dial_ssh().await.doing("reach sshd")?).boxed()))
    }

    type DialPortStream = Replies<pb::Chunk>;

    async fn dial_port(
        &self,
        request: Request<Streaming<pb::Chunk>>,
    ) -> Reply<Self::DialPortStream> {
        let mut inbound = self.gate.admit(request)?;
        let port = inbound.message().await?.unwrap_or_default().port;
        let (socket, session) = (ports::dial(port as u16).await?, self.sessions.clone());
        let outbound = ports::carry(inbound, socket).inspect(move |_| {
            let _open = &session;
        });
        Ok(Response::new(outbound.boxed()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strangers_and_old_epochs_are_refused() {
        let gate = Gate { secret: "s3cret".into(), highest_epoch: AtomicI64::new(0) };
        let change = |secret: &str, epoch: i64| {
            let mut request = Request::new(());
            request.metadata_mut().insert(SECRET_KEY, secret.parse().unwrap());
            request.metadata_mut().insert(EPOCH_KEY, epoch.into());
            gate.admit_change(request).map_err(|error| error.kind)
        };
        assert_eq!(change("wrong", 9), Err(Kind::Unauthenticated));
        assert_eq!(change("s3cret", 2), Ok(()));
        assert_eq!(change("s3cret", 1), Err(Kind::Aborted));
        assert_eq!(change("s3cret", 2), Ok(()));
        assert_eq!(gate.admit(Request::new(())).unwrap_err().kind, Kind::Unauthenticated);
    }
}
