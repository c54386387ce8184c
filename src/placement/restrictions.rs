//! The fences and maintenance windows that are in force.

use super::hold::Hold;
use crate::error::Result;
use crate::store::Db;
use crate::store::fences::{self, Model as Fence};
use crate::store::windows::{self, Window};

#[derive(Debug, Default, PartialEq)]
pub struct Restrictions {
    pub fences: Vec<Fence>,
    pub windows: Vec<Window>,
}

impl Restrictions {
    pub(super) async fn load(db: &impl Db) -> Result<Self> {
        Ok(Self { fences: fences::all(db).await?, windows: windows::all(db).await? })
    }

    pub(super) fn closes(&self, host: &str) -> bool {
        self.fences.iter().any(|fence| fence.host == host && fence.device.is_empty())
            || self.windows.iter().any(|window| window.closes(host))
    }

    /// The fence around the hold's host, or around one of its devices.
    pub fn fence_of(&self, hold: &Hold) -> Option<&Fence> {
        let is_claimed =
            |id: &String| id.is_empty() || hold.claim.devices.iter().any(|it| it.id == *id);
        self.fences.iter().find(|fence| fence.host == hold.host && is_claimed(&fence.device))
    }
}
