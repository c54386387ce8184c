//! The specs that clusters have had. They are kept by name, so they outlive a cluster.

use sea_orm::entity::prelude::*;
use sea_orm::{QueryOrder, QuerySelect, QueryTrait};

use super::{Db, Tx, clusters, operations};
use crate::clock::{self, Time};
use crate::error::Result;

/// The most revisions that one name keeps.
const KEPT: i64 = 1000;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "revisions")]
pub struct Model {
    /// The cluster's name.
    #[sea_orm(primary_key, auto_increment = false)]
    pub cluster: String,
    #[sea_orm(primary_key, auto_increment = false)]
    pub number: i64,
    pub create_time: i64,
    pub author: String,
    pub verb: String,
    pub operation: String,
    /// As in the cluster's row, like the next column.
    pub spec: Vec<u8>,
    pub model: Vec<u8>,
}

super::plain_entity!();

/// Records the spec that the cluster's row has now, unless an update has left it as it was.
pub async fn add(tx: &Tx, operation: &operations::Model) -> Result<()> {
    let clusters::Model { name, spec, model, .. } =
        clusters::get(&**tx, &operation.cluster).await?;
    let last = before(&**tx, &name, i64::MAX, 1).await?.pop();
    let is_repeated = |last: &Model| {
        last.operation == operation.name
            || (operation.verb == "update" && last.spec == spec && last.model == model)
    };
    if last.as_ref().is_some_and(is_repeated) {
        return Ok(());
    }
    let number = last.map_or(0, |last| last.number) + 1;
    let oldest = Entity::delete_many().filter(Column::Cluster.eq(&name));
    oldest.filter(Column::Number.lte(number - KEPT)).exec(&**tx).await?;
    let revision = Model {
        cluster: name,
        number,
        create_time: clock::now(),
        author: operation.caller.clone().unwrap_or_default(),
        verb: operation.purpose.as_ref().unwrap_or(&operation.verb).clone(),
        operation: operation.name.clone(),
        spec,
        model,
    };
    insert(tx, revision).await
}

/// The newest revisions that come before `number`.
pub async fn before(db: &impl Db, cluster: &str, number: i64, limit: u64) -> Result<Vec<Model>> {
    let query =
        Entity::find().filter(Column::Cluster.eq(cluster)).filter(Column::Number.lt(number));
    Ok(query.order_by_desc(Column::Number).limit(limit).all(db).await?)
}

/// Removes the revisions of the clusters that are gone and have had none since `time`.
pub async fn remove_abandoned(tx: &Tx, time: Time) -> Result<()> {
    let live = clusters::Entity::find().select_only().column(clusters::Column::Name);
    let recent = Entity::find().filter(Column::CreateTime.gte(time));
    Entity::delete_many()
        .filter(Column::Cluster.not_in_subquery(live.into_query()))
        .filter(
            Column::Cluster
                .not_in_subquery(recent.select_only().column(Column::Cluster).into_query()),
        )
        .exec(&**tx)
        .await?;
    Ok(())
}
