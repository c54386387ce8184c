//! What has happened to each cluster.

use sea_orm::entity::prelude::*;
use sea_orm::{QueryOrder, QuerySelect};

use super::{Db, Page, ROWS_AT_ONCE, Tx};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "events")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub cluster: String,
    /// In the order of time.
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: String,
    pub time: i64,
    pub actor: String,
    pub kind: String,
    pub subject: String,
    pub reason: String,
}

super::bare_entity!();

fn of_cluster(cluster: &str) -> Select<Entity> {
    Entity::find().filter(Column::Cluster.eq(cluster))
}

/// Adds events of one cluster, and drops all but its `kept` newest. If this fails, the rest of
/// the transaction can still be committed.
pub async fn add(tx: &Tx, rows: Vec<Model>, kept: u64) -> Result<()> {
    let Some(cluster) = rows.first().map(|row| row.cluster.clone()) else { return Ok(()) };
    tx.execute_unprepared("savepoint events").await?;
    let added = add_and_trim(tx, cluster, rows, kept).await;
    if added.is_err() {
        tx.execute_unprepared("rollback to savepoint events").await?;
    }
    added
}

async fn add_and_trim(tx: &Tx, cluster: String, rows: Vec<Model>, kept: u64) -> Result<()> {
    for rows in rows.chunks(ROWS_AT_ONCE) {
        let storable = |row: &Model| Model { reason: super::storable(&row.reason), ..row.clone() };
        let rows = rows.iter().map(|row| ActiveModel::from(storable(row)).reset_all());
        Entity::insert_many(rows).exec_without_returning(&**tx).await?;
    }
    let newest_first =
        of_cluster(&cluster).select_only().column(Column::Id).order_by_desc(Column::Id);
    if let Some(cutoff) =
        newest_first.offset(kept).limit(1).into_tuple::<String>().one(&**tx).await?
    {
        Entity::delete_many()
            .filter(Column::Cluster.eq(cluster))
            .filter(Column::Id.lte(cutoff))
            .exec(&**tx)
            .await?;
    }
    Ok(())
}

pub async fn list(db: &impl Db, cluster: &str, page: &Page) -> Result<Vec<Model>> {
    Ok(page.apply(of_cluster(cluster), Column::Id, Column::Id).all(db).await?)
}

/// Removes the events of clusters that are gone.
pub async fn remove_strays(tx: &Tx) -> Result<()> {
    Entity::delete_many().filter(super::clusters::is_gone(Column::Cluster)).exec(&**tx).await?;
    Ok(())
}
