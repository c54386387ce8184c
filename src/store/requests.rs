//! Request ids, each with the operation that answered it.

use sea_orm::entity::prelude::*;

use super::Db;
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "requests")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub parent: String,
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: String,
    pub verb: String,
    pub target: String,
    pub operation: String,
    /// That of the spec that was sent, and then the paths of its mask. Absent if an earlier release stored the request.
    pub digest: Option<String>,
}

super::plain_entity!();

pub async fn find(db: &impl Db, parent: &str, id: &str) -> Result<Option<Model>> {
    Ok(Entity::find_by_id((parent.to_owned(), id.to_owned())).one(db).await?)
}
