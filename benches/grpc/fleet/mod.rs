//! The real server on a real Kubernetes control plane, with stand-ins for kubelets, agents and Slurm.

mod agent;
mod kubelet;
mod slurm;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::FutureExt;
use futures::future::try_join_all;
use serde_json::json;
use tokio::time::sleep;

use self::kubelet::Kubelets;
use crate::control_plane::ControlPlane;
use crate::server::{Server, until};

/// With the controller and the login node.
const NODES_PER_CLUSTER: usize = 100;
/// Within this time of a change, the server observes the cluster again.
const SETTLING_TIME: Duration = Duration::from_secs(10);
const WORK: [&str; 4] = [
    "Create them all at once",
    "An idle minute",
    "Heal one node in each cluster",
    "A new server takes over",
];

/// The fields are dropped in this order.
struct Fleet {
    server: Server,
    kubelets: Kubelets,
    _plane: ControlPlane,
}

/// Seconds by the clock, and of the server's processor time.
type Cost = [f64; 2];

pub async fn run(programs: &Path) -> Result<()> {
    let [(small, small_mib), (large, large_mib)] =
        [measure(programs, 500).await?, measure(programs, 5000).await?];
    println!("| Work | 500 nodes | 5,000 nodes | Growth |\n|---|---|---|---|");
    for (what, ([time, cpu], [large_time, large_cpu])) in
        WORK.iter().zip(small.into_iter().zip(large))
    {
        let growth = format!("{:.1}; {:.1}", large_time / time, large_cpu / cpu);
        println!(
            "| {what} | {time:.1} s; {cpu:.2} s | {large_time:.1} s; {large_cpu:.2} s | {growth} |"
        );
    }
    println!(
        "| The server's memory | {small_mib:.0} MiB | {large_mib:.0} MiB | {:.1} |",
        large_mib / small_mib
    );

    let fleet = Fleet::start(programs, 1100).await?;
    for (cluster, nodes) in [("a", 100), ("b", 1000)] {
        fleet.create(cluster, nodes).await?;
        fleet.kubelets.take_applied_bytes();
        fleet.heal(&[cluster.into()]).await?;
        println!(
            "Starting one node of {nodes} sends {} bytes of files.",
            fleet.kubelets.take_applied_bytes()
        );
    }
    Ok(())
}

/// The cost of each of [`WORK`], and the server's memory, with a node on each of `hosts`.
async fn measure(programs: &Path, hosts: usize) -> Result<([Cost; 4], f64)> {
    let fleet = Fleet::start(programs, hosts).await?;
    let clusters =
        Vec::from_iter((0..hosts / NODES_PER_CLUSTER).map(|number| format!("c{number}")));
    let create = try_join_all(clusters.iter().map(|id| fleet.create(id, NODES_PER_CLUSTER)));
    let create = fleet.timed(create).await?;
    sleep(SETTLING_TIME).await;
    let idle = fleet.timed(sleep(Duration::from_secs(60)).map(Ok)).await?;
    let [time, cpu] = fleet.timed(fleet.heal(&clusters)).await?;
    let [_, later_cpu] = fleet.timed(sleep(SETTLING_TIME).map(Ok)).await?;
    let (heal, mib) = ([time, cpu + later_cpu], fleet.server.resident_mib()?);

    let started = Instant::now();
    let server = fleet.server.restart().await?;
    until("the new server watches every agent", async || {
        fleet.kubelets.watched_since(started) == hosts
    })
    .await?;
    Ok(([create, idle, heal, [started.elapsed().as_secs_f64(), server.cpu_seconds()?]], mib))
}

impl Fleet {
    async fn start(programs: &Path, hosts: usize) -> Result<Self> {
        let mut plane = ControlPlane::start(programs, hosts).await?;
        plane.start_scheduler()?;
        plane.start_volume_binder()?;
        let folder = tempfile::tempdir_in("/var/tmp")?;
        std::fs::copy(plane.kubeconfig(), folder.path().join("kubeconfig"))?;
        let config = json!({
            "provider": "kubernetes",
            "kubernetes": {
                "node_image": "local.invalid/node",
                "agent_image": "local.invalid/agent",
                "storage": {"path": "/storage"},
                "port_forward": false,
            },
            "placement": {"policy": "spread"},
        });
        let kubelets = Kubelets::start(&plane.kubeconfig()).await?;
        Ok(Self { server: Server::start_with(folder, &config).await?, kubelets, _plane: plane })
    }

    async fn timed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Cost> {
        let (started, used) = (Instant::now(), self.server.cpu_seconds()?);
        work.await?;
        Ok([started.elapsed().as_secs_f64(), self.server.cpu_seconds()? - used])
    }

    async fn create(&self, cluster: &str, nodes: usize) -> Result<()> {
        self.server.run(&format!("up {cluster} --nodes {}", nodes - 2)).await
    }

    /// Kills a node of each cluster, and waits until its slurmd has started again.
    async fn heal(&self, clusters: &[String]) -> Result<()> {
        let victims = Vec::from_iter(clusters.iter().map(|id| format!("{id}-compute-0")));
        try_join_all(victims.iter().map(|name| self.kubelets.kill(name))).await?;
        until("the nodes are back", async || victims.iter().all(|it| self.kubelets.runs_slurmd(it)))
            .await
    }
}
