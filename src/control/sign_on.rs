//! The calls to a provider of single sign-on that the server makes for a web page.

use super::Control;
use crate::error::{Kind, Result};
use crate::identity::{Discovery, IssuerSettings, OauthClient, check_url};
use crate::words::quoted;

impl Control {
    /// Only a provider in the configuration is ever asked.
    async fn discover(&self, url: &str) -> Result<(IssuerSettings, Discovery, reqwest::Client)> {
        let issuer = self.configuration().config.issuers().into_iter().find(|it| it.url == url);
        let unknown = || {
            Kind::NotFound.because(format!("{} is not in the configuration's `oidc`", quoted(url)))
        };
        let (issuer, http) = (issuer.ok_or_else(unknown)?, crate::http_client::client()?);
        match Discovery::fetch(&http, url).await {
            Ok(discovery) => Ok((issuer, discovery, http)),
            Err(why) => Err(Kind::Unavailable.because(format!("cannot ask {url}: {why}"))),
        }
    }

    pub async fn authorization_endpoint(&self, issuer: &str) -> Result<String> {
        let endpoint = self.discover(issuer).await?.1.authorization_endpoint;
        match check_url(&endpoint) {
            Ok(_) => Ok(endpoint),
            Err(_) => {
                Err(Kind::Precondition
                    .because(format!("{issuer} has no page at which people sign in")))
            }
        }
    }

    /// Returns the ID token. It is checked like any other when it is used.
    pub async fn redeem_code(&self, issuer: &str, grant: &[(&str, &str)]) -> Result<String> {
        let (issuer, discovery, http) = self.discover(issuer).await?;
        let client = OauthClient {
            token_endpoint: &discovery.token_endpoint,
            id: &issuer.client_id,
            secret: &issuer.client_secret,
        };
        let grant = [&[("grant_type", "authorization_code")], grant].concat();
        let granted = client.request_tokens(&http, &grant).await;
        granted.map(|it| it.id_token).map_err(|why| Kind::Unauthenticated.because(why))
    }
}
