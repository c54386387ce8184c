//! Differences between two documents, as a diff that a pull request can show.

use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use crate::pb::muster::plan::Difference;

const CONTEXT_LINES: usize = 3;

/// Each line begins with `-`, `+` or a space.
pub fn show(differences: &[Difference]) -> String {
    differences.iter().map(show_one).collect()
}

fn show_one(Difference { field, before, after }: &Difference) -> String {
    let [before, after] = [before, after].map(|json| {
        let mut text = String::new();
        if let Ok(value) = serde_json::from_str(json) {
            write_entry(&format!("{field}:"), &value, "", &mut text);
        }
        text
    });
    // The server hides both values of a secret.
    if before == after {
        let signed =
            |sign, text: &str| String::from_iter(text.lines().map(|it| format!("{sign}{it}\n")));
        return signed('-', &before) + &signed('+', &after);
    }
    let (diff, mut text) = (TextDiff::from_lines(&before, &after), String::new());
    for (index, hunk) in diff.grouped_ops(CONTEXT_LINES).iter().enumerate() {
        if hunk[0].old_range().start > 0 {
            text += &if index == 0 { format!(" {field}:\n   …\n") } else { "   …\n".into() };
        }
        for change in hunk.iter().flat_map(|op| diff.iter_changes(op)) {
            text.push(match change.tag() {
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
                ChangeTag::Equal => ' ',
            });
            text += change.value();
        }
    }
    text
}

/// Writes a value in YAML's layout. Nothing is quoted, since the text is only read by people, and
/// the API's JSON has its numbers as strings.
fn write_entry(label: &str, value: &Value, indent: &str, text: &mut String) {
    let mut line = |rest: &str| *text += &printable(&format!("{indent}{label}{rest}"));
    let deeper = &format!("{indent}  ");
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            line("");
            fields
                .iter()
                .for_each(|(key, value)| write_entry(&format!("{key}:"), value, deeper, text));
        }
        Value::Array(items) if !items.is_empty() => {
            line("");
            items.iter().for_each(|item| write_entry("-", item, deeper, text));
        }
        Value::String(lines) if lines.contains('\n') => {
            line(if lines.ends_with('\n') { " |" } else { " |-" });
            text.extend(
                lines.split_terminator('\n').map(|line| printable(&format!("{deeper}{line}"))),
            );
        }
        Value::String(words) if !words.is_empty() => line(&format!(" {words}")),
        other => line(&format!(" {other}")),
    }
}

/// Escapes what would drive a terminal, and ends the line.
fn printable(line: &str) -> String {
    let spell = |c: char| {
        if c.is_control() && c != '\t' { c.escape_debug().to_string() } else { c.to_string() }
    };
    line.chars().map(spell).chain(["\n".into()]).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nothing_is_cut_short_and_a_long_script_shows_only_what_changed() {
        let script = |fifth: &str| json!(format!("a\nb\nc\nd\n{fifth}\nf\ng\nh\ni\n")).to_string();
        let nodeset =
            json!({"id": "gpu", "static_node_count": "2", "storage_configs": [{"id": "home"}]});
        let differences = [
            ("count", json!("2").to_string(), json!("4").to_string()),
            ("node_sets.gpu", String::new(), nodeset.to_string()),
            ("startup_script", script("e"), script("\u{1b}[2J")),
        ];
        let differences = differences.map(|(field, before, after)| Difference {
            field: field.into(),
            before,
            after,
        });
        insta::assert_snapshot!(show(&differences));
    }
}
