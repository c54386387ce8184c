//! What nodes and their users cannot reach.

use serde_json::json;

use crate::harness::{MUSTER, Runner, World, in_checkout, is_root, need, run, specs};

#[test]
fn two_clusters_cannot_reach_each_other() {
    let world = World::start();
    let controllers = ["a", "b"].map(|id| {
        world.create(id, &specs::basic(id, 1)).ok();
        world.nodes(id)[0]["address"].as_str().unwrap().to_owned()
    });
    let [own, other] =
        controllers.map(|address| world.sh("a", &format!(": </dev/tcp/{address}/6817")));
    own.ok();
    other.fails_with(&["No route to host"]);
    world.sh("a", "touch note").ok();
    assert_eq!(world.sh("b", "ls").ok(), "");
}

#[test]
fn nodes_can_connect_out_but_not_to_the_hosts_loopback_or_a_former_nodes_address_and_nothing_else_listens()
 {
    need!(is_root().then_some(()), "root, to make a network namespace");
    let world = World::unstarted(Runner::Us);
    let script = in_checkout("tests/scripts/outbound.sh");
    let seen = run(world.command("unshare").args(["--net", "bash"]).arg(script).arg(MUSTER)).ok();
    assert_eq!(seen, "reached 192.0.2.1\nlistening 0.0.0.0:8000\nlistening 127.0.0.1:7470");
}

#[test]
fn a_published_sshd_answers_on_loopback_and_goes_with_its_node() {
    use std::io::BufRead;
    let world = World::start();
    let mut spec = specs::basic("c", 1);
    specs::slurm(&mut spec)["loginNodes"]["enablePublicIps"] = json!(true);
    world.create("c", &spec).ok();
    let endpoints: Vec<String> = world
        .nodes("c")
        .iter()
        .filter_map(|node| Some(node["sshEndpoint"].as_str()?.into()))
        .collect();
    let [endpoint] = endpoints.as_slice() else { panic!("{endpoints:?}") };
    assert!(endpoint.starts_with("127.0.0.1:"));

    let mut greeting = String::new();
    std::io::BufReader::new(std::net::TcpStream::connect(endpoint).unwrap())
        .read_line(&mut greeting)
        .unwrap();
    assert!(greeting.starts_with("SSH-2.0-OpenSSH"), "{greeting}");
    world.delete("c");
    assert!(std::net::TcpStream::connect(endpoint).is_err());
}

#[test]
fn a_mounted_folder_never_shows_the_data_folder() {
    let world = World::start();
    world.muster(&["up", "c", "--mount", "data"]).fails_with(&["is in the server's data folder"]);
    world.muster(&["up", "c", "--mount", "."]).ok();
    let list = |folder: &str| {
        world
            .muster(&["exec", "c", "--workdir", world.root.to_str().unwrap(), "--", "ls", folder])
            .ok()
    };
    assert_eq!(list("."), "data\nfaults\nlog");
    assert_eq!(list("data"), "");
    world.delete("c");
    assert!(world.root.join("log").exists());
}

#[test]
fn a_mount_inside_a_home_leaves_the_home_its_users() {
    let world = World::start();
    let mut spec = specs::full("c");
    specs::slurm(&mut spec)["loginNodes"]["storageConfigs"][1]["localMount"] =
        json!("/home/admin/a/b");
    specs::nodeset(&mut spec)["storageConfigs"][1]["localMount"] = json!("/home/admin/a/b");
    world.create("c", &spec).ok();
    assert_eq!(world.sh("c", "touch note; stat -c %U .").ok(), "admin");
}

#[test]
fn secrets_stay_out_of_logs_and_command_lines() {
    let world = World::start();
    world.create("c", &specs::basic("c", 1)).ok();
    let secrets = world.sql("select it ->> 'agent', it ->> 'munge' from (select cast(secrets as text) it from clusters)");
    let command_line = |pid| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap();
    let visible = world.processes().into_iter().map(command_line).collect::<String>()
        + &world.log()
        + &world.sh("c", "cat /proc/[0-9]*/cmdline; env").ok();
    for secret in secrets.split('|').chain([world.token().as_str()]) {
        assert!(secret.len() >= 64 && !visible.contains(secret));
    }
}
