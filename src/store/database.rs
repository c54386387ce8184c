//! The two kinds of database: connecting to each, and what their errors mean.

use std::ffi::OsString;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sea_orm::sqlx::postgres::PgDatabaseError;
use sea_orm::sqlx::sqlite::{SqliteJournalMode, SqliteSynchronous};
use sea_orm::sqlx::{self, Executor, PgConnection, Row};
use sea_orm::{ConnectOptions, ConnectionTrait, DbErr, RuntimeErr};

use super::connection::{Connection, Remote};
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

    pub(super) async fn connect(&self, connections: u32) -> Result<Connection> {
        let connect = async {
            let (mut options, has_pooler) = match self {
                Self::Sqlite(file) => (sqlite(file)?, None),
                Self::Postgres(url) => {
                    let has_pooler = has_pooler(url).await?;
                    (postgres(url, has_pooler), Some(has_pooler))
                }
            };
            // After PostgreSQL restarts, each idle connection would fail one call.
            let may_be_dead = self.file().is_none();
            options
                .max_connections(connections)
                .sqlx_logging(false)
                .test_before_acquire(may_be_dead);
            let pool = sea_orm::Database::connect(options.clone()).await?;
            Ok(Connection::pool(pool, has_pooler.map(|has_pooler| Remote { options, has_pooler })))
        };
        connect.await.map_err(|error: Error| error.within(self.name()))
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

/// PostgreSQL takes a setting with the connection, and PgBouncer refuses or drops it.
async fn has_pooler(url: &str) -> Result<bool> {
    let mut options = postgres(url, true);
    options.max_connections(1).sqlx_logging(false).map_sqlx_postgres_opts(|postgres| {
        postgres.extra_float_digits(None).options([("muster.direct", "yes")])
    });
    let pool = match sea_orm::Database::connect(options).await {
        Err(error) if error.to_string().contains("startup parameter") => return Ok(true),
        pool => pool?,
    };
    let answer = pool.execute_unprepared("show muster.direct").await;
    pool.close().await?;
    match answer {
        Err(error) if sql_state(&error).as_deref() == Some("42704") => Ok(true),
        answer => Ok(answer.map(|_| false)?),
    }
}

/// Nothing is set for the session, since a pooler would refuse or lose that.
fn postgres(url: &str, has_pooler: bool) -> ConnectOptions {
    let mut options = ConnectOptions::new(url);
    // The pool tries a refused connection again for all this time.
    options.acquire_timeout(Duration::from_secs(5));
    options.map_sqlx_postgres_opts(move |postgres| {
        let postgres = postgres.application_name("muster").extra_float_digits(None);
        if has_pooler { postgres.statement_cache_capacity(0) } else { postgres }
    });
    options.map_sqlx_postgres_pool_opts(|pool| {
        pool.after_connect(|connection, _| Box::pin(require_primary(connection)))
    });
    options
}

/// A connection to a primary that has been demoted would stay there, and fail every write.
async fn require_primary(connection: &mut PgConnection) -> sqlx::Result<()> {
    let row = connection.fetch_one("select pg_is_in_recovery()").await?;
    if row.try_get(0)? {
        tracing::warn!("the database's URL leads to a standby, which takes no writes");
        return Err(sqlx::Error::Protocol("the database is a standby".into()));
    }
    Ok(())
}

impl From<DbErr> for Error {
    fn from(error: DbErr) -> Self {
        // The line is one of PostgreSQL's own source.
        let said = error.to_string();
        let said = said.rsplit_once(" at line ").map_or(&*said, |(words, _)| words);
        let failed = |kind: Kind| kind.because(format!("the database failed: {said}"));
        match (&error, sql_state(&error).as_deref()) {
            (DbErr::Type(_) | DbErr::TryIntoErr { .. }, _) => {
                Kind::Damaged.because(format!("a stored record is damaged: {error}"))
            }
            // PostgreSQL's text cannot hold a NUL.
            (_, Some("22021")) => Kind::Invalid.because("a name or text holds a NUL"),
            // No retry gives a right password, a database, a table or a privilege.
            (_, Some(state)) if ["28", "3D", "3F", "42"].contains(&&state[..2]) => {
                failed(Kind::Precondition)
            }
            // Nor does one make a value fit.
            (_, Some(state)) if ["22", "23", "54"].contains(&&state[..2]) => failed(Kind::Internal),
            _ if said.contains("pool timed out") => {
                Kind::Unavailable.because("the database takes no connections, or is a standby")
            }
            _ => failed(Kind::Unavailable),
        }
    }
}

/// PostgreSQL's five-character code for the error. Its first two say what class the error is of.
fn sql_state(error: &DbErr) -> Option<String> {
    let (DbErr::Conn(cause) | DbErr::Exec(cause) | DbErr::Query(cause)) = error else {
        return None;
    };
    let RuntimeErr::SqlxError(cause) = cause else { return None };
    let code = cause.as_database_error()?.try_downcast_ref::<PgDatabaseError>()?.code();
    (code.len() == 5 && code.is_ascii()).then(|| code.into())
}
