//! Changing fences and maintenance windows. Each change is stored with its event.

use super::ledger::Ledger;
use super::service::Placement;
use crate::clock::now;
use crate::error::{Kind, Result};
use crate::store::Tx;
use crate::store::events::{self, AUTOMATIC, NewEvent};
use crate::store::fences::{self, Model as Fence};
use crate::store::windows::{self, Window, WindowPhase};
use crate::words::{quoted, some_of, suggest};

const MAX_WINDOWS: usize = 1000;

impl Ledger {
    /// Call this before any other change to the ledger. A health check's fence is left out if it is past the limit.
    pub async fn add_fence(&mut self, tx: &Tx, fence: Fence) -> Result<()> {
        if fence.actor == AUTOMATIC
            && !self.may_fence_automatically(&fence.host, fence.device.is_empty())
        {
            return Ok(());
        }
        let event = NewEvent::by(&fence.actor, "fence_host", &fence.subject(), &fence.reason);
        fences::put(tx, fence).await?;
        self.note_and_reload(tx, vec![event]).await
    }

    async fn note_and_reload(&mut self, tx: &Tx, events: Vec<NewEvent>) -> Result<()> {
        events::add(tx, events.iter().map(|event| event.about("")).collect()).await?;
        self.reload(tx).await
    }
}

fn event_of(window: &Window, actor: &str, kind: &'static str) -> NewEvent {
    NewEvent::by(actor, kind, &window.id, &format!("{}: {}", some_of(&window.hosts), window.reason))
}

impl Placement {
    pub async fn fence(&self, fence: Fence) -> Result<()> {
        let tx = self.store().begin().await?;
        let mut ledger = self.open(&tx).await?;
        let ids = &ledger.board.map.hosts[ledger.find_host(&fence.host)?].device_ids;
        if !fence.device.is_empty() && !ids.contains(&fence.device) {
            let (device, nearest) = (quoted(&fence.device), suggest(&fence.device, ids.iter()));
            return Err(Kind::NotFound
                .because(format!("host `{}` has no device {device}{nearest}", fence.host)));
        }
        ledger.add_fence(&tx, fence).await?;
        ledger.save_and_commit(tx).await
    }

    /// Clears one device's fence, or without a device, all of the host's. The host may have left the fleet.
    pub async fn unfence(&self, actor: &str, host: &str, device: &str) -> Result<Vec<Fence>> {
        let tx = self.store().begin().await?;
        let mut ledger = self.open(&tx).await?;
        let mut cleared = ledger.restrictions.fences.clone();
        cleared.retain(|fence| fence.host == host && (device.is_empty() || fence.device == device));
        if cleared.is_empty() {
            let why = "there is no such fence\nhint: `muster host fences` lists them";
            return Err(Kind::NotFound.because(why));
        }
        for fence in &cleared {
            fences::remove(&tx, fence).await?;
        }
        let event =
            |fence: &Fence| NewEvent::by(actor, "unfence_host", &fence.subject(), &fence.reason);
        ledger.note_and_reload(&tx, cleared.iter().map(event).collect()).await?;
        ledger.save_and_commit(tx).await.map(|()| cleared)
    }

    pub async fn add_window(&self, window: &Window) -> Result<()> {
        let tx = self.store().begin().await?;
        let mut ledger = self.open(&tx).await?;
        if ledger.restrictions.windows.len() >= MAX_WINDOWS {
            return Err(Kind::Exhausted
                .because(format!("there are {MAX_WINDOWS} maintenance windows already")));
        }
        windows::put(&tx, window).await?;
        ledger
            .note_and_reload(&tx, vec![event_of(window, &window.actor, "create_maintenance")])
            .await?;
        ledger.save_and_commit(tx).await
    }

    pub async fn remove_window(&self, actor: &str, id: &str) -> Result<()> {
        let tx = self.store().begin().await?;
        let mut ledger = self.open(&tx).await?;
        let window = ledger.restrictions.windows.iter().find(|window| window.id == id);
        let absent =
            || Kind::NotFound.because(format!("there is no maintenance window {}", quoted(id)));
        let event = event_of(window.ok_or_else(absent)?, actor, "delete_maintenance");
        windows::remove(&tx, id).await?;
        ledger.note_and_reload(&tx, vec![event]).await?;
        ledger.save_and_commit(tx).await
    }

    /// Moves each window to the phase that is due. The leader calls this often, so memory answers
    /// alone when none is.
    pub async fn advance_windows(&self) -> Result<()> {
        let time = now();
        let is_due = |window: &&Window| window.phase_at(time) != Some(window.phase);
        if !self.known_restrictions().await.windows.iter().any(|window| is_due(&window)) {
            return Ok(());
        }
        let tx = self.store().begin().await?;
        let (mut ledger, mut events) = (self.open(&tx).await?, Vec::new());
        for window in ledger.restrictions.clone().windows.iter().filter(is_due) {
            let kind = match window.phase_at(time) {
                None => windows::remove(&tx, &window.id).await.map(|()| "end_maintenance")?,
                Some(phase) => {
                    windows::put(&tx, &Window { phase, ..window.clone() }).await?;
                    if phase == WindowPhase::Active {
                        "start_maintenance"
                    } else {
                        "prepare_maintenance"
                    }
                }
            };
            events.push(event_of(window, AUTOMATIC, kind));
        }
        ledger.note_and_reload(&tx, events).await?;
        ledger.save_and_commit(tx).await
    }
}
