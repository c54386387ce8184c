//! The few things that a caller asks for and only the leader can do. Other replicas pass them on
//! through the database, so replicas need not reach each other.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::service::Control;
use crate::error::{Kind, Result};
use crate::reconcile::{Handle, Status};
use crate::store::leader_commands::{self, LeaderCommand};
use crate::store::{from_json, to_json};
use crate::wait::Poll;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const EVICTION_TIMEOUT: Duration = Duration::from_secs(25);
const ACCOUNTING_TIMEOUT: Duration = Duration::from_secs(5);

/// The ids of the jobs that were ended, if that was the command.
type Answer = Result<Vec<String>>;

impl Control {
    pub async fn ask_leader(&self, command: LeaderCommand) -> Answer {
        if self.store.is_leader() {
            return Box::pin(self.carry_out(command)).await;
        }
        let id = leader_commands::send(&self.store, &command).await?;
        let poll = Poll::up_to(ANSWER_TIMEOUT);
        while poll.again().await {
            if let Some(answer) = leader_commands::answer_to(self.store.read(), &id).await? {
                return from_json(&answer, "answer")?;
            }
        }
        Err(Kind::Unavailable.because("the leader has not answered; it may yet do this"))
    }

    async fn carry_out(&self, command: LeaderCommand) -> Answer {
        match command {
            LeaderCommand::EndAwaitedJobs { operation } => {
                return self.end_awaited_jobs(&operation).await;
            }
            LeaderCommand::Cancel { operation } => self.engine.cancel(&operation).await?,
            LeaderCommand::FinishEvictions { hosts } => {
                self.await_evictions(hosts.as_deref()).await?
            }
            LeaderCommand::SpreadUsers => self.await_users().await,
            LeaderCommand::Wake { cluster } => drop(self.reconcilers.handle(&cluster).reload()),
        }
        Ok(Vec::new())
    }

    /// Returns once no evicted node runs on these hosts, or on any.
    async fn await_evictions(&self, hosts: Option<&[String]>) -> Result<()> {
        let poll = Poll::up_to(EVICTION_TIMEOUT);
        loop {
            let evicted = self.ports().placement.evicted().await?;
            let Some(hold) =
                evicted.iter().find(|hold| hosts.is_none_or(|hosts| hosts.contains(&hold.host)))
            else {
                return Ok(());
            };
            if !poll.again().await {
                return Err(Kind::Unavailable
                    .because(format!("evicted nodes of `{}` still run", hold.cluster)));
            }
        }
    }

    /// Returns once every node that answers has the stored users. One that does not answer gets
    /// them from its reconciler when it does.
    async fn await_users(&self) {
        let wait = async |handle: Arc<Handle>| {
            let ticket = handle.reload();
            let is_in_sync = |status: &Arc<Status>| status.report.are_users_in_sync.then_some(());
            let _ = timeout(ANSWER_TIMEOUT / 2, handle.until(ticket, is_in_sync)).await;
            // Whoever slurmdbd misses now is enrolled in the background.
            let is_enrolled = |status: &Arc<Status>| {
                (status.report.are_users_enrolled || status.report.accounting_error.is_some())
                    .then_some(())
            };
            let _ = timeout(ACCOUNTING_TIMEOUT, handle.until(ticket, is_enrolled)).await;
        };
        join_all(Vec::from_iter(self.reconcilers.handles().into_iter().map(wait))).await;
    }
}

/// The other replicas' commands that the leader is carrying out. Dropping it stops them.
#[derive(Default)]
pub struct Inbox {
    taken: HashSet<String>,
    tasks: JoinSet<String>,
}

impl Inbox {
    pub async fn take_new(&mut self, control: &Arc<Control>) -> Result<()> {
        // This comes before the read, so that no command is taken again between its answer and its task's end.
        while let Some(ended) = self.tasks.try_join_next() {
            self.taken.remove(&ended.unwrap_or_default());
        }
        for row in leader_commands::unanswered(control.store.read()).await? {
            if self.taken.insert(row.id.clone()) {
                let control = control.clone();
                self.tasks.spawn(async move {
                    let _ = answer(&control, &row).await;
                    row.id
                });
            }
        }
        Ok(())
    }
}

async fn answer(control: &Control, row: &leader_commands::Model) -> Result<()> {
    let answer = async { control.carry_out(from_json(&row.command, "command")?).await }.await;
    // If this replica is no longer the leader, its successor answers.
    let tx = control.store.begin().await?;
    control.store.require_leader(&*tx).await?;
    leader_commands::answer(&tx, &row.id, to_json(&answer)).await?;
    tx.commit().await
}
