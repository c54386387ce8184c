//! Who is calling: callers and their roles, and the OpenID Connect providers that vouch for them.

mod caller;
mod discovery;
mod grant;
mod issuer;

pub use caller::{Caller, Identity, Role};
pub use discovery::{Discovery, check_url};
pub use grant::OauthClient;
pub use issuer::{Binding, Issuer, IssuerSettings, claims_unverified};
