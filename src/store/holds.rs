//! The ledger: what each node, direct caller and reservation has of a host.

use sea_orm::entity::prelude::*;
use sea_orm::sea_query::OnConflict;
use sea_orm::{QueryOrder, QuerySelect, QueryTrait};

use super::{Db, Page, ROWS_AT_ONCE, Tx};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "holds")]
pub struct Model {
    /// In the order of time.
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: String,
    pub project: String,
    pub decision: String,
    pub hold: Vec<u8>,
}

super::bare_entity!();

pub async fn all(db: &impl Db) -> Result<Vec<Model>> {
    Ok(Entity::find().order_by_asc(Column::Id).all(db).await?)
}

pub async fn get(db: &impl Db, id: &str) -> Result<Option<Model>> {
    Ok(Entity::find_by_id(id).one(db).await?)
}

pub async fn list(db: &impl Db, project: Option<&str>, page: &Page) -> Result<Vec<Model>> {
    let query =
        Entity::find().apply_if(project, |q, project| q.filter(Column::Project.eq(project)));
    Ok(page.apply(query, Column::Id, Column::Id).all(db).await?)
}

pub(super) fn decisions() -> sea_orm::sea_query::SelectStatement {
    Entity::find().select_only().column(Column::Decision).into_query()
}

pub async fn put(tx: &Tx, rows: Vec<Model>) -> Result<()> {
    for rows in rows.chunks(ROWS_AT_ONCE) {
        let insert =
            Entity::insert_many(rows.iter().cloned().map(|row| ActiveModel::from(row).reset_all()));
        insert
            .on_conflict(OnConflict::column(Column::Id).update_column(Column::Hold).to_owned())
            .exec_without_returning(&**tx)
            .await?;
    }
    Ok(())
}

pub async fn remove(tx: &Tx, ids: Vec<String>) -> Result<()> {
    for ids in ids.chunks(ROWS_AT_ONCE) {
        Entity::delete_many().filter(Column::Id.is_in(ids)).exec(&**tx).await?;
    }
    Ok(())
}
