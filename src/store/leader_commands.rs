//! What other replicas ask of the one that leads, and its answers.

use sea_orm::entity::prelude::*;

use super::{Db, Tx};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "errands")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: String,
    pub create_time: i64,
    pub errand: Vec<u8>,
    pub answer: Option<Vec<u8>>,
}

super::plain_entity!();

pub async fn unanswered(db: &impl Db) -> Result<Vec<Model>> {
    Ok(Entity::find().filter(Column::Answer.is_null()).all(db).await?)
}

pub async fn answer_to(db: &impl Db, id: &str) -> Result<Option<Vec<u8>>> {
    Ok(Entity::find_by_id(id).one(db).await?.and_then(|row| row.answer))
}

pub async fn answer(tx: &Tx, id: &str, answer: Vec<u8>) -> Result<()> {
    let update = Entity::update_many().col_expr(Column::Answer, Expr::value(answer));
    update.filter(Column::Id.eq(id)).exec(&**tx).await?;
    Ok(())
}

pub async fn remove_older(tx: &Tx, time: i64) -> Result<()> {
    Entity::delete_many().filter(Column::CreateTime.lt(time)).exec(&**tx).await?;
    Ok(())
}
