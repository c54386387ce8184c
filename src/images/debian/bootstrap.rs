//! Building a whole Debian root with mmdebstrap.

use std::io::ErrorKind;
use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, Signal};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::suite::Suite;
use crate::error::{IoContext, Kind, Result};
use crate::wait::ProgressReporter;
use crate::words::{last_lines, quoted};

#[rustfmt::skip]
const NODE_PACKAGES: [&str; 12] = [
    "ca-certificates", "mariadb-server-core", "munge", "openssh-client", "openssh-server", "procps",
    "slurm-client", "slurm-wlm-jwt-plugin", "slurmctld", "slurmd", "slurmdbd", "slurmrestd",
];

pub fn check_package_name(name: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if name.len() > 128
        || !name.starts_with(is_plain)
        || !name.chars().all(|c| is_plain(c) || "+-.".contains(c))
    {
        return Err(format!("{} is not the name of a Debian package", quoted(name)));
    }
    Ok(())
}

/// Interrupts mmdebstrap if the caller goes away. Unlike a kill, this lets it remove its files.
struct Interrupt(Pid);

impl Drop for Interrupt {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process_group(self.0, Signal::INT);
    }
}

/// Writes a tar file of the root. It holds Slurm, what a node needs besides, and `packages`.
pub async fn bootstrap(
    suite: &Suite<'_>,
    packages: &[String],
    tar_file: &Path,
    report: ProgressReporter<'_>,
) -> Result<()> {
    let mut names = Vec::from(NODE_PACKAGES);
    names.extend(packages.iter().map(String::as_str));
    // The mirror goes in a file, since its URL may hold a password.
    let sources = tar_file.with_extension("list");
    std::fs::write(&sources, format!("deb {} {} main\n", suite.mirror, suite.release.suite))
        .doing("name the mirror")?;
    let mut command = Command::new("mmdebstrap");
    command
        .args(["--mode=unshare", "--variant=apt", "--format=tar"])
        .arg("--dpkgopt=path-exclude=/usr/share/locale/*")
        // A dated snapshot has expired lists.
        .arg("--aptopt=Acquire::Check-Valid-Until \"false\"")
        // Every user of a node can read the image's list of mirrors.
        .arg(r#"--customize-hook=sed -i 's|://[^/]*@|://|' "$1/etc/apt/sources.list""#)
        .arg(format!("--include={}", names.join(",")))
        .args([suite.release.suite, "-", "-"])
        .env("TMPDIR", std::env::var_os("TMPDIR").unwrap_or("/var/tmp".into()))
        .current_dir("/")
        .process_group(0)
        .stdin(std::fs::File::open(&sources).doing("name the mirror")?)
        .stdout(std::fs::File::create(tar_file).doing("create a tar file")?)
        .stderr(Stdio::piped());
    let mut child = match command.spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let why = "building an image needs mmdebstrap\nhint: sudo apt-get install mmdebstrap debian-archive-keyring";
            return Err(Kind::Precondition.because(why));
        }
        child => child.doing("run mmdebstrap")?,
    };
    let interrupt = child.id().and_then(|id| Pid::from_raw(id as i32)).map(Interrupt);
    let mut lines = BufReader::new(child.stderr.take().expect("it is piped")).split(b'\n');
    let mut complaints = String::new();
    while let Some(line) = lines.next_segment().await.doing("run mmdebstrap")? {
        let line = String::from_utf8_lossy(&line)
            .replace(suite.mirror.as_str().trim_end_matches('/'), "MIRROR");
        match line.strip_prefix("I: ") {
            Some(stage) => report(stage.trim_end_matches('.').into()),
            None if line.starts_with("E: ") || line.starts_with("dpkg: ") => {
                complaints += &format!("{line}\n")
            }
            None => {}
        }
    }
    std::mem::forget(interrupt);
    if !child.wait().await.doing("run mmdebstrap")?.success() {
        return Err(Kind::Precondition
            .because(format!("mmdebstrap failed{}", last_lines("it said", &complaints))));
    }
    Ok(())
}
