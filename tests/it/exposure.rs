//! What makes a server fit to expose: TLS, revocation, limits and backups.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::json;

use crate::harness::{MUSTER, PARENT, Runner, World, each, eventually, need, run, specs};

fn make_certificate(world: &World, name: &str) {
    let script = "new='req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        openssl $new -subj /CN=$0 -keyout $0.key -out $0.pem
        openssl $new -subj /CN=server -CA $0.pem -CAkey $0.key -keyout key.pem -out cert.pem \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    run(world.command("sh").args(["-ec", script, name])).ok();
}

#[test]
fn tls_serves_grpc_and_rest_and_takes_up_a_renewed_certificate() {
    let mut world = World::unstarted(Runner::Us);
    make_certificate(&world, "first");
    let serve =
        |options: &[&str]| world.muster(&[&["serve", "--listen", "127.0.0.1:0"], options].concat());
    serve(&["--tls-cert", "cert.pem", "--tls-key", "first.key"])
        .fails_with(&["is not a usable key of"]);
    serve(&["--tls-cert", "key.pem", "--tls-key", "key.pem"])
        .fails_with(&["key.pem holds no certificate"]);
    world.restart_with(&[
        "--listen",
        "127.0.0.1:0",
        "--tls-cert",
        "cert.pem",
        "--tls-key",
        "key.pem",
    ]);

    let list = |authority: &str| {
        run(world.command(MUSTER).args(["cluster", "list"]).env("MUSTER_CA_FILE", authority))
    };
    let curl = |url: &str| {
        run(world.command("curl").args([
            "-sS",
            "--http1.1",
            "--cacert",
            "first.pem",
            &format!("{url}/healthz"),
        ]))
    };
    // A client that never begins its handshake holds up no other.
    let _silent = std::net::TcpStream::connect(world.url().trim_start_matches("https://")).unwrap();
    list("first.pem").ok();
    assert_eq!(curl(&world.url()).ok(), "ok");
    assert_ne!(curl(&world.url().replace("https", "http")).code, 0);

    make_certificate(&world, "second");
    list("second.pem").ok();
    for words in [&["up", "c"][..], &["ssh", "c", "--", "true"], &["cluster", "delete", "c"]] {
        run(world.command(MUSTER).args(words).env("MUSTER_CA_FILE", "second.pem")).ok();
    }
    let settings =
        run(world.command(MUSTER).args(["env", "-o", "json"]).env("MUSTER_CA_FILE", "second.pem"));
    assert_eq!(
        settings.json()["CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE"].as_str(),
        world.root.join("second.pem").to_str()
    );
    list("first.pem").fails_with(&["certificate", "MUSTER_CA_FILE"]);
    world.kill();
    world.muster(&["up"]).fails_with(&["had PostgreSQL or TLS"]);
}

#[test]
fn plaintext_beyond_loopback_needs_a_flag() {
    // An address for documentation, which no machine has, so that nothing ever listens.
    let (world, serve) = (World::unstarted(Runner::Us), ["serve", "--listen", "192.0.2.1:0"]);
    world.muster(&serve).fails_with(&["unencrypted", "--allow-plaintext"]);
    world
        .muster(&[&serve[..], &["--allow-plaintext"]].concat())
        .fails_with(&["cannot listen on 192.0.2.1"]);
}

#[test]
fn a_revoked_token_is_refused_for_good_and_no_other() {
    let mut world = World::start();
    let [lost, kept] = [(); 2].map(|()| {
        world.muster(&["token", "create", "admin", "--role", "viewer", "-o", "json"]).json()
    });
    let (id, text) = (lost["name"].as_str().unwrap(), lost["token"].as_str().unwrap());
    let refusal = world.muster(&["token", "revoke", text]);
    assert!(refusal.stderr.contains("token list") && !refusal.stderr.contains(text), "{refusal:?}");
    world.muster(&["token", "revoke", id]).ok();
    for _ in 0..2 {
        world.muster_as(text, &["cluster", "list"]).fails_with(&["was revoked"]);
        world.muster_as(kept["token"].as_str().unwrap(), &["cluster", "list"]).ok();
        world.restart();
    }
    let listed =
        world.muster(&["token", "list", "--filter", "revoked = true", "-o", "json"]).json();
    assert_eq!([each(&listed["tokens"], "name"), each(&listed["tokens"], "token")], [[id], [""]]);

    let (first, all) = (world.token(), world.muster(&["token", "list", "-o", "json"]).json());
    world.muster(&["token", "revoke", &each(&all["tokens"], "name")[0]]).ok();
    eventually("a new token for the administrator", || (world.token() != first).then_some(()));
    world.muster(&["token", "list"]).ok();
}

