//! The hosts that an operator has disabled.

use sea_orm::entity::prelude::*;

use super::{Db, Tx};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "disabled_hosts")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: String,
}

super::plain_entity!();

pub async fn disabled(db: &impl Db) -> Result<Vec<String>> {
    Ok(Entity::find().all(db).await?.into_iter().map(|row| row.name).collect())
}

pub async fn set_disabled(tx: &Tx, name: &str, disabled: bool) -> Result<()> {
    Entity::delete_by_id(name).exec(&**tx).await?;
    if disabled { insert(tx, Model { name: name.into() }).await } else { Ok(()) }
}
