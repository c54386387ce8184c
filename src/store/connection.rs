//! What queries are sent to. A frozen PostgreSQL never answers and never hangs up, so its
//! connections can be abandoned, which fails the queries that wait on them.

use std::sync::RwLock;
use std::time::Duration;

use futures::future::BoxFuture;
use sea_orm::{
    ConnectOptions, ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbBackend, DbErr,
    ExecResult, IsolationLevel, QueryResult, SqliteTransactionMode, Statement, TransactionOptions,
    TransactionTrait,
};
use tokio_util::sync::CancellationToken;

const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

/// Fires when the connections that it was given out with are abandoned. An embedded database has none.
type Abandonment = Option<CancellationToken>;

/// How a PostgreSQL is reached.
pub struct Remote {
    pub options: ConnectOptions,
    /// A pooler such as PgBouncer may give each transaction another session. So there, a statement
    /// is prepared and run in one transaction, which first drops those that others have left.
    pub has_pooler: bool,
}

/// Pools and transactions share one type, so that each query is compiled once.
pub enum Connection {
    Pool {
        current: RwLock<(DatabaseConnection, Abandonment)>,
        /// Absent for an embedded database.
        remote: Option<Box<Remote>>,
    },
    Transaction(DatabaseTransaction, Abandonment),
}

impl Connection {
    pub fn pool(pool: DatabaseConnection, remote: Option<Remote>) -> Self {
        let abandonment = remote.as_ref().map(|_| CancellationToken::new());
        Self::Pool { current: (pool, abandonment).into(), remote: remote.map(Box::new) }
    }

    fn needs_transactions(&self) -> bool {
        matches!(self, Self::Pool { remote: Some(remote), .. } if remote.has_pooler)
    }

    /// Fails whatever waits on the pool's connections. New ones go wherever the URL then leads.
    pub async fn abandon(&self) {
        let Self::Pool { current, remote: Some(remote) } = self else { return };
        let lazy = remote.options.clone().connect_lazy(true).to_owned();
        if let Ok(pool) = sea_orm::Database::connect(lazy).await {
            let fresh = (pool, Some(CancellationToken::new()));
            let (_, abandonment) = std::mem::replace(&mut *current.write().unwrap(), fresh);
            abandonment.inspect(CancellationToken::cancel);
        }
    }

    pub async fn begin(&self) -> Result<Self, DbErr> {
        let sqlite_transaction_mode = Some(SqliteTransactionMode::Immediate);
        self.begin_with(TransactionOptions { sqlite_transaction_mode, ..Default::default() }).await
    }

    /// Begins a transaction whose reads all see the database as it was at the first. It keeps no writer waiting.
    pub async fn begin_snapshot(&self) -> Result<Self, DbErr> {
        let is_postgres = self.get_database_backend() == DbBackend::Postgres;
        let isolation_level = is_postgres.then_some(IsolationLevel::RepeatableRead);
        self.begin_with(TransactionOptions { isolation_level, ..Default::default() }).await
    }

    async fn begin_with(&self, options: TransactionOptions) -> Result<Self, DbErr> {
        let Self::Pool { current, .. } = self else { unreachable!("transactions are not nested") };
        let (pool, abandonment) = current.read().unwrap().clone();
        let begun = bounded(&abandonment, Box::pin(pool.begin_with_options(options))).await?;
        if self.needs_transactions() {
            bounded(&abandonment, begun.execute_unprepared("deallocate all")).await?;
        }
        Ok(Self::Transaction(begun, abandonment))
    }

    pub async fn commit(self) -> Result<(), DbErr> {
        match self {
            Self::Transaction(tx, abandonment) => {
                bounded(&abandonment, Box::pin(tx.commit())).await
            }
            Self::Pool { .. } => Ok(()),
        }
    }

    /// For migrations, which take sea-orm's own type and may take long.
    pub fn as_transaction(&self) -> &DatabaseTransaction {
        let Self::Transaction(tx, _) = self else {
            unreachable!("migrations run in a transaction")
        };
        tx
    }

    pub async fn close(&self) -> Result<(), DbErr> {
        let Self::Pool { current, .. } = self else { return Ok(()) };
        let pool = current.read().unwrap().0.clone();
        pool.close().await
    }
}

async fn bounded<T>(
    abandonment: &Abandonment,
    query: BoxFuture<'_, Result<T, DbErr>>,
) -> Result<T, DbErr> {
    let Some(token) = abandonment else { return query.await };
    let answer = token.run_until_cancelled(tokio::time::timeout(QUERY_TIMEOUT, query)).await;
    answer.and_then(Result::ok).unwrap_or_else(|| Err(DbErr::Custom("it does not answer".into())))
}

macro_rules! forward {
    ($connection:ident.$method:ident($argument:ident)) => {
        match $connection {
            pool if pool.needs_transactions() => {
                let tx = pool.begin().await?;
                let answer = tx.$method($argument).await?;
                tx.commit().await.map(|()| answer)
            }
            Self::Pool { current, .. } => {
                let (pool, abandonment) = current.read().unwrap().clone();
                bounded(&abandonment, pool.$method($argument)).await
            }
            Self::Transaction(tx, abandonment) => bounded(abandonment, tx.$method($argument)).await,
        }
    };
}

#[async_trait::async_trait]
impl ConnectionTrait for Connection {
    fn get_database_backend(&self) -> DbBackend {
        match self {
            Self::Pool { current, .. } => current.read().unwrap().0.get_database_backend(),
            Self::Transaction(tx, _) => tx.get_database_backend(),
        }
    }

    async fn execute_raw(&self, statement: Statement) -> Result<ExecResult, DbErr> {
        forward!(self.execute_raw(statement))
    }

    async fn execute_unprepared(&self, sql: &str) -> Result<ExecResult, DbErr> {
        forward!(self.execute_unprepared(sql))
    }

    async fn query_one_raw(&self, statement: Statement) -> Result<Option<QueryResult>, DbErr> {
        forward!(self.query_one_raw(statement))
    }

    async fn query_all_raw(&self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
        forward!(self.query_all_raw(statement))
    }
}
