//! `muster login` and `muster logout`: OpenID Connect's code flow for a native program (RFC 8252).

use std::collections::HashMap;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::client::{Client, Connection, named_server};
use super::global::Global;
use super::output::{enum_label, note};
use super::saved_login::Login;
use crate::identity::{Discovery, check_url, claims_unverified};
use crate::keys::random_hex;
use crate::pb::muster::{IdentityProvider, ListIdentityProvidersRequest, Role, Server};
use crate::words::{quoted, some_of};

const SIGN_IN_WITHIN: Duration = Duration::from_secs(600);

type Query = HashMap<String, String>;

#[derive(clap::Args)]
pub struct Options {
    /// The provider's URL [default: the server's only provider]
    #[arg(long, value_name = "URL")]
    issuer: Option<String>,
    /// The port of 127.0.0.1 to which the browser returns [default: any free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Only print the link
    #[arg(long)]
    no_browser: bool,
}

impl Options {
    pub async fn run(self, global: &Global) -> Result<()> {
        let anonymous = Client::connect_by(global, &Connection::with_token("none")).await?;
        let providers = match anonymous
            .admin()
            .list_identity_providers(ListIdentityProvidersRequest {})
            .await
        {
            Err(status) if status.code() == tonic::Code::Unauthenticated => Vec::new(),
            listed => listed?.into_inner().identity_providers,
        };
        let (provider, discovery) = self.choose(providers).await?;
        let login = self.sign_in(&provider, discovery).await?;
        let server = Client::connect_by(global, &Connection::with_token(&login.id_token))
            .await?
            .server()
            .await?;
        login.save(&anonymous.url)?;
        note(format!("Signed in as {}.", describe(&server)));
        if std::env::var_os("MUSTER_TOKEN").is_some_and(|token| !token.is_empty()) {
            note("warning: commands use MUSTER_TOKEN instead, for as long as it is set");
        }
        global.output.print(&server, |_| Ok(String::new()))
    }

    /// Providers of CI identities have nowhere for people to sign in, and are passed over.
    async fn choose(
        &self,
        mut providers: Vec<IdentityProvider>,
    ) -> Result<(IdentityProvider, Discovery)> {
        ensure!(
            !providers.is_empty(),
            "the server's configuration has no `oidc`, so ask its administrator for a token"
        );
        let all = some_of(providers.iter().map(|it| &it.issuer));
        providers.retain(|it| {
            self.issuer.as_ref().is_none_or(|issuer| {
                issuer.trim_end_matches('/') == it.issuer.trim_end_matches('/')
            })
        });
        let (http, mut usable, mut failure) = (crate::http_client::client()?, Vec::new(), None);
        for provider in providers {
            match Discovery::fetch(&http, &provider.issuer).await {
                Ok(discovery) if discovery.authorization_endpoint.is_empty() => {}
                Ok(discovery) => usable.push((provider, discovery)),
                Err(why) => failure = Some(anyhow!("cannot ask {}: {why}", provider.issuer)),
            }
        }
        match (usable.len(), failure) {
            (1, _) => Ok(usable.remove(0)),
            (0, Some(failure)) => Err(failure),
            _ => bail!("give --issuer, with one at which people sign in; the server accepts {all}"),
        }
    }

    async fn sign_in(&self, provider: &IdentityProvider, discovery: Discovery) -> Result<Login> {
        let listener = TcpListener::bind(("127.0.0.1", self.port))
            .await
            .context("cannot listen for the browser")?;
        let redirect = format!("http://{}/callback", listener.local_addr()?);
        let [state, nonce, verifier] = [(); 3].map(|()| random_hex());
        let mut link = check_url(&discovery.authorization_endpoint).map_err(|why| anyhow!(why))?;
        link.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &provider.client_id),
            ("redirect_uri", &redirect),
            ("scope", &provider.scopes.join(" ")),
            ("state", &state),
            ("nonce", &nonce),
            ("code_challenge", &URL_SAFE_NO_PAD.encode(Sha256::digest(&verifier))),
            ("code_challenge_method", "S256"),
        ]);
        note(format!("Sign in at this link:\n{link}"));
        if !self.no_browser {
            // The link is printed, so a machine without a browser needs no error.
            let browser = std::env::var_os("BROWSER").unwrap_or("xdg-open".into());
            let _ = Command::new(browser)
                .arg(link.as_str())
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .spawn();
        }
        let answer = tokio::time::timeout(SIGN_IN_WITHIN, await_browser(listener, state)).await;
        let answer = answer.ok().flatten().context("nobody signed in within ten minutes")?;
        let Some(code) = answer.get("code") else {
            let why = answer.get("error_description").or(answer.get("error"));
            bail!("the provider refused: {}", quoted(why.map_or("", String::as_str)));
        };
        let mut login = Login {
            token_endpoint: discovery.token_endpoint,
            client_id: provider.client_id.clone(),
            client_secret: provider.client_secret.clone(),
            ..Login::default()
        };
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &redirect),
            ("code_verifier", &verifier),
        ];
        login.request_tokens(&grant).await?;
        ensure!(
            claims_unverified(&login.id_token)["nonce"] == *nonce,
            "the provider's token is for another sign-in"
        );
        Ok(login)
    }
}

/// Returns the query with which the provider sends the browser back. Any other request is ignored.
async fn await_browser(listener: TcpListener, state: String) -> Option<Query> {
    let ((sender, mut answers), done) = (mpsc::channel(1), CancellationToken::new());
    let callback = move |uri: http::Uri| async move {
        let query: Query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
            .into_owned()
            .collect();
        match query.get("state") == Some(&state) && sender.try_send(query).is_ok() {
            true => "You can close this page, and go back to your terminal.\n",
            false => "This is not the sign-in that `muster login` is waiting for.\n",
        }
    };
    let server = axum::serve(listener, axum::Router::new().fallback(callback));
    let serving =
        tokio::spawn(server.with_graceful_shutdown(done.clone().cancelled_owned()).into_future());
    let answer = answers.recv().await;
    done.cancel();
    // The browser gets its page, unless it keeps a spare connection open.
    let _ = tokio::time::timeout(Duration::from_secs(1), serving).await;
    answer
}

fn describe(server: &Server) -> String {
    let role = |(project, role): (&String, &i32)| {
        format!(
            "{} in {project}",
            enum_label(Role::try_from(*role).unwrap_or_default().as_str_name())
        )
    };
    let roles = if server.caller_is_admin {
        "administrator".into()
    } else {
        some_of(server.caller_roles.iter().map(role))
    };
    format!("{} ({roles})", server.caller)
}

pub fn logout(global: &Global) -> Result<()> {
    let server = named_server().or(global.data_dir().ok().and_then(|folder| folder.server_url()));
    let server = server.context("no server is named; set MUSTER_SERVER")?;
    note(if Login::forget(&server)? { "Signed out." } else { "You were not signed in." });
    Ok(())
}
