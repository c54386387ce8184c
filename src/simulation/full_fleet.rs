//! Operations on a fleet that has no room for what is on its bad hardware.

use super::invariants;
use super::server::{Environment, Server, Simulation};
use super::specs::Spec;
use super::world::with;
use crate::store::fences::Model as Fence;

fn on_hosts(hosts: u32, play: impl AsyncFnOnce(&mut Server)) {
    let environment =
        Environment { hosts, cpus_per_host: 8, is_remote: false, has_replicas: false };
    let mut simulation = Simulation::new(1, &environment);
    simulation.live(play).unwrap();
    assert_eq!(simulation.finish().violation, None);
}

/// Why the update fails. The cluster must then become what it was.
async fn refusal(server: &Server, spec: &Spec) -> String {
    let name = server.update("c", spec).await.unwrap().record.name;
    server.await_operations().await;
    let divergence = async || {
        let records = server.records("c").await.unwrap();
        with(|world| invariants::divergence(world, &records))
    };
    server.await_no(divergence).await;
    server.operation(&name).await.progress.error.expect("the update succeeded").message
}

#[test]
fn an_update_fails_if_a_new_node_is_on_bad_hardware_and_has_no_other() {
    on_hosts(2, async |server| {
        let sized = |count| Spec { profile: Some("replaces"), ..Spec::with_nodes(count) };
        server.create("c", &sized(1)).await.unwrap();
        server.await_operations().await;
        with(|world| world.broken_hosts.insert("h2".into()));
        let why = refusal(server, &sized(4)).await;
        assert!(why.contains("fenced"), "{why}");
    });
}

#[test]
fn a_controller_that_could_not_be_placed_again_is_not_stopped_for_an_upgrade() {
    on_hosts(1, async |server| {
        server.create("c", &Spec::with_nodes(0)).await.unwrap();
        server.await_operations().await;
        let controller =
            async || server.records("c").await.unwrap().controller().unwrap().id.clone();
        let before = controller().await;
        let fence = Fence { host: "h1".into(), reason: "a fan".into(), ..Fence::default() };
        server.control.ports().placement.fence(fence).await.unwrap();
        let why = refusal(server, &Spec { image: Some("newer"), ..Spec::with_nodes(0) }).await;
        assert!(why.contains("no other has room for a controller"), "{why}");
        assert_eq!(controller().await, before);
    });
}
