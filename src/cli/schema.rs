//! `muster schema`. The tests here generate the files in `schemas/`, and fail if those are stale.

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum File {
    Spec,
    Config,
}

impl File {
    pub fn schema(self) -> &'static str {
        match self {
            Self::Spec => include_str!("../../schemas/spec.json"),
            Self::Config => include_str!("../../schemas/config.json"),
        }
    }
}

#[cfg(test)]
mod tests {
    use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
    use serde_json::{Map, Value, json};

    use crate::cluster::{SlurmRelease, label};
    use crate::generated;

    fn assert_is_current(name: &str, schema: Value) {
        generated::assert_is_current(&format!("schemas/{name}.json"), &format!("{schema:#}\n"));
    }

    /// Adds the message to `definitions`, with both spellings of its fields, and refers to it.
    fn message(descriptor: &MessageDescriptor, definitions: &mut Map<String, Value>) -> Value {
        let name = descriptor.name();
        if !definitions.contains_key(name) {
            definitions.insert(name.into(), Value::Null);
            let mut properties = Map::new();
            for field in descriptor.fields() {
                let schema = field_schema(&field, definitions);
                properties.insert(field.json_name().into(), schema.clone());
                properties.entry(field.name()).or_insert(without_suggestion(schema));
            }
            let beyond_v1: &[&str] = match name {
                "ComputeInstanceSlurmNodeSet" | "SlurmLoginNodes" => {
                    &["startupScriptTimeout", "startup_script_timeout"]
                }
                "NewLustreConfig" => &["perUnitStorageThroughput", "per_unit_storage_throughput"],
                _ => &[],
            };
            properties.extend(
                beyond_v1
                    .iter()
                    .map(|key| (key.to_string(), json!({"type": ["string", "integer"]}))),
            );
            definitions[name] = json!({"type": ["object", "null"], "properties": properties, "additionalProperties": false});
        }
        json!({"$ref": format!("#/definitions/{name}")})
    }

    fn field_schema(field: &FieldDescriptor, definitions: &mut Map<String, Value>) -> Value {
        let one = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                let value = field_schema(&entry.map_entry_value_field(), definitions);
                return json!({"type": ["object", "null"], "additionalProperties": value});
            }
            Kind::Message(known) if known.package_name() == "google.protobuf" => {
                json!({"type": "string"})
            }
            Kind::Message(other) => message(&other, definitions),
            Kind::Enum(values) if field.name() != "terminal_storage_class" => {
                let names = Vec::from_iter(values.values().map(|it| it.name().to_owned()));
                let lowercase = Vec::from_iter(names.iter().map(|it| it.to_lowercase()));
                json!({"anyOf": [{"enum": names}, {"enum": lowercase, "doNotSuggest": true}, {"type": "integer"}]})
            }
            Kind::String | Kind::Enum(_) => {
                json!({"type": ["string", "integer", "boolean", "null"]})
            }
            Kind::Bool => json!({"enum": [true, false, "true", "false", null]}),
            _ => json!({"type": ["integer", "string", "null"], "pattern": "^-?[0-9]+$"}),
        };
        match field.name() {
            "file_shares" => json!({"anyOf": [{"type": "array", "items": one}, one]}),
            _ if field.is_list() => json!({"type": ["array", "null"], "items": one}),
            _ => one,
        }
    }

    /// Editors then offer one spelling, and accept both.
    fn without_suggestion(schema: Value) -> Value {
        json!({"allOf": [schema], "doNotSuggest": true})
    }

    #[test]
    fn the_specs_schema_is_current() {
        let mut definitions = Map::new();
        let cluster =
            message(&crate::pb::descriptor::<crate::pb::director::Cluster>(), &mut definitions);
        definitions["Cluster"]["properties"]["labels"]["properties"] = json!({
            label::SLURM: {"description": "The release of Slurm to fetch.", "type": "string", "examples": SlurmRelease::ALL.map(|it| it.name)},
            label::IMAGE: {"description": "The image that nodes run on.", "type": "string"},
            label::PROFILE: {"description": "A profile from the server's configuration."},
            label::ACCOUNTING: {"description": "Whether to run slurmdbd.", "enum": ["true", "false", true, false]},
            label::HOST_PORTS: {"description": "Ports of the server's loopback address that nodes reach, with commas."},
            label::DRAIN_TIMEOUT: {"description": "How long an update waits for jobs, such as 30m."},
            label::IDLE_TIMEOUT: {"description": "How long a dynamic node may be idle, such as 5m."},
        });
        assert_is_current(
            "spec",
            json!({
                "$schema": "http://json-schema.org/draft-07/schema#",
                "title": "A cluster's spec for Muster",
                "allOf": [cluster],
                "definitions": definitions,
            }),
        );
    }

    #[test]
    fn the_configurations_schema_is_current() {
        let add_camel_case = |schema: &mut schemars::Schema| {
            let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
            for (key, value) in properties.clone().into_iter().filter(|(key, _)| key.contains('_'))
            {
                let mut words = key.split('_').map(String::from);
                let first = words.next().unwrap();
                properties.insert(
                    words.fold(first, |all, word| all + &word[..1].to_uppercase() + &word[1..]),
                    without_suggestion(value),
                );
            }
            if let Some(Value::Array(required)) = schema.get_mut("required") {
                required.retain(|key| !key.as_str().unwrap().contains('_'));
            }
        };
        let settings = schemars::generate::SchemaSettings::draft07()
            .with_transform(schemars::transform::RecursiveTransform(add_camel_case));
        let mut schema = settings.into_generator().into_root_schema_for::<crate::config::Config>();
        schema.insert("title".into(), "The configuration of a Muster server".into());
        assert_is_current("config", schema.into());
    }
}
