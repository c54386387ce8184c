//! Parses JSON and YAML documents, whatever encoding and line ends an editor saved them with.

use serde_json::Value;

/// The size limit for a spec, a configuration file or a request. It matches gRPC's default.
pub const MAX_BYTES: usize = 4 << 20;

/// Parses JSON or YAML, in UTF-8 or UTF-16, with any line ends.
pub fn parse(bytes: &[u8]) -> Result<Value, String> {
    let text = decode(bytes)?;
    if text.trim().is_empty() {
        return Ok(Value::Null);
    }
    // YAML parses almost all JSON too, but its errors for broken JSON are harder to follow.
    if text.trim_start().starts_with('{') {
        return parse_json(&text).or_else(|complaint| parse_yaml(&text).map_err(|_| complaint));
    }
    parse_yaml(&text)
}

pub fn decode(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() > MAX_BYTES {
        return Err(format!("it is larger than {} MiB", MAX_BYTES >> 20));
    }
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let line = text.split('\u{fffd}').next().map_or(0, |good| good.matches('\n').count()) + 1;
        return Err(format!("line {line} is not valid {}; save it as UTF-8", encoding.name()));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Parses JSON. Unlike plain `serde_json`, it refuses a repeated key, whose first value would be
/// lost.
pub fn parse_json(text: &str) -> Result<Value, String> {
    let complain = |error: serde_json::Error| format!("invalid JSON: {error}");
    serde_json::from_str::<UniqueKeys>(text).map_err(complain)?;
    serde_json::from_str(text).map_err(complain)
}

fn parse_yaml(text: &str) -> Result<Value, String> {
    // `NO` and `007` stay text, as Slurm's settings and ids need.
    let options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        // The library's advice is for programmers.
        let advice = [
            "; use from_str_multiple or from_str_multiple_with_options",
            ", set DuplicateKeyPolicy in Options if acceptable",
        ];
        advice.iter().fold(format!("invalid YAML: {error}"), |text, it| text.replace(it, ""))
    })
}

/// `startupScript` and `startup_script` both give `startup_script`.
pub fn snake_case(name: &str) -> String {
    let mut snake = String::with_capacity(name.len() + 4);
    for letter in name.chars() {
        if letter.is_ascii_uppercase() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}

struct UniqueKeys;

impl<'de> serde::Deserialize<'de> for UniqueKeys {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UniqueKeys)
    }
}

macro_rules! accept {
    ($($method:ident($($kind:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> serde::de::Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    accept!(visit_unit(), visit_bool(bool), visit_str(&str));
    accept!(visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_seq<A: serde::de::SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: serde::de::MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut seen = std::collections::HashSet::new();
        while let Some((key, Self)) = entries.next_entry::<String, Self>()? {
            if let Some(key) = seen.replace(key) {
                let key = crate::words::quoted(&key);
                return Err(serde::de::Error::custom(format!("the key {key} is repeated")));
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn encodings_and_line_ends_make_no_difference() {
        let clean = "script: |\n  echo é\n  true\n";
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [clean.as_bytes(), windows.as_bytes(), &utf16] {
            assert_eq!(parse(bytes).unwrap(), json!({"script": "echo é\ntrue\n"}));
        }
    }

    #[test]
    fn yaml_keeps_lookalikes_as_text() {
        let parsed = parse(b"{a: NO, b: 007, c: 1:30:00, d: true}").unwrap();
        assert_eq!(parsed, json!({"a": "NO", "b": "007", "c": "1:30:00", "d": true}));
    }

    #[test]
    fn what_would_lose_data_is_refused() {
        assert!(parse(br#"{"a": {"b": 1, "b": 2}}"#).unwrap_err().contains("`b` is repeated"));
        assert!(parse(b"a: 1\na: 2\n").unwrap_err().contains("duplicate"));
        assert!(parse(b"a: 1\nb: caf\xe9\n").unwrap_err().contains("line 2"));
    }

    #[test]
    fn deep_nesting_is_refused() {
        for open in ["{\"a\":", "["] {
            assert!(parse(open.repeat(100_000).as_bytes()).is_err());
        }
    }
}
