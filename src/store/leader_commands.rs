//! What other replicas ask of the leader, and its answers.

use sea_orm::entity::prelude::*;

use serde::{Deserialize, Serialize};

use super::{Db, Store, Tx, to_json};
use crate::error::Result;
use crate::{clock, ids};

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "errands")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: String,
    pub create_time: i64,
    #[sea_orm(column_name = "errand")]
    pub command: Vec<u8>,
    pub answer: Option<Vec<u8>>,
}

super::plain_entity!();

/// Each command may be carried out twice.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeaderCommand {
    Cancel {
        operation: String,
    },
    EndAwaitedJobs {
        operation: String,
    },
    /// Is answered once no evicted node runs on these hosts, or on any.
    FinishEvictions {
        hosts: Option<Vec<String>>,
    },
    /// Is answered once the nodes have the stored users.
    SpreadUsers,
    Wake {
        cluster: String,
    },
}

/// Stores the command for the leader to find, and returns its id.
pub async fn send(store: &Store, command: &LeaderCommand) -> Result<String> {
    let (id, tx) = (ids::random(), store.begin().await?);
    let row = Model {
        id: id.clone(),
        create_time: clock::now(),
        command: to_json(command),
        answer: None,
    };
    insert(&tx, row).await?;
    tx.commit().await.map(|()| id)
}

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
