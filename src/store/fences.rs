//! The hosts and devices that have been taken out of the fleet until someone clears them.

use sea_orm::QueryOrder;
use sea_orm::entity::prelude::*;

use super::{Db, Tx};
use crate::error::Result;

#[derive(Clone, Debug, Default, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "fences")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub host: String,
    /// Empty if the whole host is fenced.
    #[sea_orm(primary_key, auto_increment = false)]
    pub device: String,
    pub reason: String,
    pub actor: String,
    pub create_time: i64,
}

super::plain_entity!();

impl Model {
    /// The host, or `HOST/DEVICE`.
    pub fn subject(&self) -> String {
        match &*self.device {
            "" => self.host.clone(),
            device => format!("{}/{device}", self.host),
        }
    }
}

pub async fn all(db: &impl Db) -> Result<Vec<Model>> {
    Ok(Entity::find().order_by_asc(Column::Host).order_by_asc(Column::Device).all(db).await?)
}

pub async fn put(tx: &Tx, row: Model) -> Result<()> {
    remove(tx, &row).await?;
    insert(tx, row).await
}

pub async fn remove(tx: &Tx, row: &Model) -> Result<()> {
    Entity::delete_by_id((row.host.clone(), row.device.clone())).exec(&**tx).await?;
    Ok(())
}
