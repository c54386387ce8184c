//! The ledger: what each node has of its host.

use sea_orm::entity::prelude::*;

use super::{Db, Tx};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "holds")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: String,
    pub host: String,
    pub cpus: i64,
    pub memory_mib: i64,
    /// One bit for each of the host's GPUs.
    pub gpu_mask: i64,
    /// Whether its node has joined.
    pub committed: bool,
}

super::plain_entity!();

pub async fn all(db: &impl Db) -> Result<Vec<Model>> {
    Ok(Entity::find().all(db).await?)
}

pub async fn commit(tx: &Tx, ids: &[&str]) -> Result<()> {
    let update = Entity::update_many().col_expr(Column::Committed, Expr::value(true));
    update.filter(Column::Id.is_in(ids.iter().copied())).exec(&**tx).await?;
    Ok(())
}

pub async fn release(tx: &Tx, ids: &[&str]) -> Result<()> {
    Entity::delete_many().filter(Column::Id.is_in(ids.iter().copied())).exec(&**tx).await?;
    Ok(())
}
