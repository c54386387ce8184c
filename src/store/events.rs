//! What has happened to each cluster.

use sea_orm::entity::prelude::*;
use sea_orm::{QueryOrder, QuerySelect};

use super::{Db, Page, Tx};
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

super::plain_entity!();

fn of_cluster(cluster: &str) -> Select<Entity> {
    Entity::find().filter(Column::Cluster.eq(cluster))
}

/// Drops all but the cluster's `kept` newest.
pub async fn add(tx: &Tx, row: Model, kept: u64) -> Result<()> {
    let cluster = row.cluster.clone();
    insert(tx, Model { reason: super::storable(&row.reason), ..row }).await?;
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

/// Those of clusters that are gone.
pub async fn remove_strays(tx: &Tx) -> Result<()> {
    Entity::delete_many().filter(super::clusters::is_gone(Column::Cluster)).exec(&**tx).await?;
    Ok(())
}
