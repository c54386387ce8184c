//! Building a request message from a body, a query and a path, the later winning.

use prost_reflect::{DynamicMessage, FieldDescriptor, Kind};
use serde_json::{Map, Value, json};

use super::routes::{Captured, Route};
use crate::cluster::json::{self, field_named};
use crate::document;
use crate::error::{Error, Result};
use crate::pb::muster::SpecExtras;

/// Google's clients may add these to any call. Those that begin with `$` are of the same kind.
const SYSTEM_PARAMETERS: [&str; 6] =
    ["alt", "fields", "key", "prettyPrint", "quotaUser", "userProject"];

pub struct Bound {
    pub message: DynamicMessage,
    pub extras: SpecExtras,
    pub numeric_enums: bool,
}

pub fn bind(route: &Route, captured: Captured, query: &str, body: &[u8]) -> Result<Bound> {
    let input = route.method.input();
    let mut fields = match route.body.as_str() {
        "" => Map::new(),
        "*" => parse_body(body)?,
        field => Map::from_iter([(field.to_owned(), parse_body(body)?.into())]),
    };
    let mut numeric_enums = false;
    for (key, value) in form_urlencoded::parse(query.as_bytes()) {
        if key.starts_with('$') || SYSTEM_PARAMETERS.contains(&&*key) {
            numeric_enums |= value.contains("enum-encoding=int");
        } else if !value.is_empty() {
            let is_mask = field_named(&input, &key).as_ref().is_some_and(is_mask);
            let value = if is_mask { camel_case(&value) } else { value.to_string() };
            if fields.insert(key.to_string(), value.into()).is_some() {
                return Err(Error::invalid(key, "is given twice"));
            }
        }
    }
    let mut request = Value::Object(fields);
    if let Some((field, value)) = captured {
        // Each part is an object or absent: the body was checked, and a query cannot repeat it.
        *field.split('.').fold(&mut request, |parent, part| &mut parent[part]) = json!(value);
    }
    let (message, extras) = json::message(request, input, "")?;
    Ok(Bound { message, extras, numeric_enums })
}

fn parse_body(body: &[u8]) -> Result<Map<String, Value>> {
    let text = document::decode(body).map_err(|why| Error::invalid("body", why))?;
    if text.trim().is_empty() {
        return Ok(Map::new());
    }
    match document::parse_json(&text).map_err(|why| Error::invalid("body", why))? {
        Value::Object(fields) => Ok(fields),
        _ => Err(Error::invalid("body", "must be a JSON object")),
    }
}

fn is_mask(field: &FieldDescriptor) -> bool {
    matches!(field.kind(), Kind::Message(message) if message.full_name() == "google.protobuf.FieldMask")
}

/// JSON masks are camelCase, and gcloud sends snake_case.
fn camel_case(mask: &str) -> String {
    let mut words = mask.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    let capitalized = |word: &str| {
        word.chars()
            .take(1)
            .flat_map(char::to_uppercase)
            .chain(word.chars().skip(1))
            .collect::<String>()
    };
    words.fold(first, |mask, word| mask + &capitalized(word))
}
