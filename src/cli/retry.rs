//! Repeats calls that the server refused, unread, because their user was over a limit.

use std::task::{Context, Poll};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use tokio::sync::oneshot;
use tonic::body::Body;
use tonic::transport::Channel;
use tonic::{Code, Status};
use tower::{BoxError, Service, ServiceExt};

use super::output::note;

const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(2))
    .with_total_delay(Some(Duration::from_secs(30)))
    .without_max_times()
    .with_jitter();
/// The calls that send more than one message.
const STREAMS: [&str; 3] =
    ["/muster.v1.Nodes/Exec", "/muster.v1.Nodes/ForwardPort", "/muster.v1.Nodes/TunnelSsh"];

#[derive(Clone)]
pub struct Retrying(pub Channel);

impl Service<http::Request<Body>> for Retrying {
    type Response = http::Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        Box::pin(send(self.0.clone(), request))
    }
}

/// A stream's first message can be sent again. The rest is read only once the server has taken the call.
async fn send(
    channel: Channel,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, BoxError> {
    let (head, mut body) = request.into_parts();
    let first = body.frame().await.transpose()?.and_then(|frame| frame.into_data().ok());
    let is_stream = STREAMS.iter().any(|path| head.uri.path().ends_with(path));
    let (mut pauses, mut has_said_why) = (PAUSES.build(), false);
    loop {
        let (pass_rest, rest) = oneshot::channel::<Body>();
        let start = http_body_util::Full::new(first.clone().unwrap_or_default())
            .map_err(|never| match never {});
        let rest = stream::once(rest).flat_map(|rest| BodyStream::new(rest.unwrap_or_default()));
        let attempt = match is_stream {
            true => Body::new(StreamBody::new(BodyStream::new(start).chain(rest))),
            false => Body::new(start),
        };
        let response =
            channel.clone().oneshot(http::Request::from_parts(head.clone(), attempt)).await?;
        let refusal = Status::from_header_map(response.headers()).filter(|status| {
            status.code() == Code::ResourceExhausted
                && response.headers().contains_key(http::header::RETRY_AFTER)
        });
        let Some((refusal, pause)) = refusal.zip(pauses.next()) else {
            let _ = pass_rest.send(body);
            return Ok(response);
        };
        if !std::mem::replace(&mut has_said_why, true) {
            note(format!("Waiting, since {}.", refusal.message()));
        }
        tokio::time::sleep(pause).await;
    }
}
