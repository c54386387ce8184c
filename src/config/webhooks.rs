//! The configuration's webhooks.

use std::collections::BTreeSet;

use reqwest::Url;

use super::schema::{Config, WebhookSection};
use super::storage::check_absolute;
use crate::cluster::names;
use crate::document;
use crate::error::{Error, IoContext, Result, Violations};
use crate::events::{Webhook, parse_filter};

const MAX_WEBHOOKS: usize = 32;

impl Config {
    pub(super) fn check_webhooks(&self, violations: &mut Violations) {
        if self.webhooks.len() > MAX_WEBHOOKS {
            violations.add("webhooks", format!("has more than {MAX_WEBHOOKS} entries"));
        }
        let mut seen = BTreeSet::new();
        for (index, webhook) in self.webhooks.iter().enumerate() {
            let at = |field: &str| format!("webhooks[{index}].{field}");
            violations
                .check(at("name"), webhook.name.as_deref().map_or(Ok(()), names::check_label));
            violations.check(at("url"), parse_url(&webhook.url));
            violations.check(at("secret_file"), check_absolute(&webhook.secret_file));
            violations.check(at("filter"), parse_filter(&webhook.filter));
            if !seen.insert(webhook.name()) {
                violations.add(
                    at("name"),
                    "must tell this webhook from an earlier one of the same name or URL",
                );
            }
        }
    }

    /// Reads the webhooks' secrets, so this can fail although the configuration is valid.
    pub fn webhooks(&self) -> Result<Vec<Webhook>> {
        let open = |(index, section): (usize, &WebhookSection)| {
            let invalid = |field: &'static str| {
                move |why| Error::invalid(format!("webhooks[{index}].{field}"), why)
            };
            let file = &section.secret_file;
            let secret = std::fs::read(file).doing(format!("read {}", file.display()))?;
            let keys = document::decode(&secret).and_then(|text| Webhook::parse_keys(&text));
            Ok(Webhook {
                name: section.name(),
                url: parse_url(&section.url).map_err(invalid("url"))?,
                filter: parse_filter(&section.filter).map_err(invalid("filter"))?,
                keys: keys.map_err(invalid("secret_file"))?,
                http: crate::http_client::client()?,
            })
        };
        self.webhooks.iter().enumerate().map(open).collect()
    }
}

impl WebhookSection {
    fn name(&self) -> String {
        self.name.clone().unwrap_or_else(|| shown_url(&self.url))
    }
}

/// The error never quotes the URL, since its path or its query may be a secret.
fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or_else(|| "must be an http:// or https:// URL".into())
}

/// The URL's origin, and a digest in place of the rest.
pub(super) fn shown_url(text: &str) -> String {
    let origin = parse_url(text).map(|url| url.origin().ascii_serialization()).unwrap_or_default();
    format!("{origin}#{:.6}", names::digest(text))
}
