//! Tokens: JWTs that this server signs, each for a stored user, and those of identity providers.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, RwLock};

use chrono::{DateTime, Utc};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Caller;
use crate::clock::now;
use crate::error::{Kind, Result};
use crate::identity::{Issuer, IssuerSettings, claims_unverified};
use crate::live::Live;
use crate::store::{Db, backup, tokens, users};
use crate::words::quoted;

pub struct Tokens {
    pub(super) issuers: Live<Vec<Arc<Issuer>>>,
    signing: EncodingKey,
    checking: DecodingKey,
    rules: Validation,
    /// Tokens whose signatures have been checked, by their digests.
    checked: RwLock<HashMap<[u8; 32], Arc<Claims>>>,
    /// When each name was last deleted, which ended the tokens that it had.
    deletions: RwLock<BTreeMap<String, i64>>,
    /// By id.
    revoked: RwLock<HashSet<String>>,
    /// Of the tokens from before a restore, only those in the backup hold: no other could be revoked.
    restore_time: i64,
    restored: HashSet<String>,
}

const EXPIRED: &str = "the token has expired";
const MOST_CHECKED: usize = 1024;

#[derive(Serialize, Deserialize)]
struct Claims {
    exp: i64,
    /// With a fraction, since a user may be deleted and added again within a second.
    iat: f64,
    jti: String,
    #[serde(flatten)]
    caller: Caller,
}

impl Tokens {
    pub async fn load(secret: &str, issuers: Vec<IssuerSettings>, db: &impl Db) -> Result<Self> {
        let restore_time = backup::restore_time(db).await?;
        let restored = tokens::issued_before(db, restore_time).await?.into_iter().collect();
        let loaded = Self { restore_time, restored, ..Self::new(secret)? };
        loaded.issuers.set(loaded.issuers_for(issuers)?);
        loaded.learn_of_ended(db).await.map(|()| loaded)
    }

    fn new(secret: &str) -> Result<Self> {
        let mut rules = Validation::new(Algorithm::HS256);
        rules.leeway = 0;
        let signing = EncodingKey::from_secret(secret.as_bytes()).map_err(internal)?;
        Ok(Self {
            issuers: Live::default(),
            signing,
            checking: DecodingKey::from_secret(secret.as_bytes()).map_err(internal)?,
            rules,
            checked: RwLock::default(),
            deletions: RwLock::default(),
            revoked: RwLock::default(),
            restore_time: 0,
            restored: HashSet::new(),
        })
    }

    /// Only ever adds, since what it reads may be older than what this server has just done.
    pub async fn learn_of_ended(&self, db: &impl Db) -> Result<()> {
        let revoked = tokens::revoked(db).await?;
        self.revoked.write().unwrap().extend(revoked);
        users::deletions(db).await?.iter().for_each(|(user, time)| self.end_those_of(user, *time));
        Ok(())
    }

    pub fn end_those_of(&self, user: &str, time: i64) {
        let mut deletions = self.deletions.write().unwrap();
        let last = deletions.entry(user.into()).or_default();
        *last = time.max(*last);
    }

    /// Whether the user has been deleted since a token was made for them at this time.
    pub fn was_deleted(&self, user: &str, since: i64) -> bool {
        self.has_ended(user, seconds(since))
    }

    fn has_ended(&self, user: &str, issued: f64) -> bool {
        self.deletions.read().unwrap().get(user).is_some_and(|time| issued <= seconds(*time))
    }

    pub(super) fn sign(&self, id: &str, caller: Caller, expiry: DateTime<Utc>) -> Result<String> {
        let claims =
            Claims { exp: expiry.timestamp(), iat: seconds(now()), jti: id.into(), caller };
        jsonwebtoken::encode(&Header::default(), &claims, &self.signing).map_err(internal)
    }

    /// An issuer that is known keeps the keys that it has fetched.
    pub(super) fn issuers_for(&self, all: Vec<IssuerSettings>) -> Result<Vec<Arc<Issuer>>> {
        let known = self.issuers.get();
        let issuer = |settings: IssuerSettings| match known
            .iter()
            .find(|it| it.settings.url == settings.url)
        {
            Some(issuer) => Ok(issuer.with_settings(settings).into()),
            None => Ok(Issuer::new(settings, crate::http_client::client()?).into()),
        };
        all.into_iter().map(issuer).collect()
    }

    /// Only a provider in the configuration is ever asked anything.
    pub fn issuer(&self, url: &str) -> Result<Arc<Issuer>> {
        let known = self.issuers.get().iter().find(|issuer| issuer.settings.url == url).cloned();
        known.ok_or_else(|| {
            Kind::NotFound.because(format!("{} is not in the configuration's `oidc`", quoted(url)))
        })
    }

