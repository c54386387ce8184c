//! The command line.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{MUSTER, Runner, World, eventually, in_checkout, run, run_with_input, specs};

#[test]
fn up_starts_a_server_and_down_asks_and_then_removes_everything() {
    let world = World::unstarted(Runner::Us);
    world.muster(&["cluster", "list"]).fails_with(&["no server answers", "muster up"]);
    let up = world.muster(&["up", "--label", "env=ci"]);
    assert!(
        !up.stderr.contains('\x1b') && up.stderr.contains("a job ran on 2 nodes"),
        "{}",
        up.stderr
    );
    assert_eq!(up.ok(), "projects/default/locations/local/clusters/dev");
    assert_eq!(fs::metadata(world.data().join("admin.token")).unwrap().mode() & 0o777, 0o600);
    assert!(world.muster(&["cluster", "list", "--filter", "labels.env = ci"]).ok().contains("dev"));
    world.muster(&["serve", "--listen", "127.0.0.1:0"]).fails_with(&["another server is using"]);

    world.muster(&["down", "--keep-clusters"]).ok();
    world.muster(&["cluster", "list"]).fails_with(&["no server answers"]);
    let again = world.muster(&["up"]);
    assert!(again.code == 0 && again.stderr.contains("Nothing would change"), "{again:?}");
    world.muster(&["down"]).fails_with(&["nothing was changed", "--yes"]);
    run_with_input(world.command(MUSTER).arg("down"), b"n\n").fails_with(&["nothing was changed"]);
    assert_eq!(
        world.sh("dev", "srun -N2 hostname").sorted_lines(),
        ["dev-compute-0", "dev-compute-1"]
    );
    run_with_input(world.command(MUSTER).arg("down"), b"y\n").ok();
    eventually("the server to end", || world.processes().is_empty().then_some(()));
    world.assert_nothing_left();
}

#[test]
fn down_clears_up_after_a_dead_server() {
    let mut world = World::with_config("{rehearsal: true, trash_retention: 3h}");
    world.muster(&["up"]).ok();
    world.kill();
    let _taken = std::net::TcpListener::bind("127.0.0.1:7470");
    let down = world.muster(&["down", "--yes"]);
    assert!(down.stderr.contains("in the trash for 3h"), "{down:?}");
    eventually("the server to end", || world.processes().is_empty().then_some(()));
    world.assert_nothing_left();
}

