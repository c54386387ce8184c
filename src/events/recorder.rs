//! Storing the events of calls that have no transaction to add them to.

use tokio::sync::{mpsc, oneshot};

use crate::store::{Store, events};

const WRITTEN_AT_ONCE: usize = 500;

/// Events that arrive together share one write.
#[derive(Clone)]
pub struct Recorder(mpsc::Sender<(events::Model, oneshot::Sender<()>)>);

impl Recorder {
    pub fn start(store: Store) -> Self {
        let (sender, mut waiting) = mpsc::channel(WRITTEN_AT_ONCE);
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while waiting.recv_many(&mut batch, WRITTEN_AT_ONCE).await > 0 {
                let (rows, _callers): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
                if let Err(error) = events::add_quickly(&store, rows.clone()).await {
                    for events::Model { actor, kind, subject, .. } in rows {
                        tracing::error!(actor, kind, subject, %error, "event not stored");
                    }
                }
            }
        });
        Self(sender)
    }

    /// Returns once the event is stored. If it cannot be, the call has still taken effect, so
    /// the event goes to the server's log instead.
    pub async fn record(&self, event: events::Model) {
        let (caller, written) = oneshot::channel();
        if self.0.send((event, caller)).await.is_ok() {
            let _ = written.await;
        }
    }
}
