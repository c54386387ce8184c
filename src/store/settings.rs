//! Values that are made once in a database's life.

use sea_orm::entity::prelude::*;

use super::Store;
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "settings")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub key: String,
    pub value: String,
}

super::plain_entity!();

/// The stored value, which is `fresh` the first time.
pub async fn get_or_set(store: &Store, key: &str, fresh: String) -> Result<String> {
    let tx = store.begin().await?;
    if let Some(stored) = Entity::find_by_id(key).one(&*tx).await? {
        return Ok(stored.value);
    }
    insert(&tx, Model { key: key.into(), value: fresh.clone() }).await?;
    tx.commit().await?;
    Ok(fresh)
}
