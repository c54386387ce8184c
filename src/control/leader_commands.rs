//! The few things that a caller asks for and only the lead can do. Other replicas pass them on
//! through the database, so replicas need not reach each other.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::Control;
use crate::error::{Kind, Result};
use crate::store::{from_json, leader_commands, new_id, now, to_json};
use crate::wait::Poll;

const PATIENCE: Duration = Duration::from_secs(30);

/// Each may be done twice.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeaderCommand {
    Cancel { operation: String },
    EndAwaitedJobs { operation: String },
    FinishEvictions { hosts: Option<Vec<String>> },
    SpreadUsers,
    Wake { cluster: String },
}

/// The ids of the jobs that were ended, if that was the errand.
type Answer = Result<Vec<String>>;

impl Control {
    pub async fn ask_leader(&self, errand: LeaderCommand) -> Answer {
        if self.store.is_leader() {
            return Box::pin(self.carry_out(errand)).await;
        }
        let (id, tx) = (new_id(), self.store.begin().await?);
        leader_commands::insert(
            &tx,
            leader_commands::Model {
                id: id.clone(),
                create_time: now(),
                errand: to_json(&errand),
                answer: None,
            },
        )
        .await?;
        tx.commit().await?;
        let poll = Poll::up_to(PATIENCE);
        while poll.again().await {
            if let Some(answer) = leader_commands::answer_to(self.store.read(), &id).await? {
                return from_json(&answer, "answer")?;
            }
        }
        Err(Kind::Unavailable
            .because("the replica that leads has not answered; it may yet do this"))
    }

    async fn carry_out(&self, errand: LeaderCommand) -> Answer {
        match errand {
            LeaderCommand::EndAwaitedJobs { operation } => {
                return self.end_awaited_jobs(&operation).await;
            }
            LeaderCommand::Cancel { operation } => self.engine.cancel(&operation).await?,
            LeaderCommand::FinishEvictions { hosts } => {
                // Another replica may have only just decided them.
                self.fleet.placement.catch_up().await?;
                match hosts {
                    None => self.fleet.finish_evictions().await?,
                    Some(hosts) => self.fleet.finish_evictions_on(&Vec::from_iter(&hosts)).await?,
                }
            }
            LeaderCommand::SpreadUsers => self.spread_users().await,
            LeaderCommand::Wake { cluster } => self.fleet.call_keeper(&cluster),
        }
        Ok(Vec::new())
    }
}

/// The other replicas' leader_commands that the lead has in hand. Dropping it stops them.
#[derive(Default)]
pub struct Inbox {
    taken: HashSet<String>,
    tasks: JoinSet<String>,
}

impl Inbox {
    pub async fn take_new(&mut self, control: &Arc<Control>) -> Result<()> {
        // Before the read, so that none is taken again between its answer and its task's end.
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
    let answer = async { control.carry_out(from_json(&row.errand, "errand")?).await }.await;
    // If it has lost the lead meanwhile, its successor answers.
    let tx = control.store.begin().await?;
    control.store.require_leader(&*tx).await?;
    leader_commands::answer(&tx, &row.id, to_json(&answer)).await?;
    tx.commit().await
}
