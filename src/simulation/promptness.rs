//! Operations end promptly, by the virtual clock. A rule that forgets to ask for a pass, or that
//! waits for a frozen node, still converges in the end, which hides it from every other check.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::server::{Environment, Server, Simulation};
use super::specs::Spec;
use super::world::with;

/// This is less than the time between resyncs, and more than a rollout's startup scripts take.
const LIMIT: Duration = Duration::from_secs(45);

#[test]
fn no_operation_waits_for_the_periodic_resync() {
    for seed in 0..super::setting("MUSTER_SIMULATION_SEEDS", 12) {
        let (mut rng, is_remote) = (fastrand::Rng::with_seed(seed), seed % 2 == 1);
        let environment =
            Environment { hosts: 4, cpus_per_host: 32, is_remote, has_replicas: false };
        let mut simulation = Simulation::new(seed, &environment);
        let play = async |server: &mut Server| {
            for _ in 0..4 {
                let (mut spec, began) = (Spec::with_nodes(2), Instant::now());
                (0..3).for_each(|_| spec.edit(&mut rng));
                let operation = match server.records("c").await {
                    Some(_) => server.update("c", &spec).await,
                    None => server.create("c", &spec).await,
                };
                server.await_operations().await;
                assert!(began.elapsed() < LIMIT, "seed {seed}: {spec:?}: {:?}", operation.err());
            }
        };
        simulation.live(play).unwrap();
        assert_eq!(simulation.finish().violation, None);
    }
}

#[test]
fn no_frozen_node_holds_up_an_update_that_does_not_need_it() {
    for frozen in ["c-login-001", "c-n-0"] {
        let environment =
            Environment { hosts: 1, cpus_per_host: 32, is_remote: false, has_replicas: false };
        let mut simulation = Simulation::new(1, &environment);
        let play = async |server: &mut Server| {
            server.create("c", &Spec::with_nodes(1)).await.unwrap();
            server.await_operations().await;
            let (uid, began) = (server.records("c").await.unwrap().row.uid, Instant::now());
            with(|world| world.life_of(&uid, frozen).unwrap().silent_until = i64::MAX);
            let name = server.update("c", &Spec::with_nodes(2)).await.unwrap().record.name;
            server.await_operations().await;
            assert_eq!(server.operation(&name).await.progress.error, None);
            assert!(began.elapsed() < Duration::from_secs(20), "{frozen}: {:?}", began.elapsed());
        };
        simulation.live(play).unwrap();
        assert_eq!(simulation.finish().violation, None);
    }
}

#[test]
fn a_node_that_fails_a_check_is_drained_at_once() {
    let environment =
        Environment { hosts: 1, cpus_per_host: 32, is_remote: false, has_replicas: false };
    let mut simulation = Simulation::new(1, &environment);
    let play = async |server: &mut Server| {
        server.create("c", &Spec { profile: Some("drains"), ..Spec::with_nodes(1) }).await.unwrap();
        server.await_operations().await;
        // Out of step with the resync, which would hide a missing read.
        sleep(Duration::from_secs(20)).await;
        server
            .update("c", &Spec { profile: Some("drains"), prolog: 1, ..Spec::with_nodes(1) })
            .await
            .unwrap();
        server.await_operations().await;
        with(|world| world.broken_hosts.insert("h1".into()));
        while server.records("c").await.unwrap().state.failed_checks.is_empty() {
            sleep(Duration::from_secs(1)).await;
        }
        sleep(Duration::from_secs(2)).await;
        assert!(with(|world| world.slurms.values().all(|it| it.nodes["c-n-0"].is_drained)));
    };
    simulation.live(play).unwrap();
    assert_eq!(simulation.finish().violation, None);
}
