//! Who is calling, and what they may do.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::{Kind, Result};

/// Each role includes the ones before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Viewer,
    User,
    Editor,
}

/// The claims of Muster's own tokens, and what a provider's claims are turned into.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    /// A Unix user's name. For single sign-on it is `ISSUER#NAME`, which no Unix user can have,
    /// until `Control::with_account` has found the identity's own account.
    #[serde(rename = "sub")]
    pub user: String,
    pub admin: bool,
    /// By project.
    pub roles: BTreeMap<String, Role>,
    #[serde(skip)]
    pub identity: Option<Identity>,
    /// Whether the token is from `scontrol token`, which does not know the caller's real role.
    #[serde(skip)]
    pub has_cluster_token: bool,
}

/// Someone, or some pipeline, that an OpenID Connect provider vouches for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    pub issuer: String,
    /// The claim `sub`, which the provider never gives to anyone else.
    pub subject: String,
    /// The claim that the configuration's `user_claim` names, which people can often choose.
    pub name: String,
}

impl Identity {
    /// What a user's record holds to say that this identity works as that user.
    pub fn id(&self) -> String {
        format!("{}#{}", self.issuer, self.subject)
    }
}

impl Caller {
    pub fn administrator(user: &str) -> Self {
        Self { user: user.into(), admin: true, ..Self::default() }
    }

    /// How events, operations and revisions name the caller.
    pub fn actor(&self) -> String {
        match &self.identity {
            Some(it) if it.name == it.subject => format!("identities/{}", it.id()),
            Some(it) => format!("identities/{} ({})", it.id(), it.name),
            None => format!("users/{}", self.user),
        }
    }

    pub fn has(&self, role: Role, project: &str) -> bool {
        self.admin || self.roles.get(project).is_some_and(|held| *held >= role)
    }

    pub fn require(&self, role: Role, project: &str) -> Result<()> {
        if self.has(role, project) {
            return Ok(());
        }
        let role = format!("{role:?}").to_lowercase();
        Err(Kind::Denied
            .because(format!("`{}` needs the role {role} in project `{project}`", self.user)))
    }

    pub fn require_admin(&self, to_do: &str) -> Result<()> {
        if self.admin {
            return Ok(());
        }
        Err(Kind::Denied.because(format!("only an administrator may {to_do}")))
    }
}
