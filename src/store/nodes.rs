//! Nodes. A row is written before its node is started, and removed after it is gone.

use sea_orm::entity::prelude::*;
use sea_orm::{QueryOrder, QuerySelect};

use super::{Db, ROWS_AT_ONCE, Tx};
use crate::error::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq, DeriveEntityModel)]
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

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, EnumIter, DeriveActiveEnum,
)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
pub enum NodeRole {
    Controller,
    Login,
    #[default]
    Compute,
}

impl NodeRole {
    /// The daemon that a node of this role starts last, and through which work comes in.
    pub fn daemon(self) -> &'static str {
        match self {
            Self::Controller => "slurmctld",
            Self::Login => "sshd",
            Self::Compute => "slurmd",
        }
    }
}

/// `reconcile/phase.rs` owns the transitions.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, EnumIter, DeriveActiveEnum,
)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
pub enum Phase {
    /// The node has a hold, and may be booting.
    #[default]
    Placed,
    /// Its daemons run and Slurm knows it, but users' jobs cannot reach it yet.
    Joined,
    Serving,
    /// The node died while serving, and waits to be restarted on its host.
    Down,
    /// The node is booting again, with its disk.
    Restarting,
    /// The node takes no new work, and goes when it has none.
    Draining,
    /// The node holds no work, and is being removed.
    Stopping,
    /// The node is being removed with its work, since it is dead or has lost its hold.
    Evicted,
}

impl Phase {
    /// Whether the node has booted, and is not known to have died since.
    pub fn is_up(self) -> bool {
        self == Self::Joined || self.is_open()
    }

    /// Whether users' work may be running on the node.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Serving | Self::Draining)
    }

    /// Whether the node has passed its first health check, and so is in its partitions.
    pub fn has_served(self) -> bool {
        self.is_open() || matches!(self, Self::Down | Self::Restarting)
    }

    pub fn is_leaving(self) -> bool {
        matches!(self, Self::Stopping | Self::Evicted)
    }
}

super::bare_entity!();

impl Model {
    /// Makes errors say that they are about this node.
    pub fn in_errors(&self) -> impl Fn(Error) -> Error {
        |error| error.within(format!("node `{}`", self.name))
    }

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

/// The ids of the cluster's nodes, or of those with this role and nodeset. No other column is read,
/// so this works on damaged rows.
pub async fn ids_in(
    db: &impl Db,
    cluster: &str,
    group: Option<(NodeRole, &str)>,
) -> Result<Vec<String>> {
    let mut query = column_in(cluster, Column::Id);
    if let Some((role, nodeset)) = group {
        query = query.filter(Column::Role.eq(role)).filter(Column::Nodeset.eq(nodeset));
    }
    Ok(query.into_tuple().all(db).await?)
}

pub async fn ids_stopping(db: &impl Db, cluster: &str) -> Result<Vec<String>> {
    let query = column_in(cluster, Column::Id).filter(Column::Phase.eq(Phase::Stopping));
    Ok(query.into_tuple().all(db).await?)
}

/// The digests of the templates that the cluster's nodes have.
pub async fn templates_in(db: &impl Db, cluster: &str) -> Result<Vec<String>> {
    Ok(column_in(cluster, Column::Template).distinct().into_tuple().all(db).await?)
}

fn column_in(cluster: &str, column: Column) -> Select<Entity> {
    Entity::find().filter(Column::Cluster.eq(cluster)).select_only().column(column)
}

pub async fn insert_all(tx: &Tx, rows: Vec<Model>) -> Result<()> {
    for rows in rows.chunks(ROWS_AT_ONCE) {
        let rows = rows.iter().cloned().map(|row| ActiveModel::from(row).reset_all());
        Entity::insert_many(rows).exec_without_returning(&**tx).await?;
    }
    Ok(())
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
    for ids in ids.chunks(ROWS_AT_ONCE) {
        update.clone().filter(Column::Id.is_in(ids.iter().copied())).exec(&**tx).await?;
    }
    Ok(())
}

pub async fn retire(tx: &Tx, ids: &[&str]) -> Result<()> {
    let update = Entity::update_many().col_expr(Column::Retired, Expr::value(true));
    update.filter(Column::Id.is_in(ids.iter().copied())).exec(&**tx).await?;
    Ok(())
}

pub async fn exists(db: &impl Db, id: &str) -> Result<bool> {
    Ok(Entity::find_by_id(id).count(db).await? > 0)
}

pub async fn set_ssh_endpoint(tx: &Tx, id: &str, endpoint: &str) -> Result<()> {
    let update = Entity::update_many().col_expr(Column::SshEndpoint, Expr::value(endpoint));
    update.filter(Column::Id.eq(id)).exec(&**tx).await?;
    Ok(())
}

pub async fn remove(tx: &Tx, ids: &[String]) -> Result<()> {
    for ids in ids.chunks(ROWS_AT_ONCE) {
        Entity::delete_many().filter(Column::Id.is_in(ids)).exec(&**tx).await?;
    }
    Ok(())
}

pub async fn name_of(db: &impl Db, id: &str) -> Result<Option<String>> {
    Ok(Entity::find_by_id(id).select_only().column(Column::Name).into_tuple().one(db).await?)
}
