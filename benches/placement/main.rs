//! Placement's benchmarks. Both drive the real server over gRPC; `scripts/bench-placement` runs them.

mod kube;
mod packing;
mod server;
mod speed;

#[allow(dead_code, clippy::all, reason = "generated")]
mod packages {
    include!(concat!(env!("OUT_DIR"), "/packages.rs"));
}
use anyhow::{Result, bail};
use packages::muster::v1 as pb;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    match &arguments[..] {
        [verb, trace, lists @ ..] if verb == "packing" => packing::run(trace.as_ref(), lists).await,
        [verb] if verb == "speed" => speed::run(None).await,
        [verb, kubernetes] if verb == "speed" => speed::run(Some(kubernetes.as_ref())).await,
        _ => bail!("expected `packing TRACE_FOLDER [LIST...]` or `speed [KUBERNETES_BIN_FOLDER]`"),
    }
}
