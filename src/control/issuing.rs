//! Issuing and revoking tokens.

use std::time::Duration;

use chrono::Utc;

use super::{Caller, Control, Role};
use crate::clock::now;
use crate::cluster::user::User;
use crate::error::{Kind, Result};
use crate::ids;
use crate::store::{to_json, tokens};

impl Control {
    /// Stores the holder as a user if they are new. The caller checks who is asking.
    pub async fn issue_token(
        &self,
        holder: Caller,
        ttl: Duration,
    ) -> Result<(String, tokens::Model)> {
        let logs_in = holder.roles.keys().filter(|project| holder.has(Role::User, project));
        let logs_in: Vec<String> = logs_in.cloned().collect();
        let welcome = |known: Option<User>| {
            let mut user = known.unwrap_or_else(|| User::named(&holder.user));
            user.projects.extend(logs_in);
            Ok(user)
        };
        self.edit_user(&holder.user, welcome).await?;
        let expiry = Utc::now() + ttl;
        let (tx, expire_time) = (self.store.begin().await?, expiry.timestamp() * 1_000_000);
        let record = tokens::Model {
            id: ids::random(),
            holder: to_json(&holder),
            create_time: now(),
            expire_time,
            revoked: false,
        };
        tokens::insert(&tx, record.clone()).await?;
        tx.commit().await?;
        Ok((self.tokens.sign(&record.id, holder, expiry)?, record))
    }

    /// Calls that are open go on.
    pub async fn revoke_token(&self, id: &str) -> Result<()> {
        let tx = self.store.begin().await?;
        if uuid::Uuid::try_parse(id).is_err() || !tokens::revoke(&tx, id).await? {
            // The text is not repeated, since it may be a whole token.
            return Err(
                Kind::NotFound.because("no token has this id; `muster token list` shows the ids")
            );
        }
        tx.commit().await?;
        self.tokens.note_revoked(id);
        Ok(())
    }
}
