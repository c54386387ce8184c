//! What it takes to bring a deleted cluster back. A row counts while its volume is in the trash.

use sea_orm::entity::prelude::*;
use sea_orm::{QueryOrder, QuerySelect, QueryTrait};

use super::{Db, Tx, resources};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "deleted_clusters")]
pub struct Model {
    /// The id of the volume that holds the queue and the accounting.
    #[sea_orm(primary_key, auto_increment = false)]
    pub volume: String,
    /// The uid under which the cluster's ended jobs are stored.
    pub uid: String,
    pub name: String,
    pub create_time: i64,
    pub delete_time: i64,
    pub deleter: String,
    /// As in the cluster's row, like the next three columns.
    pub spec: Vec<u8>,
    pub model: Vec<u8>,
    pub desired: Vec<u8>,
    pub secrets: Vec<u8>,
    /// The names and ids of the storage that nodes had mounted, as JSON.
    pub storage: Vec<u8>,
}

super::plain_entity!();

pub async fn put(tx: &Tx, row: Model) -> Result<()> {
    Entity::delete_by_id(&row.volume).exec(&**tx).await?;
    insert(tx, row).await
}

/// The deleted clusters of this name, the last deleted first, each with its volume.
pub async fn named(db: &impl Db, name: &str) -> Result<Vec<(Model, resources::Model)>> {
    let query = Entity::find().filter(Column::Name.eq(name)).order_by_desc(Column::DeleteTime);
    in_trash(db, query).await
}

pub async fn all(db: &impl Db) -> Result<Vec<(Model, resources::Model)>> {
    in_trash(db, Entity::find()).await
}

async fn in_trash(db: &impl Db, query: Select<Entity>) -> Result<Vec<(Model, resources::Model)>> {
    let mut found = Vec::new();
    for row in query.all(db).await? {
        let volume = resources::Entity::find_by_id(&row.volume).one(db).await?;
        found.extend(volume.filter(resources::Model::is_restorable).map(|volume| (row, volume)));
    }
    Ok(found)
}

pub(super) fn uids() -> sea_orm::sea_query::SelectStatement {
    Entity::find().select_only().column(Column::Uid).into_query()
}

/// Removes the rows whose volumes have been purged.
pub async fn remove_purged(tx: &Tx) -> Result<()> {
    let volumes = resources::Entity::find().select_only().column(resources::Column::Id);
    let purged = Column::Volume.not_in_subquery(volumes.into_query());
    Entity::delete_many().filter(purged).exec(&**tx).await?;
    Ok(())
}
