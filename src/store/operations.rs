//! Long-running operations.

use sea_orm::entity::prelude::*;
use sea_orm::{QuerySelect, QueryTrait};

use super::{Db, Page, Tx, requests};
use crate::cluster::names::Scope;
use crate::error::{Kind, Result};

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "operations")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub name: String,
    pub project: String,
    pub location: String,
    /// The cluster's uid.
    pub cluster: String,
    /// The cluster's name.
    pub target: String,
    pub verb: String,
    pub create_time: i64,
    pub end_time: Option<i64>,
    /// The steps and their states.
    pub progress: Vec<u8>,
    /// The `Cluster` message that it ended with.
    pub response: Option<Vec<u8>>,
    /// Who asked for it, as an event's actor. Absent if release 0.1.0 stored the operation.
    pub caller: Option<String>,
    /// `rollback` or `undelete`, if the update or the create is one.
    pub purpose: Option<String>,
    /// The version of Google's API that it was asked for in, unless that was v1.
    pub api_version: Option<String>,
}

super::plain_entity!();

pub async fn get(db: &impl Db, name: &str) -> Result<Model> {
    let row = Entity::find_by_id(name).one(db).await?;
    row.ok_or_else(|| Kind::NotFound.because(format!("there is no operation `{name}`")))
}

/// Gives only names, so that one unreadable row cannot hide the others.
pub async fn unfinished(db: &impl Db) -> Result<Vec<String>> {
    let query = Entity::find().filter(Column::EndTime.is_null());
    Ok(query.select_only().column(Column::Name).into_tuple().all(db).await?)
}

pub async fn list(db: &impl Db, scope: &Scope, page: &Page) -> Result<Vec<Model>> {
    let query = Entity::find()
        .apply_if(scope.project.as_ref(), |q, project| q.filter(Column::Project.eq(project)))
        .apply_if(scope.location.as_ref(), |q, location| q.filter(Column::Location.eq(location)));
    Ok(page.apply(query, Column::CreateTime, Column::Name).all(db).await?)
}

pub async fn update(tx: &Tx, row: Model) -> Result<()> {
    let update = Entity::update_many()
        .col_expr(Column::Progress, Expr::value(row.progress))
        .col_expr(Column::EndTime, Expr::value(row.end_time))
        .col_expr(Column::Response, Expr::value(row.response));
    update.filter(Column::Name.eq(row.name)).exec(&**tx).await?;
    Ok(())
}

/// Also forgets the request ids that led to it.
pub async fn remove(tx: &Tx, name: &str) -> Result<()> {
    Entity::delete_by_id(name).exec(&**tx).await?;
    requests::Entity::delete_many()
        .filter(requests::Column::Operation.eq(name))
        .exec(&**tx)
        .await?;
    Ok(())
}
