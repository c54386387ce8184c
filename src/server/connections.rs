//! Serving the port's connections, each with small buffers.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::serve::Listener;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::port::Port;

/// A proxy may put all users on one connection, so this is far more than one of them may open.
const STREAMS_PER_CONNECTION: u32 = 4096;
/// Callers may be far away, so this is more than agents get.
const STREAM_WINDOW_BYTES: u32 = 128 << 10;
const SEND_BUFFER_BYTES: usize = 32 << 10;

/// Returns once `stop` has fired and every connection has closed. axum's own loop is not used,
/// since it would let each stalled stream make the server hold over a megabyte.
pub async fn serve(mut port: Port, app: Router, stop: CancellationToken) {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(STREAM_WINDOW_BYTES as usize);
    builder
        .http2()
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .max_send_buf_size(SEND_BUFFER_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        // Stalled streams must never use this up.
        .initial_connection_window_size(2 * STREAMS_PER_CONNECTION * STREAM_WINDOW_BYTES);
    let connections = GracefulShutdown::new();
    while let Some((stream, peer)) = stop.run_until_cancelled(port.accept()).await {
        let with_peer = move |mut request: http::Request<_>| {
            request.extensions_mut().insert(ConnectInfo::<SocketAddr>(peer));
            request
        };
        let service = TowerToHyperService::new(app.clone().map_request(with_peer));
        let connection = builder.serve_connection(TokioIo::new(stream), service).into_owned();
        tokio::spawn(connections.watch(connection));
    }
    drop(port);
    connections.shutdown().await;
}
