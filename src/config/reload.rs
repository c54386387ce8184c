//! What a running server can take from an edited configuration, and how that differs from its own.

use serde_json::{Map, Value};

use super::schema::Config;
use super::webhooks::shown_url;
use crate::cluster::change::{Difference, json_differences};
use crate::document::snake_case;
use crate::error::{Kind, Result};

/// The keys that are read only when the server starts.
const FIXED_KEYS: [&str; 6] =
    ["kubernetes", "node_addresses", "provider", "publish_address", "rehearsal", "replica_timeout"];
/// Pods' requests follow from these keys of `placement`.
const FIXED_ON_KUBERNETES: [&str; 3] = ["overcommit", "system_reserve", "systemReserve"];

impl Config {
    pub fn document(&self) -> Value {
        self.document.clone().into()
    }

    /// Returns `edited` with the values that cannot change while the server runs put back, and the keys of those.
    pub fn take_from(&self, edited: &Self) -> Result<(Self, Vec<String>)> {
        // An export that has failed leaves such a file, which would take away every quota and webhook.
        if edited.document.is_empty() && !self.document.is_empty() {
            let why = "the configuration file is empty\nhint: to return to the defaults, keep one key, such as `provider`";
            return Err(Kind::Precondition.because(why));
        }
        let (mut document, mut waiting) = (edited.document.clone(), Vec::new());
        let mut fixed = Vec::from(FIXED_KEYS);
        // A server on real hardware cannot turn into one with hosts on paper, nor the reverse.
        if self.rehearsed_hosts.is_empty() != edited.rehearsed_hosts.is_empty() {
            fixed.push("rehearsed_hosts");
        }
        waiting.extend(put_back(&fixed, &self.document, &mut document).map(String::from));
        if self.is_on_kubernetes() {
            let section = |document: &Map<_, _>| {
                document.get("placement").and_then(Value::as_object).cloned().unwrap_or_default()
            };
            let (running, mut placement) = (section(&self.document), section(&document));
            let keys = Vec::from_iter(put_back(&FIXED_ON_KUBERNETES, &running, &mut placement));
            if !keys.is_empty() {
                document.insert("placement".into(), placement.into());
            }
            waiting.extend(keys.into_iter().map(|key| format!("placement.{}", snake_case(key))));
        }
        let taken = Self::from_document(document.into()).map_err(|error| {
            error.within(format!(
                "until a restart changes {}, the rest is not valid",
                waiting.join(" and ")
            ))
        })?;
        Ok((taken, waiting))
    }

    /// Webhooks' URLs are shortened, since they may hold secrets.
    pub fn differences_to(&self, other: &Self) -> Vec<Difference> {
        let shown = |config: &Self| {
            let mut document = config.document();
            for webhook in
                document.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten()
            {
                if let Some(url) = webhook.get_mut("url") {
                    *url = shown_url(url.as_str().unwrap_or_default()).into();
                }
            }
            document
        };
        json_differences(&shown(self), &shown(other))
            .into_iter()
            .map(Difference::without_secrets)
            .collect()
    }
}

/// Gives `edited` the `running` values of these keys, and returns the keys that differed.
fn put_back<'a>(
    keys: &[&'a str],
    running: &Map<String, Value>,
    edited: &mut Map<String, Value>,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let differing =
        Vec::from_iter(keys.iter().copied().filter(|key| running.get(*key) != edited.get(*key)));
    for key in &differing {
        edited.remove(*key);
        edited.extend(running.get(*key).map(|value| (key.to_string(), value.clone())));
    }
    differing.into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_need_a_restart_keep_their_values_and_urls_stay_secret() {
        let running = Config::parse(b"replica_timeout: 5s").unwrap();
        let edited = "rehearsal: true\ntrashRetention: 1d\nwebhooks: [{url: 'https://h/T0KEN', secret_file: /k}]";
        let (taken, waiting) =
            running.take_from(&Config::parse(edited.as_bytes()).unwrap()).unwrap();
        assert_eq!(waiting, ["rehearsal", "replica_timeout"]);
        assert_eq!((taken.rehearsal, taken.replica_timeout().as_secs()), (false, 5));
        let differences = running.differences_to(&taken);
        assert_eq!(
            Vec::from_iter(differences.iter().map(|it| &*it.field)),
            ["trash_retention", "webhooks"]
        );
        assert!(!format!("{differences:?}").contains("T0KEN"));
        let with_password = |password: &str| {
            let profile =
                format!("{{slurm: {{JobCompPass: {password}}}, files: {{a.conf: {password}}}}}");
            Config::parse(format!("profiles: {{lab: {profile}}}").as_bytes()).unwrap()
        };
        for before in [&running, &with_password("S3CRET1")] {
            let shown = format!("{:?}", before.differences_to(&with_password("S3CRET2")));
            assert!(
                shown.contains("JobCompPass")
                    && shown.contains("a.conf")
                    && !shown.contains("S3CRET"),
                "{shown}"
            );
        }
        assert!(running.take_from(&Config::parse(b"").unwrap()).is_err());
    }
}
