//! Asking an OpenID Connect provider where its keys and endpoints are.

use std::net::IpAddr;
use std::time::Duration;

use reqwest::{RequestBuilder, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::http_client::cause;
use crate::words::{clip, quoted};

const ANSWER_WITHIN: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// A provider of CI identities has only keys, and no endpoints for people.
#[derive(Deserialize)]
pub struct Discovery {
    issuer: String,
    pub jwks_uri: String,
    #[serde(default)]
    pub authorization_endpoint: String,
    #[serde(default)]
    pub token_endpoint: String,
}

/// Whoever can change what a provider's URL answers can sign in as anyone, so it needs TLS.
pub fn check_url(text: &str) -> Result<Url, String> {
    let is_loopback = |host: &str| {
        host == "localhost"
            || host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback())
    };
    let is_safe = |url: &Url| {
        url.scheme() == "https"
            || (url.scheme() == "http" && url.host_str().is_some_and(is_loopback))
    };
    let url = Url::parse(text).ok().filter(|url| is_safe(url) && url.fragment().is_none());
    url.ok_or_else(|| {
        format!("{} must be an https:// URL, or an http:// one on loopback", quoted(text))
    })
}

impl Discovery {
    pub async fn fetch(http: &reqwest::Client, issuer: &str) -> Result<Self, String> {
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let discovery: Self = Self::ask(http.get(check_url(&url)?)).await?;
        if discovery.issuer != issuer {
            return Err(format!(
                "it calls itself {}, which must match exactly",
                quoted(&discovery.issuer)
            ));
        }
        Ok(discovery)
    }

    /// Sends a request to a provider, and reads its answer as JSON.
    pub async fn ask<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, String> {
        let mut response = request.timeout(ANSWER_WITHIN).send().await.map_err(cause)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(cause)? {
            body.extend(chunk);
            if body.len() > MAX_ANSWER_BYTES {
                return Err("its answer is larger than 1 MiB".into());
            }
        }
        if !response.status().is_success() {
            let said = serde_json::from_slice::<serde_json::Value>(&body).unwrap_or_default();
            let why = said["error_description"].as_str().or(said["error"].as_str());
            let why = why.map(|why| format!(": {}", clip(why, 300))).unwrap_or_default();
            return Err(format!("it answered {}{why}", response.status()));
        }
        // The error is not repeated, since it may quote a token.
        serde_json::from_slice(&body)
            .map_err(|_| "its answer is not what OpenID Connect describes".into())
    }
}
