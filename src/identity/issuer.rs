//! Checking one provider's tokens, and turning their claims into roles.

use std::sync::{Arc, RwLock};
use std::time::Duration;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::caller::{Caller, Identity, Role};
use super::discovery::{Discovery, check_url};
use super::grant::OauthClient;
use crate::error::{Error, Kind, Result};

/// A shared secret would let whoever knows a provider's public key sign tokens with it.
const ALGORITHMS: [Algorithm; 9] = {
    use Algorithm::*;
    [RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384, EdDSA]
};
/// Keys and endpoints of this age are fetched again, so that a key which the provider has withdrawn stops working.
const REFRESH_AFTER: Duration = Duration::from_secs(300);
/// How long keys stay in use while the provider does not answer.
const USABLE_FOR: Duration = Duration::from_secs(24 * 3600);
/// Anyone can ask to sign in, or send a token with an unknown key, so the provider is asked at most this often.
const FETCH_PAUSE: Duration = Duration::from_secs(1);
const CLOCK_SKEW_SECONDS: u64 = 60;
const MAX_NAME_BYTES: usize = 255;

#[derive(Debug, Clone, PartialEq)]
pub struct IssuerSettings {
    pub url: String,
    pub audience: String,
    pub user_claim: String,
    pub bindings: Vec<Binding>,
    /// The OAuth client that `muster login` uses, with the secret and the scopes below.
    pub client_id: String,
    pub client_secret: String,
    pub scopes: Vec<String>,
}

/// Gives a role to the tokens whose `claim` is `value`, or is a list that has it.
#[derive(Debug, Clone, PartialEq)]
pub struct Binding {
    pub claim: String,
    pub value: String,
    /// The project and the role in it, or `None` for an administrator.
    pub grant: Option<(String, Role)>,
}

type DiscoveryOutcome = Result<Arc<Discovery>, String>;

pub struct Issuer {
    pub settings: IssuerSettings,
    http: reqwest::Client,
    keys: RwLock<Keys>,
    /// When the last fetch ended. Holding this lock serializes fetches.
    last_fetch: Mutex<Option<Instant>>,
    /// What the provider last said of itself, and when.
    discovery: Mutex<Option<(Instant, DiscoveryOutcome)>>,
}

#[derive(Clone, Default)]
struct Keys {
    all: Vec<(Jwk, DecodingKey)>,
    fetch_time: Option<Instant>,
    /// Why the last fetch failed, if it did.
    error: Option<String>,
}

/// The claims of a token that nothing vouches for yet.
pub fn claims_unverified(token: &str) -> Value {
    use base64::Engine;
    let claims = token.split('.').nth(1).unwrap_or_default();
    let json = base64::engine::general_purpose::URL_SAFE_NO_PAD.decode(claims);
    serde_json::from_slice(&json.unwrap_or_default()).unwrap_or_default()
}

fn refusal(why: impl std::fmt::Display) -> Error {
    Kind::Unauthenticated.because(format!("the token {why}"))
}

impl Issuer {
    pub fn new(settings: IssuerSettings, http: reqwest::Client) -> Self {
        Self {
            settings,
            http,
            keys: RwLock::default(),
            last_fetch: Mutex::default(),
            discovery: Mutex::default(),
        }
    }

    /// Anyone can have this called, so the provider's answer is kept, and briefly its failure too.
    async fn discover(self: &Arc<Self>) -> Result<Arc<Discovery>> {
        // In a task of its own, so that the answer is kept even if the caller hangs up.
        tokio::spawn(self.clone().cached_discovery()).await?
    }

    async fn cached_discovery(self: Arc<Self>) -> Result<Arc<Discovery>> {
        let mut last = self.discovery.lock().await;
        last.take_if(|(time, answer)| {
            time.elapsed() > if answer.is_ok() { REFRESH_AFTER } else { FETCH_PAUSE }
        });
        let (_, answer) = match &mut *last {
            Some(known) => known,
            unknown => {
                let answer = Discovery::fetch(&self.http, &self.settings.url).await.map(Arc::new);
                unknown.insert((Instant::now(), answer))
            }
        };
        answer.clone().map_err(|why| {
            Kind::Unavailable.because(format!("cannot ask {}: {why}", self.settings.url))
        })
    }

    pub async fn authorization_endpoint(self: &Arc<Self>) -> Result<String> {
        let endpoint = self.discover().await?.authorization_endpoint.clone();
        let why = || format!("{} has no page at which people sign in", self.settings.url);
        check_url(&endpoint).map_err(|_| Kind::Precondition.because(why()))?;
        Ok(endpoint)
    }

