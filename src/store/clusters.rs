//! Clusters, and their epochs.

use sea_orm::entity::prelude::*;
use sea_orm::{QueryOrder, QuerySelect, QueryTrait};

use super::{Db, Epoch, Page, Tx, from_json};
use crate::cluster::names::{self, Scope};
use crate::cluster::{ClusterName, ClusterSpec, ResourceKind, ResourceName, present};
use crate::error::{Kind, Result};
use crate::pb::{self, director};

#[derive(Clone, Default, PartialEq, Debug, DeriveEntityModel)]
#[sea_orm(table_name = "clusters")]
pub struct Model {
    /// Never reused, unlike the name.
    #[sea_orm(primary_key, auto_increment = false)]
    pub uid: String,
    pub name: String,
    pub project: String,
    pub location: String,
    pub create_time: i64,
    pub update_time: i64,
    /// The `Cluster` message as the user sent it.
    pub spec: Vec<u8>,
    /// The [`ClusterSpec`] that it resolved to.
    pub model: Vec<u8>,
    /// The reconciler's `ClusterState`: what is wanted of the cluster, and what is known to be so.
    pub desired: Vec<u8>,
    pub secrets: Vec<u8>,
    #[sea_orm(column_name = "lease")]
    pub epoch: i64,
    /// The unfinished operation, if there is one.
    pub operation: Option<String>,
    /// What `spec` and `model` become if the running update reaches its commit point.
    pub pending_spec: Option<Vec<u8>>,
    pub pending_model: Option<Vec<u8>>,
    /// Why it may differ from its spec, so that the next update must check everything.
    pub degraded: Option<String>,
    /// Whether the reconciler has work left, such as nodes to replace as they fall idle.
    pub unsettled: bool,
    /// Whether the cluster is in service: from the end of its create to the start of its delete.
    pub kept: bool,
}

super::plain_entity!();

impl Model {
    pub fn epoch(&self) -> Epoch {
        Epoch { cluster: self.uid.clone(), number: self.epoch }
    }

    /// The volume on which slurmctld keeps its queue.
    pub fn controller_state(&self) -> ResourceName {
        ResourceName::new(ResourceKind::ControllerState, &self.uid)
    }

    pub fn cluster_name(&self) -> ClusterName {
        let id = self.name.rsplit('/').next().unwrap_or_default();
        ClusterName::new(&self.project, &self.location, id)
    }

    /// The cluster as clients see it. One whose spec is damaged still has its name, to be deleted by.
    pub async fn present(&self, db: &impl Db) -> Result<director::Cluster> {
        let logins = super::nodes::login_names(db, &self.uid).await?;
        Ok(director::Cluster {
            create_time: Some(pb::timestamp(super::time(self.create_time))),
            update_time: Some(pb::timestamp(super::time(self.update_time))),
            reconciling: self.operation.is_some(),
            ..present::with_outputs(self.sent(), &self.cluster_name(), &logins)
        })
    }

    /// Identifies the present spec, for callers who must not overwrite a later one.
    pub fn etag(&self) -> String {
        names::digest([self.uid.as_bytes(), &self.spec, &self.model].concat())
    }

    pub fn sent(&self) -> director::Cluster {
        prost::Message::decode(self.spec.as_slice()).unwrap_or_default()
    }

    /// What the running operation is working towards.
    pub fn wanted_spec(&self) -> Result<ClusterSpec> {
        from_json(self.pending_model.as_ref().unwrap_or(&self.model), "model of the cluster")
    }

    pub fn cluster_spec(&self) -> Result<ClusterSpec> {
        from_json(&self.model, "model of the cluster")
    }
}

pub async fn find(db: &impl Db, name: &ClusterName) -> Result<Option<Model>> {
    Ok(Entity::find().filter(Column::Name.eq(name.to_string())).one(db).await?)
}

pub async fn named(db: &impl Db, name: &ClusterName) -> Result<Model> {
    find(db, name)
        .await?
        .ok_or_else(|| Kind::NotFound.because(format!("there is no cluster `{name}`")))
}

pub async fn get(db: &impl Db, uid: &str) -> Result<Model> {
    Entity::find_by_id(uid).one(db).await?.ok_or_else(gone)
}

pub async fn desired(db: &impl Db, uid: &str) -> Result<Vec<u8>> {
    let query = Entity::find_by_id(uid).select_only().column(Column::Desired);
    query.into_tuple().one(db).await?.ok_or_else(gone)
}

fn gone() -> crate::error::Error {
    Kind::NotFound.because("the cluster has been deleted")
}

pub async fn list(db: &impl Db, scope: &Scope, page: &Page) -> Result<Vec<Model>> {
    let query = Entity::find()
        .apply_if(scope.project.as_ref(), |q, project| q.filter(Column::Project.eq(project)))
        .apply_if(scope.location.as_ref(), |q, location| q.filter(Column::Location.eq(location)));
    Ok(page.apply(query, Column::CreateTime, Column::Name).all(db).await?)
}

