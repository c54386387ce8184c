//! Generates the manual's list of configuration keys from the comments in `schema.rs`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::schema::Config;
use crate::generated::{assert_is_current, table};

const TOP: &str = "# Configuration keys

This page is generated from the code. [Configuration](../concepts/configuration.md) explains the file, and has examples.

Keys may also be written in camelCase. A size needs a unit, as in `512GiB`, and so does a duration, as in `90m`.
";

struct Page<'a> {
    definitions: &'a Value,
    /// By the name of each type of section, the first path at which it was met.
    headings: BTreeMap<&'a str, String>,
    unwritten: Vec<(String, &'a Value)>,
}

impl<'a> Page<'a> {
    fn section(&mut self, path: &str, schema: &'a Value) -> String {
        let keys = schema["properties"].as_object().unwrap().iter();
        let rows = Vec::from_iter(keys.map(|(key, field)| {
            let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
            let meaning =
                field["description"].as_str().unwrap_or_else(|| panic!("{path} has no comment"));
            let is_required =
                schema["required"].as_array().is_some_and(|all| all.contains(&json!(key)));
            let more = match &field["default"] {
                _ if is_required => " It is required.".into(),
                Value::String(text) if !text.is_empty() => format!(" `{text}` by default."),
                Value::Number(number) if number.as_u64() > Some(0) => {
                    format!(" {number} by default.")
                }
                _ => String::new(),
            };
            [format!("`{key}`"), self.kind(&path, field), format!("{meaning}{more}")]
        }));
        let below = std::mem::take(&mut self.unwritten).into_iter();
        let below =
            below.map(|(path, schema)| format!("\n## {path}\n{}", self.section(&path, schema)));
        table(["Key", "Type", "Meaning"], &rows) + &String::from_iter(below)
    }

    fn kind(&mut self, path: &str, schema: &'a Value) -> String {
        if let Some(inner) = schema.get("anyOf").or(schema.get("allOf")) {
            return self.kind(path, &inner[0]);
        }
        if let Some(reference) = schema["$ref"].as_str() {
            return self.named_kind(path, reference.trim_start_matches("#/definitions/"));
        }
        match schema["type"].get(0).unwrap_or(&schema["type"]).as_str().unwrap() {
            "array" => format!("list: {}", self.kind(path, &schema["items"])),
            "object" => format!("by name: {}", self.kind(path, &schema["additionalProperties"])),
            "string" => "text".into(),
            "boolean" => "`true` or `false`".into(),
            number => number.into(),
        }
    }

    fn named_kind(&mut self, path: &str, name: &'a str) -> String {
        let definitions = self.definitions;
        let schema = &definitions[name];
        match name {
            "Mebibytes" => "size".into(),
            "Period" => "duration".into(),
            "SettingValue" => "value".into(),
            "PodSection" => "[patch](kubernetes.md#pods)".into(),
            _ if schema.get("properties").is_some() => {
                let heading = self.headings.entry(name).or_insert_with(|| {
                    self.unwritten.push((path.into(), schema));
                    path.into()
                });
                format!("[section](#{})", heading.replace('.', ""))
            }
            _ => choices(schema).join(", "),
        }
    }
}

fn choices(schema: &Value) -> Vec<String> {
    let list = |key: &str| schema[key].as_array().into_iter().flatten();
    let own =
        list("enum").chain(schema.get("const")).map(|it| format!("`{}`", it.as_str().unwrap()));
    own.chain(list("oneOf").flat_map(choices)).collect()
}

#[test]
fn the_manuals_list_of_keys_is_current() {
    let generator = schemars::generate::SchemaSettings::draft07().into_generator();
    let schema = Value::from(generator.into_root_schema_for::<Config>());
    let mut page = Page {
        definitions: &schema["definitions"],
        headings: BTreeMap::new(),
        unwritten: Vec::new(),
    };
    let text = format!("{TOP}{}", page.section("", &schema));
    assert_is_current("docs/reference/configuration-keys.md", &text);
}
