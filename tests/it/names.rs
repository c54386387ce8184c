//! How the nodes of a large cluster find each other.

use serde_json::json;

use crate::harness::{World, specs};

#[test]
fn a_cluster_that_outgrows_its_hosts_files_gets_a_name_service() {
    let world = World::start();
    let mut spec =
        specs::with_startup(specs::basic("c", 2), "echo 10.213.9.9 licence >>/etc/hosts");
    world.create("c", &spec).ok();
    let look_up = "getent hosts c-n-1 c-login-001 licence $(getent hosts c-n-1 | cut -d' ' -f1)";
    let on_a_node = |script| world.sh_on("c", "c-n-0", script);
    let addresses = on_a_node(look_up).ok();
    on_a_node("grep c-n-1 /etc/hosts").ok();

    specs::nodeset(&mut spec)["maxDynamicNodeCount"] = json!(200);
    world.update("c", &spec).ok();
    on_a_node("! grep c-n-1 /etc/hosts").ok();
    assert_eq!(on_a_node(look_up).ok(), addresses);
    world.sh_on("c", "c-n-200", "true").fails_with(&["is asleep"]);
    assert_eq!(on_a_node("srun -N3 hostname | wc -l").ok(), "3");

    // A login node answers while the controller cannot.
    let controller = world.agent_pid("c-controller");
    rustix::process::kill_process(controller, rustix::process::Signal::STOP).unwrap();
    let found = on_a_node(look_up);
    rustix::process::kill_process(controller, rustix::process::Signal::CONT).unwrap();
    assert_eq!(found.ok(), addresses);
    world.delete("c");
    world.assert_nothing_left();
}
