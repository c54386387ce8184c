//! Each host's version, which rises whenever something is placed on it.

use std::collections::BTreeMap;

use sea_orm::entity::prelude::*;

use super::{Db, Tx};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "hosts")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: String,
    pub version: i64,
}

super::plain_entity!();

pub async fn versions(db: &impl Db) -> Result<BTreeMap<String, i64>> {
    Ok(Entity::find().all(db).await?.into_iter().map(|row| (row.name, row.version)).collect())
}

/// Raises the version if it is still the one that was `seen`, and says whether it was.
pub async fn advance(tx: &Tx, name: &str, seen: Option<i64>) -> Result<bool> {
    let Some(seen) = seen else {
        if Entity::find_by_id(name).one(&**tx).await?.is_some() {
            return Ok(false);
        }
        return insert(tx, Model { name: name.into(), version: 1 }).await.map(|()| true);
    };
    let update = Entity::update_many().col_expr(Column::Version, Expr::value(seen + 1));
    let update = update.filter(Column::Name.eq(name)).filter(Column::Version.eq(seen));
    Ok(update.exec(&**tx).await?.rows_affected == 1)
}