#[test]
fn a_user_past_a_limit_is_refused_and_nobody_else() {
    let limited =
        |limits| World::with_config(&json!({"rehearsal": true, "limits": limits}).to_string());
    let world = limited(json!({"open_calls": 1}));
    need!(world.has_many_users().then_some(()), "root or subordinate uids");
    world.create("c", &specs::basic("c", 1)).ok();
    let [ann, bob] = ["ann", "bob"].map(|name| world.muster(&["token", "create", name]).ok());
    let cluster = format!("{PARENT}/clusters/c");
    let mut command = world.command(MUSTER);
    command
        .args(["exec", &cluster, "--", "sh", "-c", "touch /tmp/in; cat"])
        .env("MUSTER_TOKEN", &ann);
    let mut session = command.stdin(Stdio::piped()).spawn().unwrap();
    world.await_output("c", "ls /tmp/in", "/tmp/in");
    let (mut command, said) = (world.command(MUSTER), world.root.join("said"));
    command.args(["cluster", "list"]).env("MUSTER_TOKEN", &ann).stdout(Stdio::null());
    let mut retrying = command.stderr(fs::File::create(&said).unwrap()).spawn().unwrap();
    eventually("the command to wait", || {
        fs::read_to_string(&said).unwrap().contains("`ann` has 1 calls open").then_some(())
    });
    assert_eq!(world.rest_as(&ann, "GET", &cluster, "").1["error"]["status"], "RESOURCE_EXHAUSTED");
    assert_eq!(world.rest_as(&bob, "GET", &cluster, "").0, 200);
    assert!(session.wait().unwrap().success() && retrying.wait().unwrap().success());
    eventually("the limit to lift", || {
        (world.rest_as(&ann, "GET", &cluster, "").0 == 200).then_some(())
    });

    let world = limited(json!({"calls_per_second": 1}));
    let ann = world.muster(&["token", "create", "ann"]).ok();
    eventually("a refusal", || (world.rest_as(&ann, "GET", "server", "").0 == 429).then_some(()));
    assert!((0..5).all(|_| world.rest("GET", "server", "").0 == 200));
}

#[test]
fn a_restored_backup_can_change_nodes_that_have_seen_later_servers() {
    let mut world = World::start();
    world.create("c", &specs::basic("c", 1)).ok();
    let token = world.token();
    world.muster(&["backup", "saved"]).ok();
    assert_eq!(fs::metadata(world.root.join("saved")).unwrap().permissions().mode() & 0o777, 0o600);
    world.muster(&["backup", "saved"]).fails_with(&["exists"]);
    world.muster(&["restore", "saved", "--yes"]).fails_with(&["another server is using"]);
    for turn in 0..3 {
        world.restart();
        let mut spec = specs::basic("c", 1);
        specs::slurm(&mut spec)["epilogBashScripts"] = json!([format!("true {turn}")]);
        world.update("c", &spec).ok();
    }

    world.kill();
    let saved = fs::read(world.root.join("saved")).unwrap();
    for bad in [
        &b""[..],
        b"not a database, but long enough to be taken for the start of one",
        &saved[..saved.len() / 2],
    ] {
        fs::write(world.root.join("bad"), bad).unwrap();
        world.muster(&["restore", "bad", "--yes"]).fails_with(&["bad is not a backup"]);
    }
    world.muster(&["restore", "saved"]).fails_with(&["nothing was changed"]);
    assert_eq!(world.sql("select count(*) from operations"), "4");
    assert!(world.muster(&["restore", "saved", "--yes"]).stderr.contains("muster.db.before-"));
    world.restart();
    assert_eq!((world.token(), world.sql("select count(*) from operations")), (token, "1".into()));
    world.update("c", &specs::basic("c", 2)).ok();
    assert_eq!(world.sh("c", "srun -N2 hostname | wc -l").ok(), "2");

    world.muster(&["backup", "later"]).ok();
    for (backup, nodes) in [("later", 1), ("saved", 3)] {
        world.kill();
        world.muster(&["restore", backup, "--yes"]).ok();
        world.restart();
        let mut spec = specs::basic("c", 1);
        specs::slurm(&mut spec)["epilogBashScripts"] = json!([format!("false {nodes} || true")]);
        world.update("c", &spec).ok();
    }
}

#[test]
fn a_restore_ends_later_tokens_keeps_the_trash_and_can_be_undone() {
    let mut world = World::start();
    world.create("c", &specs::basic("c", 1)).ok();
    world.muster(&["cluster", "delete", "c"]).ok();
    let earlier = world.muster(&["token", "create", "ann"]).ok();
    world.muster(&["backup", "saved"]).ok();
    let later = world.muster(&["token", "create", "ann"]).ok();
    let list_as = |world: &World, token: &str| {
        run(world.command(MUSTER).args(["cluster", "list"]).env("MUSTER_TOKEN", token))
    };

    world.kill();
    let said = world.muster(&["restore", "saved", "--yes"]).stderr;
    world.restart();
    list_as(&world, &earlier).ok();
    list_as(&world, &later).fails_with(&["newer than the backup"]);
    let days = "select distinct round((purge_time / 1e6 - strftime('%s')) / 86400) from resources where purge_time is not null";
    assert_eq!(world.sql(days), "90.0");

    world.kill();
    let aside = said.split_once("replaced is ").unwrap().1.trim().trim_end_matches('.');
    fs::copy(aside, world.root.join("alone")).unwrap();
    world.muster(&["restore", "alone", "--yes"]).ok();
    world.restart();
    list_as(&world, &later).ok();
}
