//! Telling slurmdbd of users. Each is told once, so what an editor changes afterwards stays.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Site;
use crate::error::{Kind, Result};
use crate::store::users;

/// How long a user is kept waiting by a slurmdbd that does not answer.
pub const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rank {
    User,
    /// Recorded before each change, so that no right that was given is ever forgotten.
    Changing,
    Editor,
}

impl Site {
    /// Gives each of the project's new users the default account, and takes deleted users' rights.
    pub(super) async fn enrol_users(&self) -> Result<()> {
        let _turn = self.memory.enrolment.lock().await;
        let desired = self.desired().await?;
        if !desired.slurm.accounting {
            return Ok(());
        }
        let users = users::all(self.db()).await?;
        for (name, rank) in &desired.enrolled {
            if *rank != Rank::User && !users.iter().any(|user| user.name == *name) {
                self.set_rank(name, Rank::User).await?;
            }
        }
        let members = users.iter().filter(|user| user.belongs_to(&self.name.project));
        let mut new: Vec<&str> = members.map(|user| user.name.as_str()).collect();
        new.retain(|name| !desired.enrolled.contains_key(*name));
        self.enrol(&new).await
    }

    /// Roles are in tokens, so Slurm learns who is an editor when they come in. A failure keeps nobody out.
    pub async fn greet(&self, user: &str, is_editor: bool) {
        let rank = if is_editor { Rank::Editor } else { Rank::User };
        let greet = async {
            let desired = self.desired().await?;
            if !desired.slurm.accounting || desired.enrolled.get(user) == Some(&rank) {
                return Ok(());
            }
            let _turn = self.memory.enrolment.lock().await;
            let before = self.desired().await?.enrolled.get(user).copied();
            if before.is_none() {
                self.enrol(&[user]).await?;
            }
            if before.unwrap_or(Rank::User) != rank {
                self.set_rank(user, rank).await?;
            }
            Ok(())
        };
        let late = |_| Err(Kind::Deadline.because("slurmdbd does not answer"));
        if let Err(error) = tokio::time::timeout(PATIENCE, greet).await.unwrap_or_else(late) {
            tracing::warn!(cluster = %self.name, user, %error, "accounting was not told of a user");
        }
    }

    async fn set_rank(&self, user: &str, rank: Rank) -> Result<()> {
        let record =
            |rank| self.desire(move |desired| _ = desired.enrolled.insert(user.into(), rank));
        record(Rank::Changing).await?;
        self.slurm(&self.nodes().await?)?.set_administrator(user, rank == Rank::Editor).await?;
        record(rank).await
    }

    async fn enrol(&self, names: &[&str]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        self.slurm(&self.nodes().await?)?.enrol(&self.name.slurm_name(), names).await?;
        let entries = names.iter().map(|name| (name.to_string(), Rank::User));
        self.desire(|desired| desired.enrolled.extend(entries)).await
    }
}
