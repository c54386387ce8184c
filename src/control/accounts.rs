//! The Unix accounts of those who sign in through a provider. A name alone never leads to one.

use super::{Caller, Control};
use crate::cluster::user::{self, ADMIN, User};
use crate::error::{Kind, Result};
use crate::identity::Identity;
use crate::store::events::NewEvent;
use crate::store::users;
use crate::words::quoted;

impl Control {
    /// The caller, under the name of their identity's account if it has one.
    pub async fn with_account(&self, caller: &Caller) -> Result<Caller> {
        Ok(Caller {
            user: self.account_of(caller).await?.unwrap_or(caller.user.clone()),
            ..caller.clone()
        })
    }

    /// Like [`Self::with_account`], for work that needs an account. An identity that has none gets
    /// one under its name, unless any user has ever had that name, and so may own files.
    pub async fn require_account(&self, caller: &Caller) -> Result<Caller> {
        let identity = match (self.account_of(caller).await?, &caller.identity) {
            (None, Some(identity)) => identity,
            (user, _) => return Ok(Caller { user: user.unwrap_or_default(), ..caller.clone() }),
        };
        let name = &identity.name;
        // Slurm's accounting does not tell names apart by their case.
        user::check_name(&name.to_lowercase())
            .and(user::check_name(name))
            .map_err(|why| no_account(identity, why))?;
        let taken = || no_account(identity, format!("the name {} is taken", quoted(name)));
        let past = users::owners(self.store.read()).await?;
        let is_new = !past
            .values()
            .map(String::as_str)
            .chain([ADMIN])
            .any(|it| it.eq_ignore_ascii_case(name));
        // Another call of the same identity may have made the account just now.
        let create = |known: Option<User>| match known {
            None if is_new => Ok(User { identity: identity.id(), ..User::named(name) }),
            known => known.filter(|user| user.identity == identity.id()).ok_or_else(taken),
        };
        let user = self.edit_user(name, create).await?.name;
        if is_new {
            let event = NewEvent::by(
                &caller.actor(),
                "create_user",
                &format!("users/{user}"),
                &identity.id(),
            );
            self.recorder.record(event.about("")).await;
        }
        Ok(Caller { user, ..caller.clone() })
    }

    pub(super) async fn account_of(&self, caller: &Caller) -> Result<Option<String>> {
        let Some(id) = caller.identity.as_ref().map(Identity::id) else {
            return Ok(Some(caller.user.clone()));
        };
        Ok(users::all(self.store.read())
            .await?
            .into_iter()
            .find(|it| it.identity == id)
            .map(|it| it.name))
    }
}

fn no_account(identity: &Identity, why: String) -> crate::error::Error {
    let id = identity.id();
    Kind::Denied.because(format!(
        "this needs a Unix account, and {} has none: {why}\n\
         hint: an administrator gives it one with `muster user update USER --identity {}`",
        quoted(&identity.name),
        shlex::try_quote(&id).unwrap_or_default()
    ))
}
