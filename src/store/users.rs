//! Unix users. Rows are never removed, so no uid is given to a second name.

use std::collections::BTreeMap;

use sea_orm::entity::prelude::*;
use sea_orm::{QueryOrder, QuerySelect};

use super::{Db, Tx, from_json, to_json};
use crate::cluster::user::User;
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "users")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub uid: i64,
    pub name: String,
    pub live: bool,
    /// When it was last deleted, even if it has come back since.
    pub delete_time: Option<i64>,
    pub account: Vec<u8>,
}

super::plain_entity!();

/// Leaves out damaged rows, which would otherwise stop every cluster.
pub async fn all(db: &impl Db) -> Result<Vec<User>> {
    let rows =
        Entity::find().filter(Column::Live.eq(true)).order_by_asc(Column::Name).all(db).await?;
    Ok(rows.iter().filter_map(|row| from_json(&row.account, "user").ok()).collect())
}

pub async fn get(db: &impl Db, name: &str) -> Result<Option<User>> {
    let row =
        Entity::find().filter(Column::Name.eq(name)).filter(Column::Live.eq(true)).one(db).await?;
    row.map(|row| from_json(&row.account, "user")).transpose()
}

/// Every uid that was ever given, and to whom.
pub async fn owners(db: &impl Db) -> Result<BTreeMap<u32, String>> {
    let rows: Vec<(i64, String)> = Entity::find()
        .select_only()
        .columns([Column::Uid, Column::Name])
        .into_tuple()
        .all(db)
        .await?;
    Ok(rows.into_iter().map(|(uid, name)| (uid as u32, name)).collect())
}

/// When each name was last deleted.
pub async fn deletions(db: &impl Db) -> Result<BTreeMap<String, i64>> {
    let query =
        Entity::find().filter(Column::DeleteTime.is_not_null()).order_by_asc(Column::DeleteTime);
    let rows: Vec<(String, i64)> = query
        .select_only()
        .columns([Column::Name, Column::DeleteTime])
        .into_tuple()
        .all(db)
        .await?;
    Ok(rows.into_iter().collect())
}

pub async fn put(tx: &Tx, user: &User) -> Result<()> {
    let update = Entity::update_many()
        .col_expr(Column::Live, Expr::value(true))
        .col_expr(Column::Account, Expr::value(to_json(user)));
    if update.filter(Column::Uid.eq(user.uid)).exec(&**tx).await?.rows_affected == 1 {
        return Ok(());
    }
    insert(
        tx,
        Model {
            uid: user.uid.into(),
            name: user.name.clone(),
            live: true,
            delete_time: None,
            account: to_json(user),
        },
    )
    .await
}

/// Says whether there was such a user.
pub async fn delete(tx: &Tx, name: &str, time: i64) -> Result<bool> {
    let update = Entity::update_many()
        .col_expr(Column::Live, Expr::value(false))
        .col_expr(Column::DeleteTime, Expr::value(time));
    Ok(update
        .filter(Column::Name.eq(name))
        .filter(Column::Live.eq(true))
        .exec(&**tx)
        .await?
        .rows_affected
        > 0)
}
