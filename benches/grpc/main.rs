//! The benchmarks that drive the real server over gRPC. `scripts/bench` and `scripts/bench-placement` run them.

mod control_plane;
mod fleet;
mod kube_scheduler;
mod packing;
mod reads;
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
        [verb, kubernetes] if verb == "fleet" => fleet::run(kubernetes.as_ref()).await,
        [verb, data, cluster, operation] if verb == "rates" => {
            reads::rates(data.as_ref(), cluster, operation).await
        }
        [verb, data, parent] if verb == "pages" => reads::pages(data.as_ref(), parent).await,
        _ => bail!("run `scripts/bench` or `scripts/bench-placement`"),
    }
}
