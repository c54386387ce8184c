//! Builds a request message from the HTTP body, query and path. A later source overrides an earlier
//! one.

use prost_reflect::{DynamicMessage, FieldDescriptor, Kind};
use serde_json::{Map, Value, json};

use super::routes::{Captured, Route};
use crate::cluster::json::{self, field_named};
use crate::document;
use crate::error::{Error, Result};
use crate::pb::muster::SpecExtras;

/// Query parameters that Google's clients may add to any call, as they may any that begins with
/// `$`.
const SYSTEM_PARAMETERS: [&str; 6] =
    ["alt", "fields", "key", "prettyPrint", "quotaUser", "userProject"];

/// YAML is slow to parse, and a caller is charged only for what would be values in JSON.
const MAX_YAML_BYTES: usize = 256 << 10;

pub struct Bound {
    pub message: DynamicMessage,
    pub extras: SpecExtras,
    pub numeric_enums: bool,
}

/// A request's body, and whether its `Content-Type` says that it is YAML and not JSON.
#[derive(Clone, Copy, Default)]
pub struct Body<'a> {
    pub text: &'a str,
    pub is_yaml: bool,
}

pub fn bind(route: &Route, captured: Captured, query: &str, body: Body) -> Result<Bound> {
    let input = route.method.input();
    let mut fields = match route.body.as_str() {
        "" => Map::new(),
        "*" => parse_body(body)?,
        field => Map::from_iter([(field.to_owned(), parse_body(body)?.into())]),
    };
    let (mut numeric_enums, mut refresh, mut mask) = (false, false, None);
    for (key, value) in form_urlencoded::parse(query.as_bytes()) {
        if key.starts_with('$') || SYSTEM_PARAMETERS.contains(&&*key) {
            numeric_enums |= value.contains("enum-encoding=int");
        } else if key == "refresh" && input.get_field_by_name("cluster").is_some() {
            refresh =
                value.parse().map_err(|_| Error::invalid("refresh", "must be true or false"))?;
        } else if let Some(field) = field_named(&input, &key).filter(is_mask) {
            // Field masks bypass JSON, whose form of them allows neither gcloud's snake_case nor
            // map keys.
            let paths = value.split(',').filter(|path| !path.is_empty());
            let paths = paths.map(|path| prost_reflect::Value::String(path.into()));
            mask.get_or_insert((field, Vec::new())).1.extend(paths);
        } else if !value.is_empty()
            && fields.insert(key.to_string(), value.to_string().into()).is_some()
        {
            return Err(Error::invalid(key, "is given twice"));
        }
    }
    let mut request = Value::Object(fields);
    if let Some((field, value)) = captured {
        // Indexing cannot panic, since each parent is an object or absent: the body was checked,
        // and a query cannot repeat it.
        *field.split('.').fold(&mut request, |parent, part| &mut parent[part]) = json!(value);
    }
    let (mut message, extras) = json::message(request, input, "")?;
    if let Some((field, paths)) = mask
        && let Some(mask) = message.get_field_mut(&field).as_message_mut()
    {
        mask.set_field_by_name("paths", prost_reflect::Value::List(paths));
    }
    Ok(Bound { message, extras: SpecExtras { refresh, ..extras }, numeric_enums })
}

fn parse_body(Body { text, is_yaml }: Body) -> Result<Map<String, Value>> {
    if text.trim().is_empty() {
        return Ok(Map::new());
    }
    let parsed = match is_yaml {
        true if text.len() > MAX_YAML_BYTES => {
            Err(format!("is larger than {} KiB, so send it as JSON", MAX_YAML_BYTES >> 10))
        }
        true => document::parse(text.as_bytes()),
        false => document::parse_json(text),
    };
    match parsed.map_err(|why| Error::invalid("body", why))? {
        Value::Object(fields) => Ok(fields),
        _ if is_yaml => Err(Error::invalid("body", "must be a YAML mapping")),
        _ => Err(Error::invalid("body", "must be a JSON object")),
    }
}

fn is_mask(field: &FieldDescriptor) -> bool {
    matches!(field.kind(), Kind::Message(message) if message.full_name() == "google.protobuf.FieldMask")
}
