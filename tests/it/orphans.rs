//! Things that have this database's owner id, and no record in it.

use crate::harness::{World, each, specs};

#[test]
fn what_a_restored_backup_does_not_know_is_reported_and_removed_only_on_request() {
    let (mut world, neighbour) = (World::start(), World::start());
    neighbour.create("other", &specs::basic("other", 1)).ok();
    world.create("old", &specs::basic("old", 1)).ok();
    world.muster(&["backup", "saved"]).ok();
    world.create("new", &specs::basic("new", 1)).ok();
    let orphans =
        |world: &World| world.muster(&["orphan", "list", "-o", "json"]).json()["orphans"].take();
    assert_eq!(each(&orphans(&world), "id").len(), 0);

    world.kill();
    world.muster(&["restore", "saved", "--yes"]).ok();
    let before = world.processes().len();
    world.restart();
    world.await_health("old", "healthy");
    let found = orphans(&world);
    assert_eq!(
        each(&found, "kind"),
        ["NODE", "NODE", "NODE", "CLUSTER", "NETWORK", "VOLUME", "VOLUME"]
    );
    world.muster(&["orphan", "remove"]).fails_with(&["--yes"]);
    let recorded = world.sql("select id from nodes limit 1");
    world
        .muster(&["orphan", "remove", "--yes", &each(&found, "id")[0], &recorded])
        .fails_with(&["there is no orphan"]);
    assert!(world.processes().len() >= before);
    assert_eq!(orphans(&world), found);

    let first = &each(&found, "id")[0];
    world.muster(&["orphan", "remove", "--yes", first]).ok();
    assert_eq!(world.sh("old", "srun hostname").ok(), "old-n-0");
    assert!(world.muster(&["down", "--yes"]).stderr.contains("muster orphan remove"));
    world.restart();
    world.muster(&["orphan", "remove", "--yes"]).ok();
    world.assert_nothing_left();
    assert_eq!(neighbour.sh("other", "srun hostname").ok(), "other-n-0");
}

#[test]
fn a_node_whose_removal_is_on_record_is_removed_unasked() {
    let mut world = World::start();
    world.create("c", &specs::basic("c", 2)).ok();
    let folder = world.node_folder("c-n-1");
    world.kill();
    world.sql("update nodes set phase = 'stopping' where name = 'c-n-1'");
    world.restart();
    crate::harness::eventually("the node to go", || (!folder.exists()).then_some(()));
}
