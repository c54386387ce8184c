//! A PostgreSQL of a test's own, which listens on a socket in its own folder.

use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::{Output, eventually, is_root, run};

const NOBODY: u32 = 65_534;

pub struct Postgres {
    programs: PathBuf,
    folder: tempfile::TempDir,
    address: &'static str,
    server: Option<Child>,
    pooler: Option<Child>,
}

impl Postgres {
    /// Absent if it is not installed.
    pub fn start() -> Option<Self> {
        Self::start_at("")
    }

    /// It also trusts whoever reaches `address`, which must be in a test's own network namespace.
    pub fn start_at(address: &'static str) -> Option<Self> {
        let mut postgres = Self::without_data(address)?;
        // A locale that sorts otherwise than by bytes, as most sites' does.
        let options = "-D data -U muster --no-sync -E UTF8 --no-locale --locale-provider=icu --icu-locale=en-US";
        run(postgres.command("initdb").args(options.split(' '))).ok();
        let rules = "local all all trust\nlocal replication all trust\nhost all all all trust\n";
        std::fs::write(postgres.folder.path().join("data/pg_hba.conf"), rules).unwrap();
        postgres.resume();
        Some(postgres)
    }

    /// Starts a standby, and has this one wait for it at each commit.
    pub fn standby(&self) -> Self {
        let mut standby = Self::without_data("").unwrap();
        let options = ["-D", "data", "--write-recovery-conf", "--no-sync", "--checkpoint=fast"];
        run(standby.command("pg_basebackup").args(options).args(["-d", &self.url()])).ok();
        standby.resume();
        self.sql("alter system set synchronous_standby_names = '*'").ok();
        self.sql("select pg_reload_conf()").ok();
        eventually("the standby to be in step", || {
            (self.sql("select sync_state from pg_stat_replication").ok() == "sync").then_some(())
        });
        standby
    }

    /// Ends it, and starts it again as a standby that follows nobody.
    pub fn demote(&mut self) {
        self.stop();
        std::fs::write(self.folder.path().join("data/standby.signal"), "").unwrap();
        self.resume();
    }

    /// Signals all of its processes.
    pub fn signal(&self, signal: Signal) {
        let Some(server) = &self.server else { return };
        kill_process(Pid::from_child(server), signal).unwrap();
        let children = run(Command::new("pgrep").args(["--parent", &server.id().to_string()]));
        for pid in children.stdout.lines() {
            let _ = kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), signal);
        }
    }

    /// Starts a PgBouncer in transaction mode, which `url` then leads to. Absent if it is not installed.
    pub fn behind_pgbouncer(mut self, settings: &str) -> Option<Self> {
        let folder = self.folder.path().display();
        let config = format!(
            "[databases]\npostgres = host={folder} user=muster\n[pgbouncer]\nunix_socket_dir = {folder}\n\
             listen_port = 6432\nauth_type = any\npool_mode = transaction\nserver_round_robin = 1\n{settings}"
        );
        std::fs::write(self.folder.path().join("pgbouncer.ini"), config).unwrap();
        let mut command = self.command(super::program("pgbouncer")?);
        self.pooler = Some(command.args(["--quiet", "pgbouncer.ini"]).spawn().unwrap());
        eventually("PgBouncer to answer", || (self.sql("select 1").code == 0).then_some(()));
        Some(self)
    }

    /// Holds its socket.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn without_data(address: &'static str) -> Option<Self> {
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
        Some(Self { programs, folder, address, server: None, pooler: None })
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.env_clear().current_dir(&self.folder);
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn url(&self) -> String {
        let port = if self.pooler.is_some() { 6432 } else { 5432 };
        format!("postgres:///postgres?host={}&port={port}&user=muster", self.folder().display())
    }

    pub fn sql(&self, statement: &str) -> Output {
        run(self.command("psql").args(["-qAt", &self.url(), "-c", statement]))
    }

    /// Without saving anything first, as in a crash.
    pub fn stop(&mut self) {
        self.signal(Signal::CONT);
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
        if let Some(pooler) = &mut self.pooler {
            pooler.kill().unwrap();
            pooler.wait().unwrap();
        }
        self.stop();
    }
}
