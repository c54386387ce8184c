//! The simulation's store: the real queries on a real SQLite, which answers on the calling thread.
//! sqlx would answer from another thread, and a paused clock jumps ahead while it waits for that.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rusqlite::types::{Value as Sql, ValueRef};
use rusqlite::{Connection, OpenFlags, params_from_iter};
use sea_orm::{
    DatabaseConnection, DatabaseConnectionType, DbBackend, DbErr, ExecResult, MockDatabase,
    MockDatabaseConnection, MockDatabaseTrait, MockExecResult, QueryResult, Statement, Transaction,
    Value,
};

use crate::store::{Database, Store};

/// A connection with its prepared statements. It lives as long as its thread.
struct Session {
    connection: &'static Connection,
    statements: HashMap<String, rusqlite::Statement<'static>>,
}

struct Sqlite {
    writer: Session,
    /// This one does not see what the writer has yet to commit.
    reader: Session,
    /// The tables that the open transaction has written to.
    written: Vec<String>,
    _folder: tempfile::TempDir,
}

thread_local! {
    static SQLITE: RefCell<Option<Sqlite>> = const { RefCell::new(None) };
}

fn with<T>(work: impl FnOnce(&mut Sqlite) -> T) -> T {
    SQLITE.with_borrow_mut(|sqlite| work(sqlite.as_mut().expect("a database")))
}

/// Empties this thread's database, which the real migrations make the first time.
pub fn reset() {
    SQLITE.with_borrow_mut(|sqlite| _ = sqlite.get_or_insert_with(create));
    for table in
        column("select name from sqlite_schema where type = 'table' and name not like 'seaql%'")
    {
        with(|sqlite| {
            sqlite.writer.connection.execute_batch(&format!("delete from {table}")).unwrap()
        });
    }
}

fn create() -> Sqlite {
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let file = folder.path().join("muster.db");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let store = Store::open(&Database::Sqlite(file.clone()), Default::default()).await.unwrap();
        store.close().await;
    });
    let open = || {
        // With this file system layer, SQLite keeps its locks in memory.
        let connection =
            Connection::open_with_flags_and_vfs(&file, OpenFlags::default(), "unix-excl").unwrap();
        connection.execute_batch("pragma synchronous = off").unwrap();
        Session { connection: Box::leak(connection.into()), statements: HashMap::new() }
    };
    Sqlite { writer: open(), reader: open(), written: Vec::new(), _folder: folder }
}

/// The first column of what is committed, for invariants.
pub fn column(query: &str) -> Vec<String> {
    with(|sqlite| {
        let rows = sqlite.reader.prepare(query).unwrap().query_map([], |row| row.get(0)).unwrap();
        rows.map(Result::unwrap).collect()
    })
}

pub fn written_tables() -> Vec<String> {
    with(|sqlite| sqlite.written.clone())
}

pub fn connect(is_writer: bool) -> DatabaseConnection {
    let connection = MockDatabaseConnection::new(Driver { is_writer });
    DatabaseConnectionType::MockDatabaseConnection(Arc::new(connection)).into()
}

impl Session {
    fn prepare(&mut self, sql: &str) -> rusqlite::Result<&mut rusqlite::Statement<'static>> {
        if !self.statements.contains_key(sql) {
            self.statements.insert(sql.into(), self.connection.prepare(sql)?);
        }
        Ok(self.statements.get_mut(sql).unwrap())
    }
}

/// sea-orm takes an outside driver only as a mock.
#[derive(Debug)]
struct Driver {
    is_writer: bool,
}

impl Driver {
    fn run<T>(
        &self,
        sql: &str,
        work: impl FnOnce(&mut rusqlite::Statement) -> rusqlite::Result<T>,
    ) -> Result<T, DbErr> {
        with(|Sqlite { writer, reader, .. }| {
            work(if self.is_writer { writer } else { reader }.prepare(sql)?)
        })
        .map_err(|error| DbErr::Custom(error.to_string()))
    }
}

