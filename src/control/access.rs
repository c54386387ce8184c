//! Who is calling, and what they may do.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::{Kind, Result};

/// Each includes the ones before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Viewer,
    User,
    Editor,
}

/// The part of a token that says this.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    #[serde(rename = "sub")]
    pub user: String,
    pub admin: bool,
    /// By project.
    pub roles: BTreeMap<String, Role>,
}

impl Caller {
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
