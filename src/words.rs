//! Helpers for formatting messages for people.

use std::fmt::Display;

/// Formats a count with its noun: "1 node", "4 nodes".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Formats a duration: "7 days", "1h 30m".
pub fn period(time: std::time::Duration) -> String {
    const DAY: u64 = 24 * 3600;
    match time.as_secs() {
        seconds @ 1.. if seconds % DAY == 0 => count((seconds / DAY) as usize, "day"),
        _ => humantime::format_duration(time).to_string(),
    }
}

/// Formats a size: "26 MB".
pub fn megabytes(bytes: u64) -> String {
    format!("{:.0} MB", bytes as f64 / 1e6)
}

/// Lists the first few items, and says how many more there are.
pub fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

pub fn clip(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

pub fn clip_bytes(text: &str, max_bytes: usize) -> String {
    clip(text, text[..text.floor_char_boundary(max_bytes)].chars().count())
}

/// Quotes a user's text in backticks, truncated and with control characters escaped.
pub fn quoted(text: &str) -> String {
    let spell = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
    format!("`{}`", clip(text, 100).chars().map(spell).collect::<String>())
}

/// Returns "; did you mean `x`?" with the nearest known name, or a list of the names if none is
/// near.
pub fn suggest<S: AsRef<str>>(given: &str, known: impl IntoIterator<Item = S>) -> String {
    const NEAR: f64 = 0.7;
    let (given, known) = (clip(given, 100).to_lowercase(), Vec::from_iter(known));
    let likeness = |name: &&S| strsim::jaro_winkler(&given, &name.as_ref().to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        None => String::new(),
        Some(name) if likeness(&name) >= NEAR => format!("; did you mean `{}`?", name.as_ref()),
        Some(_) => {
            format!("; the choices are {}", some_of(known.iter().map(|name| quoted(name.as_ref()))))
        }
    }
}

/// Formats the last lines of `output`, indented under a heading, to append to an error message.
pub fn last_lines(heading: &str, output: &str) -> String {
    const LINES: usize = 12;
    let lines: Vec<&str> = output.lines().filter(|line| !line.trim().is_empty()).collect();
    if lines.is_empty() {
        return String::new();
    }
    let tail = &lines[lines.len().saturating_sub(LINES)..];
    let body: String = tail.iter().map(|line| format!("\n    {}", clip(line, 300))).collect();
    format!("\n  {heading}:{body}")
}
