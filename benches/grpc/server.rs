//! A server of the benchmark's own.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;

use crate::pb::placement_client::PlacementClient;

pub const PROJECT: &str = "projects/bench";
pub const TIME_LIMIT: Duration = Duration::from_secs(600);

/// Is killed when it is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub struct Connection {
    pub channel: Channel,
    token: AsciiMetadataValue,
}

impl Connection {
    pub async fn open(data_dir: &Path) -> Result<Self> {
        let read = |name| anyhow::Ok(fs::read_to_string(data_dir.join(name))?.trim().to_owned());
        let token = format!("Bearer {}", read("admin.token")?).parse()?;
        Ok(Self { channel: Channel::from_shared(read("server.url")?)?.connect().await?, token })
    }

    pub fn request<T>(&self, message: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        request.metadata_mut().insert("authorization", self.token.clone());
        request
    }
}

/// Waits for a condition.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) -> Result<()> {
    let started = Instant::now();
    while !holds().await {
        ensure!(started.elapsed() < TIME_LIMIT, "waited too long until {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

pub struct Server {
    process: Process,
    connection: Connection,
    folder: tempfile::TempDir,
}

impl Server {
    /// Its data goes under `disk`.
    pub async fn start(disk: &str, config: &serde_json::Value) -> Result<Self> {
        Self::start_with(tempfile::tempdir_in(disk)?, config).await
    }

    /// The folder may hold a `kubeconfig`.
    pub async fn start_with(folder: tempfile::TempDir, config: &serde_json::Value) -> Result<Self> {
        fs::write(folder.path().join("config.json"), config.to_string())?;
        Self::start_in(folder).await
    }

    /// Kills the server, and starts another on its data.
    pub async fn restart(self) -> Result<Self> {
        drop(self.process);
        fs::remove_file(self.folder.path().join("server.url"))?;
        Self::start_in(self.folder).await
    }

    async fn start_in(folder: tempfile::TempDir) -> Result<Self> {
        let mut command = muster(folder.path(), "serve --listen 127.0.0.1:0 --config config.json");
        let mut process = Process(command.env("KUBECONFIG", "kubeconfig").spawn()?);
        while !folder.path().join("server.url").exists() {
            ensure!(process.0.try_wait()?.is_none(), "the server did not start");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(Self { process, connection: Connection::open(folder.path()).await?, folder })
    }

    /// Runs a command of Muster's against this server.
    pub async fn run(&self, arguments: &str) -> Result<()> {
        let output =
            tokio::process::Command::from(muster(self.folder.path(), arguments)).output().await?;
        ensure!(
            output.status.success(),
            "{arguments}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(())
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        const TICKS_A_SECOND: f64 = 100.0;
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.process.0.id()))?;
        let ticks = stat.split(' ').skip(13).take(2).map(str::parse::<f64>);
        Ok(ticks.sum::<Result<f64, _>>()? / TICKS_A_SECOND)
    }

    pub fn client(&self) -> PlacementClient<Channel> {
        PlacementClient::new(self.connection.channel.clone())
    }

    pub fn request<T>(&self, message: T) -> tonic::Request<T> {
        self.connection.request(message)
    }

    pub fn resident_mib(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.0.id()))?;
        let kib =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
        Ok(kib.context("no VmRSS")?.parse::<f64>()? / 1024.0)
    }
}

fn muster(data_dir: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_muster"));
    command.args(arguments.split(' ')).args(["--data-dir", "."]).current_dir(data_dir);
    command.env_clear().env("MUSTER_LOG", "warn,kube_client=error").stdin(Stdio::null());
    command
}

/// SplitMix64, so that a seed means the same on every machine.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }
}
