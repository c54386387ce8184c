//! The `/metrics` endpoint, and the middleware that times gRPC calls.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header;

use super::series;
use crate::control::Control;
use crate::metrics::{self, Timed};

/// Records a call's latency and status code. Only a call that fails at once has its code in the
/// response headers, so a call that fails later counts as `Ok`.
pub async fn time_call(request: Request, next: Next) -> Response {
    let (started, path) = (Instant::now(), request.uri().path().trim_start_matches('/').to_owned());
    let response = next.run(request).await;
    let code = response
        .headers()
        .get("grpc-status")
        .map_or(tonic::Code::Ok, |code| tonic::Code::from_bytes(code.as_bytes()));
    let method = if code == tonic::Code::Unimplemented { "unknown" } else { &path };
    metrics::time(
        Timed::Rpc,
        [("method", method), ("code", &format!("{code:?}"))],
        started.elapsed(),
    );
    response
}

pub async fn serve(control: Arc<Control>, request: Request) -> Response {
    let authorization = request.headers().get(header::AUTHORIZATION).map(|value| value.as_bytes());
    let text = match control.tokens.authenticate(authorization) {
        Ok(caller) => series::gather(&control, &caller).await,
        Err(error) => Err(error),
    };
    match text {
        Ok(text) => (
            [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
            text,
        )
            .into_response(),
        Err(error) => super::rest::refusal(&error.into()),
    }
}
