//! One event as an HTTP request: a CloudEvent in JSON, signed as Standard Webhooks describes.

use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::Url;
use serde_json::{Value, json};

use crate::filter::Filter;
use crate::pb::{self, muster::Event};

const ANSWER_WITHIN: Duration = Duration::from_secs(15);
const SECRET_BYTES: std::ops::RangeInclusive<usize> = 16..=256;

/// Something that takes events.
pub trait Receiver {
    /// Names the receiver's cursor, and appears in logs and metrics.
    fn name(&self) -> &str;
    fn wants(&self, event: &Event) -> bool;
    fn send(&self, event: &Event) -> impl Future<Output = Result<(), String>> + Send;
}

/// This type has no `Debug`, since a URL may hold a secret too.
pub struct Webhook {
    pub name: String,
    pub url: Url,
    pub filter: Filter<Event>,
    pub keys: Vec<hmac::Key>,
    pub http: reqwest::Client,
}

impl Webhook {
    /// Reads a secret from each line. There are two while a receiver moves from one to the other.
    pub fn parse_keys(text: &str) -> Result<Vec<hmac::Key>, String> {
        let key = |line: &str| {
            let secret = STANDARD.decode(line.strip_prefix("whsec_").unwrap_or(line)).ok();
            Some(hmac::Key::new(
                hmac::HMAC_SHA256,
                &secret.filter(|it| SECRET_BYTES.contains(&it.len()))?,
            ))
        };
        let keys: Option<Vec<_>> = text.split_whitespace().map(key).collect();
        keys.filter(|keys| (1..=2).contains(&keys.len())).ok_or_else(|| {
            "must hold one or two secrets of 16 to 256 bytes in base64, each on a line; \
             `echo whsec_$(openssl rand -base64 32)` makes one"
                .into()
        })
    }
}

fn cloud_event(event: &Event) -> Value {
    let data = pb::to_json(&pb::reflect(event), &Default::default()).unwrap_or_default();
    let source = match (&*event.cluster, &*event.project) {
        ("", "") => "/".into(),
        ("", project) => format!("/projects/{project}"),
        (cluster, _) => format!("/{cluster}"),
    };
    let mut envelope = json!({
        "specversion": "1.0",
        "id": event.id,
        "source": source,
        "type": format!("muster.v1.{}", event.kind),
        "time": data["createTime"],
        "datacontenttype": "application/json",
        "data": data,
    });
    // CloudEvents allows neither an empty subject nor control characters in one.
    if !event.subject.is_empty() {
        envelope["subject"] = event.subject.replace(char::is_control, " ").into();
    }
    envelope
}

impl Receiver for Webhook {
    fn name(&self) -> &str {
        &self.name
    }

    fn wants(&self, event: &Event) -> bool {
        self.filter.matches(event)
    }

    async fn send(&self, event: &Event) -> Result<(), String> {
        let (body, now) = (cloud_event(event).to_string(), chrono::Utc::now().timestamp());
        let signed = format!("{}.{now}.{body}", event.id);
        let signature = |key| format!("v1,{}", STANDARD.encode(hmac::sign(key, signed.as_bytes())));
        let request = (self.http.post(self.url.clone()).timeout(ANSWER_WITHIN))
            .header("content-type", "application/cloudevents+json; charset=utf-8")
            .header("webhook-id", &event.id)
            .header("webhook-timestamp", now)
            .header("webhook-signature", Vec::from_iter(self.keys.iter().map(signature)).join(" "));
        match request.body(body).send().await {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(format!("it answered {}", response.status())),
            Err(error) => Err(crate::http_client::cause(error)),
        }
    }
}
