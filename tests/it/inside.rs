//! Working inside a cluster: `forward`, `cp`, `exec -t`, and plain ssh and rsync.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::Stdio;

use crate::harness::{MUSTER, World, eventually, need, program, specs};

fn cluster() -> World {
    let world = World::start();
    world.create("c", &specs::basic("c", 2)).ok();
    world
}

#[test]
fn a_user_reaches_a_port_on_the_node_of_their_job_and_on_no_other() {
    let world = cluster();
    need!(world.has_many_users().then_some(()), "subordinate uids");
    let ann = world.muster(&["token", "create", "ann"]).ok();
    let refused = |node| {
        world
            .muster_as(&ann, &["forward", "c", "--node", node, "0:8000"])
            .fails_with(&["or a job running on"])
    };
    refused("c-n-0");
    // It listens on the node's own address only, and answers once the request has ended.
    let server = "/usr/bin/python3 -c 'import socket
server = socket.create_server((socket.gethostname(), 8000))
open(\"ready\", \"w\")
while True:
    with server.accept()[0] as peer: peer.sendall(peer.makefile(\"rb\").read()[::-1])'";
    world.muster_as(&ann, &["exec", "c", "--", "sbatch", "-w", "c-n-0", "--wrap", server]).ok();
    eventually("the job to listen", || {
        (world.muster_as(&ann, &["exec", "c", "ls", "ready"]).code == 0).then_some(())
    });
    ["c-n-1", "c-controller"].into_iter().for_each(refused);

    let mut command = world.command(MUSTER);
    command.args(["forward", "c", "--node", "c-n-0", "0:8000"]).env("MUSTER_TOKEN", &ann);
    let mut forward = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let address = BufReader::new(forward.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let answers = [10, 3 << 20].map(|size| {
        let (sent, mut answer) = (Vec::from_iter((0..size).map(|n| (n % 251) as u8)), Vec::new());
        let mut socket = TcpStream::connect(&address)?;
        socket.write_all(&sent).and_then(|()| socket.shutdown(Shutdown::Write))?;
        socket.read_to_end(&mut answer).map(|_| answer.iter().eq(sent.iter().rev()))
    });
    forward.kill().and_then(|()| forward.wait()).unwrap();
    assert_eq!(answers.map(Result::unwrap), [true; 2]);
}

#[test]
fn cp_copies_files_and_folders_both_ways_whatever_their_names() {
    let world = cluster();
    let script = r#"odd='-a b$(x):é'; mkdir -p tree/sub back; head -c 300000 /dev/urandom >"tree/sub/$odd"
        echo 'echo ran' >tree/run; chmod +x tree/run; ln -s run tree/link
        muster cp tree c:; muster cp tree/link c:~/renamed; muster cp "./tree/sub/$odd" c:/tmp/
        muster exec c -- sh -c 'tree/link; test ! -L renamed && ./renamed'
        muster cp c:tree back; diff -r --no-dereference tree back/tree; test -x back/tree/run
        muster cp "c:/tmp/$odd" one; cmp one "tree/sub/$odd"
        touch back/tree/mine; muster cp c:tree/. back/tree; muster cp tree/. c:flat; muster cp c:flat/run back/
        ls -A back back/tree | xargs"#;
    assert_eq!(world.shell(script).ok(), "ran\nran\nback: run tree back/tree: link mine run sub");
    for (arguments, complaint) in [
        ("c:absent one", "No such file"),
        ("absent c:", "cannot read absent"),
        ("one c:absent/", "there is no folder"),
        ("c:tree one", "a folder cannot replace"),
        ("one two", "CLUSTER:PATH"),
    ] {
        world.shell(&format!("muster cp {arguments}")).fails_with(&[complaint]);
    }
    let planted = "mkdir outside; ln -s ../outside back/flat; muster cp c:flat back";
    world.shell(planted).fails_with(&["a folder cannot replace"]);
    world.shell("rmdir outside; cmp one tree/sub/*; ! ls -A | grep muster-cp").ok();
}

#[test]
fn exec_gives_a_terminal_and_passes_on_variables_by_name() {
    let world = cluster();
    let passed = world.shell(
        "A='x y' muster exec c --env A --env UNSET --env B=1=2 -- sh -c 'echo $A ${UNSET-none} $B'",
    );
    assert_eq!(passed.ok(), "x y none 1=2");
    let output = world.shell("echo typed | muster exec -t c -- sh -c 'cat >/dev/null; stty size </dev/tty; seq 50000; exit 3'");
    assert_eq!(output.code, 3);
    assert!(output.stdout.contains("24 80\r\n1\r\n") && output.stdout.ends_with("\r\n50000\r\n"));

    // On a real terminal: a new size and Ctrl-C arrive, and the settings are put back.
    let script = r#"import os, pty, subprocess, sys, termios
ours, theirs = pty.openpty()
termios.tcsetwinsize(ours, (30, 100))
before = termios.tcgetattr(ours)
shell = "trap 'stty size' WINCH; trap 'exit 7' INT; stty size; while :; do sleep .05; done"
muster = subprocess.Popen(["setsid", "--ctty", sys.argv[1], "exec", "-t", "c", "--", "sh", "-c", shell], stdin=theirs, stdout=theirs)
def expect(text):
    seen = b""
    while text not in seen: seen += os.read(ours, 100)
expect(b"30 100")
assert termios.tcgetattr(ours) != before
termios.tcsetwinsize(ours, (40, 120))
expect(b"40 120")
os.write(ours, b"\x03")
print(muster.wait(), termios.tcgetattr(ours) == before)"#;
    let mut python = world.command("timeout");
    assert_eq!(
        crate::harness::run(python.args(["120", "/usr/bin/python3", "-c", script, MUSTER])).ok(),
        "7 True"
    );
}

#[test]
fn plain_ssh_and_rsync_work_with_the_printed_configuration_even_on_a_cluster_made_again() {
    need!(program("rsync"), "rsync");
    let world = cluster();
    world.shell("muster ssh-config >config").ok();
    // ssh itself gets none of Muster's variables, as in an editor.
    let ssh = "env -u MUSTER_DATA_DIR ssh -F config -o BatchMode=yes";
    let script =
        format!("echo hello >file; rsync -e '{ssh}' file c:copy; {ssh} c 'cat copy; hostname'");
    assert_eq!(world.shell(&script).ok(), "hello\nc-login-001");

    let job = world.occupy("c", "-w c-n-1", "true");
    let on_node = world.shell(&format!("{ssh} c 'scp -q copy c-n-1:/tmp; ssh -tt c-n-1 \"cat /tmp/copy; tty -s && echo \\$SLURM_JOB_ID\"'"));
    assert_eq!(on_node.ok(), format!("hello\r\n{job}"));

    world.delete("c");
    world.create("c", &specs::basic("c", 0)).ok();
    assert_eq!(world.shell(&script).ok(), "hello\nc-login-001");
    if world.has_many_users() {
        let token = world.muster(&["token", "create", "ann"]).ok();
        let config = world.muster_as(&token, &["ssh-config", "c"]).ok();
        assert!(!config.contains(&token));
        std::fs::write(world.root.join("config"), config).unwrap();
        assert_eq!(world.shell(&format!("{ssh} c id -un")).ok(), "ann");
    }
}
