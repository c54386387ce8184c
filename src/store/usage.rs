//! Spans of time in which a node held CPUs and GPUs, or a job used them.

use sea_orm::entity::prelude::*;
use sea_orm::sea_query::OnConflict;
use sea_orm::{DbBackend, FromQueryResult, Statement};

use super::{Db, ROWS_AT_ONCE, Tx};
use crate::clock::Time;
use crate::error::Result;

#[derive(Clone, Debug, Default, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "usage_spans")]
pub struct Model {
    /// A node's id, or a key for one run of a job.
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: String,
    /// The cluster's name.
    pub cluster: String,
    /// The job's user. Empty for a node.
    pub owner: String,
    /// Whether the cluster hid the job from other users.
    pub is_private: bool,
    pub cpus: i64,
    pub gpus: i64,
    pub start_time: i64,
    /// For a job that still runs, when it was last seen.
    pub end_time: i64,
    /// Whether the job still ran when it was last seen.
    pub is_running: bool,
}

super::bare_entity!();

/// A span that is stored already keeps its amounts, since Slurm lowers those of a job that is ending.
pub async fn put(tx: &Tx, rows: &[Model]) -> Result<()> {
    for rows in rows.chunks(ROWS_AT_ONCE) {
        let mut extend = OnConflict::column(Column::Id);
        extend.update_columns([Column::StartTime, Column::EndTime, Column::IsRunning]);
        let rows = rows.iter().map(|row| ActiveModel::from(row.clone()).reset_all());
        Entity::insert_many(rows).on_conflict(extend).exec_without_returning(&**tx).await?;
    }
    Ok(())
}

/// Ends the run that a job was last seen in, if that was within `period`, at the period's end.
/// The ids of the job's runs begin with `key` and a slash.
pub async fn end_run(tx: &Tx, key: &str, period: std::ops::Range<Time>) -> Result<()> {
    let update = Entity::update_many()
        .col_expr(Column::EndTime, Expr::value(period.end))
        .col_expr(Column::IsRunning, Expr::value(false))
        .filter(Column::Id.between(format!("{key}/"), format!("{key}/~")))
        .filter(Column::IsRunning.eq(true))
        .filter(Column::EndTime.between(period.start, period.end));
    update.exec(&**tx).await?;
    Ok(())
}

#[derive(Debug, FromQueryResult)]
pub struct Total {
    pub cluster: String,
    pub owner: String,
    pub is_private: bool,
    pub cpu_microseconds: f64,
    pub gpu_microseconds: f64,
}

impl Model {
    /// The part of this span that lies between two times.
    pub fn total_between(&self, start: Time, end: Time) -> Total {
        let length = (self.end_time.min(end) - self.start_time.max(start)).max(0) as f64;
        Total {
            cluster: self.cluster.clone(),
            owner: self.owner.clone(),
            is_private: self.is_private,
            cpu_microseconds: self.cpus as f64 * length,
            gpu_microseconds: self.gpus as f64 * length,
        }
    }
}

/// Sums [`Model::total_between`] by cluster and owner.
pub async fn totals_between(db: &impl Db, start: Time, end: Time) -> Result<Vec<Total>> {
    let backend = db.get_database_backend();
    let [least, greatest] =
        if backend == DbBackend::Sqlite { ["min", "max"] } else { ["least", "greatest"] };
    let length = format!(
        "cast({least}(end_time, {end}) - {greatest}(start_time, {start}) as double precision)"
    );
    let query = format!(
        "select cluster, owner, is_private, sum(cpus * {length}) as cpu_microseconds, \
         sum(gpus * {length}) as gpu_microseconds from usage_spans \
         where end_time > {start} and start_time < {end} group by cluster, owner, is_private"
    );
    Ok(Total::find_by_statement(Statement::from_string(backend, query)).all(db).await?)
}

pub async fn remove_older(tx: &Tx, time: Time) -> Result<()> {
    Entity::delete_many().filter(Column::EndTime.lt(time)).exec(&**tx).await?;
    Ok(())
}
