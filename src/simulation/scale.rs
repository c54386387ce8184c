//! What a fleet of many clusters costs the server: creating it, idling, healing it, and taking it over.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::database::column;
use super::server::{Environment, Server, Simulation};
use super::specs::Spec;
use super::world::{Life, with};
use super::{invariants, setting};

const NODES_PER_HOST: u64 = 10;

/// The number that follows `label` in one of this thread's files under `/proc`.
fn figure(file: &str, label: &str) -> f64 {
    let text = std::fs::read_to_string(format!("/proc/thread-self/{file}")).unwrap();
    text.split_once(label).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// The processor time is the fake world's too, since both are in this thread.
async fn timed(what: &str, work: impl Future<Output = ()>) {
    let (began, used) = (Instant::now(), figure("schedstat", ""));
    work.await;
    let seconds = (figure("schedstat", "") - used) / 1e9;
    let (passed, mib) = (began.elapsed().as_secs_f64(), figure("status", "RssAnon:") / 1024.0);
    println!("| {what} | {seconds:.2} s | {passed:.1} s | {mib:.0} MiB |");
}

async fn await_all_serving(server: &Server, total: usize) {
    let lacking = async || {
        let living = with(|world| world.machines.values().filter(|it| it.life.is_some()).count());
        let serving = column("select id from nodes where phase = 'serving'").len();
        (living.min(serving) < total).then(|| format!("{living} nodes run and {serving} serve"))
    };
    server.await_no(lacking).await;
}

/// `scripts/simulate scale` runs this with 5,000 nodes, and with 50,000.
#[test]
fn many_clusters_are_created_healed_and_taken_over() {
    let [clusters, nodes] = [("CLUSTERS", 3), ("NODES", 5)]
        .map(|(name, default)| setting(&format!("MUSTER_SIMULATION_{name}"), default));
    let (ids, total) = (Vec::from_iter((0..clusters).map(|it| format!("c{it}"))), clusters * nodes);
    let hosts = total.div_ceil(NODES_PER_HOST) as u32;
    let environment =
        Environment { hosts, cpus_per_host: 32, is_remote: false, has_replicas: false };
    let mut simulation = Simulation::new(1, &environment);
    with(|world| world.is_timed = true);
    println!("| {total} nodes in {clusters} clusters | Processor time | Virtual time | Memory |");

    let first_leader = async |server: &mut Server| {
        let create = async {
            for id in &ids {
                server.create(id, &Spec::with_nodes(nodes as u32 - 2)).await.unwrap();
            }
            server.await_operations().await;
            await_all_serving(server, total as usize).await;
        };
        timed("Create them all at once", create).await;
        sleep(Duration::from_secs(60)).await;
        timed("An idle minute", sleep(Duration::from_secs(60))).await;
        let heal = async {
            let victims =
                column("select max(id) from nodes where role = 'compute' group by cluster");
            assert_eq!(victims.len(), ids.len());
            with(|world| victims.iter().for_each(|id| world.kill(id)));
            await_all_serving(server, total as usize).await;
        };
        timed("Heal one node in each cluster", heal).await;
    };
    simulation.live(first_leader).unwrap();

    let second_leader = async |server: &mut Server| {
        let take_over = async {
            let behind = async || {
                let handles = server.control.reconcilers.handles();
                let in_hand =
                    handles.iter().filter(|it| it.status().is_some_and(|it| it.report.is_in_sync));
                (in_hand.count() < ids.len()).then(|| "a cluster is not in hand".into())
            };
            server.await_no(behind).await;
            // By then every agent has answered.
            sleep(Duration::from_secs(1)).await;
        };
        timed("A new leader takes over", take_over).await;
        for id in &ids {
            let records = server.records(id).await.unwrap();
            assert_eq!(with(|world| invariants::divergence(world, &records)), None);
        }
    };
    simulation.live(second_leader).unwrap();
    assert_eq!(simulation.finish().violation, None);
}

/// The bytes of files that all agents get when a node is healed, and when one is added.
fn bytes_for_one_start(nodes: u32) -> [usize; 2] {
    let environment =
        Environment { hosts: 20, cpus_per_host: 32, is_remote: true, has_replicas: false };
    let (mut simulation, mut bytes) = (Simulation::new(1, &environment), [0; 2]);
    let take_count = async |server: &Server, total| {
        server.await_operations().await;
        await_all_serving(server, total).await;
        sleep(Duration::from_secs(5)).await;
        let take = |life: &mut Life| std::mem::take(&mut life.applied_bytes);
        with(|world| world.machines.values_mut().filter_map(|it| it.life.as_mut()).map(take).sum())
    };
    let spec = |count| {
        let mut spec = Spec::with_nodes(count);
        spec.nodesets.values_mut().for_each(|nodeset| nodeset.dynamic_count = 10 * nodes);
        spec
    };
    let play = async |server: &mut Server| {
        let total = nodes as usize + 2;
        server.create("c", &spec(nodes)).await.unwrap();
        let _: usize = take_count(server, total).await;
        with(|world| world.kill(&column("select id from nodes where name = 'c-n-0'")[0]));
        bytes[0] = take_count(server, total).await;
        server.update("c", &spec(nodes + 1)).await.unwrap();
        bytes[1] = take_count(server, total + 1).await;
    };
    simulation.live(play).unwrap();
    bytes
}

#[test]
fn starting_a_node_sends_no_more_in_a_larger_cluster() {
    // With these sizes, the numbers in names have the same lengths.
    let [small, large] = [12, 24].map(bytes_for_one_start);
    assert!(small.iter().all(|bytes| *bytes > 0));
    assert_eq!(small, large);
}
