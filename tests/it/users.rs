//! Unix users.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use serde_json::json;

use crate::harness::{
    MUSTER, Runner, World, eventually, is_root, need, run, run_with_input, specs,
};

#[test]
fn a_user_added_after_create_works_at_once_and_a_deleted_one_is_out() {
    let mut world = World::start();
    need!(world.has_many_users().then_some(()), "root or subordinate uids");
    let mut spec = specs::basic("c", 2);
    let login = &mut specs::slurm(&mut spec)["loginNodes"];
    (login["enableOsLogin"], login["enablePublicIps"]) = (json!(true), json!(true));
    world.create("c", &spec).ok();

    run(world.command("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", "key"])).ok();
    world.muster(&["user", "create", "ann", "--ssh-key", "key"]).fails_with(&["is a private key"]);
    world
        .muster(&[
            "user",
            "add",
            "ann",
            "--uid",
            "1201",
            "--group",
            "lab=2000",
            "--shell",
            "/bin/sh",
            "--ssh-key",
            "key.pub",
        ])
        .ok();
    let port =
        world.nodes("c")[1]["sshEndpoint"].as_str().unwrap().rsplit(':').next().unwrap().to_owned();
    let ssh = |world: &World, script: &str| {
        let options = [
            "-F",
            "/dev/null",
            "-i",
            "key",
            "-oBatchMode=yes",
            "-oStrictHostKeyChecking=no",
            "-oUserKnownHostsFile=/dev/null",
        ];
        run(world.command("ssh").args(options).args(["-p", &port, "ann@127.0.0.1", script]))
    };
    let ids = "uid=1201(ann) gid=1201(ann) groups=1201(ann),2000(lab)";
    assert_eq!(
        ssh(&world, "echo $SHELL $PWD; srun -N2 id").ok(),
        format!("/bin/sh /home/ann\n{ids}\n{ids}")
    );

    world.muster(&["user", "update", "ann", "--group", "lab,gpu"]).ok();
    assert_eq!(ssh(&world, "id -Gn").ok(), "ann lab gpu");
    eventually("Slurm to see the group", || {
        (ssh(&world, "srun id -Gn").ok() == "ann lab gpu").then_some(())
    });
    let token = world.muster(&["token", "create", "ann"]).ok();
    world
        .muster_as(&token, &["user", "update", "ann", "--gid", "2000"])
        .fails_with(&["only an administrator"]);
    world
        .muster_as(&token, &["user", "update", "admin", "--no-ssh-keys"])
        .fails_with(&["only an administrator"]);
    world.restart();
    world.muster_as(&token, &["user", "update", "ann", "--no-ssh-keys"]).ok();
    ssh(&world, "true").fails_with(&["Permission denied"]);

    world.muster(&["user", "delete", "ann"]).ok();
    assert_eq!(world.sh("c", "srun getent passwd ann || stat -c %u /home/ann").ok(), "1201");
    world.muster(&["user", "create", "bob", "--uid", "1201"]).fails_with(&["was given to `ann`"]);
    assert!(
        world.muster(&["user", "create", "ann", "--shell", "/no/shell"]).ok().contains("uid: 1201")
    );
    assert_eq!(
        world.muster(&["exec", "c", "--user", "ann", "--", "getent", "passwd", "ann"]).ok(),
        "ann:*:1201:1201::/home/ann:/bin/bash"
    );
    // The group `gpu` has no members now, and keeps its number.
    assert!(world.muster(&["user", "create", "bob"]).ok().contains("uid: 50002"));
    for _ in 0..2 {
        world.muster_as(&token, &["exec", "c", "--", "true"]).fails_with(&["user was deleted"]);
        world.restart();
    }
    world
        .muster(&["user", "create", "eve", "--home", "/h:x\nroot::0:0::/:/bin/sh"])
        .fails_with(&["user.home"]);
}

