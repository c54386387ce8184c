//! How others wake a cluster's reconciler, and wait for what it reports.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::records::Records;
use super::report::Report;

/// Says which passes can know of a wish: those that loaded the records after it was stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// The last pass that found nothing to store.
pub struct Status {
    pub ticket: Ticket,
    pub records: Arc<Records>,
    pub report: Report,
}

#[derive(Default)]
pub struct Handle {
    tickets: AtomicU64,
    wake_ups: Notify,
    status: Mutex<Option<Arc<Status>>>,
    // Unlike a `watch` channel, this wakes its waiters in order, which the simulation relies on.
    new_status: Notify,
    pub depends_on_ledger: AtomicBool,
}

impl Handle {
    /// Asks for a pass that loads the records afresh.
    pub fn reload(&self) -> Ticket {
        let ticket = Ticket(self.tickets.fetch_add(1, Ordering::SeqCst) + 1);
        self.wake();
        ticket
    }

    /// Asks for a pass.
    pub fn wake(&self) {
        self.wake_ups.notify_one();
    }

    pub async fn woken(&self) {
        self.wake_ups.notified().await;
    }

    pub fn last_ticket(&self) -> Ticket {
        Ticket(self.tickets.load(Ordering::SeqCst))
    }

    pub fn status(&self) -> Option<Arc<Status>> {
        self.status.lock().unwrap().clone()
    }

    pub fn publish(&self, status: Status) {
        *self.status.lock().unwrap() = Some(status.into());
        self.new_status.notify_waiters();
    }

    /// Returns the first thing that `condition` makes of a status from `ticket` on.
    pub async fn until<T>(
        &self,
        ticket: Ticket,
        mut condition: impl FnMut(&Arc<Status>) -> Option<T>,
    ) -> T {
        loop {
            let next = self.new_status.notified();
            let status = self.status().filter(|status| status.ticket >= ticket);
            if let Some(found) = status.as_ref().and_then(&mut condition) {
                return found;
            }
            next.await;
        }
    }
}
