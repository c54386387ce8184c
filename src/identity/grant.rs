//! Asking a provider for tokens, as a public client.

use serde::Deserialize;

use super::discovery::{Discovery, check_url};

pub struct OauthClient<'a> {
    pub token_endpoint: &'a str,
    pub id: &'a str,
    pub secret: &'a str,
}

#[derive(Deserialize)]
pub struct Granted {
    #[serde(default)]
    pub id_token: String,
    pub refresh_token: Option<String>,
}

impl OauthClient<'_> {
    pub async fn request_tokens(
        &self,
        http: &reqwest::Client,
        grant: &[(&str, &str)],
    ) -> Result<Granted, String> {
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(grant)
            .append_pair("client_id", self.id)
            .finish();
        let request = http
            .post(check_url(self.token_endpoint)?)
            .header("content-type", "application/x-www-form-urlencoded");
        let request = match self.secret {
            "" => request,
            secret => request.basic_auth(self.id, Some(secret)),
        };
        match Discovery::ask::<Granted>(request.body(form)).await {
            Ok(granted) if granted.id_token.is_empty() => {
                Err("the provider gave no ID token".into())
            }
            answer => answer.map_err(|why| format!("the provider gave no token: {why}")),
        }
    }
}