    /// Returns the ID token. It is checked like any other when it is used.
    pub async fn redeem_code(self: &Arc<Self>, grant: &[(&str, &str)]) -> Result<String> {
        let client = OauthClient {
            token_endpoint: &self.discover().await?.token_endpoint,
            id: &self.settings.client_id,
            secret: &self.settings.client_secret,
        };
        let grant = [&[("grant_type", "authorization_code")], grant].concat();
        let granted = client.request_tokens(&self.http, &grant).await;
        granted.map(|it| it.id_token).map_err(|why| Kind::Unauthenticated.because(why))
    }

    /// The same provider with other settings. It keeps the keys, since the provider may be away.
    pub fn with_settings(&self, settings: IssuerSettings) -> Self {
        let keys = RwLock::new(self.keys.read().unwrap().clone());
        Self { keys, ..Self::new(settings, self.http.clone()) }
    }

    /// Fetches the provider's keys if none that is known has signed the token, as after a rotation.
    pub async fn learn_key_of(self: Arc<Self>, token: &str) {
        let age = self.keys.read().unwrap().fetch_time.map(|time| time.elapsed());
        if matches!(self.verified_claims(token), Ok(None)) {
            self.fetch_keys().await;
        } else if age.is_some_and(|age| age > REFRESH_AFTER) && self.last_fetch.try_lock().is_ok() {
            tokio::spawn(async move { self.fetch_keys().await });
        }
    }

    /// Callers that wait at the same time share one fetch.
    async fn fetch_keys(&self) {
        let asked = Instant::now();
        let mut last_fetch = self.last_fetch.lock().await;
        match *last_fetch {
            Some(time) if time > asked => return,
            Some(time) => tokio::time::sleep_until(time + FETCH_PAUSE).await,
            None => {}
        }
        let fetched = self.download_keys().await;
        let mut keys = self.keys.write().unwrap();
        match fetched {
            Ok(all) => *keys = Keys { all, fetch_time: Some(Instant::now()), error: None },
            Err(error) => {
                tracing::warn!(issuer = self.settings.url, error, "keys not fetched");
                keys.error = Some(error);
            }
        }
        *last_fetch = Some(Instant::now());
    }

    /// Keys of kinds that are not known here are left out.
    async fn download_keys(&self) -> Result<Vec<(Jwk, DecodingKey)>, String> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<Value>,
        }
        let url = check_url(&Discovery::fetch(&self.http, &self.settings.url).await?.jwks_uri)?;
        let KeySet { keys } = Discovery::ask(self.http.get(url)).await?;
        let usable = |key: Value| {
            let jwk: Jwk = serde_json::from_value(key).ok()?;
            let key = DecodingKey::from_jwk(&jwk).ok()?;
            matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature))
                .then_some((jwk, key))
        };
        Ok(keys.into_iter().filter_map(usable).collect())
    }

    /// Checks the token against the keys that are known now.
    pub fn verify(&self, token: &str) -> Result<Caller> {
        let url = &self.settings.url;
        match (self.verified_claims(token)?, &self.keys.read().unwrap().error) {
            (Some(claims), _) => self.settings.caller_for(&claims),
            (None, Some(error)) => {
                Err(Kind::Unavailable
                    .because(format!("the keys of {url} cannot be fetched: {error}")))
            }
            (None, None) => Err(refusal(format_args!("was not signed with a key of {url}"))),
        }
    }

    /// Returns `None` if no known key has signed the token.
    fn verified_claims(&self, token: &str) -> Result<Option<Value>> {
        let header =
            jsonwebtoken::decode_header(token).ok().filter(|it| ALGORITHMS.contains(&it.alg));
        let header =
            header.ok_or_else(|| refusal("must have a public-key algorithm, such as RS256"))?;
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[&self.settings.url]);
        rules.set_audience(&[&self.settings.audience]);
        rules.set_required_spec_claims(&["iss", "aud", "exp", "sub"]);
        // The provider's clock may be ahead, but no token lasts beyond its time.
        (rules.validate_nbf, rules.leeway) = (true, CLOCK_SKEW_SECONDS);
        rules.reject_tokens_expiring_in_less_than = CLOCK_SKEW_SECONDS;

        let keys = self.keys.read().unwrap();
        let is_usable = keys.fetch_time.is_some_and(|time| time.elapsed() < USABLE_FOR);
        let may_have_signed = |(Jwk { common, .. }, _): &&(Jwk, DecodingKey)| {
            let algorithm = common.key_algorithm.map(|it| it.to_string().parse::<Algorithm>().ok());
            is_usable
                && (header.kid.is_none() || header.kid == common.key_id)
                && algorithm.is_none_or(|algorithm| algorithm == Some(header.alg))
        };
        for (_, key) in keys.all.iter().filter(may_have_signed) {
            return Err(
                match jsonwebtoken::decode::<Value>(token, key, &rules).map_err(|it| it.into_kind())
                {
                    Ok(verified) => return Ok(Some(verified.claims)),
                    Err(ErrorKind::ExpiredSignature) => refusal("has expired"),
                    Err(ErrorKind::ImmatureSignature) => refusal("is not valid yet"),
                    Err(ErrorKind::InvalidAudience) => refusal(format_args!(
                        "is not for the audience `{}`",
                        self.settings.audience
                    )),
                    Err(ErrorKind::MissingRequiredClaim(claim)) => {
                        refusal(format_args!("lacks the claim `{claim}`"))
                    }
                    Err(_) => continue,
                },
            );
        }
        Ok(None)
    }
}

