//! The generated messages and services, and conversions of their well-known types.

use std::sync::LazyLock;
use std::time::SystemTime;

use chrono::{DateTime, Utc};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};
use serde_json::Value;

#[allow(dead_code, clippy::all, reason = "generated")]
mod packages {
    include!(concat!(env!("OUT_DIR"), "/packages.rs"));
}

pub use packages::google::api;
pub use packages::google::cloud::hypercomputecluster::v1 as director;
pub use packages::google::cloud::location;
pub use packages::google::longrunning;
pub use packages::muster::agent::v1 as agent;
pub use packages::muster::v1 as muster;

/// The public API's descriptors, with their annotations.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/api.bin"));

/// The same with the protos' comments, for reflection.
pub const COMMENTED_DESCRIPTORS: &[u8] =
    include_bytes!(concat!(env!("OUT_DIR"), "/api-with-comments.bin"));

pub static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(DESCRIPTORS).expect("the build wrote valid descriptors")
});

impl std::fmt::Display for muster::Drift {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.field == "exists" {
            let verb = if self.found == "yes" { "added" } else { "deleted" };
            return write!(f, "{} has been {verb}", self.subject);
        }
        let [expected, found] =
            [&self.expected, &self.found].map(|value| crate::words::quoted(value));
        write!(f, "{}: {} is {found}, and not {expected}", self.subject, self.field)
    }
}

pub fn descriptor<M: prost::Name>() -> MessageDescriptor {
    POOL.get_message_by_name(&M::full_name()).expect("a public message is in the pool")
}

pub fn reflect<M: prost::Name>(message: &M) -> DynamicMessage {
    let mut dynamic = DynamicMessage::new(descriptor::<M>());
    dynamic.transcode_from(message).expect("a message matches its own descriptor");
    dynamic
}

pub fn to_json(message: &DynamicMessage, options: &SerializeOptions) -> serde_json::Result<Value> {
    // prost-reflect adds a `value` field to a packed `Empty`, which Google's REST clients reject.
    fn normalize(json: &mut Value) {
        match json {
            Value::Array(items) => items.iter_mut().for_each(normalize),
            Value::Object(fields) => {
                if fields.get("@type").is_some_and(|url| *url == any(&()).type_url) {
                    fields.remove("value");
                }
                fields.values_mut().for_each(normalize);
                // Maps come from a hash table, so sort the keys to make the output repeatable.
                fields.sort_keys();
            }
            _ => {}
        }
    }
    let mut json = message.serialize_with_options(serde_json::value::Serializer, options)?;
    normalize(&mut json);
    Ok(json)
}

pub fn any<M: prost::Name>(message: &M) -> prost_types::Any {
    prost_types::Any {
        type_url: format!("type.googleapis.com/{}", M::full_name()),
        value: message.encode_to_vec(),
    }
}

pub fn timestamp(time: DateTime<Utc>) -> prost_types::Timestamp {
    SystemTime::from(time).into()
}

pub fn time(timestamp: prost_types::Timestamp) -> Option<DateTime<Utc>> {
    SystemTime::try_from(timestamp).ok().map(DateTime::from)
}

#[cfg(test)]
mod tests {
    use prost_reflect::{FieldDescriptor, Kind};

    use super::*;

    fn field(field: FieldDescriptor) -> String {
        let kind = match field.kind() {
            Kind::Message(message) => message.name().into(),
            Kind::Enum(choice) => choice.name().into(),
            scalar => format!("{scalar:?}"),
        };
        let shape = if field.is_list() { "[]" } else { "" };
        format!("{} {}: {kind}{shape}", field.number(), field.name())
    }

    /// Clients depend on every method, field and enum value, so the snapshot may only gain entries.
    #[test]
    fn our_api_only_grows() {
        let http = POOL.get_extension_by_name("google.api.http").unwrap();
        let mut lines = Vec::new();
        for method in POOL.services().flat_map(|service| Vec::from_iter(service.methods())) {
            let route =
                serde_json::to_string(&method.options().get_extension(&http).as_message()).unwrap();
            let (input, output) = (method.input(), method.output());
            lines.push(format!(
                "{} ({}) {} {route}",
                method.full_name(),
                input.name(),
                output.name()
            ));
        }
        for message in POOL.all_messages() {
            let fields = Vec::from_iter(message.fields().map(field));
            lines.push(format!("{} {{{}}}", message.full_name(), fields.join(", ")));
        }
        for choice in POOL.all_enums() {
            let values =
                Vec::from_iter(choice.values().map(|it| format!("{} {}", it.number(), it.name())));
            lines.push(format!("{} {{{}}}", choice.full_name(), values.join(", ")));
        }
        let mut ours = Vec::from_iter(lines.iter().filter_map(|it| it.strip_prefix("muster.v1.")));
        ours.sort();
        insta::assert_snapshot!(Vec::from_iter(ours.into_iter().map(str::trim_end)).join("\n"));
    }
}
