//! Maintenance windows that have not ended.

use std::collections::BTreeSet;

use sea_orm::QueryOrder;
use sea_orm::entity::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Db, Tx, from_json, to_json};
use crate::clock::Time;
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
#[sea_orm(table_name = "maintenance_windows")]
pub struct Model {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: String,
    pub details: Vec<u8>,
}

super::plain_entity!();

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Window {
    pub id: String,
    pub hosts: BTreeSet<String>,
    pub reason: String,
    pub actor: String,
    /// When the hosts close, and their nodes begin to move.
    pub prepare_time: Time,
    pub start_time: Time,
    pub end_time: Time,
    pub phase: WindowPhase,
}

/// The phase is stored, so that every replica places by the same one whatever its clock says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WindowPhase {
    #[default]
    Scheduled,
    Preparing,
    Active,
}

impl Window {
    /// The phase that the window should have at this time, or `None` if it is over.
    pub fn phase_at(&self, now: Time) -> Option<WindowPhase> {
        let due = match now {
            _ if now >= self.end_time => return None,
            _ if now >= self.start_time => WindowPhase::Active,
            _ if now >= self.prepare_time => WindowPhase::Preparing,
            _ => WindowPhase::Scheduled,
        };
        Some(due.max(self.phase))
    }

    pub fn closes(&self, host: &str) -> bool {
        self.phase > WindowPhase::Scheduled && self.hosts.contains(host)
    }
}

pub async fn all(db: &impl Db) -> Result<Vec<Window>> {
    let rows = Entity::find().order_by_asc(Column::Id).all(db).await?;
    rows.iter().map(|row| from_json(&row.details, "maintenance window")).collect()
}

pub async fn put(tx: &Tx, window: &Window) -> Result<()> {
    remove(tx, &window.id).await?;
    insert(tx, Model { id: window.id.clone(), details: to_json(window) }).await
}

pub async fn remove(tx: &Tx, id: &str) -> Result<()> {
    Entity::delete_by_id(id).exec(&**tx).await?;
    Ok(())
}
