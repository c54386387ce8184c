//! Reads the files and `KEY=VALUE` arguments that commands are given.

use anyhow::Result;

pub fn key_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

/// Reads a file, or standard input for `-`. Reads at most one byte past the size limit, which is
/// enough for the decoder to refuse the file.
pub fn read_file(file: &std::path::Path) -> Result<Vec<u8>> {
    use std::io::Read;
    let source: Box<dyn Read> =
        if file == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(file)?) };
    let mut bytes = Vec::new();
    source.take(crate::document::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
