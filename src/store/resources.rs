//! Networks and storage. Clusters refer to them, and they go when the last reference does.

use sea_orm::entity::prelude::*;

use super::{Db, Page, Tx, references};
use crate::cluster::{ResourceKind, ResourceName};
use crate::error::{Kind, Result};

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "resources")]
pub struct Model {
    /// The provider's name for it.
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: String,
    pub kind: StoredKind,
    pub name: String,
    /// The name again, until removal begins. Another resource may take it from then on.
    pub live_name: Option<String>,
    /// Editors of this project may import it.
    pub project: String,
    pub capacity_gb: i64,
    /// Where it really is.
    pub backing: Vec<u8>,
    /// Whether a node may ever have written to it.
    pub mounted: bool,
    pub create_time: i64,
    /// Set while it is in the trash.
    pub purge_time: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
pub enum StoredKind {
    Network,
    Filestore,
    Lustre,
    Bucket,
    ControllerState,
}

impl From<ResourceKind> for StoredKind {
    fn from(kind: ResourceKind) -> Self {
        match kind {
            ResourceKind::Network => Self::Network,
            ResourceKind::Filestore => Self::Filestore,
            ResourceKind::Lustre => Self::Lustre,
            ResourceKind::Bucket => Self::Bucket,
            ResourceKind::ControllerState => Self::ControllerState,
        }
    }
}

super::plain_entity!();

impl Model {
    /// Whether it is in the trash, and its time there is not up.
    pub fn is_restorable(&self) -> bool {
        self.purge_time.is_some_and(|time| time > crate::clock::now())
    }

    pub fn resource_name(&self) -> ResourceName {
        let kind = match self.kind {
            StoredKind::Network => ResourceKind::Network,
            StoredKind::Filestore => ResourceKind::Filestore,
            StoredKind::Lustre => ResourceKind::Lustre,
            StoredKind::Bucket => ResourceKind::Bucket,
            StoredKind::ControllerState => ResourceKind::ControllerState,
        };
        ResourceName::new(kind, &self.name)
    }
}

pub async fn get(db: &impl Db, id: &str) -> Result<Model> {
    let row = Entity::find_by_id(id).one(db).await?;
    row.ok_or_else(|| Kind::NotFound.because(format!("there is no volume `{id}`")))
}

pub async fn all(db: &impl Db) -> Result<Vec<Model>> {
    Ok(Entity::find().all(db).await?)
}

pub async fn list_storage(db: &impl Db, project: Option<&str>, page: &Page) -> Result<Vec<Model>> {
    let kinds = [StoredKind::Filestore, StoredKind::Lustre, StoredKind::Bucket];
    let query = Entity::find().filter(Column::Kind.is_in(kinds));
    let query = sea_orm::QueryTrait::apply_if(query, project, |q, project| {
        q.filter(Column::Project.eq(project))
    });
    Ok(page.apply(query, Column::CreateTime, Column::Id).all(db).await?)
}

pub async fn alive(db: &impl Db, name: &ResourceName) -> Result<Option<Model>> {
    let query = Entity::find().filter(Column::Kind.eq(StoredKind::from(name.kind)));
    Ok(query.filter(Column::LiveName.eq(&name.name)).one(db).await?)
}

pub async fn of_cluster(db: &impl Db, cluster: &str) -> Result<Vec<Model>> {
    let ids = references::resources_of(db, cluster).await?;
    let mut rows = Entity::find().filter(Column::Id.is_in(ids)).all(db).await?;
    rows.sort_by_key(Model::resource_name);
    Ok(rows)
}

pub async fn keep_trash_until(tx: &Tx, time: i64) -> Result<()> {
    let update = Entity::update_many().col_expr(Column::PurgeTime, Expr::value(time));
    update.filter(Column::PurgeTime.lt(time)).exec(&**tx).await?;
    Ok(())
}

pub async fn expired(db: &impl Db, now: i64) -> Result<Vec<Model>> {
    Ok(Entity::find().filter(Column::PurgeTime.lte(now)).all(db).await?)
}

pub async fn mark_mounted(tx: &Tx, ids: Vec<String>) -> Result<()> {
    if ids.is_empty() {
        return Ok(());
    }
    let update = Entity::update_many().col_expr(Column::Mounted, Expr::value(true));
    update.filter(Column::Id.is_in(ids)).exec(&**tx).await?;
    Ok(())
}

pub async fn update(tx: &Tx, row: Model) -> Result<()> {
    Entity::update(ActiveModel::from(row).reset_all()).exec(&**tx).await?;
    Ok(())
}

pub async fn remove(tx: &Tx, id: &str) -> Result<()> {
    Entity::delete_by_id(id).exec(&**tx).await?;
    Ok(())
}
