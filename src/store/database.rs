//! The two kinds of database, and connecting to each.

use std::ffi::OsString;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sea_orm::sqlx::sqlite::{SqliteJournalMode, SqliteSynchronous};
use sea_orm::{ConnectOptions, DatabaseConnection};

use crate::error::{Error, IoContext, Kind, Result};

/// Has no `Debug`, since a URL may hold a password.
#[derive(Clone)]
pub enum Database {
    Sqlite(PathBuf),
    Postgres(String),
}

impl Database {
    pub fn parse(url: &str) -> Result<Self> {
        if url.starts_with("postgres://") || url.starts_with("postgresql://") {
            let parsed = url.parse::<sea_orm::sqlx::postgres::PgConnectOptions>();
            let malformed = |_| {
                Kind::Invalid
                    .because("--database is not of the form postgres://USER@HOST:PORT/NAME")
            };
            return parsed.map(|_| Self::Postgres(url.into())).map_err(malformed);
        }
        let path = url.strip_prefix("sqlite://").or(url.strip_prefix("sqlite:"));
        let path =
            path.filter(|path| !path.is_empty() && !path.starts_with(':') && !path.contains('?'));
        let refuse = || {
            Kind::Invalid.because("--database must be sqlite://PATH or postgres://USER@HOST/NAME")
        };
        path.map(|path| Self::Sqlite(path.into())).ok_or_else(refuse)
    }

    pub fn file(&self) -> Option<&Path> {
        if let Self::Sqlite(file) = self { Some(file) } else { None }
    }

    /// For errors.
    pub(super) fn name(&self) -> String {
        self.file().map_or("PostgreSQL".into(), |file| file.display().to_string())
    }

    /// After `stall`, PostgreSQL ends the transaction of a replica that has stopped in the middle of it.
    pub(super) async fn connect(
        &self,
        connections: u32,
        stall: Duration,
    ) -> Result<DatabaseConnection> {
        let mut options = match self {
            Self::Sqlite(file) => sqlite(file)?,
            Self::Postgres(url) => postgres(url, stall),
        };
        // After PostgreSQL restarts, each idle connection would fail one call.
        let may_be_dead = self.file().is_none();
        options.max_connections(connections).sqlx_logging(false).test_before_acquire(may_be_dead);
        let connected = sea_orm::Database::connect(options).await;
        connected.map_err(|error| Error::from(error).within(self.name()))
    }
}

/// Names a file beside `path`, as SQLite names its own.
pub(super) fn suffixed(path: &Path, suffix: &str) -> PathBuf {
    [path.as_os_str(), suffix.as_ref()].into_iter().collect::<OsString>().into()
}

fn sqlite(file: &Path) -> Result<ConnectOptions> {
    // It holds keys, and SQLite gives its side files the same mode. Closing a file that SQLite has
    // open would drop its locks, so one that exists is left alone.
    if !file.exists() {
        let mut create = std::fs::File::options();
        create.append(true).create(true).mode(0o600);
        create.open(file).doing(format!("open {}", file.display()))?;
    }
    // The path is set apart from the URL, where `?` and `%` would have meanings.
    let (mut options, file) = (ConnectOptions::new("sqlite://placeholder"), file.to_owned());
    // The last connection to close removes the write-ahead log, and the reserve with it.
    options.idle_timeout(None).max_lifetime(None);
    options.map_sqlx_sqlite_opts(move |sqlite| {
        sqlite
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .filename(&file)
    });
    Ok(options)
}

fn postgres(url: &str, stall: Duration) -> ConnectOptions {
    let (mut options, stall) = (ConnectOptions::new(url), stall.as_millis().to_string());
    // The pool tries a refused connection again for all this time.
    options.acquire_timeout(Duration::from_secs(5));
    options.map_sqlx_postgres_opts(move |postgres| {
        postgres.application_name("muster").options([
            ("idle_in_transaction_session_timeout", &*stall),
            ("tcp_user_timeout", &stall),
            ("statement_timeout", "60s"),
            ("client_min_messages", "error"),
        ])
    });
    options
}