/// The uid and the name of every cluster, in the order of the names.
pub async fn all_names(db: &impl Db) -> Result<Vec<(String, ClusterName)>> {
    let query = uids().column(Column::Name).order_by_asc(Column::Name);
    let rows: Vec<(String, String)> = query.into_tuple().all(db).await?;
    Ok(rows
        .into_iter()
        .filter_map(|(uid, name)| Some((uid, ClusterName::parse(&name).ok()?)))
        .collect())
}

pub async fn all_ids(db: &impl Db) -> Result<Vec<String>> {
    Ok(uids().into_tuple().all(db).await?)
}

fn uids() -> Select<Entity> {
    Entity::find().select_only().column(Column::Uid)
}

/// Holds for rows whose `column` names a cluster that has been deleted.
pub(super) fn is_gone(column: impl ColumnTrait) -> Expr {
    column.not_in_subquery(uids().into_query())
}

pub async fn locations(db: &impl Db, project: &str) -> Result<Vec<String>> {
    let query = Entity::find().filter(Column::Project.eq(project)).select_only();
    Ok(query.column(Column::Location).distinct().into_tuple().all(db).await?)
}

pub async fn set_desired(tx: &Tx, uid: &str, desired: Vec<u8>) -> Result<()> {
    set(tx, uid, Column::Desired, desired).await
}

pub async fn set_operation(tx: &Tx, uid: &str, operation: Option<String>) -> Result<()> {
    set(tx, uid, Column::Operation, operation).await
}

pub async fn set_pending(tx: &Tx, uid: &str, spec: Vec<u8>, model: Vec<u8>) -> Result<()> {
    set(tx, uid, Column::PendingSpec, spec).await?;
    set(tx, uid, Column::PendingModel, model).await?;
    set(tx, uid, Column::Unsettled, true).await
}

/// Makes the pending spec the cluster's own, and says whether there was one.
pub async fn commit_pending(tx: &Tx, uid: &str) -> Result<bool> {
    let update = Entity::update_many()
        .col_expr(Column::Spec, Expr::col(Column::PendingSpec))
        .col_expr(Column::Model, Expr::col(Column::PendingModel))
        .col_expr(Column::UpdateTime, Expr::value(crate::clock::now()));
    let update = update.filter(Column::Uid.eq(uid)).filter(Column::PendingModel.is_not_null());
    let was_pending = update.exec(&**tx).await?.rows_affected > 0;
    drop_pending(tx, uid).await.map(|()| was_pending)
}

async fn drop_pending(tx: &Tx, uid: &str) -> Result<()> {
    set(tx, uid, Column::PendingSpec, None::<Vec<u8>>).await?;
    set(tx, uid, Column::PendingModel, None::<Vec<u8>>).await
}

/// `degraded` is left as it was if absent.
pub async fn end_operation(tx: &Tx, uid: &str, degraded: Option<Option<String>>) -> Result<()> {
    set_operation(tx, uid, None).await?;
    if let Some(degraded) = degraded {
        set(tx, uid, Column::Degraded, degraded.as_deref().map(super::storable)).await?;
    }
    drop_pending(tx, uid).await
}

pub async fn set_kept(tx: &Tx, uid: &str, kept: bool) -> Result<()> {
    set(tx, uid, Column::Kept, kept).await
}

pub async fn set_unsettled(tx: &Tx, uid: &str, is_unsettled: bool) -> Result<()> {
    set(tx, uid, Column::Unsettled, is_unsettled).await
}

pub async fn epoch_number(db: &impl Db, uid: &str) -> Result<Option<i64>> {
    Ok(Entity::find_by_id(uid).select_only().column(Column::Epoch).into_tuple().one(db).await?)
}

pub async fn next_epoch(tx: &Tx, uid: &str) -> Result<Epoch> {
    let number = epoch_number(&**tx, uid).await?.ok_or_else(gone)? + 1;
    set(tx, uid, Column::Epoch, number).await?;
    Ok(Epoch { cluster: uid.into(), number })
}

pub async fn set_epochs(tx: &Tx, number: i64) -> Result<()> {
    Entity::update_many().col_expr(Column::Epoch, Expr::value(number)).exec(&**tx).await?;
    Ok(())
}

pub async fn raise_epochs(tx: &Tx) -> Result<()> {
    let raised = sea_orm::sea_query::ExprTrait::add(Expr::col(Column::Epoch), 1);
    Entity::update_many().col_expr(Column::Epoch, raised).exec(&**tx).await?;
    Ok(())
}

pub async fn remove(tx: &Tx, uid: &str) -> Result<()> {
    Entity::delete_by_id(uid).exec(&**tx).await?;
    Ok(())
}

async fn set(tx: &Tx, uid: &str, column: Column, value: impl Into<Value>) -> Result<()> {
    let update = Entity::update_many().col_expr(column, Expr::value(value.into()));
    update.filter(Column::Uid.eq(uid)).exec(&**tx).await?;
    Ok(())
}
