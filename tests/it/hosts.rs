//! Machines unlike a plain Debian. Each test makes its condition in the server's own mount namespace.

use std::fs;

use serde_json::json;

use crate::harness::{Runner, World, is_root, need, specs};

const ORDINARY: Runner = Runner::Ordinary { subordinate_ids: true };

fn world_with(runner: Runner, mounts: &str) -> World {
    let mut world = World::unstarted(runner);
    world.mounts = mounts.into();
    world.started()
}

#[test]
fn what_is_mounted_below_usr_shows_in_nodes_as_on_wsl() {
    need!(is_root().then_some(()), "root, to mount");
    let mounts = "mount -t tmpfs none /usr/local/src; cd /usr/local/src; mkdir 'a,b:c' plain; echo one >file
        mount -t tmpfs none 'a,b:c'; echo two >'a,b:c/driver'; touch bound; mount --bind file bound; ln -s file link";
    for runner in [Runner::Us, ORDINARY] {
        let world = world_with(runner, mounts);
        assert!(world.muster_as_servers_user(&["doctor"]).ok().contains("ok      namespaces"));
        let script =
            "for folder in bin local local/src local/src/plain; do touch /usr/$folder/new; done";
        world.create("c", &specs::with_startup(specs::basic("c", 1), script)).ok();
        let seen =
            world.sh("c", "srun -D /usr/local/src cat file bound link a,b:c/driver plain/new");
        assert_eq!(seen.ok(), "one\none\none\ntwo");
        world.delete("c");
        world.assert_nothing_left();
    }
}

#[test]
fn without_root_a_huge_usr_is_not_copied_whole_and_a_closed_folder_stays_roots() {
    need!(is_root().then_some(()), "root, to mount");
    // The last line leaves /usr without a mount below it, as on a real machine.
    let mounts = r#"mkdir -p extra; mount -t tmpfs none extra; cd extra; mkdir -p share huge/a/b/c/d/e/f
        mkdir -m 711 share/empty.sshd; (cd huge/a/b/c/d/e/f; seq 30000 | xargs mkdir; echo deep >30000/file)
        mount -t overlay -o lowerdir=.:/usr none /usr"#;
    let world = world_with(ORDINARY, mounts);
    world.create("c", &specs::basic("c", 1)).ok();
    let seen =
        world.sh("c", "stat -c %U /usr/share/empty.sshd; cat /usr/huge/a/b/c/d/e/f/30000/file");
    assert_eq!(seen.ok(), "root\ndeep");
    assert_eq!(world.shell("find data/local/*/bases/*/usr -mindepth 1 | wc -l").ok(), "20000");
}

#[test]
fn a_slurm_that_nodes_cannot_see_does_not_count_as_installed() {
    need!(is_root().then_some(()), "root, to mount");
    let mut world = World::unstarted(Runner::Us);
    world.mounts = "mkdir -p links; cp /usr/sbin/slurmctld .; ln -sf \"$PWD/slurmctld\" links/
        mount -t overlay -o lowerdir=links:/usr/sbin none /usr/sbin"
        .into();
    assert!(world.muster_as_servers_user(&["doctor"]).ok().contains("so clusters fetch Slurm"));
}

#[test]
fn a_program_that_the_host_gains_later_is_found_through_its_alternatives() {
    need!(is_root().then_some(()), "root, to mount");
    let world = world_with(
        Runner::Us,
        "cp -a /etc/alternatives .; mount --bind alternatives /etc/alternatives",
    );
    world.create("c", &specs::basic("c", 1)).ok();
    world.shell("ln -s /usr/bin/hostname alternatives/later").ok();
    assert_eq!(world.sh("c", "srun /etc/alternatives/later").ok(), "c-n-0");
}

#[test]
fn sixty_four_nodes_talk_all_to_all_with_only_permanent_neighbours() {
    let world = World::start();
    let mut spec = specs::basic("c", 64);
    spec["labels"] = json!({"muster-set-1": "MessageTimeout=60"});
    world.create("c", &spec).ok();
    // Nothing listens on that port, and a refusal shows that a packet went each way.
    let talk = "for peer in c-n-{0..63}; do : </dev/tcp/$peer/9; done 2>&1 | grep -c 'connect: Connection refused'";
    world.sh("c", &format!("cat >talk <<'END'\n{talk}\nEND")).ok();
    assert_eq!(world.sh("c", "srun -N64 bash talk | uniq -c | xargs").ok(), "64 64");

    let tables = world.processes().into_iter().map(|pid| format!("/proc/{pid}/net/arp"));
    let own = fs::read_link("/proc/self/ns/net").ok();
    let tables =
        tables.filter(|table| fs::read_link(table.replace("net/arp", "ns/net")).ok() != own);
    let text = String::from_iter(tables.map(|table| fs::read_to_string(table).unwrap()));
    let flags = Vec::from_iter(
        text.lines().filter_map(|it| it.split_whitespace().nth(2)?.strip_prefix("0x")),
    );
    assert!(flags.len() >= 2 * 66 && flags.iter().all(|flags| *flags == "6"), "{text}");
}
