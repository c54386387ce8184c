//! The configuration's OpenID Connect providers.

use std::collections::BTreeSet;

use super::schema::{BindingSection, BoundRole, Config, OidcSection};
use crate::cluster::names;
use crate::error::Violations;
use crate::identity::{Binding, IssuerSettings, Role, check_url};

const MAX_ISSUERS: usize = 16;
const MAX_BINDINGS: usize = 1000;
const DEFAULT_SCOPES: [&str; 3] = ["openid", "profile", "email"];

impl Config {
    pub(super) fn check_oidc(&self, violations: &mut Violations) {
        if self.oidc.len() > MAX_ISSUERS {
            violations.add("oidc", format!("has more than {MAX_ISSUERS} entries"));
        }
        let required =
            |text: &str| if text.trim().is_empty() { Err("is required".into()) } else { Ok(()) };
        let mut seen = BTreeSet::new();
        for (index, section) in self.oidc.iter().enumerate() {
            let at = |field: &str| format!("oidc[{index}].{field}");
            violations.check(at("issuer"), check_url(&section.issuer));
            if !seen.insert(&section.issuer) {
                violations.add(at("issuer"), "is listed twice");
            }
            violations.check(at("audience"), required(&section.audience));
            if section.bindings.len() > MAX_BINDINGS {
                violations.add(at("bindings"), format!("has more than {MAX_BINDINGS} entries"));
            }
            for (index, binding) in section.bindings.iter().enumerate() {
                let at = |field: &str| at(&format!("bindings[{index}].{field}"));
                violations.check(at("claim"), required(&binding.claim));
                violations.check(at("value"), required(&binding.value));
                let project = match (&binding.project, binding.role) {
                    (None, BoundRole::Admin) => Ok(()),
                    (Some(_), BoundRole::Admin) => {
                        Err("cannot go with `admin`, which holds in every project".into())
                    }
                    (project, _) => names::check_project(project.as_deref().unwrap_or_default()),
                };
                violations.check(at("project"), project);
            }
        }
    }

    pub fn issuers(&self) -> Vec<IssuerSettings> {
        let resolve = |section: OidcSection| IssuerSettings {
            url: section.issuer,
            client_id: section.client_id.unwrap_or(section.audience.clone()),
            client_secret: section.client_secret.unwrap_or_default(),
            audience: section.audience,
            user_claim: section.user_claim.unwrap_or("sub".into()),
            bindings: section.bindings.into_iter().map(BindingSection::resolve).collect(),
            scopes: section.scopes.unwrap_or(DEFAULT_SCOPES.map(String::from).into()),
        };
        self.oidc.iter().cloned().map(resolve).collect()
    }
}

impl BindingSection {
    fn resolve(self) -> Binding {
        let role = match self.role {
            BoundRole::Viewer => Some(Role::Viewer),
            BoundRole::User => Some(Role::User),
            BoundRole::Editor => Some(Role::Editor),
            BoundRole::Admin => None,
        };
        let grant = role.map(|role| (self.project.unwrap_or_default(), role));
        Binding { claim: self.claim, value: self.value, grant }
    }
}
