//! How fast a running server answers reads. `scripts/bench` sets it up, and reads what this prints.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use tonic::transport::Channel;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::packages::google::cloud::hypercomputecluster::v1 as director;
use crate::packages::google::longrunning::{self, operations_client::OperationsClient};
use crate::server::Connection;

const IN_FLIGHT: usize = 32;
const TURN: Duration = Duration::from_millis(200);
const TURNS: u32 = 25;
const PAGES: usize = 301;

fn clusters(
    channel: &Channel,
) -> director::hypercompute_cluster_client::HypercomputeClusterClient<Channel> {
    director::hypercompute_cluster_client::HypercomputeClusterClient::new(channel.clone())
}

async fn calls_in_a_turn(call: impl AsyncFn() -> Result<()>) -> Result<usize> {
    let started = Instant::now();
    let caller = async |_| {
        let mut calls = 0;
        while started.elapsed() < TURN {
            call().await?;
            calls += 1;
        }
        anyhow::Ok(calls)
    };
    Ok(futures::future::try_join_all((0..IN_FLIGHT).map(caller)).await?.into_iter().sum())
}

/// Prints calls a second, in turns: of the health check, of GetCluster and of GetOperation.
pub async fn rates(data_dir: &Path, cluster: &str, operation: &str) -> Result<()> {
    let server = Connection::open(data_dir).await?;
    let mut totals = [0; 3];
    for _ in 0..TURNS {
        totals[0] += calls_in_a_turn(async || {
            HealthClient::new(server.channel.clone()).check(HealthCheckRequest::default()).await?;
            Ok(())
        })
        .await?;
        totals[1] += calls_in_a_turn(async || {
            let request = director::GetClusterRequest { name: cluster.into() };
            clusters(&server.channel).get_cluster(server.request(request)).await?;
            Ok(())
        })
        .await?;
        totals[2] += calls_in_a_turn(async || {
            let request = longrunning::GetOperationRequest { name: operation.into() };
            OperationsClient::new(server.channel.clone())
                .get_operation(server.request(request))
                .await?;
            Ok(())
        })
        .await?;
    }
    let [health, cluster, operation] =
        totals.map(|calls| calls as f64 / (TURN * TURNS).as_secs_f64());
    println!("{health:.0} {cluster:.0} {operation:.0}");
    Ok(())
}

/// `fetch` takes a page's token and gives the next. It goes round and round the whole list.
async fn median_page(fetch: impl AsyncFn(String) -> Result<String>) -> Result<f64> {
    let (mut times, mut token) = (Vec::new(), String::new());
    for _ in 0..PAGES {
        let started = Instant::now();
        token = fetch(token).await?;
        times.push(started.elapsed());
    }
    times.sort();
    Ok(times[PAGES / 2].as_secs_f64() * 1000.0)
}

/// Prints the milliseconds that a page of 100 takes: of ListClusters, and of ListOperations.
pub async fn pages(data_dir: &Path, parent: &str) -> Result<()> {
    let server = Connection::open(data_dir).await?;
    let of_clusters = median_page(async |page_token| {
        let request = director::ListClustersRequest {
            parent: parent.into(),
            page_token,
            ..Default::default()
        };
        Ok(clusters(&server.channel)
            .list_clusters(server.request(request))
            .await?
            .into_inner()
            .next_page_token)
    });
    let of_operations = median_page(async |page_token| {
        let request = longrunning::ListOperationsRequest {
            name: parent.into(),
            page_token,
            ..Default::default()
        };
        let page = OperationsClient::new(server.channel.clone())
            .list_operations(server.request(request))
            .await?;
        Ok(page.into_inner().next_page_token)
    });
    println!("{:.2} {:.2}", of_clusters.await?, of_operations.await?);
    Ok(())
}
