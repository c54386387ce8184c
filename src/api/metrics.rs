//! The `/metrics` endpoint, and the middleware that times gRPC calls.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header;

use crate::control::Control;
use crate::error::Result;
use crate::metrics::{self, Timed};
use crate::placement::Amounts;
use crate::store::{clusters, nodes, operations};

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
        Ok(_) => gather(&control).await,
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

async fn gather(control: &Control) -> Result<String> {
    let (db, word) =
        (control.store.read(), |it: &dyn std::fmt::Debug| format!("{it:?}").to_lowercase());
    let node =
        |node: nodes::Model| (vec![("role", word(&node.role)), ("phase", word(&node.phase))], 1);
    let capacity = control.ports().placement.read(|scheduler| {
        let mut sums = [Amounts::default(); 4];
        for report in (0..scheduler.board.map.hosts.len()).map(|host| scheduler.board.report(host))
        {
            sums.iter_mut()
                .zip([report.free, report.held, report.used, report.reserved])
                .for_each(|(sum, part)| *sum += part);
        }
        sums
    });
    let by_resource = |(state, has): (&'static str, Amounts)| {
        let amounts = [
            ("cpu_milli", has.cpu_milli),
            ("memory_mib", has.memory_mib),
            ("gpu_milli", has.gpu_milli),
        ];
        amounts.map(|(resource, amount)| {
            (vec![("resource", resource.into()), ("state", state.into())], amount)
        })
    };
    let capacity = ["free", "held", "used", "reserved"]
        .into_iter()
        .zip(capacity.await?)
        .flat_map(by_resource)
        .collect();
    Ok(metrics::render(vec![
        ("clusters", "Clusters", vec![(Vec::new(), clusters::all_ids(db).await?.len() as i64)]),
        (
            "operations_running",
            "Operations that have not ended",
            vec![(Vec::new(), operations::unfinished(db).await?.len() as i64)],
        ),
        ("nodes", "Nodes, as recorded", nodes::all(db).await?.into_iter().map(node).collect()),
        ("fleet_capacity", "What all hosts have", capacity),
    ]))
}
