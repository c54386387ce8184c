//! The tokens that `scontrol token` prints on a cluster. They hold for that cluster's Slurm REST API alone.

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::Deserialize;

use super::{Caller, Control, Role};
use crate::cluster::ClusterName;
use crate::error::{Kind, Result};
use crate::identity::claims_unverified;
use crate::reconcile::Secrets;
use crate::store::users;
use crate::words::quoted;

#[derive(Deserialize)]
struct Claims {
    /// Slurm's user name.
    sun: String,
    iat: i64,
}

impl Control {
    /// Checks a token of any kind that was sent to the cluster's Slurm REST API.
    pub async fn verify_for_slurm(&self, token: &str, cluster: &ClusterName) -> Result<Caller> {
        // `scontrol token` prints the token after the name of its variable.
        let token = token.trim_start_matches("SLURM_JWT=");
        match self.tokens.verify(token) {
            Err(_) if claims_unverified(token)["sun"].is_string() => {
                self.verify_cluster_token(token, cluster).await
            }
            verified => verified,
        }
    }

    async fn verify_cluster_token(&self, token: &str, name: &ClusterName) -> Result<Caller> {
        let refusal = |why: &str| Kind::Unauthenticated.because(why);
        // A stranger must not learn which clusters exist.
        let foreign = || refusal("the token was not issued by this cluster");
        let cluster = self
            .store
            .cluster_named(name)
            .await
            .map_err(|error| if error.is_transient() { error } else { foreign() })?;
        let key = DecodingKey::from_secret(Secrets::of(&cluster)?.token_key().as_bytes())
            .map_err(|_| foreign())?;
        let mut rules = Validation::new(Algorithm::HS256);
        rules.leeway = 0;
        let Claims { sun, iat } = match jsonwebtoken::decode(token, &key, &rules) {
            Ok(decoded) => decoded.claims,
            Err(error) if matches!(error.kind(), ErrorKind::ExpiredSignature) => {
                return Err(refusal("the token has expired"));
            }
            Err(_) => return Err(foreign()),
        };
        let is_member = users::get(self.store.read(), &sun)
            .await?
            .is_some_and(|it| it.belongs_to(&name.project));
        if !is_member || self.tokens.was_deleted(&sun, iat.saturating_mul(1_000_000)) {
            return Err(refusal(&format!(
                "the token is for {}, who is no user of the project",
                quoted(&sun)
            )));
        }
        Ok(Caller {
            user: sun,
            roles: [(name.project.clone(), Role::User)].into(),
            has_cluster_token: true,
            ..Caller::default()
        })
    }
}
