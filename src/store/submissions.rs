//! The request ids of jobs, each with what it asked for and who is submitting it.

use sea_orm::entity::prelude::*;
use sea_orm::sea_query::OnConflict;

use super::{Db, Tx, clusters};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "submissions")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub cluster: String,
    #[sea_orm(primary_key, auto_increment = false)]
    pub key: String,
    pub digest: String,
    /// Names the attempt that may submit the job. Empty after one that failed.
    pub holder: String,
    pub time: i64,
}

super::bare_entity!();

pub async fn get(db: &impl Db, cluster: &str, key: &str) -> Result<Option<Model>> {
    Ok(Entity::find_by_id((cluster.to_owned(), key.to_owned())).one(db).await?)
}

pub async fn put(tx: &Tx, row: Model) -> Result<()> {
    let replace = OnConflict::columns([Column::Cluster, Column::Key])
        .update_columns([Column::Digest, Column::Holder, Column::Time])
        .to_owned();
    let insert = Entity::insert(ActiveModel::from(row).reset_all()).on_conflict(replace);
    insert.exec_without_returning(&**tx).await?;
    Ok(())
}

/// Does nothing if another attempt has taken over.
pub async fn release(tx: &Tx, row: &Model) -> Result<()> {
    if get(&**tx, &row.cluster, &row.key).await?.as_ref() == Some(row) {
        put(tx, Model { holder: String::new(), ..row.clone() }).await?;
    }
    Ok(())
}

/// Those from before `time`, and those of clusters that are gone.
pub async fn remove_old(tx: &Tx, time: i64) -> Result<()> {
    let is_old = sea_orm::Condition::any()
        .add(Column::Time.lt(time))
        .add(clusters::is_gone(Column::Cluster));
    Entity::delete_many().filter(is_old).exec(&**tx).await?;
    Ok(())
}