    /// The provider that the token claims to be from. Muster's own tokens name none.
    fn issuer_of(&self, token: &str) -> Option<Result<Arc<Issuer>>> {
        let claims = claims_unverified(token);
        let url = claims["iss"].as_str()?;
        let unknown =
            || format!("the token's issuer, {}, is not in the configuration's `oidc`", quoted(url));
        Some(self.issuer(url).map_err(|_| Kind::Unauthenticated.because(unknown())))
    }

    /// Fetches what [`Self::verify`] needs for a provider's token, so that it need not wait for anything.
    pub async fn prepare_for(&self, token: &str) {
        if !self.issuers.get().is_empty()
            && let Some(Ok(issuer)) = self.issuer_of(token)
        {
            issuer.learn_key_of(token).await;
        }
    }

    pub fn verify(&self, token: &str) -> Result<Caller> {
        self.verify_own(token)
            .map(|(caller, _)| caller)
            .or_else(|refusal| self.issuer_of(token).unwrap_or(Err(refusal))?.verify(token))
    }

    /// Gives the holder of a token that this server has signed, and when it expires.
    pub fn verify_own(&self, token: &str) -> Result<(Caller, DateTime<Utc>)> {
        let claims = self.claims_of(token)?;
        let refusal = if claims.exp < Utc::now().timestamp() {
            EXPIRED
        } else if self.revoked.read().unwrap().contains(&claims.jti) {
            "the token was revoked"
        } else if self.has_ended(&claims.caller.user, claims.iat) {
            "the token's user was deleted"
        } else if claims.iat < seconds(self.restore_time) && !self.restored.contains(&claims.jti) {
            "the token is newer than the backup that was restored"
        } else {
            return Ok((
                claims.caller.clone(),
                DateTime::from_timestamp(claims.exp, 0).unwrap_or_default(),
            ));
        };
        Err(Kind::Unauthenticated.because(refusal))
    }

    fn claims_of(&self, token: &str) -> Result<Arc<Claims>> {
        let digest: [u8; 32] = Sha256::digest(token).into();
        if let Some(claims) = self.checked.read().unwrap().get(&digest) {
            return Ok(claims.clone());
        }
        let claims =
            jsonwebtoken::decode::<Claims>(token, &self.checking, &self.rules).map_err(|error| {
                let has_expired = matches!(error.kind(), ErrorKind::ExpiredSignature);
                Kind::Unauthenticated.because(if has_expired {
                    EXPIRED
                } else {
                    "the token was not issued by this server"
                })
            });
        let (claims, mut checked) = (Arc::new(claims?.claims), self.checked.write().unwrap());
        if checked.len() == MOST_CHECKED {
            checked.clear();
        }
        checked.insert(digest, claims.clone());
        Ok(claims)
    }

    /// Checks the value of an `authorization` header.
    pub fn authenticate(&self, header: Option<&[u8]>) -> Result<Caller> {
        match bearer_token(header) {
            Some(token) => self.verify(token),
            None => Err(Kind::Unauthenticated
                .because("send `authorization: Bearer TOKEN`; `muster env` prints a token")),
        }
    }

    pub(super) fn note_revoked(&self, id: &str) {
        self.revoked.write().unwrap().insert(id.into());
    }
}

/// The token in the value of an `authorization` header.
pub fn bearer_token(header: Option<&[u8]>) -> Option<&str> {
    let (scheme, token) = str::from_utf8(header?).ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

fn seconds(micros: i64) -> f64 {
    micros as f64 / 1e6
}

fn internal(error: jsonwebtoken::errors::Error) -> crate::error::Error {
    Kind::Internal.because(format!("cannot sign tokens: {error}"))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::control::Role;

    #[test]
    fn only_our_own_unexpired_tokens_pass() {
        let [ours, theirs] = ["a", "b"].map(|key| Tokens::new(&key.repeat(64)).unwrap());
        let ann = Caller {
            user: "ann".into(),
            roles: [("p".into(), Role::User)].into(),
            ..Caller::default()
        };
        let minute = Duration::from_secs(60);
        let check = |token: String| ours.authenticate(Some(format!("bearer {token}").as_bytes()));

        assert_eq!(
            check(ours.sign("id", ann.clone(), Utc::now() + minute).unwrap()),
            Ok(ann.clone())
        );
        let expired = check(ours.sign("id", ann.clone(), Utc::now() - minute / 30).unwrap());
        assert_eq!(expired.unwrap_err().message, "the token has expired");
        let known = ours.sign("id", ann.clone(), Utc::now() + minute).unwrap();
        check(known.clone()).unwrap();
        ours.checked
            .write()
            .unwrap()
            .values_mut()
            .for_each(|claims| Arc::get_mut(claims).unwrap().exp = 1);
        assert_eq!(check(known).unwrap_err().message, "the token has expired");
        let foreign = check(theirs.sign("id", ann, Utc::now() + minute).unwrap());
        assert_eq!(foreign.unwrap_err().kind, Kind::Unauthenticated);
    }
}
