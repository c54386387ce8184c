//! Background work of which a cluster has at most one.

use tokio::sync::Mutex;
use tokio::task::JoinHandle;

#[derive(Default)]
pub struct Task(Mutex<Option<JoinHandle<()>>>);

impl Task {
    /// Does nothing if the last work is still going.
    pub async fn start(&self, work: impl Future<Output = ()> + Send + 'static) {
        let mut task = self.0.lock().await;
        if task.as_ref().is_none_or(JoinHandle::is_finished) {
            *task = Some(tokio::spawn(work));
        }
    }

    pub async fn stop(&self) {
        if let Some(task) = self.0.lock().await.take() {
            task.abort();
            let _ = task.await;
        }
    }
}
