//! Tokens: JWTs that this server signs, each for a stored user.

use std::time::Duration;

use chrono::{DateTime, Utc};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};

use super::{Caller, Control, Role};
use crate::cluster::user::{ADMIN, NOBODY, User};
use crate::error::{Kind, Result};
use crate::store::{new_id, users};

pub struct Tokens {
    signing: EncodingKey,
    checking: DecodingKey,
    rules: Validation,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    exp: i64,
    iat: i64,
    jti: String,
    #[serde(flatten)]
    caller: Caller,
}

impl Tokens {
    pub fn new(secret: &str) -> Result<Self> {
        let mut rules = Validation::new(Algorithm::HS256);
        rules.leeway = 0;
        let signing = EncodingKey::from_secret(secret.as_bytes()).map_err(internal)?;
        Ok(Self {
            signing,
            checking: DecodingKey::from_secret(secret.as_bytes()).map_err(internal)?,
            rules,
        })
    }

    fn sign(&self, caller: Caller, expiry: DateTime<Utc>) -> Result<String> {
        let claims =
            Claims { exp: expiry.timestamp(), iat: Utc::now().timestamp(), jti: new_id(), caller };
        jsonwebtoken::encode(&Header::default(), &claims, &self.signing).map_err(internal)
    }

    /// Gives the token's holder, and when it expires.
    pub fn verify(&self, token: &str) -> Result<(Caller, DateTime<Utc>)> {
        match jsonwebtoken::decode::<Claims>(token, &self.checking, &self.rules) {
            Ok(token) => Ok((
                token.claims.caller,
                DateTime::from_timestamp(token.claims.exp, 0).unwrap_or_default(),
            )),
            Err(error) if matches!(error.kind(), ErrorKind::ExpiredSignature) => {
                Err(Kind::Unauthenticated.because("the token has expired"))
            }
            Err(_) => Err(Kind::Unauthenticated.because("the token was not issued by this server")),
        }
    }

    /// Checks the value of an `authorization` header.
    pub fn authenticate(&self, header: Option<&[u8]>) -> Result<Caller> {
        let parts = header.and_then(|header| str::from_utf8(header).ok()?.split_once(' '));
        match parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            Some((_, token)) => self.verify(token.trim()).map(|(caller, _)| caller),
            None => Err(Kind::Unauthenticated
                .because("send `authorization: Bearer TOKEN`; `muster env` prints a token")),
        }
    }
}

fn internal(error: jsonwebtoken::errors::Error) -> crate::error::Error {
    Kind::Internal.because(format!("cannot sign tokens: {error}"))
}

impl Control {
    /// Stores the holder as a user if they are new. The caller checks who is asking.
    pub async fn issue_token(
        &self,
        holder: Caller,
        ttl: Duration,
    ) -> Result<(String, DateTime<Utc>)> {
        if holder.user != ADMIN && self.fleet.provider.is_single_user() {
            return Err(Kind::Precondition.because(
                "the server has no subordinate uids, so it cannot keep a second user apart from \
                 `admin`\nhint: `muster doctor` says how to add them",
            ));
        }
        let tx = self.store.begin().await?;
        let mut user = match users::get(&*tx, &holder.user).await? {
            Some(user) => user,
            None => User::new(&holder.user, users::next_uid(&tx).await?),
        };
        if user.uid >= NOBODY {
            return Err(Kind::Exhausted.because("every uid has been given out"));
        }
        let logs_in = holder.roles.keys().filter(|project| holder.has(Role::User, project));
        user.projects.extend(logs_in.cloned());
        users::put(&tx, &user).await?;
        tx.commit().await?;
        let expiry = Utc::now() + ttl;
        Ok((self.tokens.sign(holder, expiry)?, expiry))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_unexpired_tokens_pass() {
        let (ours, theirs) =
            (Tokens::new(&"a".repeat(64)).unwrap(), Tokens::new(&"b".repeat(64)).unwrap());
        let ann =
            Caller { user: "ann".into(), admin: false, roles: [("p".into(), Role::User)].into() };
        let minute = Duration::from_secs(60);
        let check = |token: String| ours.authenticate(Some(format!("bearer {token}").as_bytes()));

        assert_eq!(check(ours.sign(ann.clone(), Utc::now() + minute).unwrap()), Ok(ann.clone()));
        let expired = check(ours.sign(ann.clone(), Utc::now() - minute / 30).unwrap());
        assert_eq!(expired.unwrap_err().message, "the token has expired");
        let foreign = check(theirs.sign(ann, Utc::now() + minute).unwrap());
        assert_eq!(foreign.unwrap_err().kind, Kind::Unauthenticated);
    }
}
