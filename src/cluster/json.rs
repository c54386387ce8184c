//! Decodes JSON into protobuf messages. It accepts either spelling of a field, and reports each
//! mistake with its path.

use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor};
use serde_json::{Map, Value};

use crate::document::snake_case;
use crate::error::{Error, Result, Violations};
use crate::pb::{self, director, muster::SpecExtras};
use crate::words::{quoted, suggest};

/// The gRPC metadata entry that carries [`SpecExtras`].
pub const EXTRAS_KEY: &str = "muster-spec-extras-bin";

/// The metadata entry in which GetCluster gives the cluster's etag, and the one in which a change requires it.
pub const ETAG_KEY: &str = "etag";
pub const IF_MATCH_KEY: &str = "if-match";
/// With this entry `true`, an administrator deletes a cluster although it is protected.
pub const OVERRIDE_PROTECTION_KEY: &str = "muster-override-protection";

pub fn cluster(json: Value) -> Result<(director::Cluster, SpecExtras)> {
    let (message, extras) = message(json, pb::descriptor::<director::Cluster>(), "cluster")?;
    let cluster =
        message.transcode_to().map_err(|why| Error::invalid("cluster", why.to_string()))?;
    Ok((cluster, extras))
}

/// Decodes a message found at `path`. Fields that v1 of the API lacks are returned separately.
pub fn message(
    json: Value,
    descriptor: MessageDescriptor,
    path: &str,
) -> Result<(DynamicMessage, SpecExtras)> {
    let mut reader = Reader::default();
    let json = reader.message(json, &descriptor, path);
    reader.violations.finish()?;
    let message = DynamicMessage::deserialize(descriptor, json)
        .map_err(|why| Error::invalid(shown(path), why.to_string()))?;
    Ok((message, reader.extras))
}

/// Finds a field by its name in snake case or camel case.
pub fn field_named(message: &MessageDescriptor, name: &str) -> Option<FieldDescriptor> {
    message.get_field_by_name(name).or_else(|| message.get_field_by_json_name(name))
}

/// A "; did you mean ...?" suffix for an unknown field, in the spelling that the user chose.
pub fn suggest_field(message: &MessageDescriptor, name: &str) -> String {
    let spell = |field: FieldDescriptor| {
        if name.contains('_') { field.name().to_owned() } else { field.json_name().to_owned() }
    };
    suggest(name, message.fields().map(spell))
}

#[derive(Default)]
struct Reader {
    violations: Violations,
    extras: SpecExtras,
    /// The id of the nodeset being read.
    nodeset: String,
}

impl Reader {
    fn message(&mut self, json: Value, message: &MessageDescriptor, path: &str) -> Value {
        let Value::Object(fields) = json else {
            return self.refuse(shown(path), "an object", &json);
        };
        if message.name() == "SlurmNodeSet" {
            self.nodeset = fields.get("id").and_then(Value::as_str).unwrap_or_default().into();
        }
        let mut clean = Map::new();
        for (key, value) in fields {
            let Some(field) = field_named(message, &key) else {
                self.unknown(message, &key, value, path);
                continue;
            };
            if value.is_null() || is_newer_storage_class(&field, &value) {
                continue;
            }
            let path = child(path, field.name());
            let rivals = field.containing_oneof().into_iter();
            let mut rivals = rivals.flat_map(|oneof| oneof.fields().collect::<Vec<_>>());
            if clean.contains_key(field.name()) {
                self.violations.add(path, "is given twice, in different spellings");
            } else if let Some(rival) = rivals.find(|rival| clean.contains_key(rival.name())) {
                self.violations
                    .add(path, format!("cannot be set together with `{}`", rival.name()));
            } else {
                clean.insert(field.name().into(), self.field(value, &field, &path));
            }
        }
        Value::Object(clean)
    }

    fn unknown(&mut self, message: &MessageDescriptor, key: &str, value: Value, path: &str) {
        match (message.name(), snake_case(key).as_str()) {
            ("ComputeInstanceSlurmNodeSet", "startup_script_timeout") => {
                if let Some(timeout) = self.timeout(&value, path) {
                    self.extras
                        .nodeset_startup_script_timeouts
                        .insert(self.nodeset.clone(), timeout);
                }
            }
            ("SlurmLoginNodes", "startup_script_timeout") => {
                self.extras.login_startup_script_timeout = self.timeout(&value, path);
            }
            ("NewLustreConfig", "per_unit_storage_throughput") | ("Cluster", "uid") => {}
            _ => {
                let why = format!("no such field{}", suggest_field(message, key));
                self.violations.add(child(path, key), why);
            }
        }
    }

    fn timeout(&mut self, json: &Value, path: &str) -> Option<prost_types::Duration> {
        let timeout = json.as_str().and_then(|text| text.parse().ok());
        if timeout.is_none() && !json.is_null() {
            self.refuse(&child(path, "startup_script_timeout"), DURATION, json);
        }
        timeout
    }

    fn field(&mut self, json: Value, field: &FieldDescriptor, path: &str) -> Value {
        match (json, field.kind()) {
            (Value::Object(entries), Kind::Message(entry)) if field.is_map() => {
                let kind = entry.map_entry_value_field().kind();
                let read = |(key, value): (String, Value)| {
                    let value = self.single(value, &kind, &format!("{path}[{key:?}]"));
                    (key, value)
                };
                Value::Object(entries.into_iter().map(read).collect())
            }
            (json, _) if field.is_map() => self.refuse(path, "an object", &json),
            (Value::Array(items), kind) if field.is_list() => {
                let read = |(index, item)| self.single(item, &kind, &format!("{path}[{index}]"));
                items.into_iter().enumerate().map(read).collect()
            }
            // Google's manual gives the one file share without its list.
            (json @ Value::Object(_), _) if field.name() == "file_shares" => {
                self.field(Value::Array(vec![json]), field, path)
            }
            (json, _) if field.is_list() => self.refuse(path, "a list", &json),
            (json, kind) => self.single(json, &kind, path),
        }
    }

