//! Which cluster uses which network or storage.

use sea_orm::entity::prelude::*;

use super::{Db, Tx};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "resource_references")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub cluster: String,
    #[sea_orm(primary_key, auto_increment = false)]
    pub resource: String,
}

super::plain_entity!();

pub async fn resources_of(db: &impl Db, cluster: &str) -> Result<Vec<String>> {
    let rows = Entity::find().filter(Column::Cluster.eq(cluster)).all(db).await?;
    Ok(rows.into_iter().map(|row| row.resource).collect())
}

/// The resource names of the clusters that use it.
pub async fn cluster_names(db: &impl Db, resource: &str) -> Result<Vec<String>> {
    use super::clusters;
    use sea_orm::{QueryOrder, QuerySelect};
    let rows = Entity::find().filter(Column::Resource.eq(resource)).all(db).await?;
    let users = clusters::Entity::find()
        .filter(clusters::Column::Uid.is_in(rows.into_iter().map(|row| row.cluster)));
    Ok(users
        .order_by_asc(clusters::Column::Name)
        .select_only()
        .column(clusters::Column::Name)
        .into_tuple()
        .all(db)
        .await?)
}

pub async fn count(db: &impl Db, resource: &str) -> Result<u64> {
    Ok(Entity::find().filter(Column::Resource.eq(resource)).count(db).await?)
}

pub async fn remove(tx: &Tx, cluster: &str, resource: &str) -> Result<()> {
    Entity::delete_by_id((cluster.to_owned(), resource.to_owned())).exec(&**tx).await?;
    Ok(())
}
