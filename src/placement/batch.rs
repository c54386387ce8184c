//! Group commit: calls that arrive together share one transaction, and are answered after it.

use tokio::sync::{mpsc, oneshot};

use super::ledger::{Books, Ledger};
use crate::clock::now;
use crate::error::{Error, Kind, Result};

const MOST_AT_ONCE: usize = 256;

/// Is told how the transaction ended.
type Reply = Box<dyn FnOnce(Result<()>) + Send>;

/// Gets an error in place of the ledger if that could not be opened.
type Work = Box<dyn FnOnce(Result<&mut Ledger>) -> Reply + Send>;

pub(super) struct Call {
    request_key: Option<String>,
    run: Work,
}

pub(super) async fn submit<T: Send + 'static>(
    calls: &mpsc::Sender<Call>,
    request_key: Option<String>,
    change: impl FnOnce(&mut Ledger) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (reply, answer) = oneshot::channel();
    let run = move |ledger: Result<&mut Ledger>| -> Reply {
        let outcome = ledger.and_then(change);
        Box::new(move |stored| drop(reply.send(stored.and(outcome))))
    };
    let _ = calls.send(Call { request_key, run: Box::new(run) }).await;
    answer.await.unwrap_or_else(|_| Err(Kind::Internal.because("the scheduler failed")))
}

pub(super) fn start(books: Books) -> mpsc::Sender<Call> {
    let (sender, mut queue) = mpsc::channel(MOST_AT_ONCE);
    tokio::spawn(async move {
        let mut calls = Vec::new();
        while queue.recv_many(&mut calls, MOST_AT_ONCE).await > 0 {
            // In a task of its own, so that a panic fails only these calls.
            let _ = tokio::spawn(run(books.clone(), std::mem::take(&mut calls))).await;
        }
    });
    sender
}

async fn run(books: Books, calls: Vec<Call>) {
    let keys: Vec<String> = calls.iter().filter_map(|call| call.request_key.clone()).collect();
    let open = async {
        let tx = books.store.begin().await?;
        let mut ledger = books.open(&tx).await?;
        ledger.recall(&tx, keys).await?;
        ledger.expire(now());
        Ok::<_, Error>((tx, ledger))
    };
    let (tx, mut ledger) = match open.await {
        Ok(opened) => opened,
        Err(error) => {
            return calls.into_iter().for_each(|call| (call.run)(Err(error.clone()))(Ok(())));
        }
    };
    let replies: Vec<Reply> = calls.into_iter().map(|call| (call.run)(Ok(&mut ledger))).collect();
    let stored = ledger.save_and_commit(tx).await;
    replies.into_iter().for_each(|reply| reply(stored.clone()));
}
