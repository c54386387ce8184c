//! One of several servers that share a world's database and data folder.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{MUSTER, Output, World, eventually, run};

pub struct Replica {
    process: Child,
    log: PathBuf,
    pub url: String,
}

impl World {
    pub fn replica(&self) -> Replica {
        self.replica_with(&[])
    }

    pub fn replica_with(&self, options: &[&str]) -> Replica {
        let (file, log) = tempfile::Builder::new()
            .prefix("replica-")
            .tempfile_in(&self.root)
            .unwrap()
            .keep()
            .unwrap();
        let mut command = self.command(MUSTER);
        command.args(["serve", "--listen", "127.0.0.1:0", "--config", "config.yaml"]).args(options);
        command
            .env("MUSTER_FAULTS", self.root.join("faults"))
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        let mut replica =
            Replica { process: command.stderr(file).spawn().unwrap(), log, url: String::new() };
        replica.url = eventually("the replica to listen", || {
            assert_eq!(replica.process.try_wait().unwrap(), None, "the replica did not start");
            Some(
                fs::read_to_string(&replica.log)
                    .ok()?
                    .split_once("listening on ")?
                    .1
                    .split_once(' ')?
                    .0
                    .to_owned(),
            )
        });
        replica
    }

    /// Of every replica that there has been.
    pub fn replicas_logs(&self) -> String {
        let files = fs::read_dir(&self.root).unwrap().flatten();
        let logs = files.filter(|file| file.file_name().to_string_lossy().starts_with("replica-"));
        logs.map(|file| fs::read_to_string(file.path()).unwrap() + "\n").collect()
    }

    pub fn muster_at(&self, replica: &Replica, arguments: &[&str]) -> Output {
        run(self
            .command(MUSTER)
            .args(arguments)
            .envs([("MUSTER_SERVER", &replica.url), ("MUSTER_TOKEN", &self.token())]))
    }

    /// As [`rest`](Self::rest), or nothing if no whole answer comes in a few seconds.
    pub fn rest_at(&self, url: &str, method: &str, path: &str, body: &str) -> Option<(u16, Value)> {
        let mut curl = self.command("curl");
        curl.args(["-s", "-m", "4", "-X", method, "--data-raw", body, "-w", "%{http_code}"]);
        let answer = run(curl.args([
            "-H",
            &format!("authorization: Bearer {}", self.token()),
            &format!("{url}/v1/{path}"),
        ]));
        let (body, status) = answer.stdout.split_at(answer.stdout.len() - 3);
        Some((status.parse().ok()?, serde_json::from_str(body).ok()?))
    }

    pub fn leads(&self, replica: &Replica) -> bool {
        self.rest_at(&replica.url, "GET", "server", "")
            .is_some_and(|(_, server)| server["leads"] == true)
    }
}

impl Replica {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    pub fn await_exit(&mut self) -> std::process::ExitStatus {
        eventually("the replica to exit", || self.process.try_wait().unwrap())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        let _ = self.process.kill();
        self.process.wait().unwrap();
    }
}
