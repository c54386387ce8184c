//! Placement's history, which also answers repeated request ids.

use sea_orm::entity::prelude::*;
use sea_orm::sea_query::{ExprTrait, OnConflict};
use sea_orm::{QueryOrder, QuerySelect, QueryTrait};

use super::{Db, Page, ROWS_AT_ONCE, Tx, holds};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "decisions")]
pub struct Model {
    /// In the order of time.
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: String,
    pub project: String,
    /// The project and the request id, if there was one.
    pub request_key: Option<String>,
    pub decision: Vec<u8>,
}

super::bare_entity!();

pub async fn get(db: &impl Db, id: &str) -> Result<Option<Model>> {
    Ok(Entity::find_by_id(id).one(db).await?)
}

pub async fn with_keys(db: &impl Db, keys: Vec<String>) -> Result<Vec<Model>> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    Ok(Entity::find().filter(ColumnTrait::is_in(&Column::RequestKey, keys)).all(db).await?)
}

pub async fn list(db: &impl Db, project: Option<&str>, page: &Page) -> Result<Vec<Model>> {
    let query = Entity::find()
        .apply_if(project, |q, project| q.filter(ColumnTrait::eq(&Column::Project, project)));
    Ok(page.apply(query, Column::Id, Column::Id).all(db).await?)
}

/// A new answer to a request id replaces a damaged one.
pub async fn put(tx: &Tx, rows: Vec<Model>) -> Result<()> {
    for rows in rows.chunks(ROWS_AT_ONCE) {
        let insert =
            Entity::insert_many(rows.iter().cloned().map(|row| ActiveModel::from(row).reset_all()));
        let replace = OnConflict::column(Column::RequestKey)
            .update_columns([Column::Id, Column::Decision])
            .to_owned();
        insert.on_conflict(replace).exec_without_returning(&**tx).await?;
    }
    Ok(())
}

/// The id of the newest one that is not among the `kept` newest.
pub async fn cutoff(db: &impl Db, kept: u64) -> Result<Option<String>> {
    let ids = Entity::find().select_only().column(Column::Id).order_by_desc(Column::Id);
    Ok(ids.offset(kept).limit(1).into_tuple().one(db).await?)
}

/// Spares an answer to a request id while it has holds, which a repeat would otherwise double.
pub async fn trim(tx: &Tx, cutoff: &str) -> Result<()> {
    let is_unneeded = ColumnTrait::is_null(&Column::RequestKey)
        .or(ColumnTrait::not_in_subquery(&Column::Id, holds::decisions()));
    Entity::delete_many()
        .filter(ColumnTrait::lte(&Column::Id, cutoff))
        .filter(is_unneeded)
        .exec(&**tx)
        .await?;
    Ok(())
}
