//! A PostgreSQL of a test's own, which listens on a socket in its own folder.

use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::{Output, eventually, is_root, run};

const NOBODY: u32 = 65_534;

pub struct Postgres {
    programs: PathBuf,
    folder: tempfile::TempDir,
    address: &'static str,
    server: Option<Child>,
}

impl Postgres {
    /// Absent if it is not installed.
    pub fn start() -> Option<Self> {
        Self::start_at("")
    }

    /// It also trusts whoever reaches `address`, which must be in a test's own network namespace.
    pub fn start_at(address: &'static str) -> Option<Self> {
        let versions = std::fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
        let programs = versions
            .map(|it| it.path().join("bin"))
            .filter(|it| it.join("initdb").exists())
            .max()?;
        let folder = tempfile::Builder::new().prefix("muster-pg.").tempdir_in("/var/tmp").unwrap();
        std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o700)).unwrap();
        if is_root() {
            chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let mut postgres = Self { programs, folder, address, server: None };
        // A locale that sorts otherwise than by bytes, as most sites' does.
        let options = [
            "-D",
            "data",
            "-U",
            "muster",
            "--no-sync",
            "-E",
            "UTF8",
            "--no-locale",
            "--locale-provider=icu",
            "--icu-locale=en-US",
        ];
        run(postgres.command("initdb").args(options)).ok();
        let rules = "local all all trust\nhost all all all trust\n";
        std::fs::write(postgres.folder.path().join("data/pg_hba.conf"), rules).unwrap();
        postgres.resume();
        Some(postgres)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.env_clear().current_dir(&self.folder);
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn url(&self) -> String {
        format!("postgres:///postgres?host={}&user=muster", self.folder.path().display())
    }

    pub fn sql(&self, statement: &str) -> Output {
        run(self.command("psql").args(["-qAt", &self.url(), "-c", statement]))
    }

    /// Without saving anything first, as in a crash.
    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            kill_process(Pid::from_child(&server), Signal::QUIT).unwrap();
            server.wait().unwrap();
        }
    }

    pub fn resume(&mut self) {
        let mut command = self.command("postgres");
        command.args(["-D", "data", "-h", self.address, "-F", "-k"]).arg(self.folder.path());
        self.server = Some(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        eventually("PostgreSQL to answer", || (self.sql("select 1").code == 0).then_some(()));
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}
