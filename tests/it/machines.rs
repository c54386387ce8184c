//! One scenario under each kind of server user, and on each version of Slurm.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde_json::json;

use crate::harness::{MUSTER, Runner, World, is_root, need, run_with_input, specs, tool};

/// `profile` must exist in the world's configuration, if it is given.
fn scenario(world: &World, profile: Option<&str>) {
    let checkout = world.root.join("checkout");
    fs::create_dir(&checkout).unwrap();
    world.give_to_server(&checkout);
    let script = "mkdir /opt/made-by-a-test; echo $(hostname) >/usr/local/made-by-a-test";
    let mut spec =
        specs::with_machine(specs::with_startup(specs::full("c"), script), "a3-highgpu-1g");
    specs::nodeset(&mut spec)["maxDynamicNodeCount"] = json!(1);
    spec["labels"] = json!({"muster-mount-1": checkout});
    if let Some(profile) = profile {
        spec["labels"]["muster-profile"] = json!(profile);
    }
    world.create("c", &spec).ok();

    let job = "srun -N2 --gres=gpu:1 sh -c 'echo $(cat /usr/local/made-by-a-test) $(id -un) $CUDA_VISIBLE_DEVICES'";
    assert_eq!(world.sh("c", job).sorted_lines(), ["c-n-0 admin 0", "c-n-1 admin 0"]);
    assert!(
        !Path::new("/usr/local/made-by-a-test").exists()
            && !Path::new("/opt/made-by-a-test").exists()
    );
    assert_eq!(
        world.sh("c", "sbatch -Q --wait -o out --wrap 'srun echo batch'; cat out").ok(),
        "batch"
    );
    assert_eq!(world.sh("c", "find /root /home /etc/ssh /etc -maxdepth 1 -name shadow -o -name 'ssh_host_*_key' -o -path '/root/*' -o -path '/home/*'").ok(), "/home/admin");

    let shell = run_with_input(
        world.command(MUSTER).args(["ssh", "c", "-t"]),
        b"echo $(tty) on $(hostname); exit 4\n",
    );
    assert!(shell.code == 4 && shell.stdout.contains("/dev/pts/0 on c-login-001"), "{shell:?}");

    world
        .muster(&[
            "exec",
            "c",
            "--workdir",
            checkout.to_str().unwrap(),
            "--",
            "srun",
            "touch",
            "result",
        ])
        .ok();
    assert_eq!(fs::metadata(checkout.join("result")).unwrap().uid(), world.server_uid());

    let ann = world.muster(&["token", "create", "ann"]);
    if world.has_many_users() {
        second_user(world, &ann.ok());
    } else {
        ann.fails_with(&["no subordinate uids"]);
    }
    world.delete("c");
    world.assert_nothing_left();
    assert!(checkout.join("result").exists());
}

fn second_user(world: &World, token: &str) {
    let sh = |script| world.muster_as(token, &["exec", "c", "--", "sh", "-c", script]);
    assert_eq!(sh("id -u; srun id -u; srun pwd").ok(), "50001\n50001\n/home/ann");
    assert_eq!(world.muster_as(token, &["ssh", "c", "--", "id -un"]).ok(), "ann");
    for closed in
        ["srun cat /etc/munge/munge.key", "srun ls /proc/1/fd /proc/1/root/", "ls /home/admin"]
    {
        assert!(sh(closed).stderr.contains("Permission denied"), "{closed}");
    }
    world.sh("c", "cat /etc/munge/munge.key").fails_with(&["Permission denied"]);
}

#[test]
fn as_whoever_runs_the_tests() {
    scenario(&World::start(), None);
}

#[test]
fn as_an_ordinary_user() {
    need!(is_root().then_some(()), "root, to become another user");
    scenario(&World::unstarted(Runner::Ordinary { subordinate_ids: true }).started(), None);
}

#[test]
fn as_an_ordinary_user_without_subordinate_ids() {
    need!(is_root().then_some(()), "root, to become another user");
    scenario(&World::unstarted(Runner::Ordinary { subordinate_ids: false }).started(), None);
}

#[test]
fn on_slurm_24_11_in_a_debian_13_image() {
    let image = need!(tool("debian13"), "a Debian 13 root file system");
    let world = World::with_config(
        &json!({"rehearsal": true, "profiles": {"new": {"image": image}}}).to_string(),
    );
    world.muster(&["up", "v", "--nodes", "1", "--label", "muster-profile=new"]).ok();
    assert!(world.sh("v", "srun sinfo --version").ok().contains("24.11"));
    // Its daemons start with this lookup, which must not depend on DNS.
    world.sh("v", "srun getent -s files hosts 0.0.0.0").ok();
    world.delete("v");
    scenario(&world, Some("new"));
}
