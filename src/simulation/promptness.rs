//! With no fault and no job, events alone must drive an operation. A rule that forgets to ask for a
//! pass still converges at the next resync, which hides it from every other check.

use std::time::Duration;

use tokio::time::Instant;

use super::server::{Environment, Server, Simulation};
use super::specs::Spec;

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