impl IssuerSettings {
    fn caller_for(&self, claims: &Value) -> Result<Caller> {
        let name_in = |claim: &str| {
            let is_name = |it: &&str| {
                (1..=MAX_NAME_BYTES).contains(&it.len()) && !it.contains(char::is_control)
            };
            let name = claim_at(claims, claim).as_str().filter(is_name).map(String::from);
            name.ok_or_else(|| {
                refusal(format_args!(
                    "has no name of up to {MAX_NAME_BYTES} bytes in the claim `{claim}`"
                ))
            })
        };
        let identity = Identity {
            issuer: self.url.clone(),
            subject: name_in("sub")?,
            name: name_in(&self.user_claim)?,
        };
        let user = format!("{}#{}", identity.issuer, identity.name);
        let mut caller = Caller { user, identity: Some(identity), ..Caller::default() };
        for binding in self.bindings.iter().filter(|binding| binding.holds_for(claims)) {
            match binding.grant.clone() {
                Some((project, role)) => {
                    let held = caller.roles.entry(project).or_insert(role);
                    *held = role.max(*held);
                }
                None => caller.admin = true,
            }
        }
        // A public provider vouches for anyone, so a token alone must open nothing.
        if !caller.admin && caller.roles.is_empty() {
            return Err(Kind::Denied.because(format!("no binding gives `{}` a role", caller.user)));
        }
        Ok(caller)
    }
}

impl Binding {
    fn holds_for(&self, claims: &Value) -> bool {
        // Many providers let people enter any address, and say whether they have checked it.
        if self.claim == "email" && claims["email_verified"] == false {
            return false;
        }
        match claim_at(claims, &self.claim) {
            Value::Array(items) => items.iter().any(|item| *item == self.value),
            one => *one == self.value,
        }
    }
}

/// The claim of this name, or else the one at this path, such as `realm_access.roles`.
fn claim_at<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |outer, part| &outer[part]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn caller(claims: Value) -> Result<Caller> {
        let binding = |claim: &str, value: &str, role: Option<Role>| Binding {
            claim: claim.into(),
            value: value.into(),
            grant: role.map(|role| ("p".into(), role)),
        };
        let bindings = vec![
            binding("groups", "leads", Some(Role::Editor)),
            binding("groups", "staff", Some(Role::Viewer)),
            binding("email", "ann@example.org", Some(Role::User)),
            binding("realm.roles", "root", None),
        ];
        let [url, audience, user_claim, client_id, client_secret] =
            ["https://i", "a", "name", "a", ""].map(String::from);
        IssuerSettings {
            url,
            audience,
            user_claim,
            bindings,
            client_id,
            client_secret,
            scopes: Vec::new(),
        }
        .caller_for(&claims)
    }

    #[test]
    fn the_highest_bound_role_holds_and_a_name_gives_none() {
        let lead =
            caller(json!({"sub": "1", "name": "admin", "groups": ["leads", "staff"]})).unwrap();
        assert_eq!(
            (&*lead.user, lead.admin, lead.roles["p"]),
            ("https://i#admin", false, Role::Editor)
        );
        assert!(
            caller(json!({"sub": "1", "name": "x", "realm": {"roles": ["root"]}})).unwrap().admin
        );
        for claims in [
            json!({"sub": "1", "name": "admin", "admin": true, "roles": {"p": "editor"}}),
            json!({"sub": "1", "name": "x", "groups": "leads-of-others"}),
            json!({"sub": "1", "name": "x", "email": "ann@example.org", "email_verified": false}),
        ] {
            assert_eq!(caller(claims).unwrap_err().kind, Kind::Denied);
        }
        let nameless = caller(json!({"sub": "1", "name": "a\nb", "groups": "leads"}));
        assert_eq!(nameless.unwrap_err().kind, Kind::Unauthenticated);
    }
}
