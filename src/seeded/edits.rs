//! Runs a fuzz test in `cargo test`, on repeatable random edits of its samples.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::TestRunner;

use super::config;

/// Fragments that often upset a parser.
#[rustfmt::skip]
const AWKWARD: &[&str] = &[
    "", " ", "\n", "\0", "\\", "\"", "'", "`", "(", ")", "[", "]", "{", "}", ",", ".", ":", "-", "*", "/", "%", "%ff",
    "%2F", "=", "|", "+", "_", "é", "😀", "\u{202e}", "0", "007", "-1", "1e999", "4294967295", "4294967296",
    "9223372036854775807", "18446744073709551616", "null", "true", "[]", "{}", "NOT ", " AND ",
];

/// Calls `check` on `samples` with pieces cut, repeated and inserted. `PROPTEST_CASES` sets how
/// many inputs it gets.
pub fn run(samples: &[&str], check: impl Fn(&str)) {
    let words =
        samples.iter().flat_map(|sample| sample.split_inclusive(|c: char| !c.is_alphanumeric()));
    let pieces: Vec<String> = words.chain(AWKWARD.iter().copied()).map(String::from).collect();
    let piece = prop_oneof![select(pieces), select(AWKWARD).prop_map(String::from)];
    let edits = prop::collection::vec(
        (any::<Index>(), 0..8_usize, piece, select(&[1, 1, 1, 1, 2, 300][..])),
        0..5,
    );
    let samples = Vec::from_iter(samples.iter().map(|sample| sample.to_string()));
    let texts = (select(samples), edits).prop_map(|(mut text, edits)| {
        for (at, cut, piece, times) in edits {
            let from = text.floor_char_boundary(at.index(text.len() + 1));
            text.replace_range(from..text.floor_char_boundary(from + cut), &piece.repeat(times));
        }
        text
    });
    let test = |text: String| {
        check(&text);
        Ok(())
    };
    TestRunner::new(config()).run(&texts, test).unwrap_or_else(|failure| panic!("{failure}"));
}