#[test]
fn a_closed_pipe_for_progress_stops_nothing() {
    let world = World::start();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(
        world
            .command(MUSTER)
            .arg("up")
            .stdout(Stdio::null())
            .stderr(writer)
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn a_database_is_refused_with_another_data_folder() {
    let mut world = World::start();
    world.muster(&["up"]).ok();
    world.kill();
    world
        .muster(&[
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--data-dir",
            "other",
            "--database",
            "sqlite://data/muster.db",
        ])
        .fails_with(&["the --data-dir that goes with it"]);
}

#[test]
fn a_terminal_shows_live_progress() {
    let world = World::start();
    let mut terminal = world.command("script");
    terminal.args([
        "--quiet",
        "--return",
        "--command",
        "stty cols 120 rows 40; \"$MUSTER\" up",
        "/dev/null",
    ]);
    let screen =
        run(terminal.envs([("MUSTER", MUSTER), ("TERM", "xterm"), ("LANG", "C.UTF-8")])).ok();
    assert!(
        screen.contains("\x1b[") && screen.contains('✓') && screen.contains("a job ran on 2 nodes"),
        "{screen}"
    );
}

#[test]
fn exec_passes_streams_signals_and_exit_codes_through() {
    let world = World::start();
    world.create("c", &specs::basic("c", 1)).ok();
    let script = "echo \"$1|$V|$PWD\"; echo oops >/dev/stderr; exit 42";
    let output = world.muster(&[
        "exec",
        "c",
        "--env",
        "V=a=b c",
        "--workdir",
        "/tmp",
        "--",
        "sh",
        "-c",
        script,
        "-",
        "$(x) 'y'",
    ]);
    assert_eq!(
        (output.code, &*output.stdout, &*output.stderr),
        (42, "$(x) 'y'|a=b c|/tmp\n", "oops\n")
    );
    assert_eq!(world.muster(&["exec", "c", "--", "no-such-program"]).code, 127);
    assert_eq!(world.sh("c", "kill -9 $$").code, 137);
    assert_eq!(world.sh("c", "sleep infinity & echo left").ok(), "left");
    world
        .muster(&["exec", "c", "--workdir", "/nowhere", "--", "true"])
        .fails_with(&["no folder `/nowhere`"]);
    world
        .muster(&["exec", "c", "--node", "c-n0", "--", "true"])
        .fails_with(&["did you mean `c-n-0`?"]);

    let large: String = (0..1_000_000).map(|line| format!("{line}\n")).collect();
    assert!(
        run_with_input(world.command(MUSTER).args(["exec", "c", "--", "cat"]), large.as_bytes())
            .stdout
            == large
    );

    for (signal, caught) in [(Signal::INT, "INT"), (Signal::KILL, "HUP")] {
        let script =
            format!("trap 'touch {caught}; exit 9' {caught}; echo ready; sleep infinity & wait");
        let mut exec = world.command(MUSTER);
        let mut exec = exec
            .args(["exec", "c", "--", "bash", "-c", &script])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        BufReader::new(exec.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        kill_process(Pid::from_child(&exec), signal).unwrap();
        assert_eq!(exec.wait().unwrap().code(), (signal == Signal::INT).then_some(9));
        eventually("the trap", || (world.sh("c", &format!("ls {caught}")).code == 0).then_some(()));
    }
}

#[test]
fn a_checkouts_own_virtualenv_runs_tests_that_call_sbatch() {
    let world = World::start();
    // An interpreter outside both /usr and the checkout, as pyenv's and uv's are.
    let system = fs::canonicalize("/usr/bin/python3").unwrap();
    let (version, python, checkout) =
        (system.file_name().unwrap(), world.root.join("python"), world.root.join("checkout"));
    for folder in [python.join("bin"), python.join("lib"), checkout.join("venv/bin")] {
        fs::create_dir_all(folder).unwrap();
    }
    fs::copy(&system, python.join("bin/python3")).unwrap();
    symlink(std::path::Path::new("/usr/lib").join(version), python.join("lib").join(version))
        .unwrap();
    // As `python -m venv` lays it out; that refuses a path with a colon.
    symlink(python.join("bin/python3"), checkout.join("venv/bin/python")).unwrap();
    fs::write(checkout.join("venv/pyvenv.cfg"), format!("home = {}/bin\n", python.display()))
        .unwrap();
    let test = "import subprocess, sys, unittest
class Jobs(unittest.TestCase):
    def test_sbatch(self):
        subprocess.run(['sbatch', '--wait', '-o', 'job.out', '--wrap', 'venv/bin/python -c \"print(6 * 7)\"'], check=True)
";
    fs::write(checkout.join("test_jobs.py"), test).unwrap();

    run(world.command(MUSTER).args(["up", "ci", "--mount", "."]).current_dir(&checkout)).ok();
    let tests = world.muster(&[
        "exec",
        "ci",
        "--workdir",
        checkout.to_str().unwrap(),
        "--",
        "venv/bin/python",
        "-m",
        "unittest",
    ]);
    assert!(tests.code == 0 && tests.stderr.contains("Ran 1 test"), "{tests:?}");
    assert_eq!(fs::read_to_string(checkout.join("job.out")).unwrap(), "42\n");
    assert_eq!(fs::metadata(checkout.join("job.out")).unwrap().uid(), world.server_uid());
    world
        .muster(&["exec", "ci", "--", "touch", python.join("x").to_str().unwrap()])
        .fails_with(&["Read-only"]);
}

#[test]
fn specs_as_people_save_them_give_the_same_cluster() {
    let world = World::start();
    let clean = fs::read_to_string(in_checkout("examples/cluster.yaml")).unwrap();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let snake = clean
        .replace("nodeSets", "node_sets")
        .replace("machineType", "machine_type")
        .replace("startupScriptTimeout", "startup_script_timeout");
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let stored = [clean.as_bytes(), windows.as_bytes(), snake.as_bytes(), &utf16].map(|bytes| {
        run_with_input(
            world.command(MUSTER).args(["cluster", "create", "c", "-f", "-", "--no-wait"]),
            bytes,
        )
        .ok();
        let stored = world.sql("select hex(spec), model from clusters");
        world.delete("c");
        stored
    });
    assert!(stored.iter().all(|each| *each == stored[0]) && stored[0].contains("\"secs\":60"));
}

#[test]
fn what_get_prints_can_be_created_again() {
    let world = World::start();
    let mut spec = specs::with_startup(specs::basic("c", 1), "true\n# two lines\n");
    spec["labels"] = serde_json::json!({"a": "no", "b": "007", "c": "1e3"});
    world.create("c", &spec).ok();
    let (yaml, first) = (
        world.muster(&["cluster", "get", "c"]).stdout,
        world.sql("select hex(spec) from clusters"),
    );
    world.delete("c");
    run_with_input(world.command(MUSTER).args(["up", "-f", "-"]), yaml.as_bytes()).ok();
    assert_eq!(world.sql("select hex(spec) from clusters"), first);
}

#[test]
fn doctor_and_completions_need_no_server() {
    let world = World::unstarted(Runner::Us);
    assert!(world.muster(&["doctor"]).ok().contains("ok      namespaces"));
    assert_eq!(fs::read_dir(world.data()).unwrap().count(), 0);
    let script = world.muster(&["completions", "bash"]).ok();
    run_with_input(world.command("bash").arg("-n"), script.as_bytes()).ok();
    assert!(script.contains("--workdir"));

    fs::write(world.root.join("bad.yaml"), "machine_typs: {}").unwrap();
    world.muster(&["serve", "--config", "bad.yaml"]).fails_with(&[
        "bad.yaml",
        "machine_typs",
        "machine_types",
    ]);
    let checked = world.muster(&["doctor", "--config", "bad.yaml"]);
    assert!(checked.code == 1 && checked.stdout.contains("machine_typs"), "{checked:?}");
    fs::write(
        world.root.join("good.yaml"),
        "provider: kubernetes\nkubernetes: {node_image: slurm}",
    )
    .unwrap();
    assert_eq!(
        world.muster(&["doctor", "--config", "good.yaml"]).ok(),
        "ok      config      good.yaml is valid"
    );
    run(world.command(MUSTER).arg("up").env("MUSTER_CONFIG", "bad.yaml"))
        .fails_with(&["did not start", "machine_typs"]);
    let error = world.muster(&["serve", "--database", "mysql://me:hunter2@db/x"]);
    assert!(error.code == 1 && !error.stderr.contains("hunter2"));
}
