//! Telling slurmdbd of users. Each is told once, so what an editor changes afterwards stays.

use std::time::Duration;

use super::Site;
use crate::error::{Kind, Result};
use crate::store::users;

/// How long a user is kept waiting by a slurmdbd that does not answer.
pub const PATIENCE: Duration = Duration::from_secs(5);

impl Site {
    /// Gives each of the project's new users the default account.
    pub(super) async fn enrol_users(&self) -> Result<()> {
        let _turn = self.memory.enrolment.lock().await;
        let desired = self.desired().await?;
        if !desired.slurm.accounting {
            return Ok(());
        }
        let users = users::all(self.db()).await?;
        let members = users.iter().filter(|user| user.belongs_to(&self.name.project));
        let mut new: Vec<&str> = members.map(|user| user.name.as_str()).collect();
        new.retain(|name| !desired.enrolled.contains_key(*name));
        self.enrol(&new).await
    }

    /// Roles are in tokens, so Slurm learns who is an editor when they come in. A failure keeps nobody out.
    pub async fn greet(&self, user: &str, is_editor: bool) {
        let greet = async {
            let desired = self.desired().await?;
            if !desired.slurm.accounting || desired.enrolled.get(user) == Some(&is_editor) {
                return Ok(());
            }
            let _turn = self.memory.enrolment.lock().await;
            let was_editor = self.desired().await?.enrolled.get(user).copied();
            if was_editor.is_none() {
                self.enrol(&[user]).await?;
            }
            if was_editor.unwrap_or(false) != is_editor {
                self.slurm(&self.nodes().await?)?.set_administrator(user, is_editor).await?;
                self.desire(|desired| _ = desired.enrolled.insert(user.into(), is_editor)).await?;
            }
            Ok(())
        };
        let late = |_| Err(Kind::Deadline.because("slurmdbd does not answer"));
        if let Err(error) = tokio::time::timeout(PATIENCE, greet).await.unwrap_or_else(late) {
            tracing::warn!(cluster = %self.name, user, %error, "accounting was not told of a user");
        }
    }

    async fn enrol(&self, names: &[&str]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        self.slurm(&self.nodes().await?)?.enrol(&self.name.slurm_name(), names).await?;
        let entries = names.iter().map(|name| (name.to_string(), false));
        self.desire(|desired| desired.enrolled.extend(entries)).await
    }
}
