//! Jobs that have ended, which Slurm forgets within minutes, and those that Muster has submitted.

use sea_orm::entity::prelude::*;
use sea_orm::sea_query::OnConflict;
use sea_orm::{Condition, QueryOrder, QuerySelect};

use super::{Db, Store, Tx, clusters, deleted_clusters};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "jobs")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub cluster: String,
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    /// The id of its array or heterogeneous job, or else its own.
    pub leader: i64,
    /// Its owner, and the key that Muster submitted it with.
    pub submission: Option<String>,
    /// For a job that has not ended, when it was stored.
    pub end_time: i64,
    pub job: Vec<u8>,
}

super::bare_entity!();

fn of_cluster(cluster: &str) -> Select<Entity> {
    Entity::find().filter(Column::Cluster.eq(cluster))
}

pub async fn put(tx: &Tx, rows: &[Model]) -> Result<()> {
    for rows in rows.chunks(super::ROWS_AT_ONCE) {
        let replace = OnConflict::columns([Column::Cluster, Column::Id])
            .update_columns([Column::Leader, Column::Submission, Column::EndTime, Column::Job])
            .to_owned();
        let rows = rows.iter().cloned().map(|row| ActiveModel::from(row).reset_all());
        Entity::insert_many(rows).on_conflict(replace).exec_without_returning(&**tx).await?;
    }
    Ok(())
}

pub async fn put_if_absent(store: &Store, row: Model) -> Result<()> {
    let keep = OnConflict::columns([Column::Cluster, Column::Id]).do_nothing().to_owned();
    let insert = Entity::insert(ActiveModel::from(row).reset_all()).on_conflict(keep);
    store.write_quickly(&sea_orm::QueryTrait::into_query(insert)).await
}

pub async fn among(db: &impl Db, cluster: &str, ids: &[u32]) -> Result<Vec<Model>> {
    let mut rows = Vec::new();
    for ids in ids.chunks(super::ROWS_AT_ONCE) {
        let is_named = Column::Id.is_in(ids.iter().map(|id| i64::from(*id)));
        rows.extend(of_cluster(cluster).filter(is_named).all(db).await?);
    }
    Ok(rows)
}

pub async fn within(db: &impl Db, cluster: &str, ids: std::ops::Range<u32>) -> Result<Vec<Model>> {
    let is_within = Column::Id.between(i64::from(ids.start), i64::from(ids.end) - 1);
    Ok(of_cluster(cluster).filter(is_within).order_by_asc(Column::Id).all(db).await?)
}

/// The job of this id, and those that it leads.
pub async fn family(db: &impl Db, cluster: &str, id: i64) -> Result<Vec<Model>> {
    // Each side names the cluster, so that each can use its index.
    let with =
        |column: Column| Condition::all().add(Column::Cluster.eq(cluster)).add(column.eq(id));
    let either = Condition::any().add(with(Column::Id)).add(with(Column::Leader));
    Ok(Entity::find().filter(either).all(db).await?)
}

pub async fn submitted_as(db: &impl Db, cluster: &str, submission: &str) -> Result<Option<Model>> {
    Ok(of_cluster(cluster).filter(Column::Submission.eq(submission)).one(db).await?)
}

/// The highest id first.
pub async fn below(db: &impl Db, cluster: &str, id: i64, limit: u64) -> Result<Vec<Model>> {
    let query = of_cluster(cluster).filter(Column::Id.lt(id)).order_by_desc(Column::Id);
    Ok(query.limit(limit).all(db).await?)
}

/// Gives the jobs of a deleted cluster to the cluster that brings it back.
pub async fn move_all(tx: &Tx, from: &str, to: &str) -> Result<()> {
    let update = Entity::update_many().col_expr(Column::Cluster, Expr::value(to));
    update.filter(Column::Cluster.eq(from)).exec(&**tx).await?;
    Ok(())
}

/// Removes the jobs that ended before `time`, and those of clusters that cannot come back.
pub async fn remove_old(tx: &Tx, time: i64) -> Result<()> {
    Entity::delete_many().filter(Column::EndTime.lt(time)).exec(&**tx).await?;
    let of_gone = Entity::delete_many().filter(clusters::is_gone(Column::Cluster));
    of_gone.filter(Column::Cluster.not_in_subquery(deleted_clusters::uids())).exec(&**tx).await?;
    Ok(())
}