#[test]
fn a_labs_homes_keep_their_owners() {
    need!(is_root().then_some(()), "root, to give files away");
    let world = World::unstarted(Runner::Us);
    let homes = world.root.join("homes");
    // The second belongs to a user who has left, and whose name the newcomer shares.
    for (name, owner) in [("ann", 1_200_001), ("bob", 1999), ("cat", 0)] {
        fs::create_dir_all(homes.join(name)).unwrap();
        fs::set_permissions(homes.join(name), fs::Permissions::from_mode(0o700)).unwrap();
        chown(homes.join(name), Some(owner), Some(2000)).unwrap();
    }
    let name = "projects/default/locations/lab-a/instances/homes";
    let world = world.configured(json!({"rehearsal": true, "existing_resources": [{"kind": "filestore", "name": name, "path": homes}]}));
    let import = |text: &str| {
        run_with_input(world.command(MUSTER).args(["user", "import"]), text.as_bytes())
    };
    let listing = "root:x:0:0::/root:/bin/bash\nann:x:1200001:2000:Ann:/home/ann:/bin/bash\nbob:x:1202:100::/home/bob:/bin/sh\n\
                   cat:x:1203:1203::/home/cat:/bin/sh\nlab:x:2000:bob\ndocker:x:998:ann\n";
    import(&format!("{listing}dan:x:1202:100::/home/dan:/bin/sh\n"))
        .fails_with(&["line 7 (dan), uid", "was given to `bob`"]);
    assert_eq!(world.muster(&["user", "list"]).ok().lines().count(), 2, "all or none");
    for _ in 0..2 {
        assert!(
            import(listing)
                .stderr
                .contains("Skipped root: a system account's uid.\nSkipped group docker: a system group's gid.\nImported 3 users.")
        );
    }

    let mut spec = specs::basic("c", 1);
    spec["storageResources"]["home"]["config"] = json!({"existingFilestore": {"filestore": name}});
    world.create("c", &spec).ok();
    let as_user = |user, script| {
        world
            .muster(&[
                "exec",
                "c",
                "--user",
                user,
                "--workdir",
                "/tmp",
                "--",
                "srun",
                "sh",
                "-c",
                script,
            ])
            .ok()
    };
    assert_eq!(as_user("ann", "touch ~/result; id -Gn"), "lab");
    assert_eq!(as_user("bob", "id -Gn"), "users lab");
    world.delete("c");
    let owners = ["ann/result", "ann", "bob", "cat"]
        .map(|path| fs::metadata(homes.join(path)).unwrap().uid());
    assert_eq!(owners, [1_200_001, 1_200_001, 1999, 0]);
}

#[test]
fn every_kind_of_key_that_openssh_takes_is_taken() {
    let world = World::start();
    need!(world.has_many_users().then_some(()), "root or subordinate uids");
    // No hardware token is at hand, so the keys of one are put together from ordinary ones.
    let make = r#"for kind in ed25519:256 rsa:2048 ecdsa:256 ecdsa:384 ecdsa:521; do
            ssh-keygen -q -t ${kind%:*} -b ${kind#*:} -N '' -C 'Büro laptop' -f $kind
        done
        token() { echo "$1 $({ printf '\0\0\0%b%s' $2 $1; cut -d' ' -f2 $3.pub | base64 -d | tail -c +$4; printf '\0\0\0\4ssh:'; } | base64 -w0)"; }
        token sk-ssh-ed25519@openssh.com '\x1a' ed25519:256 16 >token1.pub
        token sk-ecdsa-sha2-nistp256@openssh.com '\x22' ecdsa:256 24 >token2.pub
        cat *.pub | tr ' ' '\t' | sed 's/$/\r/' >keys
        ssh-keygen -q -s rsa:2048 -I ann ecdsa:256.pub; ssh-keygen -e -f rsa:2048.pub >rfc4716
        sed 's/^/from="10.*" /' rsa:2048.pub >options
        cat token?.pub | ssh-keygen -lf - | wc -l"#;
    assert_eq!(run(world.command("bash").args(["-ec", make])).ok(), "2");
    let create = |file| world.muster(&["user", "create", "ann", "--ssh-key", file, "-o", "json"]);
    create("ecdsa:256-cert.pub").fails_with(&["is a certificate"]);
    create("rfc4716").fails_with(&["ssh-keygen -i"]);
    create("options").fails_with(&["begins with options"]);
    assert_eq!(create("keys").json()["sshKeys"].as_array().unwrap().len(), 7);
}

#[test]
fn an_account_that_a_node_makes_shares_no_id_with_a_later_user() {
    let world = World::start();
    need!(world.has_many_users().then_some(()), "root or subordinate uids");
    let script = "useradd -M exporter; groupadd metrics; adduser --quiet --disabled-password --gecos '' --no-create-home backup2";
    world.create("c", &specs::with_startup(specs::basic("c", 1), script)).ok();
    world.muster(&["user", "create", "ann", "--group", "lab"]).ok();
    let ids = "id -u exporter; id -u backup2; id -g exporter; getent group metrics | cut -d: -f3";
    let ids = world.sh_on("c", "c-n-0", ids).sorted_lines();
    assert!(ids.len() == 4 && ids.iter().all(|id| id.parse::<u32>().unwrap() < 1000), "{ids:?}");
}
