//! What was last seen of each cluster, from which any replica serves metrics without asking a node.

use sea_orm::entity::prelude::*;
use sea_orm::sea_query::OnConflict;

use super::{Db, Tx, clusters};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "observations")]
pub struct Model {
    /// The cluster's uid.
    #[sea_orm(primary_key, auto_increment = false)]
    pub cluster: String,
    pub observation: Vec<u8>,
}

super::bare_entity!();

pub async fn get(db: &impl Db, cluster: &str) -> Result<Option<Vec<u8>>> {
    Ok(Entity::find_by_id(cluster).one(db).await?.map(|row| row.observation))
}

pub async fn all(db: &impl Db) -> Result<Vec<Model>> {
    Ok(Entity::find().all(db).await?)
}

pub async fn put(tx: &Tx, row: Model) -> Result<()> {
    let replace = OnConflict::column(Column::Cluster).update_column(Column::Observation).to_owned();
    let insert = Entity::insert(ActiveModel::from(row).reset_all()).on_conflict(replace);
    insert.exec_without_returning(&**tx).await?;
    Ok(())
}

/// Removes the observations of clusters that are gone.
pub async fn remove_strays(tx: &Tx) -> Result<()> {
    Entity::delete_many().filter(clusters::is_gone(Column::Cluster)).exec(&**tx).await?;
    Ok(())
}
