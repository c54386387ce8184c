//! Users' groups. Rows are never removed, so no gid passes to another name.

use std::collections::BTreeMap;

use sea_orm::entity::prelude::*;

use super::{Db, Tx};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "user_groups")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: String,
    pub gid: i64,
}

super::plain_entity!();

pub async fn all(db: &impl Db) -> Result<BTreeMap<String, u32>> {
    Ok(Entity::find().all(db).await?.into_iter().map(|row| (row.name, row.gid as u32)).collect())
}

pub async fn remember(tx: &Tx, groups: BTreeMap<String, u32>) -> Result<()> {
    let known = all(&**tx).await?;
    for (name, gid) in groups.into_iter().filter(|(name, _)| !known.contains_key(name)) {
        insert(tx, Model { name, gid: gid.into() }).await?;
    }
    Ok(())
}
