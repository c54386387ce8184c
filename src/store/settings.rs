//! Single values, by name.

use sea_orm::entity::prelude::*;

use super::{Db, Store, Tx};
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

pub async fn get(db: &impl Db, key: &str) -> Result<Option<String>> {
    Ok(Entity::find_by_id(key).one(db).await?.map(|row| row.value))
}

pub async fn put(tx: &Tx, values: Vec<(&str, String)>) -> Result<()> {
    let rows: Vec<_> = values
        .into_iter()
        .map(|(key, value)| ActiveModel::from(Model { key: key.into(), value }).reset_all())
        .collect();
    let replace =
        sea_orm::sea_query::OnConflict::column(Column::Key).update_column(Column::Value).to_owned();
    Entity::insert_many(rows).on_conflict(replace).exec_without_returning(&**tx).await?;
    Ok(())
}

/// Removes the settings whose keys begin with `prefix`, except the `kept` ones.
pub async fn remove_others(tx: &Tx, prefix: &str, kept: Vec<String>) -> Result<()> {
    let family = Entity::delete_many().filter(Column::Key.starts_with(prefix));
    family.filter(Column::Key.is_not_in(kept)).exec(&**tx).await?;
    Ok(())
}

/// Sets it if it is `old`, and says whether it was.
pub async fn swap(db: &impl Db, key: &str, old: &str, new: &str) -> Result<bool> {
    set_if(db, key, Column::Value.eq(old), new).await
}

/// Sets it if it begins with `start`, and says whether it did.
pub async fn replace(db: &impl Db, key: &str, start: &str, new: &str) -> Result<bool> {
    set_if(db, key, Column::Value.starts_with(start), new).await
}

async fn set_if(db: &impl Db, key: &str, condition: Expr, new: &str) -> Result<bool> {
    let update = Entity::update_many().col_expr(Column::Value, Expr::value(new));
    Ok(update.filter(Column::Key.eq(key)).filter(condition).exec(db).await?.rows_affected > 0)
}