    fn single(&mut self, json: Value, kind: &Kind, path: &str) -> Value {
        match (kind, &json) {
            (Kind::Message(message), _) if message.package_name() != "google.protobuf" => {
                self.message(json, message, path)
            }
            (Kind::Message(message), _) => {
                match DynamicMessage::deserialize(message.clone(), &json) {
                    Ok(_) => json,
                    Err(_) if message.name() == "Duration" => self.refuse(path, DURATION, &json),
                    Err(_) => self.refuse(path, &format!("a {}", message.name()), &json),
                }
            }
            // The configuration spells the same words in lowercase.
            (Kind::Enum(values), Value::String(name))
                if values.get_value_by_name(&name.to_uppercase()).is_some() =>
            {
                name.to_uppercase().into()
            }
            (Kind::Enum(values), Value::String(name)) => {
                let nearest = suggest(name, values.values().map(|v| v.name().to_owned()));
                self.violations.add(path, format!("{} is not a value{nearest}", quoted(name)));
                json
            }
            (Kind::String | Kind::Bytes, Value::String(_)) | (Kind::Bool, Value::Bool(_)) => json,
            // Unquoted booleans and integers in YAML are accepted as text, since they print as they
            // were typed. A float such as 1.10 would not.
            (Kind::String, Value::Bool(_)) => Value::String(json.to_string()),
            (Kind::String, Value::Number(number)) if !number.is_f64() => json.to_string().into(),
            (Kind::String | Kind::Bytes, _) => self.refuse(path, "text, in quotes", &json),
            (Kind::Bool, Value::String(text)) if text == "true" || text == "false" => {
                Value::Bool(text == "true")
            }
            (Kind::Bool, _) => self.refuse(path, "true or false", &json),
            (Kind::Double | Kind::Float, _) => json,
            _ => match whole_number(&json) {
                Some(number) => number.into(),
                None => self.refuse(path, "a whole number", &json),
            },
        }
    }

    fn refuse(&mut self, path: &str, wanted: &str, found: &Value) -> Value {
        let found = match found {
            Value::Array(_) => "a list".into(),
            Value::Object(_) => "an object".into(),
            Value::String(text) => quoted(text),
            other => other.to_string(),
        };
        self.violations.add(path, format!("must be {wanted}, not {found}"));
        Value::Null
    }
}

const DURATION: &str = "seconds, such as \"300s\"";

fn whole_number(json: &Value) -> Option<i64> {
    let exact = |number: &f64| number.fract() == 0.0 && number.abs() < 1e15;
    json.as_i64()
        .or_else(|| json.as_str()?.parse().ok())
        .or_else(|| json.as_f64().filter(exact).map(|number| number as i64))
}

/// Terraform sends classes that v1's enum lacks. Storage classes have no effect here.
fn is_newer_storage_class(field: &FieldDescriptor, value: &Value) -> bool {
    field.name() == "terminal_storage_class" && (value == "NEARLINE" || value == "ARCHIVE")
}

fn child(path: &str, name: &str) -> String {
    if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") }
}

fn shown(path: &str) -> &str {
    if path.is_empty() { "body" } else { path }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn both_spellings_give_one_cluster() {
        let camel = json!({"orchestrator": {"slurm": {"nodeSets": [{"staticNodeCount": "2"}]}}});
        let snake = json!({"orchestrator": {"slurm": {"node_sets": [{"static_node_count": 2}]}}});
        assert_eq!(cluster(camel).unwrap(), cluster(snake).unwrap());
    }

    #[test]
    fn fields_ahead_of_v1_are_accepted() {
        let (spec, extras) = cluster(json!({
            "storageResources": {
                "f": {"config": {"newFilestore": {"fileShares": {"capacityGb": 1024}}}},
                "l": {"config": {"newLustre": {"perUnitStorageThroughput": "500"}}},
                "b": {"config": {"newBucket": {"autoclass": {"terminalStorageClass": "NEARLINE"}}}},
            },
            "orchestrator": {"slurm": {
                "nodeSets": [{"computeInstance": {"startupScriptTimeout": "90s"}, "id": "n"}],
                "loginNodes": {"startupScriptTimeout": "1.5s"},
            }},
        }))
        .unwrap();
        assert_eq!(spec.storage_resources.len(), 3);
        assert_eq!(extras.nodeset_startup_script_timeouts["n"].seconds, 90);
        assert_eq!(extras.login_startup_script_timeout.unwrap().nanos, 500_000_000);
    }

    #[test]
    fn every_mistake_is_named_with_its_path() {
        let error = cluster(json!({
            "descripton": "x",
            "labels": {"version": 1.10},
            "computeResources": {"c": {"config": {
                "newSpotInstances": {"terminationAction": "STP"}, "newOnDemandInstances": {},
            }}},
            "orchestrator": {"slurm": {
                "nodeSets": [{"static_node_cuont": 1, "maxDynamicNodeCount": "many"}],
                "node_sets": [],
                "partitions": {"id": "p"},
            }},
        }));
        insta::assert_snapshot!(error.unwrap_err());
    }
}
