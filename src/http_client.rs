//! HTTP clients, for downloads, webhooks and identity providers.

use crate::error::{Kind, Result};

/// Follows no redirect, which could lead a signed event or a code elsewhere.
pub fn client() -> Result<reqwest::Client> {
    build(|| reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()))
}

pub fn build(builder: impl Fn() -> reqwest::ClientBuilder) -> Result<reqwest::Client> {
    let builder = || builder().user_agent(concat!("muster/", env!("CARGO_PKG_VERSION")));
    // A machine without certificate authorities can still use plain HTTP.
    let client = builder().build().or_else(|_| builder().tls_certs_only([]).build());
    client.map_err(|error| Kind::Internal.because(format!("cannot make an HTTP client: {error}")))
}

/// Says why a request failed, without its URL, which may hold a secret.
pub fn cause(error: reqwest::Error) -> String {
    anyhow::Error::from(error.without_url()).root_cause().to_string()
}
