//! The tokens that have been issued and have not expired. Their text is never stored.

use sea_orm::QuerySelect;
use sea_orm::entity::prelude::*;

use super::{Db, Page, Tx};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "tokens")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: String,
    /// Its user and roles.
    pub holder: Vec<u8>,
    pub create_time: i64,
    pub expire_time: i64,
    pub revoked: bool,
}

super::plain_entity!();

pub async fn list(db: &impl Db, page: &Page) -> Result<Vec<Model>> {
    let live = Entity::find().filter(Column::ExpireTime.gt(crate::clock::now()));
    Ok(page.apply(live, Column::CreateTime, Column::Id).all(db).await?)
}

pub async fn revoked(db: &impl Db) -> Result<Vec<String>> {
    let query = Entity::find().filter(Column::Revoked.eq(true)).select_only().column(Column::Id);
    Ok(query.into_tuple().all(db).await?)
}

pub async fn issued_before(db: &impl Db, time: i64) -> Result<Vec<String>> {
    let query =
        Entity::find().filter(Column::CreateTime.lte(time)).select_only().column(Column::Id);
    Ok(query.into_tuple().all(db).await?)
}

/// Says whether there was such a token.
pub async fn revoke(tx: &Tx, id: &str) -> Result<bool> {
    let update = Entity::update_many().col_expr(Column::Revoked, Expr::value(true));
    Ok(update.filter(Column::Id.eq(id)).exec(&**tx).await?.rows_affected > 0)
}

pub async fn remove_older(tx: &Tx, time: i64) -> Result<()> {
    Entity::delete_many().filter(Column::ExpireTime.lt(time)).exec(&**tx).await?;
    Ok(())
}

/// The holder of each token, as JSON.
pub async fn holders(db: &impl Db) -> Result<Vec<Vec<u8>>> {
    Ok(Entity::find().all(db).await?.into_iter().map(|token| token.holder).collect())
}
