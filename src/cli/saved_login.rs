//! What `muster login` keeps for each server, and renewing it.

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use crate::cluster::names::digest;
use crate::data_dir::write_atomically;
use crate::identity::{OauthClient, claims_unverified};

/// A token is renewed when it has this little time left.
const RENEW_SECONDS_EARLY: i64 = 10;

/// This type has no `Debug`, since it holds tokens.
#[derive(Default, Serialize, Deserialize)]
pub struct Login {
    pub token_endpoint: String,
    pub client_id: String,
    pub client_secret: String,
    pub id_token: String,
    pub refresh_token: Option<String>,
}

fn file_for(server: &str) -> Option<PathBuf> {
    let named = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let folder = named("XDG_CONFIG_HOME").or_else(|| Some(named("HOME")?.join(".config")))?;
    Some(folder.join("muster/logins").join(digest(server)))
}

impl Login {
    /// The saved token for this server, if there is one, renewed if it has expired.
    pub async fn token_for(server: &str) -> Result<Option<String>> {
        let Some(file) = file_for(server).filter(|file| file.exists()) else { return Ok(None) };
        let renew = async {
            // Providers often take a refresh token only once, so commands that run together take turns.
            let folder = std::fs::File::open(file.parent().unwrap_or(&file))?;
            folder.lock()?;
            let mut login: Self = serde_json::from_slice(&std::fs::read(&file)?)
                .map_err(|_| anyhow!("it is damaged"))?;
            let expiry = claims_unverified(&login.id_token)["exp"].as_i64().unwrap_or(0);
            if expiry - RENEW_SECONDS_EARLY < chrono::Utc::now().timestamp() {
                let refresh_token = login.refresh_token.clone().context("it has expired")?;
                login
                    .request_tokens(&[
                        ("grant_type", "refresh_token"),
                        ("refresh_token", &refresh_token),
                    ])
                    .await?;
                login.save(server)?;
            }
            anyhow::Ok(Some(login.id_token))
        };
        let ended = |error| {
            anyhow!(
                "the sign-in to {server} has ended: {error}\nhint: run `muster login` again, or `muster logout`"
            )
        };
        renew.await.map_err(ended)
    }

    /// Asks the provider for tokens, and takes them in.
    pub async fn request_tokens(&mut self, grant: &[(&str, &str)]) -> Result<()> {
        let client = OauthClient {
            token_endpoint: &self.token_endpoint,
            id: &self.client_id,
            secret: &self.client_secret,
        };
        let tokens = client
            .request_tokens(&crate::http_client::client()?, grant)
            .await
            .map_err(|why| anyhow!(why))?;
        self.id_token = tokens.id_token;
        self.refresh_token = tokens.refresh_token.or(self.refresh_token.take());
        Ok(())
    }

    pub fn save(&self, server: &str) -> Result<()> {
        let file = file_for(server).context("neither HOME nor XDG_CONFIG_HOME is set")?;
        let folder = file.parent().unwrap_or(&file);
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .with_context(|| folder.display().to_string())?;
        Ok(write_atomically(&file, &serde_json::to_vec(self)?, 0o600)?)
    }

    /// Says whether there was a sign-in to forget.
    pub fn forget(server: &str) -> Result<bool> {
        let Some(file) = file_for(server).filter(|file| file.exists()) else { return Ok(false) };
        std::fs::remove_file(&file).with_context(|| file.display().to_string()).map(|()| true)
    }
}
