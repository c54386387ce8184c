//! Unix users. Rows are never removed, so no uid is given twice.

use sea_orm::QueryOrder;
use sea_orm::entity::prelude::*;

use super::{Db, Tx, from_json, to_json};
use crate::cluster::user::{ADMIN_UID, User};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "users")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: String,
    pub uid: i64,
    pub account: Vec<u8>,
}

super::plain_entity!();

/// Leaves out damaged rows, which would otherwise stop every cluster.
pub async fn all(db: &impl Db) -> Result<Vec<User>> {
    let rows = Entity::find().order_by_asc(Column::Uid).all(db).await?;
    Ok(rows.iter().filter_map(|row| from_json(&row.account, "user").ok()).collect())
}

pub async fn get(db: &impl Db, name: &str) -> Result<Option<User>> {
    let row = Entity::find_by_id(name).one(db).await?;
    row.map(|row| from_json(&row.account, "user")).transpose()
}

/// The first user, who is the administrator, gets [`ADMIN_UID`].
pub async fn next_uid(tx: &Tx) -> Result<u32> {
    let highest = Entity::find().order_by_desc(Column::Uid).one(&**tx).await?;
    Ok(highest.map_or(ADMIN_UID, |row| row.uid as u32 + 1))
}

pub async fn put(tx: &Tx, user: &User) -> Result<()> {
    Entity::delete_by_id(&user.name).exec(&**tx).await?;
    insert(tx, Model { name: user.name.clone(), uid: user.uid.into(), account: to_json(user) })
        .await
}