impl MockDatabaseTrait for Driver {
    fn execute(&mut self, _: usize, statement: Statement) -> Result<ExecResult, DbErr> {
        // The servers of a simulation share one mutex in place of PostgreSQL's advisory lock.
        let mut rows_affected = 0;
        if !statement.sql.contains("pg_advisory") {
            rows_affected = self
                .run(&statement.sql, |prepared| prepared.execute(parameters(&statement)))?
                as u64;
            with(|sqlite| sqlite.written.extend(statement.sql.split('"').nth(1).map(String::from)));
        }
        let result = MockExecResult { last_insert_id: 0, rows_affected };
        MockDatabase::new(DbBackend::Sqlite).append_exec_results([result]).execute(0, blank())
    }

    fn query(&mut self, _: usize, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
        let rows = self.run(&statement.sql, |prepared| {
            let describe = |it: rusqlite::Column| {
                (it.name().to_owned(), it.decl_type().unwrap_or("integer").to_lowercase())
            };
            let columns = Vec::from_iter(prepared.columns().map(describe));
            let read = |row: &rusqlite::Row| {
                let cell = |(at, (name, kind)): (usize, &(String, String))| {
                    (name.clone(), value(name, kind, row.get_ref_unwrap(at)))
                };
                let mut cells = Vec::from_iter(columns.iter().enumerate().map(cell));
                // A mock's columns are sorted by name, and tuples are read by position.
                if let [(_, first), (_, second)] = &cells[..] {
                    cells.extend([("#0".into(), first.clone()), ("#1".into(), second.clone())]);
                }
                Ok(BTreeMap::from_iter(cells))
            };
            prepared.query_map(parameters(&statement), read)?.collect::<rusqlite::Result<Vec<_>>>()
        })?;
        MockDatabase::new(DbBackend::Sqlite).append_query_results([rows]).query(0, blank())
    }

    fn begin(&mut self) {
        with(|sqlite| sqlite.written.clear());
        self.run("begin immediate", |it| it.execute([])).unwrap();
    }

    fn commit(&mut self) {
        self.run("commit", |it| it.execute([])).unwrap();
    }

    fn rollback(&mut self) {
        self.run("rollback", |it| it.execute([])).unwrap();
    }

    fn drain_transaction_log(&mut self) -> Vec<Transaction> {
        Vec::new()
    }

    fn get_database_backend(&self) -> DbBackend {
        DbBackend::Sqlite
    }

    fn ping(&self) -> Result<(), DbErr> {
        Ok(())
    }
}

fn blank() -> Statement {
    Statement::from_string(DbBackend::Sqlite, "")
}

fn parameters(statement: &Statement) -> impl rusqlite::Params {
    let parameter = |value: &Value| match value.clone() {
        Value::Bool(it) => Sql::from(it),
        Value::Int(it) => it.into(),
        Value::Unsigned(it) => it.into(),
        Value::BigInt(it) => it.into(),
        Value::BigUnsigned(it) => it.map(|it| it as i64).into(),
        Value::String(it) => it.into(),
        Value::Bytes(it) => it.into(),
        other => panic!("the store has no column for {other:?}"),
    };
    params_from_iter(statement.values.iter().flat_map(|values| &values.0).map(parameter))
}

/// A mock's rows are typed strictly, where SQLite has only one kind of integer.
fn value(column: &str, declared: &str, cell: ValueRef) -> Value {
    let number = cell.as_i64().ok();
    match (declared, column) {
        ("boolean", _) => number.map(|it| it != 0).into(),
        ("text" | "varchar", _) => cell.as_str().ok().map(String::from).into(),
        ("blob", _) => cell.as_blob().ok().map(Vec::from).into(),
        (_, "slot") => number.map(|it| it as i32).into(),
        _ => number.into(),
    }
}
