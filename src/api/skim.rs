//! Looking through a request without decoding it, which takes no memory.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_reflect::{Kind, MessageDescriptor};

/// prost refuses messages that are nested deeper.
const MAX_DEPTH: usize = 100;

/// Each field's number, with its contents if it has a length. This ends where the bytes are malformed.
fn fields(mut bytes: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let (number, wire_type) = decode_key(&mut bytes).ok()?;
        if wire_type != WireType::LengthDelimited {
            skip_field(wire_type, number, &mut bytes, DecodeContext::default()).ok()?;
            return Some((number, &[][..]));
        }
        let length = decode_varint(&mut bytes).ok()?.try_into().ok()?;
        bytes.split_off(..length).map(|contents| (number, contents))
    })
}

/// How many fields and list items the message has at all depths. Counting stops past `most`.
pub fn count_values(descriptor: &MessageDescriptor, message: &[u8], most: usize) -> usize {
    fn count(descriptor: &MessageDescriptor, message: &[u8], most: usize, depth: usize) -> usize {
        let mut values = 0;
        for (number, contents) in fields(message) {
            values += 1 + match descriptor.get_field(number).map(|it| (it.kind(), it.is_list())) {
                Some((Kind::Message(inner), _)) if depth < MAX_DEPTH => {
                    count(&inner, contents, most - values, depth + 1)
                }
                Some((Kind::String | Kind::Bytes, _)) => 0,
                // A packed list has at most one number for each byte.
                Some((_, true)) => contents.len(),
                _ => 0,
            };
            if values > most {
                break;
            }
        }
        values
    }
    count(descriptor, message, most, 0)
}

/// The text of the field at a path such as `cluster.name`.
pub fn text_at(descriptor: &MessageDescriptor, message: &[u8], path: &str) -> Option<String> {
    let (name, rest) = path.split_once('.').unwrap_or((path, ""));
    let field = descriptor.get_field_by_name(name)?;
    let found = fields(message).filter(|(number, _)| *number == field.number());
    let text = |(_, contents): (u32, &[u8])| match field.kind() {
        Kind::Message(inner) => text_at(&inner, contents, rest),
        _ => str::from_utf8(contents).ok().map(String::from),
    };
    // Of a field that is sent twice, the last counts.
    found.filter_map(text).last()
}

/// About how many values a JSON text has: its commas and opening braces outside strings.
pub fn count_json(text: &str) -> usize {
    let (mut values, mut is_quoted, mut is_escaped) = (0, false, false);
    for byte in text.bytes() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = is_quoted,
            b'"' => is_quoted = !is_quoted,
            b',' | b'{' | b'[' if !is_quoted => values += 1,
            _ => {}
        }
    }
    values
}

#[cfg(test)]
mod tests {
    use prost::{Message, Name};

    use super::*;
    use crate::pb::POOL;
    use crate::pb::muster::ExecRequest;
    use crate::pb::muster::exec_request::{Input, Start};

    #[test]
    fn a_message_is_skimmed_to_any_depth_and_a_cut_one_does_no_harm() {
        let start =
            Start { cluster: "c".into(), command: vec![String::new(); 1000], ..Start::default() };
        let bytes = ExecRequest { input: Some(Input::Start(start)) }.encode_to_vec();
        let descriptor = POOL.get_message_by_name(&ExecRequest::full_name()).unwrap();
        assert_eq!(count_values(&descriptor, &bytes, 5000), 1002);
        assert!((11..20).contains(&count_values(&descriptor, &bytes, 10)));
        assert_eq!(text_at(&descriptor, &bytes, "start.cluster").as_deref(), Some("c"));
        assert_eq!(count_values(&descriptor, &bytes[..100], 5000), 0);
    }

    #[test]
    fn text_in_json_strings_is_not_counted() {
        assert_eq!(count_json(r#"{"a": ["{,\"{,\\", {}]}"#), 4);
    }
}
