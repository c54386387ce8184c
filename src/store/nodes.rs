//! Nodes. A row is written before its node is started, and removed after it is gone.

use sea_orm::entity::prelude::*;
use sea_orm::{QueryOrder, QuerySelect};

use super::{Db, Tx};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "nodes")]
pub struct Model {
    /// Also the id of its hold, and the provider's name for it.
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: String,
    pub cluster: String,
    /// The hostname.
    pub name: String,
    pub role: NodeRole,
    /// Empty unless it is a compute node.
    pub nodeset: String,
    pub slot: i32,
    /// The digest of its template.
    pub template: String,
    pub host: String,
    pub phase: Phase,
    /// Whether it was started for a job, and goes when it is idle.
    pub dynamic: bool,
    /// Whether an operator has asked for it to be replaced.
    pub retired: bool,
    pub ssh_endpoint: Option<String>,
    pub create_time: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumIter, DeriveActiveEnum)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
pub enum NodeRole {
    Controller,
    Login,
    Compute,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
pub enum Phase {
    /// It has a hold, and may be booting.
    Placed,
    /// Its daemons run and Slurm knows it, but users' jobs cannot reach it yet.
    Joined,
    Serving,
    /// It takes no new work, and goes when it has none.
    Draining,
    Stopping,
    /// It has lost its hold, and whoever took that is stopping it. No phase follows.
    Evicted,
}

impl Phase {
    pub fn is_up(self) -> bool {
        self == Self::Joined || self.has_served()
    }

    /// Whether users' work may be on it.
    pub fn has_served(self) -> bool {
        matches!(self, Self::Serving | Self::Draining)
    }
}

super::plain_entity!();

impl Model {
    /// Sorts as [`of_cluster`] does, so a list can go on after a node that has since gone.
    pub fn position(&self) -> String {
        format!("{} {} {:010}", self.role as u8, self.nodeset, self.slot)
    }
}

/// The controller, then login nodes, then each nodeset in the order of its slots.
pub async fn of_cluster(db: &impl Db, cluster: &str) -> Result<Vec<Model>> {
    let mut rows = Entity::find().filter(Column::Cluster.eq(cluster)).all(db).await?;
    rows.sort_by(|a, b| (a.role, &a.nodeset, a.slot).cmp(&(b.role, &b.nodeset, b.slot)));
    Ok(rows)
}

/// Reads no other column, so it works on damaged rows.
pub async fn ids_in(db: &impl Db, cluster: &str) -> Result<Vec<String>> {
    let query = Entity::find().filter(Column::Cluster.eq(cluster));
    Ok(query.select_only().column(Column::Id).into_tuple().all(db).await?)
}

pub async fn all(db: &impl Db) -> Result<Vec<Model>> {
    Ok(Entity::find().all(db).await?)
}

pub async fn login_names(db: &impl Db, cluster: &str) -> Result<Vec<String>> {
    let query = Entity::find()
        .filter(Column::Cluster.eq(cluster))
        .filter(Column::Role.eq(NodeRole::Login))
        .filter(Column::Phase.is_not_in([Phase::Draining, Phase::Stopping]));
    Ok(query
        .order_by_asc(Column::Slot)
        .select_only()
        .column(Column::Name)
        .into_tuple()
        .all(db)
        .await?)
}

pub async fn set_phase(tx: &Tx, ids: &[&str], phase: Phase) -> Result<()> {
    let update = Entity::update_many().col_expr(Column::Phase, Expr::value(phase));
    update
        .filter(Column::Phase.ne(Phase::Evicted))
        .filter(Column::Id.is_in(ids.iter().copied()))
        .exec(&**tx)
        .await?;
    Ok(())
}

pub async fn retire(tx: &Tx, ids: &[&str]) -> Result<()> {
    let update = Entity::update_many().col_expr(Column::Retired, Expr::value(true));
    update.filter(Column::Id.is_in(ids.iter().copied())).exec(&**tx).await?;
    Ok(())
}

pub async fn exists(db: &impl Db, id: &str, unless: &[Phase]) -> Result<bool> {
    Ok(Entity::find_by_id(id).one(db).await?.is_some_and(|node| !unless.contains(&node.phase)))
}

pub async fn set_ssh_endpoint(tx: &Tx, id: &str, endpoint: &str) -> Result<()> {
    let update = Entity::update_many().col_expr(Column::SshEndpoint, Expr::value(endpoint));
    update.filter(Column::Id.eq(id)).exec(&**tx).await?;
    Ok(())
}

pub async fn remove(tx: &Tx, ids: &[&str]) -> Result<()> {
    Entity::delete_many().filter(Column::Id.is_in(ids.iter().copied())).exec(&**tx).await?;
    Ok(())
}
