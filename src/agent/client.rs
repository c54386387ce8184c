//! The server's side of the conversation with an agent.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Status, Streaming};

use super::{EPOCH_KEY, MAX_MESSAGE_BYTES, SECRET_KEY, STREAM_WINDOW_BYTES};
use crate::error::{Kind, Result};
use crate::pb::agent::{self as pb, agent_client::AgentClient};
use crate::pb::muster::{ExecResponse, NodeLog};

/// How long an agent may take beyond the work that it was given, including the time to reach it.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(20);

/// A connection to an agent, however its provider makes one.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

#[derive(Clone)]
pub struct Agent {
    /// Shared by all calls but streams.
    channel: Channel,
    /// Opens a connection for one stream. HTTP/2 also limits a connection's unread data, so on a
    /// shared one a few readers who have paused would stall every other call.
    for_stream: Arc<dyn Fn() -> Channel + Send + Sync>,
    secret: String,
    /// Without an epoch, the agent runs users' commands and refuses changes.
    epoch: Option<i64>,
}

impl Agent {
    /// The client dials when first used, and again after each break. A remote agent is pinged while a call is open.
    pub fn new<F>(
        secret: String,
        is_remote: bool,
        dial: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Box<dyn Stream>>> + Send + 'static,
    {
        let dial = Arc::new(dial);
        let connect = move |window: Option<u32>| {
            let dial = dial.clone();
            let connector =
                tower::service_fn(move |_| futures::TryFutureExt::map_ok(dial(), TokioIo::new));
            let mut endpoint =
                Endpoint::from_static("http://agent").initial_stream_window_size(window);
            if is_remote {
                endpoint = endpoint
                    .http2_keep_alive_interval(CALL_TIMEOUT / 4)
                    .keep_alive_timeout(CALL_TIMEOUT / 2);
            }
            endpoint.connect_with_connector_lazy(connector)
        };
        let channel = connect(None);
        let for_stream = Arc::new(move || connect(Some(STREAM_WINDOW_BYTES)));
        Self { channel, for_stream, secret, epoch: None }
    }

    /// The same connection, with the right to change the node for as long as `epoch` is the newest.
    pub fn at_epoch(self, epoch: i64) -> Self {
        Self { epoch: Some(epoch), ..self }
    }

    pub async fn status(&self) -> Result<pb::StatusResponse> {
        answer(Duration::ZERO, self.client().status(self.request(pb::StatusRequest {}))).await
    }

    /// Unlike the other calls, this one has no time limit.
    pub async fn await_event(&self, seen: u64) -> Result<pb::StatusResponse> {
        Ok(self
            .client()
            .await_sign(self.request(pb::AwaitSignRequest { seen }))
            .await?
            .into_inner())
    }

    pub async fn apply(&self, request: pb::ApplyRequest) -> Result<()> {
        answer(Duration::ZERO, self.client().apply(self.request(request))).await.map(drop)
    }

    pub async fn start_daemon(&self, daemon: pb::Daemon) -> Result<()> {
        let request = self.request(daemon);
        answer(super::daemons::READY_WITHIN, self.client().start_daemon(request)).await.map(drop)
    }

    pub async fn stop_daemon(&self, name: &str) -> Result<()> {
        let request = self.request(pb::StopDaemonRequest { name: name.into() });
        answer(super::daemons::READY_WITHIN, self.client().stop_daemon(request)).await.map(drop)
    }

    pub async fn run_startup(&self, path: &str, limit: Duration) -> Result<pb::Outcome> {
        let request =
            pb::RunStartupRequest { path: path.into(), timeout_ms: limit.as_millis() as u64 };
        answer(limit, self.client().run_startup(self.request(request))).await
    }

    pub async fn run(&self, command: pb::Command, limit: Duration) -> Result<pb::Outcome> {
        self.run_with(command, Vec::new(), limit).await
    }

    pub async fn run_with(
        &self,
        command: pb::Command,
        temporary_files: Vec<pb::File>,
        limit: Duration,
    ) -> Result<pb::Outcome> {
        let request = pb::RunRequest {
            command: Some(command),
            timeout_ms: limit.as_millis() as u64,
            temporary_files,
            is_for_a_user: self.epoch.is_none(),
        };
        answer(limit, self.client().run(self.request(request))).await
    }

    pub async fn read_logs(&self, log: &str, lines: u32) -> Result<Vec<NodeLog>> {
        let request = self.request(pb::ReadLogsRequest { log: log.into(), lines });
        Ok(answer(Duration::ZERO, self.client().read_logs(request)).await?.logs)
    }

    pub async fn inspect(&self, request: pb::InspectRequest) -> Result<pb::Inspection> {
        answer(Duration::ZERO, self.client().inspect(self.request(request))).await
    }

    pub async fn exec(
        &self,
        input: futures::stream::BoxStream<'static, pb::ExecInput>,
    ) -> Result<Streaming<ExecResponse>> {
        answer(
            Duration::ZERO,
            futures::FutureExt::boxed(self.stream_client().exec(self.request(input))),
        )
        .await
    }

    pub async fn dial_ssh(
        &self,
        input: futures::stream::BoxStream<'static, pb::Chunk>,
    ) -> Result<Streaming<pb::Chunk>> {
        answer(
            Duration::ZERO,
            futures::FutureExt::boxed(self.stream_client().dial_ssh(self.request(input))),
        )
        .await
    }

    pub async fn dial_port(
        &self,
        port: u16,
        input: futures::stream::BoxStream<'static, pb::Chunk>,
    ) -> Result<Streaming<pb::Chunk>> {
        let first = futures::stream::iter([pb::Chunk { port: port.into(), data: Vec::new() }]);
        let request = self.request(first.chain(input).boxed());
        answer(Duration::ZERO, futures::FutureExt::boxed(self.stream_client().dial_port(request)))
            .await
    }

    fn client(&self) -> AgentClient<Channel> {
        AgentClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    fn stream_client(&self) -> AgentClient<Channel> {
        AgentClient::new((self.for_stream)())
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Ok(secret) = self.secret.parse() {
            request.metadata_mut().insert(SECRET_KEY, secret);
        }
        request.metadata_mut().insert(EPOCH_KEY, self.epoch.unwrap_or(0).into());
        request
    }
}

async fn answer<T>(
    work: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T> {
    match tokio::time::timeout(work + CALL_TIMEOUT, call).await {
        Ok(reply) => Ok(reply?.into_inner()),
        Err(_) => Err(Kind::Unavailable.because("the node's agent does not answer")),
    }
}
